"""Signals that end a run."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from opconform.reports.results import read_results


def get_saved_ops(path):
    return {cell.op for cell in read_results(path).cells} if path.exists() else set()


def is_running(pid):
    stat = Path(f"/proc/{pid}/stat")
    return stat.exists() and stat.read_text().rpartition(")")[2].split()[0] != "Z"


@pytest.mark.slow_except_every(4)
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    ("signal_number", "worker_count"),
    [(signal.SIGINT, "1"), (signal.SIGINT, "2"), (signal.SIGTERM, "2"), (signal.SIGKILL, "1")],
)
def test_interrupt_saves_partial_results_and_terminates_child_processes(
    signal_number, worker_count, write_backend, tmp_path
):
    write_backend("""
    def sum(x, **k):
        with open("pids", "a") as file:
            print(os.getpid(), os.getppid(), file=file)
        time.sleep(1000)
    """)
    args = [
        "--backend",
        "patched_numpy",
        "--ops",
        "exp,max,sum",
        "--profile",
        "quick",
        "--timeout",
        "900",
    ]
    command = [sys.executable, "-m", "opconform.conformance", "run", *args, "--results", "r.json"]
    with subprocess.Popen(
        [*command, "-n", worker_count],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
        # A shell has its background jobs ignore SIGINT, and children inherit that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            while not (
                (tmp_path / "pids").exists() and "exp" in get_saved_ops(tmp_path / "r.json")
            ):
                assert process.poll() is None
                time.sleep(0.05)
        finally:
            os.killpg(process.pid, signal_number)
        output = process.communicate(timeout=120)[0].decode()
    pids = (tmp_path / "pids").read_text().split()
    for _ in range(200):
        if not any(map(is_running, pids)):
            break
        time.sleep(0.05)
    assert not any(map(is_running, pids))
    assert read_results(tmp_path / "r.json").partial
    assert "exp" in get_saved_ops(tmp_path / "r.json")
    if signal_number != signal.SIGKILL:
        assert process.returncode == 2, output
        assert "partial" in output
        assert "Traceback" not in output
