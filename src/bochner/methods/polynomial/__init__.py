"""Orthonormal polynomials: index sets, the first paper's two LASSO problems, and the growing polynomial."""
