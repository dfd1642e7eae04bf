"""Compares the results of two runs, and decides whether the newer one has a regression.

A change that the files cannot rule out as a regression counts as one.
"""

from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from opconform.reports.results import VIEW_FAMILY, Cell, Finding, FindingKind, Results

_COUNT_GROWTH_FACTOR = 2
_MIN_COUNT_GROWTH = 8
"""With different cases, a worse finding has twice the failure rate and this many more failures."""
_ERROR_GROWTH_SAME_CASES = 2
_ERROR_GROWTH_OTHER_CASES = 16
"""The greatest error of a sample depends on the cases that were drawn."""
_FATAL_KINDS = (FindingKind.CRASH, FindingKind.HANG)
"""After these the suite may skip the remaining cases of the dtype."""


class Change(NamedTuple):
    """One difference between two runs, in one cell."""

    op: str
    scenario: str
    label: str
    """A kind of finding, a status or a phrase such as "not run"."""
    detail: str = ""
    dtype: str = ""
    finding: str = ""
    """The ID of the finding in the newer run."""


@dataclass
class ResultsDiff:
    """The changes between two runs, by category."""

    strict: bool
    """Whether a cell that has become inexact is a regression."""
    new: list[Change] = field(default_factory=list)
    worse: list[Change] = field(default_factory=list)
    unchecked: list[Change] = field(default_factory=list)
    inexact: list[Change] = field(default_factory=list)
    fixed: list[Change] = field(default_factory=list)
    replaced: list[Change] = field(default_factory=list)
    """Findings that are gone because their cases now fail in another way."""
    added: list[Change] = field(default_factory=list)
    blockers: list[str] = field(default_factory=list)
    """The reasons why the newer run cannot rule out a regression."""
    notes: list[str] = field(default_factory=list)
    """The differences in backend and settings."""

    @property
    def regressed(self) -> bool:
        regressions = (self.new, self.worse, self.unchecked, self.blockers)
        return any(regressions) or (self.strict and bool(self.inexact))

    @property
    def sections(self) -> dict[str, list[Change]]:
        return {
            "new": self.new,
            "worse": self.worse,
            "no longer checked": self.unchecked,
            "newly inexact": self.inexact,
            "replaced": self.replaced,
            "fixed": self.fixed,
            "newly checked": self.added,
        }


def _index_findings(results: Results) -> dict[tuple[str, ...], list[Finding]]:
    """Group findings by op, scenario, kind and dtype. IDs change with the known failures."""
    findings_by_key: dict[tuple[str, ...], list[Finding]] = defaultdict(list)
    for finding in sorted(
        results.findings, key=lambda finding: (finding.severity_rank, finding.known)
    ):
        # A run keeps only the simplest finding of a failing view, whose dtype may vary.
        dtype = "" if finding.met_in else finding.dtype
        findings_by_key[finding.op, finding.scenario, finding.kind, dtype].append(finding)
    return dict(findings_by_key)


def _make_change(finding: Finding, detail: str) -> Change:
    label = f"{finding.kind} (listed as known)" if finding.known else finding.kind
    return Change(finding.op, finding.scenario, label, detail, finding.dtype, finding.id)


def _get_check_count(cell: Cell | None, dtype: str) -> int:
    """Return the checks of `cell` in `dtype`, or all its checks if it has no counts by dtype."""
    if not cell:
        return 0
    return cell.dtypes.get(dtype, 0) if cell.dtypes else cell.checks


def _combine_masks(findings: Sequence[Finding]) -> int:
    """Return a bit mask of the cases that fail in any of `findings`."""
    mask = 0
    for finding in findings:
        mask |= int(finding.extent.mask, 16)
    return mask


def _describe_worsening(
    old: Sequence[Finding], new: Sequence[Finding], check_counts: tuple[int, int]
) -> str:
    """Describe how a failure that both runs have has become worse, or return ""."""
    if all(finding.known for finding in old) and not new[0].known:
        return "no known-failures entry covers it any more"
    if new[0].met_in:
        return ""
    if not _have_same_cases(*old, *new):
        return _describe_count_growth(old, new, check_counts) or _describe_worse_symptom(old, new)
    if count := (_combine_masks(new) & ~_combine_masks(old)).bit_count():
        return f"fails on {count} of the cases where it did not before"
    return _describe_worse_symptom(old, new)


def _have_same_cases(*findings: Finding) -> bool:
    draws = {finding.extent.draw for finding in findings}
    return len(draws) == 1 and all(draws)


