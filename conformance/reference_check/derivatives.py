"""The scenarios `jvp` and `second-order` of a check against a reference.

In each mode, the derivative of the kernel is checked as a kernel of its own, whose reference is the
derivative of the reference.
"""

import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from opconform.conformance.reference_check.libraries import import_derivatives
from opconform.oracle.modes import Mode
from opconform.reports.results import KERNEL_FAMILY, Cell, Finding, FindingKind, Results, Status
from opconform.strategies.scenarios import SCENARIO_SPECS

MODES_BY_SCENARIO: Mapping[str, Sequence[Mode]] = {
    scenario.value: spec.modes for scenario, spec in SCENARIO_SPECS.items() if spec.modes
}
INPUT_SCENARIOS = ("basic", "size1", "empty", "noncontiguous")
"""The inputs of each mode. Their values are random, so they are at no kink, where the kernel and
the reference may each have another correct derivative."""

_OUTPUT_KINDS = (FindingKind.VALUE, FindingKind.SHAPE, FindingKind.DTYPE)
_OUTPUT_DESCRIPTIONS = {
    Mode.FORWARD: "the tangent of each floating output",
    Mode.REVERSE_OVER_REVERSE: "the outer gradient of each input, then of each cotangent",
    Mode.FORWARD_OVER_REVERSE: "the outer tangent of each input's gradient",
    Mode.FORWARD_OVER_FORWARD: "the outer tangent of each floating output's tangent",
}


class _ModeOutcome(NamedTuple):
    results: Results | None
    """None if the kernel or the reference says that it lacks the mode."""
    reason: str = ""


def _check_mode(mode: Mode, library: str, run_mode: Callable[[Mode], Results]) -> _ModeOutcome:
    pattern = re.compile(import_derivatives(library).MISSING_MODE_PATTERN)
    try:
        results = run_mode(mode)
    except ValueError as error:
        if not pattern.search(str(error).partition("example inputs: ")[2]):
            raise
        return _ModeOutcome(None, f"the reference lacks {mode} mode")
    messages = [finding.message.removeprefix("raised ") for finding in results.findings]
    if messages and all(map(pattern.search, messages)):
        return _ModeOutcome(None, f"the kernel lacks {mode} mode")
    return _ModeOutcome(results)


def _relabel_finding(finding: Finding, scenario: str, mode: Mode) -> Finding:
    return replace(
        finding,
        id=f"{finding.id}-{mode}",
        scenario=scenario,
        kind=FindingKind.GRADIENT.value if finding.kind in _OUTPUT_KINDS else finding.kind,
        call=f"{finding.call}; {mode} mode",
        notes=[f"`out` lists {_OUTPUT_DESCRIPTIONS[mode]}", *finding.notes],
    )


def _merge_cells(name: str, scenario: str, outcomes: Sequence[_ModeOutcome]) -> Cell:
    """Return one cell for the inputs of all modes of `scenario`."""
    cells = [cell for outcome in outcomes if outcome.results for cell in outcome.results.cells]
    dtypes = sum((Counter(cell.dtypes) for cell in cells), Counter[str]())
    status: Status = "pass" if dtypes else "untested" if cells else "unsupported"
    counts = {
        field: sum(getattr(cell, field) for cell in cells)
        for field in ("checks", "empty", "size1", "strided", "vacuous", "unspecified")
    }
    reasons = [f"all cases, because {outcome.reason}" for outcome in outcomes if outcome.reason]
    reasons += [cell.reason for cell in cells if cell.reason]
    cell = Cell(
        name, scenario, status, 0, KERNEL_FAMILY, dtypes=dict(dtypes), reason="; ".join(reasons)
    )
    has_failure = any(cell.status == "fail" for cell in cells)
    return replace(cell, status="fail" if has_failure else status, **counts)


def add_derivative_checks(
    results: Results | None,
    name: str,
    library: str,
    scenarios: Collection[str],
    run_mode: Callable[[Mode], Results],
) -> Results:
    """Return `results`, which are those of the other `scenarios`, with the derivatives' added.

    `run_mode` checks the kernel `name` in one mode. Raises ValueError if nothing was checked.
    """
    runs = [results] if results else []
    cells, findings = ([*results.cells], [*results.findings]) if results else ([], [])
    for scenario, modes in MODES_BY_SCENARIO.items():
        if scenario not in scenarios:
            continue
        outcomes = [_check_mode(mode, library, run_mode) for mode in modes]
        cells.append(_merge_cells(name, scenario, outcomes))
        for mode, (run, _) in zip(modes, outcomes, strict=True):
            if run:
                runs.append(run)
                findings += [_relabel_finding(finding, scenario, mode) for finding in run.findings]
    if not runs:
        reasons = "; ".join(cell.reason for cell in cells).replace("all cases, because ", "")
        raise ValueError(f"no call could be checked: {reasons}")
    return replace(
        runs[0],
        cells=cells,
        findings=findings,
        partial=any(run.partial for run in runs),
        seconds=round(sum(run.seconds for run in runs), 1),
    )
