"""The time of each adapter on the same ops, and of `check`, as ratios to NumPy in one run.

python benchmarks/adapters.py [BACKEND…]        (in the root of a checkout)
"""

import os
import sys
import tempfile
import time

import numpy as np
from numpy.lib.stride_tricks import as_strided
from timing import print_table

from opconform.conformance import KernelError, check
from opconform.conformance.known_failures.file import read_shipped_failures
from opconform.conformance.session.run import Run
from opconform.conformance.session.settings import Settings

BACKENDS = (
    *("strict", "torch", "array_api_compat.torch", "array_api_compat.dask.array", "jax"),
    *("examples/mlx_adapter.py", "examples/tinygrad_adapter.py", "torch-compile"),
)
OPS = ("tanh", "mean", "matmul")


def softmax(x, columns=None):
    weights = np.exp(x - x.max(-1, keepdims=True, initial=-np.inf))
    return weights / weights[..., :columns].sum(-1, keepdims=True)


def softmax_ignoring_strides(x):
    has_positive_strides = x.size and min(x.strides) > 0
    return softmax(
        as_strided(x, strides=np.empty_like(x, order="C").strides) if has_positive_strides else x
    )


KERNELS = {
    "a correct softmax": lambda x: softmax(x),
    "wrong past column 128": lambda x: softmax(x, 128),
    "ignores strides": softmax_ignoring_strides,
}


def time_backend(backend: str) -> tuple[float, int]:
    started = time.perf_counter()
    with Run(
        Settings(backend, ops=OPS, seed=77, entries=tuple(read_shipped_failures(backend)))
    ) as run:
        checks = sum(run.check_cell(*cell).cell.checks for cell in run.cells)
    return (time.perf_counter() - started) / len(OPS), checks // len(OPS)


def main(*backends: str) -> None:
    rows = []
    for name, kernel in KERNELS.items():
        started, verdict = time.perf_counter(), "passes"
        try:
            check(kernel, op="softmax", seed=77)
        except KernelError as error:
            verdict = f"caught under `{error.finding.scenario}`"
        rows.append([name, verdict, f"{time.perf_counter() - started:.1f}"])
    print_table(["kernel", "verdict", "seconds"], rows)

    with tempfile.TemporaryDirectory() as cache:  # so that nothing has been compiled before
        for name in ("JAX_COMPILATION_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR"):
            os.environ[name] = cache
        os.environ["CACHELEVEL"] = "0"  # tinygrad's
        runs = {name: time_backend(name) for name in ("numpy", *(backends or BACKENDS))}
    print_table(
        ["backend", "seconds an op", "× NumPy", "checks an op"],
        [
            [f"`{name}`", f"{seconds:.1f}", f"{seconds / runs['numpy'][0]:.1f}", f"{checks:,}"]
            for name, (seconds, checks) in runs.items()
        ],
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
