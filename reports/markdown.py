"""Renders results and diffs as Markdown, short enough for a comment on a pull request."""

import re
from collections.abc import Sequence

from opconform.reports.diff import ResultsDiff
from opconform.reports.grouping import CauseGroup, group_by_cause
from opconform.reports.results import STATUSES, Results
from opconform.reports.text import (
    describe_incidents,
    escape_unprintable,
    format_coverage,
    format_diff_verdict,
    format_inexact_cell,
    format_name_list,
    format_verdict,
    group_changes,
)

_MAX_ITEMS = 12
_MAX_WIDTH = 240
"""Together these keep a summary below the 65,536 characters that GitHub allows a comment."""


def _format_code_span(text: str, width: int = _MAX_WIDTH) -> str:
    """Return `text`, truncated to `width`, as a code span, which disables markup and mentions."""
    text = escape_unprintable(text)
    text = text if len(text) <= width else f"{text[: width - 1]}…"
    longest = max(map(len, re.findall("`+", text)), default=0)
    fence = "`" * (longest + 1)
    return f"{fence} {text} {fence}" if longest or not text else f"{fence}{text}{fence}"


def _format_section(title: str, items: Sequence[str]) -> list[str]:
    """Return a heading and a truncated list, or no blocks if there are no `items`."""
    shown = list(items[:_MAX_ITEMS])
    if len(items) > _MAX_ITEMS:
        shown.append(f"and {len(items) - _MAX_ITEMS} more")
    return [f"#### {title}", "\n".join(f"- {item}" for item in shown)] if items else []


def _format_backend(results: Results) -> str:
    return _format_code_span(f"{results.backend.name} {results.backend.version}")


def _format_score(results: Results) -> str:
    return "{} of {}".format(*results.score)


def _format_group(group: CauseGroup) -> str:
    first = group.findings[0]
    ops = [_format_code_span(format_name_list(group.ops))] if len(group.ops) > 1 else []
    lines = [
        f"**{_format_code_span(group.title)}**",
        *ops,
        *map(_format_code_span, filter(None, (first.call, first.message))),
    ]
    return "\\\n  ".join(lines)


def render_summary(results: Results) -> str:
    """Return the verdict, the score and the findings of a run."""
    backend, statuses = results.backend, results.statuses
    shown = [status for status in STATUSES if statuses[status]]
    figures = [
        _format_score(results),
        f"{results.checks:,}",
        *(f"{statuses[status]:,}" for status in shown),
    ]
    rows = (["score", "checks", *shown], ["--:"] * len(figures), figures)
    properties = {"device": backend.device, "dialect": backend.dialect, **backend.traits}
    causes = [group for group in group_by_cause(results) if results.strict or not group.known]
    inexact_cells = [
        "\\\n  ".join(map(_format_code_span, format_inexact_cell(cell).split("\n  ")))
        for cell in results.cells
        if cell.status == "inexact" and cell.inexact
    ]
    blocks = [
        f"### opconform: {_format_backend(results)} {format_verdict(results)}",
        "**The run was cut short, and these results are partial.**" if results.partial else "",
        "\n".join(f"| {' | '.join(row)} |" for row in rows),
        " · ".join(
            _format_code_span(f"{name}: {value}")
            for name, value in properties.items()
            if value != ""
        ),
        f"{format_coverage(coverage).capitalize()}." if (coverage := results.coverage) else "",
        *_format_section("Findings by likely cause", [_format_group(group) for group in causes]),
        *_format_section("Inexact cells", inexact_cells if results.strict else []),
        *_format_section("Incidents", list(map(_format_code_span, describe_incidents(results)))),
        *_format_section(
            "Known failures not seen in this run", list(map(_format_code_span, results.unmatched))
        ),
        f"To repeat the run: {_format_code_span(results.command, 8000)}" if results.command else "",
    ]
    return "\n\n".join(filter(None, blocks))


def render_diff_summary(diff: ResultsDiff, old: Results, new: Results) -> str:
    """Return the verdict of `diff`, and its changes by category."""
    blocks = [
        f"### opconform: {format_diff_verdict(diff)}",
        f"{_format_backend(old)} scored {_format_score(old)}. "
        f"{_format_backend(new)} scores {_format_score(new)}.",
        *(f"**{blocker}**" for blocker in diff.blockers),
    ]
    for name, section in diff.sections.items():
        items = [
            "\\\n  ".join(map(_format_code_span, filter(None, (title, first.detail))))
            for title, first in group_changes(section)
        ]
        blocks += _format_section(name.capitalize(), items)
    return "\n\n".join(
        [*blocks, *_format_section("Notes", list(map(_format_code_span, diff.notes)))]
    )
