"""Faults for rare dtypes, integers above 2**53, overlapping destinations and fractions."""

import pytest

FAULTS = {
    "an overlapping out is written in one forward pass": (
        "negative",
        "out",
        """
        def negative(x, out=None):
            if out is None or out.shape != x.shape or out.dtype != x.dtype or x.dtype == bool:
                return np.negative(x, out=out)
            for index in np.ndindex(x.shape):
                out[index] = np.negative(x[index])
            return out
        """,
        "out overlaps x",
    ),
    "mixed signs are compared in float64": (
        "equal",
        "special",
        """
        def equal(x1, x2):
            is_mixed = {getattr(x, "dtype", np.dtype("?")).name for x in (x1, x2)} == {"int64", "uint64"}
            return np.equal(np.float64(x1), np.float64(x2)) if is_mixed else np.equal(x1, x2)
        """,
        "11529215046068469",
    ),
    "integer points are truncated": (
        "linspace",
        "basic",
        """
        def linspace(start, stop, num, dtype=None, **options):
            if dtype is None or np.dtype(dtype).kind != "i":
                return np.linspace(start, stop, num, dtype=dtype, **options)
            return np.linspace(start, stop, num, **options).astype(dtype)
        """,
        "dtype=int",
    ),
    "booleans are not converted to int8": (
        "square",
        "basic",
        """
        def square(x):
            return x.copy() if x.dtype == bool else np.square(x)
        """,
        "bool[",
    ),
}


@pytest.mark.parametrize("name", FAULTS)
def test_fault_is_found_and_reproduced(
    name, run_suite, write_backend, assert_repro_fails, assert_script_passes
):
    op, scenario, source, call_text = FAULTS[name]
    results = run_suite(write_backend(source), dialect="numpy", ops=(op,), scenarios=(scenario,))
    finding = next(finding for finding in results.findings if call_text in finding.call)
    assert_repro_fails(finding)
    write_backend()
    assert_script_passes(finding.repro)
