"""Bayesian inversion: posterior expectations Z′(δ)/Z(δ), and the data-to-QoI map of Herrmann et al."""
