"""Collects the results of all cells from pytest's reports, and writes the output files."""

import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import pytest

from opconform.conformance.execution.cell import CellReport
from opconform.conformance.exit_status import EXIT_RUN_ERROR
from opconform.conformance.session import resume, workers
from opconform.conformance.session.options import read_settings
from opconform.conformance.session.output_files import (
    OutputError,
    OutputFiles,
    back_up_results,
    check_writable,
    get_backup_path,
)
from opconform.conformance.session.results import build_results
from opconform.conformance.session.run import Run
from opconform.conformance.session.suite import (
    ISOLATION_ARGUMENTS,
    SUITE_PATH,
)
from opconform.reports import atomic_write
from opconform.reports.checkpoint import Checkpoint
from opconform.reports.results import Results, is_failing_status
from opconform.reports.text import format_finding, format_summary

COLLECTOR_PLUGIN_NAME = "opconform-collector"


class ResultCollector:
    """The pytest plugin that runs in the controller, or in the only process without xdist."""

    __name__ = COLLECTOR_PLUGIN_NAME  # pytest.main registers a plugin under this name

    def __init__(self, run: Run, outputs: OutputFiles) -> None:
        self.run, self.outputs = run, outputs
        self.reports: list[CellReport] = []
        self.errors: list[str] = []
        """The tracebacks of internal errors."""
        self.results: Results | None = None
        self.summary_lines: list[str] = []
        self._has_remote_workers = False
        self._checkpoint: Checkpoint | None = None
        self._needs_backup = not run.saved_reports
        if outputs.results and atomic_write.is_replaceable(outputs.results):
            self._checkpoint = Checkpoint(outputs.results, partial(self._get_results, partial=True))

    @classmethod
    def from_options(
        cls, options: Any, *other_outputs: Path | None, strict: bool
    ) -> "ResultCollector":
        """Start or resume the run. `other_outputs` are further files that it will write."""
        settings = read_settings(options, strict=strict)
        outputs = OutputFiles(options.results, options.report)
        adapter = [settings.backend] if settings.backend.endswith(".py") else []
        inputs = map(Path, [*settings.known_files, *adapter])
        check_writable((options.results, options.report, *other_outputs), inputs)
        saved = resume.read_saved_results(options.results) if options.resume else None
        if saved and options.seed.strip().lower() == "random":
            settings = msgspec.structs.replace(settings, seed=saved.seed)
        run = Run(settings)
        if saved:
            try:
                resume.check_resumable(options.results, saved, build_results(run, []))
            except BaseException:
                run.close()
                raise
            run.saved_reports = {
                report.cell.key: report for report in resume.split_into_reports(saved)
            }
            run.start_time -= saved.seconds
        return cls(run, outputs)

    def _get_results(self, *, partial: bool) -> Results:
        return build_results(
            self.run, [*self.run.saved_reports.values(), *self.reports], partial=partial
        )

    def _save_cell(self, report: CellReport) -> None:
        """Append `report` to the checkpoint in `--results`."""
        path = self.outputs.results
        if not (path and self._checkpoint) or report.cell.key in self.run.saved_reports:
            return
        try:
            if self._needs_backup:
                self._needs_backup = False
                back_up_results(path)
            self._checkpoint.add_cell(report.cell, report.findings, self.run.elapsed_seconds)
        except OSError as error:
            self._checkpoint.close()
            self._checkpoint = None
            message = f"cannot save cells to {path} until the run ends: {error.strerror or error}"
            print(f"opconform: {message}", file=sys.stderr)

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_setupnodes(self, config: pytest.Config, specs: Sequence[Any]) -> None:
        """Replace the arguments that xdist sends to remote workers, which lack our paths."""
        self._has_remote_workers = any(spec.chdir or not spec.popen for spec in specs)
        if not self._has_remote_workers:
            return
        if any("::" in arg for arg in config.args) or len(config.args) > 1:
            raise pytest.UsageError("with remote workers, select cells by --ops, --scenarios or -k")
        args = (*ISOLATION_ARGUMENTS, "-pxdist.plugin", f"-k={config.option.keyword}")
        config.invocation_params = replace(config.invocation_params, args=args)

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["opconform"] = workers.encode_worker_config(self.run)
        node.workerinput["opconform-remote"] = self._has_remote_workers

    def pytest_internalerror(self, excinfo: pytest.ExceptionInfo[BaseException]) -> bool:
        """Report an unreachable worker in one line, and record any other error."""
        from execnet import HostNotFound

        is_connection_error = isinstance(excinfo.value, OSError | EOFError | HostNotFound)
        if is_unreachable := self._has_remote_workers and is_connection_error:
            print(f"opconform: cannot reach a worker: {excinfo.exconly()}", file=sys.stderr)
        else:  # after a worker's internal error, xdist goes on with the other workers
            self.errors.append(f"pytest: {excinfo.exconly()}")
        return is_unreachable

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self.errors.append(report.longreprtext)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if hasattr(report, "opconform"):
            self.reports.append(msgspec.json.decode(report.opconform, type=CellReport))
            self._save_cell(self.reports[-1])
        is_error = report.failed and not getattr(report, "is_verdict", False)
        if is_error and f"{SUITE_PATH.name}::test_op" in report.nodeid:
            self.errors.append(f"{report.nodeid}\n{report.longreprtext}")

    def _report_run_findings(self, config: pytest.Config, results: Results) -> None:
        """Report a test for each finding that failed no cell's test, so that it is in JUnit XML."""
        hangs = [
            hang
            for report in self.reports
            for hang in report.cell.unreproduced_hangs
            if hang not in report.findings
        ]
        for finding in (f for f in results.findings if f.met_in or f in hangs):
            name = (
                f"test_view[{finding.op}-{finding.kind}]"
                if finding.met_in
                else f"test_repeated_hang[{finding.op}-{finding.scenario}]"
            )
            failing = is_failing_status("known" if finding.known else "fail", strict=results.strict)
            text = f"{format_finding(finding, self.outputs.results)}\n\n{finding.repro}"
            for when in ("call", "teardown") if failing else ():
                report = pytest.TestReport(
                    f"{SUITE_PATH.name}::{name}",
                    (SUITE_PATH.name, None, name),
                    {},
                    "failed" if when == "call" else "passed",
                    text if when == "call" else None,
                    when,
                )
                config.hook.pytest_runtest_logreport(report=report)

    def _write_outputs(self, session: pytest.Session, results: Results) -> list[str]:
        """Write `--results` and `--report`, and return the lines to print about them."""
        if not self.reports:  # do not overwrite an earlier run's files with empty results
            return []
        try:
            lines = self.outputs.write(results)
        except OutputError as error:
            session.exitstatus = EXIT_RUN_ERROR
            return error.lines
        if saved_count := len(self.run.saved_reports):
            lines.insert(0, f"resumed with {saved_count:,} of {len(self.run.cells):,} cells done")
        if (path := self.outputs.results) and atomic_write.is_replaceable(path):
            backup_path = get_backup_path(path)
            if results.partial:
                if os.path.exists(backup_path):
                    lines.append(f"the earlier results are in {backup_path}")
                lines.append("To continue the run, repeat its command with --resume.")
            else:
                with suppress(OSError):
                    backup_path.unlink()
        return lines

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        """Build the results, write the output files and set the exit status."""
        if self._checkpoint:
            self._checkpoint.close()
        if session.config.option.collectonly:
            return
        finished = session.exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED)
        stopped = session.shouldstop or session.shouldfail or self.errors
        if session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED:
            self.summary_lines = [
                "The selection matches no cell. Cells are named like test_op[sum-empty]."
            ]
            return
        was_complete = all(cell in self.run.saved_reports for cell in self.run.cells)
        is_partial = (bool(stopped) or not finished) and not was_complete
        self.results = results = self._get_results(partial=is_partial)
        output_lines = self._write_outputs(session, results)
        self.summary_lines = format_summary(results) + output_lines
        self._report_run_findings(session.config, results)
        if self.errors:
            session.exitstatus = pytest.ExitCode.INTERNAL_ERROR
        elif finished and not results.checks and not results.is_shard:
            reasons = dict.fromkeys(cell.reason for cell in results.cells)
            self.summary_lines.append(f"Nothing was checked: {'; '.join(list(reasons)[:3])}.")
            session.exitstatus = EXIT_RUN_ERROR
        elif session.exitstatus == pytest.ExitCode.OK and not results.conforms:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        terminalreporter.section("opconform")
        for line in self.summary_lines:
            terminalreporter.line(line)
