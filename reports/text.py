"""Formats results and diffs as terminal text."""

import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path

from opconform.reports.diff import Change, ResultsDiff
from opconform.reports.grouping import group_by_cause
from opconform.reports.results import STATUSES, Cell, Coverage, Finding, FindingKind, Results
from opconform.reports.support import describe_limited_support

_MAX_LISTED_NAMES = 6
_RESTART_CAUSES = {
    "out-of-memory": "it ran out of memory only after earlier calls, which suggests a leak",
    "killed": "its process got SIGKILL in a call that returned when repeated",
    "server-died": "its server process died",
    "start-up-hang": "a start-up probe timed out, and returned when repeated",
}


def escape_unprintable(text: str) -> str:
    """Return `text` with its control characters as escape sequences."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def group_similar_findings(findings: Iterable[Finding]) -> list[list[Finding]]:
    """Group by op, kind and apparent cause. New and more severe groups come first."""
    groups: dict[tuple[bool, int, str, str, str], list[Finding]] = {}
    for finding in findings:
        # Findings that need different arguments, or raise different exceptions, stay apart.
        cause_parts = [note for note in finding.notes if note.startswith("passes without")]
        if finding.kind == FindingKind.RAISED:
            cause_parts.append(finding.message.partition(":")[0])
        cause = "" if finding.known else " ".join(cause_parts)
        key = finding.known, finding.severity_rank, finding.op, finding.reason, cause
        groups.setdefault(key, []).append(finding)
    return [groups[key] for key in sorted(groups)]


def format_name_list(names: Iterable[str], max_count: int = _MAX_LISTED_NAMES) -> str:
    """Return the first `max_count` distinct names, and the number of the others."""
    names = list(dict.fromkeys(names))
    if len(names) <= max_count + 1:  # "and 1 more" would save no space
        return ", ".join(names)
    return f"{', '.join(names[:max_count])} and {len(names) - max_count} more"


def format_finding(finding: Finding, results_file: Path | None = None) -> str:
    """Return a paragraph. With `results_file`, it ends with the command that replays `finding`."""
    label = "KNOWN" if finding.known else "FAIL"
    lines = [finding.call, finding.message, "; ".join(finding.notes), finding.reason]
    if results_file:
        lines.append(shlex.join(["opconform", "replay", str(results_file), finding.id]))
    title = f"{label} {finding.op} · {finding.scenario} · {finding.dtype} · {finding.kind}"
    return "\n  ".join(escape_unprintable(line) for line in (title, *lines) if line)


def format_inexact_cell(cell: Cell) -> str:
    assert cell.inexact
    title = f"INEXACT {cell.op} · {cell.scenario} · {cell.inexact.excess:.3g} times the bound"
    return "\n  ".join(map(escape_unprintable, (title, cell.inexact.call, cell.inexact.message)))


def _format_finding_group(group: Sequence[Finding], results_file: Path | None) -> str:
    text = format_finding(group[0], results_file)
    others = list(dict.fromkeys(f.scenario for f in group if f.scenario != group[0].scenario))
    return f"{text}\n  also under: {', '.join(others)}" if others else text


def format_failures(results: Results, results_file: Path | None) -> list[str]:
    """Return a paragraph for each group of findings that fails the run."""
    failing = [finding for finding in results.findings if results.strict or not finding.known]
    paragraphs = [
        _format_finding_group(group, results_file) for group in group_similar_findings(failing)
    ]
    if results.strict:
        paragraphs += [
            format_inexact_cell(cell) for cell in results.cells if cell.status == "inexact"
        ]
    causes = [group for group in group_by_cause(results) if not group.known]
    if any(len(group.ops) > 1 for group in causes):
        lines = [
            f"{group.title}: {format_name_list(group.ops)}" if len(group.ops) > 1 else group.title
            for group in causes
        ]
        paragraphs.append("\n  ".join(map(escape_unprintable, ["By likely cause:", *lines])))
    return paragraphs


def format_verdict(results: Results) -> str:
    """Return the verdict as a phrase that follows the name of the backend."""
    if not results.conforms:
        return "does not conform" if results.statuses["fail"] else "does not conform under --strict"
    if results.partial:
        return "has no new finding so far"
    if results.is_shard:
        return f"has no new finding in shard {results.shard}"
    if not results.checks:
        return "was not checked"
    if results.programs:  # a sample of programs cannot show that a backend conforms
        return f"has no new finding in {results.programs.checked:,} programs"
    if support := describe_limited_support(results):
        return f"is incomplete: it supports {support}, with no new finding"
    return "conforms, apart from known failures" if results.statuses["known"] else "conforms"


def describe_incidents(results: Results) -> list[str]:
    """Return a line for each hang, and each cause of restarts, that did not fail the run."""
    lines = [
        f"one hang that did not repeat, in {hang.op} · {hang.scenario} · {hang.dtype}: "
        f"{hang.message}; a second one would fail the run"
        for cell in results.cells
        for hang in cell.unreproduced_hangs
        if hang not in results.findings
    ]
    for cause in dict.fromkeys(cause for cell in results.cells for cause in cell.restarts):
        cells = [cell for cell in results.cells if cause in cell.restarts]
        count = sum(cell.restarts[cause] for cell in cells)
        lines.append(
            f"the backend was restarted {count:,} {'times' if count > 1 else 'time'} because "
            f"{_RESTART_CAUSES.get(cause, cause)}; "
            f"in: {format_name_list(cell.op for cell in cells)}"
        )
    return lines


def format_coverage(coverage: Coverage) -> str:
    """Return the fractions of the combinations that ran, rounded down so that 100% means all."""
    tallies = {"levels": coverage.levels, "pairs": coverage.pairs, "triples": coverage.triples}
    fractions = [
        f"{tally.run * 1000 // tally.feasible / 10:g}% of {tally.feasible:,} {name}"
        for name, tally in tallies.items()
        if tally.feasible
    ]
    return f"coverage of input factors: {', '.join(fractions)}"


def format_summary(results: Results) -> list[str]:
    """Return the lines that end the output of a run."""
    backend, statuses = results.backend, results.statuses
    passed, applicable = results.score
    counts = ", ".join(f"{statuses[status]} {status}" for status in STATUSES if statuses[status])
    lines = [*results.notes]
    lines += [f"known failure not seen in this run: {entry}" for entry in results.unmatched]
    lines += describe_incidents(results)
    if fallbacks := results.fallbacks:
        lines.append(f"no native kernel for some or all calls of: {format_name_list(fallbacks)}")
    if coverage := results.coverage:
        lines.append(format_coverage(coverage))
    if results.partial:
        lines.append("The run was cut short, and these results are partial.")
    lines += [
        f"{backend.name} {backend.version} ({backend.dialect} dialect, seed {results.seed}) "
        f"{format_verdict(results)}",
        f"{results.checks:,} checks in {results.seconds:.1f} s; cells: {counts or 'none'}; "
        f"score {passed} of {applicable}",
    ]
    return [escape_unprintable(line) for line in lines]


def group_changes(changes: Iterable[Change]) -> list[tuple[str, Change]]:
    """Group by op and label. Return a title for each group, and its first change as an example."""
    groups: dict[tuple[str, str], list[Change]] = {}
    for change in changes:
        groups.setdefault((change.op, change.label), []).append(change)
    examples = []
    for (op, label), group in groups.items():
        scenarios = ", ".join(dict.fromkeys(change.scenario for change in group))
        dtypes = format_name_list(change.dtype for change in group if change.dtype)
        examples.append((" · ".join(filter(None, (op, scenarios, dtypes, label))), group[0]))
    return examples


def format_diff_verdict(diff: ResultsDiff) -> str:
    counts = [f"{len(section)} {name}" for name, section in diff.sections.items() if section]
    verdict = "Regression" if diff.regressed else "No regression"
    return f"{verdict}: {', '.join(counts)}" if counts else verdict


def format_diff(diff: ResultsDiff, new_results_file: Path) -> list[str]:
    """Return the lines that `opconform diff` prints."""
    lines = []
    for name, section in diff.sections.items():
        if not section:
            continue
        lines.append(f"{name.capitalize()}:")
        for title, example in group_changes(section):
            lines.append(f"  {title}")
            if example.detail:
                lines.append(f"    {example.detail}")
            if example.finding:
                command = ["opconform", "replay", str(new_results_file), example.finding]
                lines.append(f"    {shlex.join(command)}")
        lines.append("")
    lines += [*diff.notes, *diff.blockers, format_diff_verdict(diff)]
    return [escape_unprintable(line) for line in lines]
