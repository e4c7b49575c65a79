"""What lets one piece of code run on NumPy arrays and on JAX tracers, and small dense linear algebra."""
