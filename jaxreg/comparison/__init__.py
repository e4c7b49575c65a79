"""Solve one problem in every way that applies, and say why the answers differ."""
