"""Thin scikit-learn classes over the fitting functions."""
