"""Faults injected into NumPy are detected by generated cases, and their repro scripts work."""

from collections import defaultdict

import pytest

from opconform.conformance.known_failures import file
from opconform.reports.results import FindingKind
from opconform.strategies.scenarios import Scenario

# By description: the op, the scenario, the kind of finding and the faulty source.
FAULTS = {
    "keepdims is dropped for several axes": (
        "sum", "basic", "shape",
        """
        def sum(x, axis=None, keepdims=False, **k):
            return np.sum(x, axis, keepdims=keepdims and not isinstance(axis, tuple), **k)
        """,
    ),
    "identical operands are assumed equal, despite NaN": (
        "equal", "special", "value",
        "def equal(a, b): return np.ones(a.shape, bool) if a is b else np.equal(a, b)",
    ),
    "small integers are not widened": (
        "sum", "basic", "dtype",
        "def sum(x, dtype=None, **k): return np.sum(x, dtype=dtype or x.dtype, **k)",
    ),
    "the input is converted after the sum and not before": (
        "sum", "basic", "value",
        """
        def sum(x, dtype=None, **k):
            return np.sum(x, **k).astype(dtype) if dtype else np.sum(x, **k)
        """,
    ),
    "the maximum starts from zero": (
        "max", "basic", "value",
        "def max(x, **k): return np.max(x, initial=x.dtype.type(0), **k)",
    ),
    "the last tie wins": (
        "argmax", "basic", "value",
        """
        def argmax(x, axis=None, **k):
            return (x.size if axis is None else x.shape[axis]) - 1 - np.argmax(np.flip(x, axis), axis, **k)
        """,
    ),
    "a Python scalar is rejected as the first operand": (
        "subtract", "basic", "raised",
        "def subtract(a, b, **k): return np.subtract(a.view(), b, **k)",
    ),
    "the result is a Python number": (
        "count_nonzero", "basic", "dtype",
        """
        def count_nonzero(x, **k):
            count = np.count_nonzero(x, **k)
            return count if count.ndim else int(count)
        """,
    ),
    "the input is partitioned in place": (
        "median", "basic", "mutated",
        "def median(x, **k): return np.median(x, overwrite_input=x.flags.writeable, **k)",
    ),
    "the output buffer is reused across calls": (
        "negative", "basic", "aliased",
        """
        buffers = {}
        def negative(x):
            return np.negative(x, out=buffers.setdefault((x.shape, x.dtype), np.empty(x.shape, x.dtype)))
        """,
    ),
    "the last column of a tiled matrix is lost": (
        "sum", "large", "value",
        """
        def sum(x, axis=None, **k):
            result = np.sum(x, axis, **k)
            if axis in (0, -2, (0,), (-2,)) and x.ndim == 2 and builtins.min(x.shape) > 64:
                result[..., -1] = 0
            return result
        """,
    ),
    "round is floor(x + 0.5)": (
        "round", "special", "value",
        """
        def round(x):
            if x.dtype.kind != "f":
                return np.round(x)
            return np.where(abs(x) < 0.5, np.copysign(np.floor(abs(x) + x.dtype.type(0.5)), x), np.round(x))
        """,
    ),
    "the empty product is zero": (
        "prod", "empty", "value",
        "def prod(x, **k): return np.prod(x, **k) * np.bool(x.size > 0)",
    ),
    "an empty array is rejected although the axis is not empty": (
        "max", "empty", "raised",
        """
        def max(x, **k):
            x.flat[0]
            return np.max(x, **k)
        """,
    ),
    "an empty array kills the process": (
        "mean", "empty", "crash",
        "def mean(x, **k): return np.mean(x, **k) if x.size else os.abort()",
    ),
    "a scan along an axis of size 1 returns its input": (
        "cumulative_sum", "size1", "aliased",
        """
        def cumulative_sum(x, **k):
            result = np.cumulative_sum(x, **k)
            return x if result.shape == x.shape and result.dtype == x.dtype and x.size == 1 else result
        """,
    ),
    "every axis of size 1 is squeezed": (
        "min", "size1", "shape",
        "def min(x, **k): return np.min(x, **k) if k.get('keepdims') else np.squeeze(np.min(x, **k))",
    ),
    "the stride of an axis of size 1 must equal the item size": (
        "exp", "size1", "raised",
        """
        def exp(x, **k):
            if x.ndim and x.flags.c_contiguous and x.strides[-1] != x.itemsize:
                raise ValueError("not contiguous")
            return np.exp(x, **k)
        """,
    ),
    "strides are ignored": (
        "nansum", "noncontiguous", "value",
        """
        def nansum(x, **k):
            dense = np.empty(x.shape, x.dtype).strides
            return np.nansum(as_strided(x, strides=dense) if builtins.min(x.strides) > 0 else x, **k)
        """,
    ),
    "a stride of 0 is read once": (
        "count_nonzero", "noncontiguous", "value",
        """
        def count_nonzero(x, **k):
            once = x[tuple(slice(None if stride else 1) for stride in x.strides)]
            return np.count_nonzero(x if k else once, **k)
        """,
    ),
    "a NaN is skipped": ("max", "special", "value", "max = np.nanmax"),
    "the variance uses the one-pass formula": (
        "var", "special", "value",
        """
        def var(x, correction=0, **k):
            if x.dtype not in (np.float32, np.float64) or "dtype" in k:
                return np.var(x, correction=correction, **k)
            n = np.sum(np.ones_like(x), **k)
            return (np.sum(x * x, **k) - np.sum(x, **k) ** 2 / n) / np.maximum(n - correction, 0)
        """,
    ),
    "the sign of zero is lost": (
        "multiply", "special", "value",
        """
        def multiply(a, b, **k):
            product = np.multiply(a, b, **k)
            return product + product.dtype.type(0)
        """,
    ),
    "int64 is compared as float64": (
        "argmin", "special", "value",
        "def argmin(x, **k): return np.argmin(x.astype(float), **k)",
    ),
    "the tail after the last block of 1024 is dropped": (
        "sum", "large", "value",
        """
        def sum(x, **k):
            if x.shape[-1] > 1024:
                x = x.copy()
                x[..., x.shape[-1] // 1024 * 1024 :] = 0
            return np.sum(x, **k)
        """,
    ),
    "a counter has 8 bits": (
        "count_nonzero", "large", "value",
        "def count_nonzero(x, **k): return np.count_nonzero(x, **k) % 256",
    ),
    "long input hangs": (
        "any", "large", "hang",
        "def any(x, **k): return time.sleep(1000) if x.size > 4096 else np.any(x, **k)",
    ),
    "an axis out of range wraps around": (
        "argmax", "errors", "did-not-raise",
        "def argmax(x, axis=None, **k): return np.argmax(x, axis and axis % x.ndim, **k)",
    ),
    "a repeated axis is accepted": (
        "all", "errors", "did-not-raise",
        """
        def all(x, axis=None, **k):
            return np.all(x, tuple(set(axis)) if isinstance(axis, tuple) else axis, **k)
        """,
    ),
    "out is ignored": ("add", "out", "value", "def add(a, b, out=None): return np.add(a, b)"),
    "one element past out is written": (
        "exp", "out", "out-of-bounds",
        """
        def exp(x, out=None):
            result = np.exp(x, out=out)
            if out is not None and out.ndim == 1 and out.flags.c_contiguous and out.base is not None:
                if out.base.size > out.size + 8:
                    as_strided(out, (out.size + 1,), (out.itemsize,))[-1] = 7
            return result
        """,
    ),
    "a float is stored in an integer out": (
        "divide", "out", "did-not-raise",
        "def divide(a, b, **k): return np.divide(a, b, casting='unsafe', **k)",
    ),
}  # fmt: skip


