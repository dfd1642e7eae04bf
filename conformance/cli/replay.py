"""`opconform replay`: checks whether the findings in a results file still fail."""

import argparse
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from opconform.backends.catalog import normalize_backend_name
from opconform.conformance.exit_status import EXIT_RUN_ERROR
from opconform.conformance.session.replay import replay_findings
from opconform.oracle.errors import lookup_name
from opconform.reports.results import read_results
from opconform.reports.text import escape_unprintable


def _replay_results(options: argparse.Namespace) -> int:
    results = read_results(options.results)
    findings = results.findings
    if options.finding:
        findings = [lookup_name("finding", options.finding, {f.id.lower(): f for f in findings})]
    # With one finding, the standard output is its program and nothing else.
    print_status = partial(print, file=sys.stderr if options.finding else sys.stdout)
    if options.finding:
        print(*map(escape_unprintable, findings[0].repro.splitlines()), sep="\n")
    failing_count = skipped_count = 0
    backend = normalize_backend_name(options.backend or results.backend.name)
    if results.kernel_names:
        from opconform.conformance.reference_check.replay import replay_kernel_findings

        replayed = replay_kernel_findings(findings, options.backend)
    elif results.programs:
        from opconform.conformance.fuzz.replay import replay_program_findings

        replayed = replay_program_findings(results, findings, backend)
    else:
        replayed = replay_findings(results, findings, backend)
    for finding, failure, skip_reason in replayed:
        failing_count += bool(failure)
        skipped_count += bool(skip_reason)
        outcome = f"still fails: {failure}" if failure else "now passes"
        if skip_reason:
            outcome = f"cannot be replayed: {skip_reason}"
        print_status(escape_unprintable(f"{finding.id} {outcome}"))
    print_status(f"{failing_count} of {len(findings) - skipped_count} findings still fail")
    if failing_count:
        return 1
    return EXIT_RUN_ERROR if skipped_count else 0


def add_replay_command(add_parser: Callable[..., argparse.ArgumentParser]) -> None:
    parser = add_parser("replay", help="run stored findings on the backend again")
    parser.add_argument("results", type=Path, metavar="RESULTS")
    parser.add_argument(
        "finding", nargs="?", metavar="FINDING", help="run only this ID, and print its script"
    )
    parser.add_argument("--backend", metavar="B", help="default: the backend in RESULTS")
    parser.set_defaults(command=_replay_results)
