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
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    return (
        f"{model[1] if model else platform.machine()}, {os.cpu_count()} cores, {memory:.0f} GiB, "
        f"{platform.system()}; JAX device: {jax.devices()[0].device_kind} ×{jax.device_count()}"
    )


def versions(settings: Settings) -> dict[str, str]:
    adelie = "from importlib.metadata import version; print(version('adelie'))"
    return {
        "Python": platform.python_version(),
        **{name: _installed(name) for name in (*_PACKAGES, "statsmodels")},
        "R": _printed("Rscript", "-e", "cat(format(getRversion()))"),
        "glmnet": _printed("Rscript", "-e", "cat(format(packageVersion('glmnet')))"),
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
