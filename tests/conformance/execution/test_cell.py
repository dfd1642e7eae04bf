"""The status and statistics of a cell."""

import numpy as np


def test_crash_in_one_dtype_does_not_mask_other_dtypes(write_backend, run_suite):
    source = """
    def sum(x, **k):
        if x.dtype == np.int8: os.abort()
        return np.sum(x, **k) + (x.dtype == np.uint16)
    """
    results = run_suite(write_backend(source), ops=("sum",), scenarios=("basic",))
    dtypes_and_kinds = {(finding.dtype, finding.kind) for finding in results.findings}
    assert dtypes_and_kinds == {("int8", "crash"), ("uint16", "value")}
    assert results.cells[0].dtypes["float64"] > 20
    assert (
        "int8 only"
        in next(finding for finding in results.findings if finding.kind == "crash").notes
    )


def test_backend_state_is_isolated_between_ops(write_backend, run_suite):
    source = """
    primed = False
    def max(x, **k):
        global primed
        primed = True
        return np.max(x, **k)
    def sum(x, **k): return np.sum(x, **k) + primed
    """
    assert run_suite(
        write_backend(source), ops=("max", "sum"), scenarios=("basic",), profile="quick"
    ).conforms


def test_error_just_outside_the_bound_is_inexact_and_fails_only_if_strict(write_backend, run_suite):
    backend = write_backend(
        "def exp(x): return np.exp(x) * (1 + 12 * np.finfo(x.dtype).eps * (x != 0)).astype(x.dtype)"
    )
    options = {"ops": ("exp",), "scenarios": ("basic",), "dtypes": ("float32",)}
    results = run_suite(backend, **options)
    (cell,) = results.cells
    assert (cell.status, results.conforms) == ("inexact", True)
    assert 2 < cell.inexact.excess < 6
    assert not run_suite(backend, strict=True, **options).conforms


def test_missing_function_or_dtype_is_unsupported(write_backend, run_suite):
    source = """
    del prod, complex64
    """
    results = run_suite(
        write_backend(source), ops=("sum", "prod"), scenarios=("basic",), profile="quick"
    )
    assert [cell.status for cell in results.cells] == ["pass", "unsupported"]
    assert results.cells[0].reason == "the backend has no complex64"
    assert results.score == (1, 2)


def test_backend_exit_fails_only_the_calls_that_trigger_it(write_backend, run_suite):
    source = """
    def sum(x, **k):
        print("noise " * 5000, flush=True)
        if x.dtype == np.int8: raise SystemExit(7)
        return np.sum(x, **k)
    """
    results = run_suite(write_backend(source), ops=("sum",), scenarios=("basic",), profile="quick")
    (finding,) = results.findings
    assert (finding.kind, finding.dtype) == ("crash", "int8")
    assert "exited with status 7" in finding.message


def test_hangs_after_the_first_in_a_cell_use_a_shorter_timeout(write_backend, run_suite):
    backend = write_backend("def sum(x, **k): time.sleep(1000)")
    results = run_suite(backend, ops=("sum",), scenarios=("basic",), timeout=1.0)
    assert len({finding.dtype for finding in results.findings if finding.kind == "hang"}) == 12
    assert {finding.message for finding in results.findings} == {"no result within 0.1 s"}


NEGATIVE_FLOAT32 = {"ops": ("negative",), "dtypes": ("float32",)}


def test_cell_counts_match_the_calls_that_the_backend_received(write_backend, run_suite, tmp_path):
    source = """
    def positive(x):
        with open("calls", "a") as file:
            print(int(x.size == 0), int(x.ndim == 0 or 1 in x.shape), file=file)
        return +x
    """
    # Under this scenario no call is made twice.
    (cell,) = run_suite(
        write_backend(source), scenarios=("noncontiguous",), ops=("positive",)
    ).cells
    calls = np.loadtxt(tmp_path / "calls")
    assert len(calls) == cell.checks + cell.vacuous + cell.unspecified
    assert [cell.empty, cell.size1] == calls.sum(axis=0).tolist()
    assert cell.size1 > 0
    (cell,) = run_suite("numpy", scenarios=("empty",), **NEGATIVE_FLOAT32).cells
    assert cell.empty == cell.checks > cell.size1
