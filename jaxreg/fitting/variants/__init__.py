"""Variants of ridge and the lasso that the front doors offer as options: a penalty matrix, and relaxation."""
