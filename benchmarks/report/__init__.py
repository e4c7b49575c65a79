"""Measured rows, the file that keeps them, and the tables that show them."""
