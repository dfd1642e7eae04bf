"""Backends that stall, deadlock, crash or lose their processes."""

import os
import signal
import subprocess
import sys
import textwrap

import numpy as np
import pytest

from opconform.conformance.known_failures import file
from opconform.conformance.session.results import build_results
from opconform.conformance.session.run import Run
from opconform.conformance.session.settings import Settings
from opconform.oracle.evaluation.call import Call
from opconform.oracle.tensors.array import Array
from opconform.reports.merging import merge_shards
from opconform.reports.results import read_results
from opconform.reports.text import format_summary
from opconform.strategies.case import Case
from opconform.strategies.scenarios import Scenario


def get_summary(results):
    return "\n".join(format_summary(results))


@pytest.mark.slow_except_every(2)
@pytest.mark.parametrize("stalled_call", [1, 9])
def test_single_stall_is_reported_and_its_call_is_retried(
    stalled_call, write_counting_backend, run_quick_suite
):
    options = {"ops": ("sum",), "timeout": 1.5, "strict": True}
    expected = run_quick_suite(write_counting_backend(), **options).cells[0]
    source = f"""
    warm_up_seconds = [0.2]
    def sum(x, **k):
        time.sleep(warm_up_seconds.pop() if warm_up_seconds else 0)
        time.sleep(60 * (count_call("sum") == {stalled_call}))
        return np.sum(x, **k)
    """
    results = run_quick_suite(write_counting_backend(source), **options)
    (cell,) = results.cells
    assert (cell.status, cell.dtypes, results.findings) == ("pass", expected.dtypes, [])
    assert [hang.message for hang in cell.unreproduced_hangs] == ["no result within 1.5 s"]
    assert "one hang that did not repeat, in sum · basic" in get_summary(results)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("seconds", "kinds"),
    [("1e-3 * x.size", set()), ("60 * (x.size > 1000)", {"hang"})],
    ids=["slow", "hanging"],
)
def test_large_call_that_is_merely_slow_is_skipped(write_backend, run_quick_suite, seconds, kinds):
    backend = write_backend(f"def negative(x): return time.sleep({seconds}) or np.negative(x)")
    options = {"ops": ("negative",), "dtypes": ("float32",), "scenarios": ("large",)}
    results = run_quick_suite(backend, timeout=0.4, **options)
    (cell,) = results.cells
    assert {finding.kind for finding in results.findings} == kinds
    assert ("too large for the timeout" in cell.reason, cell.unreproduced_hangs) == (not kinds, [])


@pytest.mark.slow
def test_stall_in_a_start_up_probe_is_reported(write_counting_backend, run_quick_suite):
    source = """
    from opconform.backends.adapters.array_api import ModuleAdapter
    def call(*arguments, call=ModuleAdapter.call):
        return time.sleep(60 * (count_call("any") == 1)) or call(*arguments)
    ModuleAdapter.call = call
    """
    results = run_quick_suite(write_counting_backend(source), ops=("sum",), timeout=1.0)
    assert results.conforms
    assert "a start-up probe timed out" in get_summary(results)


@pytest.mark.slow
def test_random_deadlock_within_a_cell_is_a_finding(write_counting_backend, run_quick_suite):
    source = (
        "def sum(x, **k): return time.sleep(60 * (count_call('sum') in (3, 9))) or np.sum(x, **k)"
    )
    results = run_quick_suite(write_counting_backend(source), ops=("sum",), timeout=1.0)
    assert not results.conforms
    assert {finding.kind for finding in results.findings} == {"hang"}
    assert sum(finding.failures for finding in results.findings) == 2
    assert "did not happen again when repeated" in results.findings[0].notes


@pytest.mark.slow
def test_single_hangs_in_two_cells_or_shards_are_findings(
    write_counting_backend, tmp_path, run_quick_suite
):
    source = """
    def sum(x, **k): return time.sleep(60 * (count_call("sum") == 3)) or np.sum(x, **k)
    def max(x, **k): return time.sleep(60 * (count_call("max") == 3)) or np.max(x, **k)
    """
    options = {"ops": ("sum", "max"), "timeout": 1.0}
    backend = write_counting_backend(source)
    shards = [
        (f"{index}.json", run_quick_suite(backend, shard=(index, 2), **options)) for index in (1, 2)
    ]
    assert all(results.conforms for _, results in shards)
    for path in tmp_path.glob("*.calls"):
        path.unlink()
    results, merged = run_quick_suite(backend, **options), merge_shards(shards)
    assert {(finding.op, finding.kind) for finding in results.findings} == {
        ("sum", "hang"),
        ("max", "hang"),
    }
    assert [cell.status for cell in results.cells] == ["fail", "fail"]
    assert (merged.cells, merged.findings) == (results.cells, results.findings)
    assert "did not repeat" not in get_summary(results)


def test_known_hang_shortens_the_timeout_only_of_calls_that_it_covers(write_counting_backend):
    source = "def exp(x): return time.sleep(60 if x.dtype == 'f4' else 0.3) or np.exp(x)"
    entry = "[[failure]]\nop = 'exp'\nkind = 'hang'\ndtypes = ['float32']\nreason = 'r'"
    settings = Settings(
        write_counting_backend(source),
        timeout=1.5,
        entries=tuple(file.parse_known_failures(entry, "k")),
    )
    with Run(settings) as run:
        checker = run.make_checker("exp", Scenario.BASIC)
        cases = [
            Case(Call("exp", {"x": Array.from_numpy(np.ones(2, name))}))
            for name in ("f4", "f4", "f8")
        ]
        messages = [checker.check_case(case).response.message for case in cases]
    assert messages == ["no result within 1.5 s", "no result within 0.1 s", ""]


