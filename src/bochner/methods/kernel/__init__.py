"""Gaussian-process regression with learned anisotropy, rotation and input warps."""
