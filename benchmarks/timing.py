"""Measure the time and memory of a command, including its child processes."""

import os
import subprocess
import sys
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple

import psutil

RUN_COMMAND = ("opconform.conformance", "run")
BENCHMARK_ENVIRONMENT = {"PYTHONPATH": str(Path(__file__).resolve().parent)}
"""The environment in which the modules of this directory can be backends."""


class Cost(NamedTuple):
    wall_seconds: float
    cpu_seconds: float
    megabytes: float
    """The peak resident size of all its processes together."""


def get_machine_cpu_seconds() -> float:
    """Return the busy seconds of all cores, short-lived children included. Needs an idle host."""
    times = psutil.cpu_times()
    return times.user + times.system


def measure_command(
    *args: str,
    python: str = sys.executable,
    directory: Path | None = None,
    environment: Mapping[str, str] | None = None,
    output: IO[str] | None = None,
) -> Cost:
    """Run `python -m ARGS` in `directory`, with its standard output sent to `output`."""
    started, peak = time.perf_counter(), 0
    process = psutil.Popen(
        [python, "-m", *args],
        cwd=directory,
        env={**os.environ, **(environment or {})},
        stdout=output or subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    done = threading.Event()

    def sample_memory() -> None:
        nonlocal peak
        while not done.wait(0.2):
            with suppress(psutil.Error):
                processes = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in processes))

    threading.Thread(target=sample_memory).start()
    _, status, usage = os.wait4(process.pid, 0)
    done.set()
    if os.waitstatus_to_exitcode(status) > 1:
        raise RuntimeError(f"{' '.join(args)} could not be run")
    return Cost(time.perf_counter() - started, usage.ru_utime + usage.ru_stime, peak / 2**20)


def print_table(header: list[str], rows: list[list[object]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(map(str, row)), "|")
    print()
