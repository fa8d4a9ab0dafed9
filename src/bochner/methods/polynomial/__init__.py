"""Orthonormal polynomials: the first paper's two LASSO problems, and the growing polynomial."""
