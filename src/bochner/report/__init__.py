"""Plots of a surrogate, and the page that holds them."""
