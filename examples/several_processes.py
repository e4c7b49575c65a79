"""One exact fit on rows that are spread over several processes.

Run without arguments, this launches two processes on this machine. On a cluster, start one on each
host with the coordinator's address and its own number.
"""

import json
import socket
import subprocess
import sys

import jax
import numpy as np

import jaxreg

PROCESSES = 2


def local_rows(process: int) -> tuple[np.ndarray, np.ndarray]:
    """Stands for reading this process's own files."""
    rng = np.random.default_rng(process)
    X = rng.standard_normal((5000, 4)) + process
    return X, X @ [3.0, -2.0, 0.0, 1.0] + 0.5 + rng.standard_normal(len(X))


def work(coordinator: str, process: int) -> None:
    jax.config.update("jax_enable_x64", True)
    jax.distributed.initialize(coordinator, PROCESSES, process, coordinator_bind_address=coordinator)
    by_rows = jax.NamedSharding(jax.make_mesh((jax.device_count(),), ("rows",)), jax.P("rows"))
    X, y = (jax.make_array_from_process_local_data(by_rows, part) for part in local_rows(process))
    # Every process makes the same calls. Each reduces its own rows, and all get the same answer.
    fits = {"ols": jaxreg.ols(X, y, method="qr"), "lasso": jaxreg.lasso(X, y, 0.05)}
    if process == 0:
        print(json.dumps({name: fit.coef.tolist() for name, fit in fits.items()}))


def launch() -> None:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        coordinator = f"127.0.0.1:{probe.getsockname()[1]}"
    workers = [subprocess.Popen([sys.executable, __file__, coordinator, str(i)]) for i in range(PROCESSES)]
    sys.exit(any([worker.wait() for worker in workers]))  # noqa: C419 (wait for all of them)


if __name__ == "__main__":
    if sys.argv[1:]:
        work(sys.argv[1], int(sys.argv[2]))
    else:
        launch()
