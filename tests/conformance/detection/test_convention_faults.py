"""Violations of conventions that only some dialects define are detected."""

import pytest

from opconform.oracle.dialects import find_signature
from opconform.oracle.dialects.array_api.revisions import apply_revision
from opconform.strategies.generation.case_generation import is_scenario_applicable
from opconform.strategies.scenarios import Scenario

# By name: the dialect, op and scenario, the kind of finding, and the faulty function.
FAULTS = {
    "clip prefers min": (
        "numpy", "clip", "basic", "value",
        """
        def clip(x, min=None, max=None):
            y = np.clip(x, min, max)
            return y if min is None else np.maximum(y, min).astype(y.dtype)
        """,
    ),
    "take wraps": (
        "numpy", "take", "errors", "did-not-raise",
        "def take(x, i, axis=None): return np.take(x, i, axis, mode='wrap' if x.size else 'raise')",
    ),
    "take flattens in column-major order": (
        "numpy", "take", "basic", "value",
        "def take(x, i, axis=None): return np.take(x.T if axis is None else x, i, axis)",
    ),
    "pow accepts a negative exponent": (
        "numpy", "pow", "errors", "did-not-raise", "def pow(a, b): return np.pow(a, np.abs(b))",
    ),
    "eigh reads the upper triangle": (
        "numpy", "linalg.eigh", "basic", "value",
        "class linalg: eigh = lambda x: np.linalg.eigh(x, 'U')",
    ),
    "cat rejects an empty vector": (
        "torch", "concat", "empty", "raised", "def cat(xs, dim=0): return np.concat(xs, dim)",
    ),
    "tensordot broadcasts": (
        "array-api", "tensordot", "errors", "did-not-raise",
        """
        def tensordot(a, b, axes=2):
            if axes == 1 and a.ndim == b.ndim == 2: return (a[:, :, None] * b).sum(1)
            return np.tensordot(a, b, axes)
        __array_api_version__ = "2022.12"
        """,
    ),
    "sort loses NaN": (
        "array-api", "sort", "special", "value",
        """
        def sort(x, axis=-1, descending=False, stable=True):
            y = np.sort(np.where(x == x, x, np.inf).astype(x.dtype), axis)
            return np.flip(y, axis) if descending else y
        """,
    ),
}  # fmt: skip


@pytest.mark.slow_except_every(2)
@pytest.mark.parametrize("name", FAULTS)
def test_violation_of_a_dialect_convention_is_detected(name, write_backend, run_suite):
    dialect, op, scenario, kind, source = FAULTS[name]
    options = {"ops": (op,), "scenarios": (scenario,)}
    results = run_suite(write_backend(source), dialect=dialect, entries=(), **options)
    assert kind in [finding.kind for finding in results.findings]


@pytest.mark.parametrize(("version", "is_found"), [("2024.12", False), ("2025.12", True)])
def test_sum_that_wraps_its_axis_fails_only_from_2025(version, is_found, write_backend, run_suite):
    source = """
    def sum(x, axis=None, **keywords):
        wraps = isinstance(axis, int) and x.ndim
        return np.sum(x, axis % x.ndim if wraps else axis, **keywords)
    """
    options = {"ops": ("sum",), "scenarios": ("errors",), "profile": "quick"}
    results = run_suite(write_backend(source), api_version=version, **options)
    assert bool(results.findings) == is_found
    assert (
        is_scenario_applicable(
            apply_revision(find_signature("sum", "array-api"), version), Scenario.ERRORS
        )
        == is_found
    )
