"""A fuzzing run: starts or resumes it, runs batches up to its limits, and writes the results."""

import shlex
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import closing
from itertools import count
from math import inf
from pathlib import Path

from msgspec.structs import replace

from opconform.conformance.exit_status import EXIT_RUN_ERROR
from opconform.conformance.fuzz.batch import BATCH_SIZE
from opconform.conformance.fuzz.progress import FuzzProgress
from opconform.conformance.fuzz.runner import ProgramRunner, start_run
from opconform.conformance.fuzz.scheduling import run_batches
from opconform.conformance.known_failures.file import read_shipped_failures
from opconform.conformance.session import resume
from opconform.conformance.session.options import read_settings
from opconform.conformance.session.output_files import (
    OutputFiles,
    back_up_results,
    check_writable,
    get_backup_path,
)
from opconform.conformance.session.settings import Settings
from opconform.reports import atomic_write
from opconform.reports.results import Results
from opconform.reports.text import format_finding, format_summary

DEFAULT_TIME_LIMIT = 60.0
_CHECKPOINT_INTERVAL_SECONDS = 5
_MAX_EMPTY_BATCHES = 7
"""One cycle through the kinds of program."""


def _read_fuzz_settings(options: Namespace) -> Settings:
    settings = read_settings(options, strict=options.strict)
    if settings.backend.lower().partition(":")[0] != "jax-jit":
        return settings
    entries = (*read_shipped_failures("jax-jit"), *settings.entries)
    return replace(settings, backend=settings.backend.lower(), entries=entries)


def _format_command(options: Namespace, settings: Settings) -> str:
    words = ["opconform", "fuzz", *shlex.split(settings.command)[2:]]
    for name in ("compiler", "time_limit", "programs"):
        if value := getattr(options, name):
            words += [f"--{name.replace('_', '-')}", str(value).removesuffix(".0")]
    return shlex.join(words)


def _resume_progress(path: Path, saved: Results, current: Results) -> FuzzProgress:
    assert current.programs
    if not saved.programs or saved.programs.compiler != current.programs.compiler:
        raise ValueError(
            f"cannot resume: {path} is not from `opconform fuzz` with this --compiler. "
            f"Its command was `{saved.command}`; leave out --resume to start again"
        )
    resume.check_resumable(path, saved, current)
    return FuzzProgress.from_results(saved)


def _iter_batches(
    runner: ProgramRunner, progress: FuzzProgress, options: Namespace
) -> Iterator[tuple[int, int]]:
    """Yield the index and size of each batch that has not run, until a limit is reached."""
    time_limit = options.time_limit or (inf if options.programs else DEFAULT_TIME_LIMIT)
    for index in count():
        size = min(BATCH_SIZE, (options.programs or sys.maxsize) - index * BATCH_SIZE)
        has_nothing_to_run = len(progress.batches) >= _MAX_EMPTY_BATCHES and not progress.checks
        # Start-up may use up a short limit, and the first batch still runs.
        if size <= 0 or has_nothing_to_run or (index and runner.run.elapsed_seconds >= time_limit):
            return
        if index not in progress.batches:
            yield index, size


def _run_until_limit(
    runner: ProgramRunner, progress: FuzzProgress, options: Namespace, command: str
) -> None:
    """Print each finding when it is made, and save the results every few seconds."""
    path, last_save = options.results, -inf
    batches = _iter_batches(runner, progress, options)
    with closing(run_batches(runner, batches, progress.findings, options.workers)) as reports:
        for report in reports:
            new_findings = progress.add_batch(report)
            is_due = runner.run.elapsed_seconds >= last_save + _CHECKPOINT_INTERVAL_SECONDS
            if path and (is_due or new_findings) and atomic_write.is_replaceable(path):
                if last_save == -inf and not options.resume:
                    back_up_results(path)
                OutputFiles(path, None).write(progress.build_results(runner, command, partial=True))
                last_save = runner.run.elapsed_seconds
            for finding in new_findings:
                if options.strict or not finding.known:
                    print(format_finding(finding, path), end="\n\n", flush=True)


def run_fuzz_session(options: Namespace) -> int:
    """Run `opconform fuzz`, and return its exit status."""
    settings = _read_fuzz_settings(options)
    adapter = [settings.backend] if settings.backend.endswith(".py") else []
    check_writable((options.results, options.report), map(Path, [*settings.known_files, *adapter]))
    saved = resume.read_saved_results(options.results) if options.resume else None
    if saved and options.seed.strip().lower() == "random":
        settings = replace(settings, seed=saved.seed)
    command, progress, is_interrupted = _format_command(options, settings), FuzzProgress(), False
    with start_run(settings) as run:
        runner = ProgramRunner(run, options.compiler)
        runner.check_usable()
        if saved:
            current = progress.build_results(runner, command, partial=True)
            progress = _resume_progress(options.results, saved, current)
            run.start_time -= saved.seconds
            for finding in saved.findings:
                if options.strict or not finding.known:
                    print(format_finding(finding, options.results), end="\n\n")
        try:
            _run_until_limit(runner, progress, options, command)
        except KeyboardInterrupt:
            is_interrupted = True
        results = progress.build_results(runner, command, partial=is_interrupted)

    print(*format_summary(results), sep="\n")
    if not results.checks:  # do not overwrite an earlier run's files with empty results
        print("Nothing was checked: no program could be generated or run.")
        return EXIT_RUN_ERROR
    print(*OutputFiles(options.results, options.report).write(results), sep="\n")
    if is_interrupted:
        if options.results:
            print("To continue the run, repeat its command with --resume.")
        return EXIT_RUN_ERROR
    if options.results:
        get_backup_path(options.results).unlink(missing_ok=True)
    return int(not results.conforms)
