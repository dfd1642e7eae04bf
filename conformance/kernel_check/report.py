"""What `check` tells its caller: progress, a summary, and the error for a wrong kernel."""

import re
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from rich.console import Console
from rich.progress import track

from opconform.conformance.findings.case_serialization import decode_case
from opconform.oracle.dtypes import HALF
from opconform.reports.results import Finding, Results
from opconform.reports.text import (
    describe_incidents,
    escape_unprintable,
    format_finding,
    format_inexact_cell,
)

T = TypeVar("T")
ArgumentDecoder = Callable[[dict[str, Any]], dict[str, Any]]
"""Returns the arguments of an entry of `Finding.cases`."""

TIME_LIMIT_REASON = "not reached within time_limit"
_EXCEPTION_ORIGIN = re.compile(r"^raised \w+|\(in \S+, line \d+\)")


def track_progress(steps: Sequence[T], labels: Sequence[str], *, verbose: bool) -> Iterator[T]:
    """Yield `steps`, with a bar on a terminal or in a notebook, and a line for each elsewhere."""
    console = Console(stderr=True)
    if verbose and (console.is_terminal or console.is_jupyter):
        yield from track(steps, "checking", console=console, transient=True)
        return
    for index, (step, label) in enumerate(zip(steps, labels, strict=True), 1):
        if verbose:
            print(f"[{index}/{len(steps)}] {label}", file=sys.stderr)
        yield step


def _describe_gaps(results: Results, untested: Sequence[str] = ()) -> list[str]:
    """Return a paragraph on what was not tested, or none."""
    scenarios_by_reason: dict[str, list[str]] = {}
    for cell in results.cells:
        for entry in filter(None, cell.reason.split("; ")):
            count, _, reason = entry.rpartition(" cases, because ")
            label = f"{cell.scenario} ({count} cases)" if count else cell.scenario
            scenarios_by_reason.setdefault(reason, []).append(label)
    scenarios = [cell.scenario for cell in results.cells]
    gaps = [
        reason if labels == scenarios else f"{', '.join(labels)}: {reason}"
        for reason, labels in scenarios_by_reason.items()
    ]
    if vacuous_count := sum(cell.vacuous for cell in results.cells):
        gaps.append(f"the values of {vacuous_count:,} calls, which a trivial result would pass")
    lines = [*untested, *gaps]
    return ["\n  ".join(map(escape_unprintable, ["Not tested:", *lines]))] if lines else []


def describe_coverage(results: Results, untested: Sequence[str] = ()) -> list[str]:
    """Return a paragraph for each inexact cell, one on what was not tested, and the totals.

    `untested` has the gaps that `results` does not record, such as parameters.
    """
    paragraphs = [format_inexact_cell(cell) for cell in results.cells if cell.inexact]
    paragraphs += map(_describe_cause, _group_by_cause(results, known=True))
    paragraphs += map(escape_unprintable, describe_incidents(results))
    dtypes = dict.fromkeys(dtype for cell in results.cells for dtype in cell.dtypes)
    (passed_count, scenario_count), backend = results.score, results.backend
    totals = (
        f"{results.checks:,} checks in {', '.join(dtypes)}; "
        f"{passed_count} of {scenario_count} scenarios passed; {results.seconds:.1f} s on "
        f"{backend.name} {backend.version} ({backend.device}, seed {results.seed})"
    )
    summary = "\n".join(map(escape_unprintable, [*results.notes, totals]))
    return [*paragraphs, *_describe_gaps(results, untested), summary]


def _identify_cause(finding: Finding) -> tuple[Any, ...]:
    """Return a key from the exception, the ablation notes and the inputs of the shrunk case."""
    if finding.cause:  # a check against a reference makes one finding for each cause
        return (finding.id,)
    notes = [note for note in finding.notes if note.startswith(("passes", "fails from"))]
    exception = _EXCEPTION_ORIGIN.findall(finding.message) if finding.kind == "raised" else []
    arrays = decode_case(finding.cases[-1]).call.iter_arrays() if finding.cases else ()
    inputs = {
        "empty" if not array.flat.size else "nan" if np.isnan(array.flat).any() else "inf"
        for _, array in arrays
        if not (array.flat.size and np.isfinite(array.flat).all())
    }
    return finding.kind, *exception, *(re.sub(r" \d+", "", note) for note in notes), *sorted(inputs)


def _group_by_cause(results: Results, *, known: bool) -> list[list[Finding]]:
    """Return the findings of each distinct cause, with wrong values and full precision first."""
    scenario_order = {cell.scenario: index for index, cell in enumerate(results.cells)}

    def rank_finding(finding: Finding) -> tuple[bool, int, bool, int]:
        is_half = finding.dtype in [dtype.name for dtype in HALF]
        order = scenario_order.get(finding.scenario, 0)
        return finding.scenario == "nonfinite", finding.severity_rank, is_half, order

    causes: dict[Any, list[Finding]] = {}
    for finding in sorted(results.findings, key=rank_finding):
        if finding.known == known:
            causes.setdefault(finding.reason or _identify_cause(finding), []).append(finding)
    return [*causes.values()]


def _describe_cause(findings: Sequence[Finding], results_path: Path | None = None) -> str:
    scenarios = ", ".join(dict.fromkeys(finding.scenario for finding in findings))
    dtypes = ", ".join(dict.fromkeys(finding.dtype for finding in findings))
    extent = f"\n  seen under {scenarios}; in {dtypes}" if len(findings) > 1 else ""
    return format_finding(findings[0], results_path) + extent


def describe_failures(results: Results, results_path: Path | None = None) -> list[str]:
    """Return a paragraph for each cause. Those that need non-finite inputs have a heading."""
    causes = _group_by_cause(results, known=False)
    paragraphs = [_describe_cause(cause, results_path) for cause in causes]
    finite_count = sum(cause[0].scenario != "nonfinite" for cause in causes)
    if finite_count < len(causes):
        paragraphs.insert(finite_count, "Only with NaN or infinite inputs:")
    return paragraphs


class KernelError(AssertionError):
    """A kernel does not compute its op or its reference.

    `findings` has one shrunk finding for each distinct cause, wrong values first, and `finding`
    is the first of them. `results` has every cell and every finding.
    """

    def __init__(self, results: Results, untested: Sequence[str], decode: ArgumentDecoder) -> None:
        paragraphs = [*describe_failures(results), *describe_coverage(results, untested)]
        super().__init__("\n\n".join(paragraphs))
        self.results, self._untested, self._decode = results, tuple(untested), decode
        self.findings = [cause[0] for cause in _group_by_cause(results, known=False)]
        self.finding = self.findings[0]

    def __reduce__(self) -> tuple[Any, ...]:
        return KernelError, (self.results, self._untested, self._decode)

    @property
    def arguments(self) -> dict[str, Any]:
        """The inputs of `finding` by name, with arrays as NumPy views in their layouts."""
        return self._decode(self.finding.cases[-1])


def report_results(
    results: Results, untested: Sequence[str], decode: ArgumentDecoder, *, verbose: bool
) -> None:
    """Raise `KernelError` if `results` has a finding. Otherwise print the coverage to stderr."""
    __tracebackhide__ = True
    if any(not finding.known for finding in results.findings):
        raise KernelError(results, untested, decode)
    if verbose and results.checks:
        print(*describe_coverage(results, untested), sep="\n", file=sys.stderr)
    if results.partial:
        message = "\n".join(["the check is incomplete", *_describe_gaps(results)])
        warnings.warn(message, stacklevel=4)  # the caller of `check`
