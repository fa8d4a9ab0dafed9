"""Moments, quantiles, Sobol indices and derivatives of a fitted model."""
