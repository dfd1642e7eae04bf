"""Runs `opconform fuzz`, and confirms each finding with its standalone script."""

import re
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from opconform.reports.results import Finding, Results, read_results

_SCRIPT_TIMEOUT_SECONDS = 900


def run_fuzzer(results_path: Path, *arguments: str) -> Results:
    command = [sys.executable, "-m", "opconform.conformance", "fuzz", "--results", results_path]
    if subprocess.run([*command, *arguments], stdout=subprocess.DEVNULL).returncode not in (0, 1):
        raise RuntimeError(f"opconform fuzz {' '.join(arguments)} could not be run")
    return read_results(results_path)


def run_script(source: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [sys.executable, "-"],
        input=source,
        capture_output=True,
        text=True,
        timeout=_SCRIPT_TIMEOUT_SECONDS,
    )


def is_confirmed(finding: Finding) -> bool:
    """Return whether the script fails as reported, and passes once the compiler is taken out."""
    process = run_script(finding.repro)
    exception = re.match(r"raised (\w+)", finding.message)
    if finding.kind in ("crash", "hang"):
        has_symptom = process.returncode != 0
    else:
        has_symptom = (exception[1] if exception else "AssertionError") in process.stderr
    eager_script = re.sub(r"(?m)^compiled = .*", "compiled = program", finding.repro)
    is_eager_finding = eager_script == finding.repro
    return has_symptom and (is_eager_finding or run_script(eager_script).returncode == 0)


def print_findings(findings: Sequence[Finding]) -> int:
    """Print a table of `findings`, and return the number that are not confirmed."""
    print("| Kind | Program | Confirmed | Known failure |\n| --- | --- | --- | --- |")
    unconfirmed_count = 0
    for finding in findings:
        confirmed = is_confirmed(finding)
        unconfirmed_count += not confirmed
        cells = (finding.kind, finding.cause, "yes" if confirmed else "NO", finding.reason or "new")
        print("|", " | ".join(cells), "|", flush=True)
    return unconfirmed_count
