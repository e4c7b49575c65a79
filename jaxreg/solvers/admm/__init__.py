"""ADMM for group and multi-task penalties: several λ side by side, on one factorisation."""
