"""An inverse problem: the forward map, the sensors and the likelihood."""
