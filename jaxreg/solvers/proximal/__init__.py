"""Fits with a penalty that is not smooth, each with a certificate."""
