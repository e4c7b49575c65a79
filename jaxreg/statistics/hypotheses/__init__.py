"""Tests of linear restrictions on the terms of a regression table."""