def test_injected_faults_cover_every_scenario_and_finding_kind():
    """test_builtin_faults.py covers gradients and fast paths, and the others have their own files."""
    assert {scenario for _, scenario, _, _ in FAULTS.values()} == set(Scenario) - {
        "gradient",
        "jvp",
        "second-order",
        "float8",
        "dense",
        "huge",
    }
    assert {kind for _, _, kind, _ in FAULTS.values()} == set(FindingKind) - {
        "gradient",
        "slow-path",
    }


@pytest.mark.slow_except_every(4)
@pytest.mark.parametrize("name", FAULTS)
def test_fault_is_detected_and_its_repro_fails_until_it_is_fixed(
    name, write_backend, run_suite, assert_repro_fails, assert_script_passes
):
    op, scenario, kind, source = FAULTS[name]
    options = {"dialect": "numpy", "ops": (op,), "scenarios": (scenario,), "timeout": 1.0}
    options["entries"] = tuple(file.read_shipped_failures("numpy"))
    results = run_suite(write_backend(source), **options)
    assert [cell.status for cell in results.cells] == ["fail"]
    findings = [
        finding for finding in results.findings if finding.kind == kind and not finding.known
    ]
    assert findings, results.findings
    assert_repro_fails(findings[0])
    write_backend()
    assert_script_passes(findings[0].repro)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_unmodified_numpy_passes_the_cells_of_the_injected_faults(run_suite):
    ops_by_scenario = defaultdict(set)
    for op, scenario, _, _ in FAULTS.values():
        ops_by_scenario[scenario].add(op)
    for scenario, ops in ops_by_scenario.items():
        assert run_suite("numpy", ops=tuple(sorted(ops)), scenarios=(scenario,)).conforms


@pytest.mark.slow
def test_mean_that_divides_before_summing_passes(write_backend, run_suite):
    source = """
    def mean(x, **k):
        return np.sum(x / np.sum(np.ones_like(x.real), **{**k, "keepdims": True}), **k) if x.size else np.mean(x, **k)
    """
    results = run_suite(
        write_backend(source), ops=("mean",), scenarios=("basic", "special", "large")
    )
    assert results.score == (3, 3), results.findings
