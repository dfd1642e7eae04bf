"""Backends that leak memory or print without limit."""

import os
import resource
import subprocess
import sys
from types import SimpleNamespace

import psutil
import pytest

from opconform.backends.worker import memory_limits
from opconform.reports.results import read_results


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux applies RLIMIT_DATA to mmap")
def test_memory_leak_does_not_change_findings_under_a_data_limit(write_counting_backend, tmp_path):
    write_counting_backend("""
    leaked = []
    def leak_memory(): leaked.append(np.empty(160_000_000, np.uint8))
    def sum(x, **k): return leak_memory() or np.sum(x, **k)
    def exp(x): return leak_memory() or np.exp(x) + (x.dtype == np.float32)
    """)
    arguments = "run --backend patched_numpy --ops sum,exp --scenarios basic,errors --profile quick"
    arguments += " --api-version 2024.12"  # later ones forbid NumPy's axis 0 on a 0-d array
    command = [sys.executable, "-m", "opconform.conformance", *arguments.split()]
    process = subprocess.run(
        ["sh", "-c", 'ulimit -d 1500000; exec "$@"', "sh", *command, "--results", "r.json"],
        env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 1, process.stderr
    findings = read_results(tmp_path / "r.json").findings
    assert [(finding.op, finding.kind, finding.dtype) for finding in findings] == [
        ("exp", "value", "float32")
    ]
    assert "suggests a leak" in process.stdout


def test_output_is_not_stored_and_its_last_line_is_quoted(write_counting_backend, run_quick_suite):
    source = """
    def exp(x):
        os.write(1, b"noise\\n" * 50_000)
        assert os.fstat(1).st_size <= 1 << 20, "the output is accumulating"
        if x.dtype == np.float32:
            os.write(2, b"fatal error\\n"), os._exit(3)
        return np.exp(x)
    """
    (finding,) = run_quick_suite(write_counting_backend(source), ops=("exp",)).findings
    assert finding.message == "the process exited with status 3; its last output was: fatal error"


def test_endless_output_is_a_hang(write_counting_backend, run_quick_suite):
    source = """
    def exp(x):
        while True: os.write(1, b"x" * 65536)
    """
    descriptor_count = psutil.Process().num_fds()
    results = run_quick_suite(
        write_counting_backend(source), ops=("exp",), dtypes=("float32",), timeout=0.3
    )
    assert [finding.kind for finding in results.findings] == ["hang"]
    assert psutil.Process().num_fds() <= descriptor_count + 1  # the reader closes its own


@pytest.mark.parametrize("hard_limit", [resource.RLIM_INFINITY, 1000])
def test_data_limit_that_the_system_rejects_is_not_an_error(hard_limit, monkeypatch):
    requested_limits = []

    def reject_limit(name, limits):
        requested_limits.append(limits)
        raise ValueError("current limit exceeds maximum limit")  # as on macOS

    resource_stub = SimpleNamespace(
        RLIMIT_DATA=resource.RLIMIT_DATA,
        RLIM_INFINITY=resource.RLIM_INFINITY,
        getrlimit=lambda name: (hard_limit, hard_limit),
        setrlimit=reject_limit,
    )
    monkeypatch.setattr(memory_limits, "resource", resource_stub)
    memory_limits.set_data_limit(5000)
    assert requested_limits == [(1000 if hard_limit == 1000 else 5000, hard_limit)]


def test_server_starts_where_setrlimit_raises(write_counting_backend, run_quick_suite):
    source = """
    import resource as resource_module
    def reject_limit(*arguments): raise ValueError("current limit exceeds maximum limit")
    resource_module.setrlimit = reject_limit
    """
    assert run_quick_suite(write_counting_backend(source), ops=("exp",)).score == (1, 1)
