"""Neural networks, trained by the first paper's recipe or by SOAP. Only `paper` and `soap` import JAX."""
