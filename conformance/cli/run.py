"""`opconform run`: runs the suite through pytest, isolated from the user's pytest configuration."""

import argparse
import os
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from opconform.conformance.cli.progress import ProgressDisplay
from opconform.conformance.exit_status import EXIT_RUN_ERROR
from opconform.conformance.session.collector import ResultCollector
from opconform.conformance.session.options import OPTIONS
from opconform.conformance.session.output_files import OutputError, write_outputs
from opconform.conformance.session.suite import ISOLATION_ARGUMENTS, SUITE_PATH
from opconform.reports.text import format_failures

_DISABLED_PLUGINS = (
    "logging",
    "unraisableexception",
    "threadexception",
    "unittest",
    "tmpdir",
    "setuponly",
    "setupplan",
    "subtests",
)
"""Built-in pytest plugins that cost time for every cell, and that the suite does not need."""


def _build_xdist_arguments(worker_count: str, specs: Sequence[str]) -> list[str]:
    """Validate `-n` and `--tx`, and return the pytest arguments for them."""
    if worker_count != "auto" and not (worker_count.isdecimal() and int(worker_count) <= 1024):
        raise ValueError(
            f"-n takes a number of workers up to 1024, or 'auto', not {worker_count!r}"
        )
    if not specs:
        return [] if worker_count in ("0", "1") else ["-pxdist.plugin", "-n", worker_count]
    if worker_count != "1":
        raise ValueError(
            f"-n {worker_count} cannot be combined with --tx; "
            "for two local workers, add --tx '2*popen'"
        )
    for spec in specs:
        if not re.match(r"(\d+\*)?(popen($|//)|ssh=.|socket=[^:]+:\d+($|//))", spec):
            raise ValueError(f"--tx takes ssh=HOST, socket=HOST:PORT or popen, not {spec!r}")
    return ["-pxdist.plugin", "--dist=load", *(f"--tx={spec}" for spec in specs)]


def _run_suite(options: argparse.Namespace) -> int:
    args = [str(SUITE_PATH), f"--rootdir={SUITE_PATH.parent}", *ISOLATION_ARGUMENTS]
    args += ["--capture=no", "-pno:terminal", *_build_xdist_arguments(options.workers, options.tx)]
    args += [f"-pno:{name}" for name in _DISABLED_PLUGINS]
    for name in ("PYTEST_ADDOPTS", "PYTEST_PLUGINS"):
        os.environ.pop(name, None)
    collector = ResultCollector.from_options(options, options.junitxml, strict=options.strict)
    with collector.run, TemporaryDirectory(prefix="opconform-") as directory:
        # pytest does not write its file atomically, so it gets a temporary path.
        junit_path = Path(directory, "junit.xml")
        if options.junitxml:
            args += [f"--junitxml={junit_path}", "-ojunit_suite_name=opconform"]
        progress = ProgressDisplay(collector)
        with progress.bar:
            status = pytest.main(args, [collector, progress])
        if junit_path.exists() and collector.reports:
            try:
                collector.summary_lines += write_outputs({options.junitxml: junit_path.read_bytes})
            except OutputError as error:
                collector.summary_lines += error.lines
                status = max(status, EXIT_RUN_ERROR)
    _print_results(collector, options)
    return int(status)


def _print_results(collector: ResultCollector, options: argparse.Namespace) -> None:
    if errors := collector.errors:
        print(f"opconform could not run {len(errors)} cells, first in {errors[0]}", file=sys.stderr)
    results = collector.results
    for paragraph in format_failures(results, options.results) if results else ():
        print(paragraph, end="\n\n")
    for line in collector.summary_lines:
        print(line)
    if results and not results.conforms and not (options.results or options.report):
        print("For a standalone script for each finding, add --report report.html")


def add_run_command(add_parser: Callable[..., argparse.ArgumentParser]) -> None:
    parser = add_parser("run", help="check a backend")
    for name, keywords in OPTIONS.items():
        parser.add_argument(name, **keywords)
    parser.add_argument(
        "--strict", action="store_true", help="also fail on known and inexact cells"
    )
    parser.add_argument(
        "-n", dest="workers", metavar="N", default="1", help="worker processes, or 'auto'"
    )
    parser.add_argument(
        "--tx",
        action="append",
        default=[],
        metavar="SPEC",
        help="a remote worker, such as ssh=HOST or socket=HOST:PORT; may be repeated",
    )
    parser.add_argument("--junitxml", type=Path, metavar="FILE.xml", help="write JUnit XML")
    parser.set_defaults(command=_run_suite)