def _describe_worse_symptom(old: Sequence[Finding], new: Sequence[Finding]) -> str:
    """Describe a symptom of `new` that `old` lacks, or whose error has grown."""
    if not all(finding.extent.symptoms for finding in old):
        return ""
    if not all(finding.extent.symptoms for finding in new):
        return "the newer run records no symptoms to compare"
    same_cases = _have_same_cases(*old, *new)
    growth = _ERROR_GROWTH_SAME_CASES if same_cases else _ERROR_GROWTH_OTHER_CASES
    old_symptoms = [symptom for finding in old for symptom in finding.extent.symptoms]
    for symptom in (symptom for finding in new for symptom in finding.extent.symptoms):
        matches = [match for match in old_symptoms if match.name == symptom.name]
        if not matches:
            return f"has a new symptom: {symptom.name}"
        excess = max(match.excess or 0 for match in matches)
        if symptom.excess and symptom.excess > growth * excess:
            return f"its error grew from {excess:.3g} to {symptom.excess:.3g} times the bound"
        error = max(match.error or 0 for match in matches)
        if same_cases and error and symptom.error and symptom.error > growth * error:
            return f"its absolute error grew from {error:.3g} to {symptom.error:.3g}"
    return ""


def _find_replacement(
    old: Sequence[Finding], candidates: Sequence[Finding], *, old_kinds: Container[str]
) -> Finding | None:
    """Return the candidate that now fails on the cases of `old`, in another kind."""
    for candidate in candidates:
        if _have_same_cases(*old, candidate):
            if _combine_masks(old) & _combine_masks([candidate]):
                return candidate
        elif candidate.kind not in old_kinds:
            return candidate
        if candidate.kind in _FATAL_KINDS and candidate.kind not in old_kinds:
            return candidate
    return None


def _describe_count_growth(
    old: Sequence[Finding], new: Sequence[Finding], check_counts: tuple[int, int]
) -> str:
    """Describe a significant growth of the failure rate, or return ""."""
    old_checks, new_checks = check_counts
    old_count, new_count = (sum(finding.failures for finding in side) for side in (old, new))
    expected = old_count * max(new_checks, 1) / max(old_checks, 1)
    if new_count >= max(_COUNT_GROWTH_FACTOR * expected, expected + _MIN_COUNT_GROWTH):
        return (
            f"failed {old_count} of {old_checks} checks, and now fails {new_count} of {new_checks}"
        )
    return ""


def _find_lost_checks(old: Cell, new: Cell | None) -> Iterator[Change]:
    """Yield what the older cell checked and the newer cell does not."""
    if old.family == VIEW_FAMILY or not old.checks:
        return
    if not new or new.family == VIEW_FAMILY:
        yield Change(*old.key, "not run")
    elif not new.checks or new.status in ("unsupported", "untested", "inapplicable"):
        yield Change(*old.key, new.status, new.reason)
    elif lost := [dtype for dtype in old.dtypes if not _get_check_count(new, dtype)]:
        yield from (Change(*old.key, "no checks", new.reason, dtype) for dtype in lost)
    elif _COUNT_GROWTH_FACTOR * new.checks < old.checks:
        yield Change(*old.key, "fewer checks", f"{old.checks:,} before, and now {new.checks:,}")


def _describe_run_differences(old: Results, new: Results) -> Iterator[str]:
    if old.partial:
        yield "The older run was cut short, so checks that it lacks cannot be reported as lost."
    if any(not (finding.extent.symptoms or finding.met_in) for finding in old.findings):
        yield "Some findings of the older run record no symptoms, so their errors are not compared."
    aspects = {
        "backend": (old.backend.name, new.backend.name),
        "device": (old.backend.device, new.backend.device),
        "dialect": (old.backend.dialect, new.backend.dialect),
        "declared traits": (old.backend.traits or "none", new.backend.traits or "none"),
        "seed": (old.seed, new.seed),
        "profile": (old.profile, new.profile),
        "version of opconform": tuple(
            results.environment.get("opconform") for results in (old, new)
        ),
    }
    for aspect, (old_value, new_value) in aspects.items():
        if old_value != new_value:
            yield f"The runs differ in the {aspect}: {old_value}, and now {new_value}."


