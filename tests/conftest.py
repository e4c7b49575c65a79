import gc
import os
from pathlib import Path

import pytest

# Test workers fill the cores already, and BLAS threads that wait for a busy core slow QR a hundredfold.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# Compiling is most of the suite's time. To compile as users do, set XLA_FLAGS to an empty string, as .ci/run does for
# the tests marked `optimised`.
_QUICK_TO_COMPILE = (
    # With the cores full, XLA gains nothing by splitting a program to compile its parts on several threads.
    "--xla_cpu_parallel_codegen_split_count=1",
    # Simpler code generators. The first halves the time on jax 0.10, and the second takes a sixth off it on 0.12.
    "--xla_backend_extra_options=xla_cpu_disable_new_fusion_emitters=true,xla_cpu_disable_tiled_emitter=true",
)
os.environ.setdefault("XLA_FLAGS", " ".join(_QUICK_TO_COMPILE))
# JAX's caches keep millions of objects alive, which each full collection would walk again.
gc.set_threshold(50_000)


@pytest.fixture(autouse=True)
def optimisation(request, monkeypatch):
    """Most programs here are tiny and run once, and LLVM's optimiser would double their compile time.

    It changes how sums are rounded, so tests of float32's accuracy are marked `optimised`.
    """
    import jax

    skips = not request.node.get_closest_marker("optimised")
    monkeypatch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", str(skips))  # for the processes that a test starts
    jax.config.update("jax_disable_most_optimizations", skips)


@pytest.fixture(scope="session")
def shared_data():
    """The folder of public reference data, which lives beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"no reference data in {folder}")
    return folder


@pytest.fixture
def nist(request):
    """Gives X, y and the exact answers of a problem of NIST's. Only three of them need the reference data."""
    from strd import MEASURED, built_in, published

    return lambda name: published(request.getfixturevalue("shared_data"), name) if name in MEASURED else built_in(name)
