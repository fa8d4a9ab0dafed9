"""Posterior moments and draws for given data."""
