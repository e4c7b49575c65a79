"""Least squares and ridge in closed form."""
