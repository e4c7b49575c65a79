"""Exact solvers for the Huber and pinball losses, on NumPy and JAX arrays alike.

The unknown θ (m,) is the intercept, then the coefficients of the scaled columns; A (n, m) is the design to match.
"""
