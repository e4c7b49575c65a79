"""The hardware and the versions that a run's figures belong to."""

import os
import platform
import re
import subprocess
from importlib import metadata
from pathlib import Path

import jax

from benchmarks.cases import Settings

_PACKAGES = ("jaxreg", "jax", "optax", "numpy", "scipy", "scikit-learn", "celer", "skglm", "himalaya", "pandas")


def hardware() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    text = cpuinfo.read_text() if cpuinfo.exists() else ""
    model = re.search(r"model name\s*: (.*)", text)
    vectors = " with AVX-512" if "avx512f" in text else " with AVX2" if "avx2" in text else ""
    kernels = f", OpenBLAS held to {core}" if (core := os.environ.get("OPENBLAS_CORETYPE")) else ""
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    return (
        f"{model[1] if model else platform.machine()}{vectors}{kernels}, {os.cpu_count()} cores, {memory:.0f} GiB, "
        f"{platform.system()}; JAX device: {jax.devices()[0].device_kind} ×{jax.device_count()}"
    )


def versions(settings: Settings) -> dict[str, str]:
    adelie = "from importlib.metadata import version; print(version('adelie'))"
    return {
        "Python": platform.python_version(),
        **{name: _installed(name) for name in (*_PACKAGES, "statsmodels", "pyfixest", "polars-ols")},
        "R": _printed("Rscript", "-e", "cat(format(getRversion()))"),
        "glmnet": _printed("Rscript", "-e", "cat(format(packageVersion('glmnet')))"),
        "quantreg": _printed("Rscript", "-e", "cat(format(packageVersion('quantreg')))"),
        "adelie": _printed(settings.adelie_python, "-c", adelie) if settings.adelie_python else "absent",
    }


def _installed(name: str) -> str:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return "absent"


def _printed(*command: str) -> str:
    try:
        return subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL).strip()
    except (OSError, subprocess.CalledProcessError):
        return "absent"
