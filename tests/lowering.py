"""Reading the programs that JAX makes, and running those meant for another device."""

import re

import jax
import numpy as np


def lowered(function, *shapes):
    return jax.jit(function).lower(*(jax.ShapeDtypeStruct(shape, np.float32) for shape in shapes))


def array_shapes(program):
    return {tuple(map(int, shape.split("x"))) for shape in re.findall(r"tensor<([\dx]+)x[a-z]+\d+>", program.as_text())}


def lowered_for_tpu(function):
    """Runs on the CPU, with the algorithms that JAX picks for a TPU."""
    checks = [jax.export.DisabledSafetyCheck.platform()]
    export = jax.export.export(jax.jit(function), platforms=["tpu"], disabled_checks=checks)
    return lambda *arrays: export(*arrays).call(*arrays)
