"""Neural networks, trained by the first paper's recipe or by SOAP. Only `paper` and `training` import JAX."""
