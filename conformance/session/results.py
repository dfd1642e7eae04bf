"""Builds the `Results` of a run from the reports of its cells."""

import hashlib
import platform
from collections.abc import Collection, Iterable
from importlib.metadata import version

import msgspec

from opconform.conformance.execution.cell import CellReport
from opconform.conformance.known_failures.file import KnownFailure
from opconform.conformance.session.run import Run
from opconform.oracle.dialects import DIALECTS
from opconform.reports.merging import assemble_cells
from opconform.reports.results import SCHEMA, Results, Selection, Shard
from opconform.strategies.scenarios import SCENARIO_SPECS, Scenario


def _build_selection(run: Run) -> Selection:
    # The digest omits the origins, since the same file may have another path on each machine.
    entries = [msgspec.structs.replace(entry, origin="") for entry in run.known]
    scenarios = {scenario for _, scenario in run.unsharded_cells}
    return Selection(
        ops=list(dict.fromkeys(op for op, _ in run.unsharded_cells)),
        scenarios=[scenario.value for scenario in Scenario if scenario in scenarios],
        dtypes=sorted(run.settings.dtypes),
        timeout=run.settings.timeout,
        known=hashlib.sha256(msgspec.json.encode(entries)).hexdigest()[:12],
    )


def _find_unmatched_entries(
    run: Run, matched_origins: Collection[str], cells: Collection[tuple[str, str]]
) -> list[str]:
    """Return the known failures that matched nothing, although `cells` has all their cells."""
    if run.settings.dtypes or run.settings.profile == "quick":
        return []
    default_scenarios = [scenario for scenario, spec in SCENARIO_SPECS.items() if spec.is_generated]

    def is_fully_checked(entry: KnownFailure) -> bool:
        ops = [op for op in entry.ops if op in DIALECTS[run.dialect]]
        scenarios = entry.scenarios or default_scenarios
        return bool(ops) and all((op, scenario) in cells for op in ops for scenario in scenarios)

    unmatched = (entry for entry in run.known if entry.origin not in matched_origins)
    return [str(entry) for entry in unmatched if is_fully_checked(entry)]


def describe_environment() -> dict[str, str]:
    return {
        "opconform": version("opconform"),
        "python": platform.python_version(),
        "numpy": version("numpy"),
        "platform": f"{platform.system()} {platform.machine()}",
    }


def build_results(run: Run, reports: Iterable[CellReport], *, partial: bool = False) -> Results:
    """Return the results of `run`. `partial` marks a run that has not finished."""
    settings, selection = run.settings, _build_selection(run)
    reports_by_cell = {report.cell.key: report for report in reports}
    reports = reports_by_cell.values()
    cells, findings = assemble_cells(
        (report.cell for report in reports),
        (finding for report in reports for finding in report.findings),
        selection,
    )
    matched_origins = {origin for report in reports for origin in report.cell.matched}
    shard = settings.shard and Shard(
        *settings.shard,
        len(run.cells),
        _find_unmatched_entries(run, matched_origins, set(run.unsharded_cells)),
    )
    return Results(
        schema=SCHEMA,
        backend=run.backend_info,
        seed=settings.seed,
        cells=cells,
        findings=findings,
        profile=settings.profile,
        strict=settings.strict,
        partial=partial,
        command=settings.command,
        environment=describe_environment(),
        unmatched=_find_unmatched_entries(run, matched_origins, reports_by_cell),
        selection=selection,
        shard=shard,
        seconds=run.elapsed_seconds,
    )
