"""The front doors: check the input, choose a route, unscale and report."""
