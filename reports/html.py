"""Renders one run, or several side by side, as an offline HTML page.

The page lists every cause, op and cell. Their details are embedded as compressed JSON, and the
page's script renders each when it is opened, which keeps a page of thousands of findings small.
"""

import base64
import gzip
import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from itertools import chain
from typing import Any

import msgspec
from msgspec.structs import asdict, replace

from opconform.reports.dtype_status import compute_dtype_statuses
from opconform.reports.grouping import group_by_cause
from opconform.reports.results import STATUSES, Cell, Coverage, Finding, Results, sum_coverage
from opconform.reports.run_comparison import RunComparison, compare_runs, find_worse_dtypes
from opconform.reports.support import describe_limited_support
from opconform.reports.templating import get_template_environment
from opconform.reports.text import (
    escape_unprintable,
    format_diff_verdict,
    format_name_list,
    format_verdict,
    group_changes,
)

_STATUS_SYMBOLS = dict(zip(STATUSES, "✓≈✗!∅?–", strict=True))  # noqa: RUF001
_COUNT_FIELDS = ("checks", "empty", "size1", "strided", "fallback", "vacuous", "unspecified")
_MAX_REPRO_CHARACTERS = 20_000
"""A longer script is omitted: it is mostly random data, which does not compress."""
_SCRIPT_NAMES = ("dom", "data", "evidence", "finding", "accuracy", "op", "filters", "navigation")
"""The files in `scripts/`, which are concatenated into one module in this order."""


@dataclass(frozen=True)
class _RunView:
    """One run as the templates read it."""

    results: Results
    file_name: str
    """The name of the results file, or ""."""
    letter: str
    """The label of the run, or "" if it is the only one."""

    @property
    def title(self) -> str:
        backend = f"{self.results.backend.name} {self.results.backend.version}"
        return f"{self.file_name} ({backend})" if self.letter and self.file_name else backend

    @property
    def tone(self) -> str:
        """The cell status in whose colour the verdict is shown."""
        results = self.results
        if not results.conforms:
            return "fail"
        is_complete = results.checks and not (results.partial or results.is_shard)
        return "pass" if is_complete and not describe_limited_support(results) else "untested"

    @property
    def inexact_cells(self) -> list[Cell]:
        """The cells with an inexact check, which may also have findings."""
        return [cell for cell in self.results.cells if cell.inexact]

    @property
    def count_titles(self) -> dict[str, str]:
        """The column title of each count to show. Files without a selection lack two of them."""
        omitted = set() if self.results.selection else {"empty", "size1"}
        if not self.results.fallbacks:
            omitted.add("fallback")
        shown = (name for name in _COUNT_FIELDS if name not in omitted)
        if self.results.programs:  # its cells count only checks
            return {"checks": "checks"}
        return {name: name.replace("size1", "size-1") for name in shown}

    @property
    def scenario_totals(self) -> dict[str, Counter[str]]:
        """The totals of the count fields for each scenario, and for "all"."""
        by_scenario: dict[str, Counter[str]] = defaultdict(Counter)
        for cell in (cell for cell in self.results.cells if cell.status != "inapplicable"):
            by_scenario[cell.scenario].update({name: getattr(cell, name) for name in _COUNT_FIELDS})
        return {**by_scenario, "all": sum(by_scenario.values(), Counter())}

    @property
    def scenario_coverage(self) -> dict[str, Coverage]:
        """The coverage of each scenario that has a covering design, and of "all" of them."""
        by_scenario: dict[str, list[Coverage]] = defaultdict(list)
        for cell in self.results.cells:
            by_scenario[cell.scenario] += [cell.coverage] if cell.coverage else []
        by_scenario["all"] = [*chain.from_iterable(by_scenario.values())]
        return {name: sum_coverage(parts) for name, parts in by_scenario.items() if parts}


