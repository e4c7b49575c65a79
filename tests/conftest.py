import os
from pathlib import Path

import pytest

# Test workers fill the cores already, and BLAS threads that wait for a busy core slow QR a hundredfold.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# For the same reason, XLA gains nothing by splitting a program to compile its parts on several threads.
os.environ.setdefault("XLA_FLAGS", "--xla_cpu_parallel_codegen_split_count=1")


@pytest.fixture(scope="session")
def shared_data():
    """The folder of public reference data, which lives beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"no reference data in {folder}")
    return folder