@pytest.mark.parametrize(
    ("statement", "kind"), [("os.abort()", "crash"), ("return np.full_like(x, -7)", "value")]
)
def test_crash_or_wrong_value_that_occurs_once_is_a_finding(
    statement, kind, write_counting_backend, run_quick_suite
):
    source = f"""
    def exp(x):
        if x.size and x.dtype == np.float64 and count_call("exp") == 3:
            {statement}
        return np.exp(x)
    """
    (finding,) = run_quick_suite(write_counting_backend(source), ops=("exp",)).findings
    assert finding.kind == kind
    assert "did not happen again when repeated" in finding.notes


@pytest.mark.slow_except_every(3)
@pytest.mark.parametrize(
    ("statement", "expected_restarts"),
    [
        ("os.kill(os.getpid(), 9)", {"killed": 1}),
        ("os.kill(os.getppid(), 9)", {"server-died": 1}),
        ("os.killpg(0, 9)", {"killed": 1, "server-died": 1}),
    ],
    ids=["child", "server", "both"],
)
def test_killed_process_is_restarted_without_a_finding(
    statement, expected_restarts, write_counting_backend, run_quick_suite
):
    options = {"ops": ("sum",)}
    expected = run_quick_suite(write_counting_backend(), **options).cells[0]
    source = f"""
    def sum(x, **k):
        if count_call("sum") == 5:
            {statement}
        return np.sum(x, **k)
    """
    results = run_quick_suite(write_counting_backend(source), **options)
    (cell,) = results.cells
    assert (cell.status, cell.dtypes) == ("pass", expected.dtypes)
    assert cell.restarts.items() <= expected_restarts.items()
    assert cell.restarts or "getppid" in statement


def test_server_that_dies_between_cells_is_restarted(write_counting_backend):
    with Run(Settings(write_counting_backend(), profile="quick")) as run:
        expected = run.check_cell("sum", Scenario.BASIC).cell
        for has_child in (True, False):
            run.check_cell("exp", Scenario.EMPTY)  # the next op needs a new process
            if not has_child:
                run.backend.restart()
            server = run.backend._server
            os.kill(server.pid, signal.SIGKILL)
            server.wait()
            report = run.check_cell("sum", Scenario.BASIC)
            assert (report.cell.status, report.cell.dtypes) == ("pass", expected.dtypes)
            assert report.cell.restarts["server-died"] == 1
            assert "its server process died" in get_summary(build_results(run, [report]))


def test_server_that_cannot_be_restarted_ends_the_run(write_counting_backend, run_cli, tmp_path):
    source = """
    assert count_call("import") == 1, "the library is gone"
    def sum(x, **k): os.killpg(0, 9)
    """
    options = [
        "--ops",
        "exp,sum,max",
        "--scenarios",
        "basic",
        "--profile",
        "quick",
        "--results",
        "r.json",
    ]
    process = run_cli("run", "--backend", write_counting_backend(source), *options)
    assert process.returncode == 3
    assert "the backend could not be restarted" in process.stderr
    assert "the library is gone" in process.stderr
    results = read_results(tmp_path / "r.json")
    assert (results.partial, [cell.op for cell in results.cells]) == (True, ["exp"])


@pytest.mark.slow
def test_paused_suite_and_backend_do_not_time_out(write_counting_backend):
    """The backend stops the suite for longer than the timeout, as a paused machine would."""
    source = """
    import psutil
    def exp(x):
        if x.size == 77:
            suite = psutil.Process().parent().parent()
            time.sleep(0.1), suite.suspend(), time.sleep(2.5), suite.resume(), time.sleep(0.1)
        return np.exp(x)
    """
    program = f"""
    import numpy as np
    from opconform.backends.worker.protocol import Operand, Request, Slot
    from opconform.backends.worker.client import Backend
    from opconform.oracle.tensors.array import Array
    with Backend({write_counting_backend(source)!r}) as backend:
        request = Request("exp", [Slot(0)], {{}}, [Operand(Array.from_numpy(np.ones(77)), [])])
        print(backend.run([request], 2.0)[0].status)
    """
    output = subprocess.check_output([sys.executable, "-c", textwrap.dedent(program)], text=True)
    assert output == "returned\n"


def test_cell_counts_the_calls_that_it_skips_after_eight_crashes(write_counting_backend, run_suite):
    options = {"ops": ("exp",), "scenarios": (Scenario.BASIC,), "dtypes": ("float32",)}
    call_count = run_suite(write_counting_backend(), **options).checks
    (cell,) = run_suite(write_counting_backend("def exp(x): os._exit(3)"), **options).cells
    assert cell.checks == 8
    assert cell.reason == f"{call_count - 8} calls skipped after crashes or hangs in their dtype"


def test_call_that_always_kills_its_process_is_a_crash(write_counting_backend, run_quick_suite):
    source = "def exp(x): return os.kill(os.getpid(), 9) if x.dtype == 'f4' else np.exp(x)"
    results = run_quick_suite(write_counting_backend(source), ops=("exp",))
    assert [(finding.kind, finding.dtype) for finding in results.findings] == [("crash", "float32")]
    assert not results.cells[0].restarts


def test_arithmetic_trap_is_reported_as_sigfpe_when_the_library_imports_gmpy2(
    write_backend, run_quick_suite
):
    source = """
    import gmpy2, signal
    def sum(x, **k): os.kill(os.getpid(), signal.SIGFPE)
    """
    results = run_quick_suite(write_backend(source), ops=("sum",))
    assert {"SIGFPE" in finding.message for finding in results.findings} == {True}