def _get_run_letter(index: int) -> str:
    return chr(ord("A") + index % 26) + str(index // 26 or "")


def _assign_anchors(run: _RunView, ids_by_anchor: dict[str, str]) -> Results:
    """Return the run's results with each finding's ID replaced by an anchor unique on the page.

    The original IDs are added to `ids_by_anchor`.
    """
    findings = []
    for index, finding in enumerate(run.results.findings):
        anchor = f"{run.letter}:{finding.id}" if run.letter else finding.id
        anchor = f"{anchor}~{index}" if anchor in ids_by_anchor or not finding.id else anchor
        ids_by_anchor[anchor] = finding.id
        findings.append(finding if anchor == finding.id else replace(finding, id=anchor))
    return replace(run.results, findings=findings)


def _encode_finding(finding: Finding, run_index: int, original_id: str) -> msgspec.Raw:
    """Encode `finding` now, since the garbage collector would repeatedly traverse a dict of it."""
    fields = {**asdict(finding), "runIndex": run_index, "anchor": finding.id, "id": original_id}
    del fields["cases"], fields["extent"]
    if len(finding.repro) > _MAX_REPRO_CHARACTERS:
        del fields["repro"]
    return msgspec.Raw(msgspec.json.encode(fields))


def _encode_run(run: _RunView, comparison: RunComparison | None) -> dict[str, Any]:
    """Return what the script needs of `run`. `comparison` is with the run before it."""
    statuses = compute_dtype_statuses(run.results)
    worse_dtypes = find_worse_dtypes(comparison) if comparison else {}
    cells = run.results.cells
    return {
        "letter": run.letter,
        "fileName": run.file_name,
        "title": run.title,
        "countTitles": run.count_titles,
        "cells": cells,
        "dtypeStatuses": [statuses[cell.key] for cell in cells],
        "worseDtypes": [worse_dtypes.get(cell.key, []) for cell in cells],
    }


def _build_cell_matrix(
    runs: Sequence[_RunView],
) -> dict[str, dict[str, dict[str, list[Cell | None]]]]:
    """Return the cell of each run, by family, op and scenario."""
    families: dict[str, dict[str, dict[str, list[Cell | None]]]] = {}
    family_by_op: dict[str, str] = {}
    for index, run in enumerate(runs):
        for cell in run.results.cells:
            ops = families.setdefault(family_by_op.setdefault(cell.op, cell.family), {})
            ops.setdefault(cell.op, {}).setdefault(cell.scenario, [None] * len(runs))[index] = cell
    return families


def _compress_data(data: Any) -> str:
    return base64.b64encode(gzip.compress(msgspec.json.encode(data), 6, mtime=0)).decode()


def _read_script() -> str:
    directory = files("opconform.reports") / "scripts"
    return "\n".join((directory / f"{name}.js").read_text("utf-8") for name in _SCRIPT_NAMES)


def render_html_report(*results: Results, names: Sequence[str] = ()) -> str:
    """Return the page. `names` are the results files, for the commands that it suggests."""
    runs = [
        _RunView(
            run_results,
            escape_unprintable(names[index]) if names else "",
            _get_run_letter(index) if len(results) > 1 else "",
        )
        for index, run_results in enumerate(results)
    ]
    ids_by_anchor: dict[str, str] = {}
    anchored = [_assign_anchors(run, ids_by_anchor) for run in runs]
    run_index_by_anchor = {
        finding.id: index for index, run in enumerate(anchored) for finding in run.findings
    }
    causes = group_by_cause(*anchored)
    comparisons = {comparison.new_index: comparison for comparison in compare_runs(anchored)}
    scenarios = list(dict.fromkeys(cell.scenario for run in results for cell in run.cells))
    data = {
        "statusSymbols": _STATUS_SYMBOLS,
        "scenarios": scenarios,
        "runs": [_encode_run(run, comparisons.get(index)) for index, run in enumerate(runs)],
        # In the order in which the template lists them.
        "faults": [
            [
                _encode_finding(finding, run_index_by_anchor[finding.id], ids_by_anchor[finding.id])
                for finding in findings
            ]
            for group in causes
            for findings in group.ops.values()
        ],
    }

    def get_run_letters(findings: Sequence[Finding]) -> list[str]:
        return sorted({runs[run_index_by_anchor[finding.id]].letter for finding in findings} - {""})

    script = _read_script()
    return (
        get_template_environment()
        .get_template("report.html")
        .render(
            runs=runs,
            causes=causes,
            comparisons=list(comparisons.values()),
            families=_build_cell_matrix(runs),
            scenarios=scenarios,
            symbols=_STATUS_SYMBOLS,
            get_run_letters=get_run_letters,
            group_changes=group_changes,
            format_verdict=format_verdict,
            format_diff_verdict=format_diff_verdict,
            format_name_list=format_name_list,
            data=_compress_data(data),
            script=script,
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        )
    )
