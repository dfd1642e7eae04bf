"""The attributes and methods of an adapter that subclasses `Library`."""

import subprocess
import sys

import pytest

from opconform.reports.html import render_html_report
from opconform.reports.text import format_summary

QUICK_OPTIONS = {"scenarios": ("basic",), "profile": "quick"}


def test_ops_and_arguments_are_renamed_and_fallbacks_are_reported(
    write_adapter, run_suite, assert_repro_fails, assert_script_passes
):
    body = """
    only_dtypes = ["float32"]
    names = {"mean": "median", "std": lambda x, degrees=0, **k: np.std(x, ddof=degrees, **k)}
    keywords = {"std": {"correction": "degrees"}}
    fallbacks = ["exp"]
    """
    results = run_suite(write_adapter(body), ops=("mean", "std", "exp"), **QUICK_OPTIONS)
    cells = {cell.op: cell for cell in results.cells}
    assert cells["exp"].fallback == cells["exp"].checks > 0 == cells["std"].fallback
    assert "no native kernel for some or all calls of: exp" in format_summary(results)
    assert "calls of: exp." in render_html_report(results)
    assert {finding.kind for finding in results.findings} == {"value"}
    (finding,) = [finding for finding in results.findings if finding.op == "mean"]
    assert_repro_fails(finding)
    write_adapter()
    assert_script_passes(finding.repro)


def test_compiling_backend_gets_few_distinct_shapes_and_a_longer_timeout(
    write_adapter, run_suite, tmp_path
):
    body = f"""
    compile_seconds, seen = 0.05, set()
    def call(self, function, args, kwargs):
        cache_key = repr((args[0].shape, args[0].dtype, kwargs))
        if function == "sum" and cache_key not in self.seen:
            self.seen.add(cache_key)
            print(file=open({str(tmp_path / "compilations")!r}, "a"), flush=True)
            time.sleep(0.3 if len(self.seen) == 3 else 0)
        return super().call(function, args, kwargs)
    """
    results = run_suite(write_adapter(body), ops=("sum",), scenarios=("basic",), timeout=0.1)
    assert results.conforms
    assert results.checks > 4 * len((tmp_path / "compilations").read_text()) > 80


@pytest.mark.slow
def test_tf32_passes_only_where_it_is_declared(write_adapter, run_suite):
    body = """
    only_dtypes = ["float32"]
    to_tf32 = lambda x: (np.array(x).view("u4") & np.uint32(0xFFFFE000)).view("f4")
    names = {"matmul": lambda a, b, to_tf32=to_tf32: np.matmul(to_tf32(a), to_tf32(b))}
    """
    options = {"ops": ("matmul",), "scenarios": ("basic", "large")}
    assert not run_suite(write_adapter(body), **options).conforms
    assert run_suite(write_adapter(body + "traits = Traits(tf32=True)"), **options).score == (2, 2)


def test_repro_evaluates_a_lazy_array_that_fails_on_read(
    write_adapter, run_suite, assert_script_passes
):
    body = """
    class Lazy:
        def __init__(self, x): self.x, self.shape, self.dtype = x, x.shape, x.dtype
        def __array__(self, **k): return np.ravel(np.negative(self.x))[:5]
    names = {"negative": Lazy}
    """
    results = run_suite(
        write_adapter(body), ops=("negative",), dtypes=("float32",), **QUICK_OPTIONS
    )
    (finding,) = results.findings
    assert "came to 5 elements" in finding.message
    # The ValueError in the message is the worker's. The script makes that check itself.
    process = subprocess.run(
        [sys.executable, "-"], input=finding.repro, capture_output=True, text=True
    )
    assert process.stderr.endswith("AssertionError: (5, (6,))\n")
    write_adapter()
    assert_script_passes(finding.repro)