def _add_new_and_worse_findings(diff: ResultsDiff, old: Results, new: Results) -> None:
    old_cells, new_cells = _index_cells(old), _index_cells(new)
    old_findings = _index_findings(old)
    for key, findings in _index_findings(new).items():
        first = findings[0]
        old_checks = _get_check_count(old_cells.get((first.op, first.scenario)), first.dtype)
        new_checks = _get_check_count(new_cells.get((first.op, first.scenario)), first.dtype)
        check_counts = old_checks, new_checks
        # A flaky failure is ignored unless it has grown to more than half of the checks.
        if 2 * sum(finding.failures for finding in findings if finding.flaky) > new_checks and (
            detail := _describe_count_growth(old_findings.get(key, []), findings, check_counts)
        ):
            diff.worse.append(_make_change(first, detail))
        elif stable := [finding for finding in findings if not finding.flaky]:
            if key not in old_findings:
                diff.new.append(_make_change(stable[0], stable[0].message))
            elif detail := _describe_worsening(old_findings[key], stable, check_counts):
                diff.worse.append(_make_change(stable[0], detail))


def _add_fixed_and_replaced_findings(diff: ResultsDiff, old: Results, new: Results) -> None:
    """Classify the findings that only `old` has. `diff.unchecked` must be complete."""
    old_findings, new_findings = _index_findings(old), _index_findings(new)
    unchecked = {(change.op, change.scenario, change.dtype) for change in diff.unchecked}
    new_by_dtype: dict[tuple[str, ...], list[Finding]] = defaultdict(list)
    for (op, scenario, _, dtype), findings in new_findings.items():
        new_by_dtype[op, scenario, dtype] += findings
    for key, findings in old_findings.items():
        first, (op, scenario, kind, dtype) = findings[0], key
        # A finding is not fixed if the newer run skipped its checks.
        if first.met_in:
            is_unchecked = (*first.met_in, "") in unchecked
        else:
            is_unchecked = bool(unchecked & {(op, scenario, ""), (op, scenario, first.dtype)})
        if key in new_findings or is_unchecked or first.flaky:
            continue
        change = _make_change(first, first.message)._replace(label=kind, finding="")
        old_kinds = [other for other in FindingKind if (op, scenario, other, dtype) in old_findings]
        candidates = new_by_dtype[op, scenario, dtype]
        if successor := _find_replacement(findings, candidates, old_kinds=old_kinds):
            detail = f"now a finding of kind {successor.kind}: {successor.message}"
            diff.replaced.append(change._replace(detail=detail, finding=successor.id))
        else:
            diff.fixed.append(change)


def _add_status_changes(diff: ResultsDiff, old: Results, new: Results) -> None:
    """Add the changes of cell status that the findings already in `diff` do not account for."""
    old_cells = _index_cells(old)
    unchecked = {(change.op, change.scenario) for change in diff.unchecked if not change.dtype}
    reported = {(change.op, change.scenario) for change in (*diff.new, *diff.worse)}
    flaky = {(finding.op, finding.scenario) for finding in new.findings if finding.flaky}
    for key, cell in _index_cells(new).items():
        old_cell = old_cells.get(key)
        old_status = old_cell.status if old_cell else "not run"
        is_worse = cell.status in ("fail", "known") and old_status not in (cell.status, "fail")
        if is_worse and key not in reported and not (cell.status == "known" and key in flaky):
            diff.new.append(Change(*key, cell.status, f"was {old_status}"))
        elif cell.status == "inexact" and old_status not in ("inexact", "known", "fail"):
            diff.inexact.append(Change(*key, "inexact", getattr(cell.inexact, "message", "")))
        elif cell.status == "pass" and old_status == "inexact" and key not in unchecked:
            diff.fixed.append(Change(*key, "inexact"))
        if cell.checks and cell.family != VIEW_FAMILY and not (old_cell and old_cell.checks):
            diff.added.append(Change(*key, cell.status))


def _index_cells(results: Results) -> dict[tuple[str, str], Cell]:
    return {cell.key: cell for cell in results.cells}


def compare_results(old: Results, new: Results, *, strict: bool = False) -> ResultsDiff:
    """Return the changes from `old` to `new`. `strict` makes a newly inexact cell a regression."""
    diff = ResultsDiff(strict or new.strict, notes=list(_describe_run_differences(old, new)))
    if new.partial:
        diff.blockers.append("The newer run was cut short.")
    if not new.checks:
        diff.blockers.append("The newer run checked nothing.")
    new_cells = _index_cells(new)
    for key, cell in _index_cells(old).items():
        diff.unchecked += _find_lost_checks(cell, new_cells.get(key))
    _add_new_and_worse_findings(diff, old, new)
    _add_fixed_and_replaced_findings(diff, old, new)
    _add_status_changes(diff, old, new)
    return diff
