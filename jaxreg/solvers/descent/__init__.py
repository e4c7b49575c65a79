"""Gradient descent with optax."""

import functools

from jaxreg.stored import find

__getattr__ = functools.partial(find, ("Progress",))  # pickles of 0.1.0 look for it here
