"""Inputs and their distributions, outputs and their norms, and designs."""
