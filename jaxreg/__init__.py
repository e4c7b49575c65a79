"""Linear regression on JAX."""


class JaxregWarning(UserWarning):
    """A fit kept its numbers, but they need a second look."""
