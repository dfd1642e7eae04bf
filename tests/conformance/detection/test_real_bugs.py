"""A default run detects each of these reported bugs from generated cases alone."""

import os
import platform
from importlib.metadata import version
from pathlib import Path
from shutil import which

import pytest
import torch

from opconform.conformance.known_failures.file import parse_known_failures
from opconform.strategies.generation import cell_sampling

TINYGRAD = str(Path(__file__).parents[3] / "examples" / "tinygrad_adapter.py")
CONFIRMED_VERSIONS = {
    "torch": "2.13.0",
    "jax": "0.10.2",
    "numpy": "2.4.6",
    "scipy": "1.17.1",
    "tinygrad": "0.14.0",
    "dask": ("2026.11.0", "2027.1.0"),
}
BACKENDS = {"tinygrad": (TINYGRAD, None), "dask": ("array_api_compat.dask.array", "numpy")}

# The library, the op, the scenario, the kind and the dtype; and a `when` condition
# that identifies the bug.
BUGS = [
    ("torch sinh special value float32", "expected == 'finite' and got == 'inf' and size >= 16"),
    ("torch fmod special value float32", "expected != 'nan' and got == 'nan' and dynamic_range > 1e38"),
    ("torch quantile special value float32", "expected == 'inf' and got == 'nan'"),
    ("torch lcm special crash int64", "has_lowest"),
    ("torch gcd special value int32", "has_lowest"),
    ("torch histc large value float16", "least > 2048"),
    ("torch det gradient gradient float64", "expected == 'finite' and got == 'zero'"),
    ("torch ldexp gradient gradient float32", "last_min < 0 and got == 'zero'"),
    ("torch div special crash int64", "has_lowest and rounding_mode == 'trunc'"),
    ("torch max_pool2d size1 value float32", "output == 1 and may_raise"),
    ("torch cumulative_prod second-order gradient float64", "ad_mode == 'forward-over-forward' and has_zero"),
    ("torch layer_norm second-order gradient float64", "ad_mode == 'forward-over-forward'"),
    ("torch det second-order gradient float64", "ad_mode == 'forward-over-reverse' and got == 'nan' and singular_value_gap == 0 and not singular"),
    ("jax asinh gradient gradient float32", "got == 'zero' and peak > 1e19"),
    ("torch polygamma special value float32", "n == 1 and expected == 'inf' and element['x'] < 0"),
    ("jax erfcx special value float64", "got == 'zero' and 26.5 < element['x'] < 26.7"),
    ("scipy i0 special value float64", "expected == 'finite' and got == 'inf'"),
    ("jax gcd special hang int32", "has_lowest"),
    ("jax remainder special value float32", "expected == got == 'zero'"),
    ("numpy quantile special value float64", "has_inf and got == 'nan'"),
    ("numpy nanquantile large value float16", "q == 'array' and length > 65504 and got == 'nan'"),
    ("tinygrad asinh special value float32", "expected == 'finite' and got == 'inf'"),
    ("tinygrad pow basic value int32", "'exactly' in message"),
    ("dask getitem basic shape float32", "'expected shape' in message"),
]  # fmt: skip

VECTORIZED = (
    "torch's AVX2 or AVX-512 kernels",
    torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512"),
)
X86_DIVISION = "x86's integer division", platform.machine().lower() in ("x86_64", "amd64")
# What a bug depends on, and whether it is certain to show on this machine.
REQUIREMENTS = {
    "torch sinh": VECTORIZED,
    "torch fmod": VECTORIZED,
    "torch lcm": X86_DIVISION,
    "torch gcd": X86_DIVISION,
    "torch div": X86_DIVISION,
    # Each thread has its own float16 counts, and with many threads none reaches 2048.
    "torch histc": ("at most 2 threads", (os.cpu_count() or 1) <= 2),
}


@pytest.mark.slow
@pytest.mark.exhaustive_except_every(4)
@pytest.mark.parametrize(("bug", "condition"), BUGS, ids=[bug for bug, _ in BUGS])
def test_default_run_detects_the_reported_bug(bug, condition, run_suite, monkeypatch):
    library, op, scenario, kind, dtype = bug.split()
    if not version(library).startswith(CONFIRMED_VERSIONS[library]):
        pytest.skip(f"confirmed on {CONFIRMED_VERSIONS[library]}")
    if library == "tinygrad" and not which("clang"):
        pytest.skip("tinygrad needs clang: its Python emulator takes minutes for one cell")
    monkeypatch.setenv("DEV", "CPU")
    op = "array.__getitem__" if op == "getitem" else op
    (entry,) = parse_known_failures(
        f'[[failure]]\nops = "{op}"\nkind = "{kind}"\nwhen = "{condition}"\nreason = "the bug"', ""
    )
    backend, dialect = BACKENDS.get(library, (library, None))
    monkeypatch.setattr(cell_sampling, "MAX_NARROW_FRACTION", 0)  # only the default run's cases
    selection = {"ops": entry.ops, "scenarios": (scenario,), "dtypes": (dtype,)}
    results = run_suite(backend, dialect=dialect, entries=(entry,), **selection)
    is_found = any(finding.known for finding in results.findings)
    requirement, is_met = REQUIREMENTS.get(f"{library} {op}", ("", True))
    if not (is_found or is_met):
        pytest.skip(f"this machine does not show it: it depends on {requirement}")
    assert is_found
