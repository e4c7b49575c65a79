"""Standard errors, tests and diagnostics of least squares."""
