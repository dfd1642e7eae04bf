"""Combines the cells of workers, and the shards of a run, into the results of a single process."""

import shlex
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from msgspec.structs import asdict, replace

from opconform.reports.results import (
    MIN_REPEATED_HANGS,
    VIEW_FAMILY,
    Cell,
    Finding,
    Results,
    Selection,
    Shard,
)

NamedResults = tuple[str, Results]
"""A file name and the results in that file."""


def _get_run_identity(results: Results) -> dict[str, Any]:
    """Return the properties that must be equal in all shards of a run, by their display names."""
    assert results.selection
    backend = results.backend
    return {
        "backend": backend.name,
        "backend version": backend.version,
        "device": backend.device,
        "dialect": backend.dialect,
        "declared traits": backend.traits,
        "opconform version": results.environment.get("opconform"),
        "seed": results.seed,
        "profile": results.profile,
        "--strict": results.strict,
        "number of shards": results.shard and results.shard.count,
        **{f"--{name}": value for name, value in asdict(results.selection).items()},
    }


def _describe_difference(aspect: str, first: tuple[str, Any], second: tuple[str, Any]) -> str:
    """Describe how two runs differ in `aspect`, given the file name and the value of each."""
    (first_name, first_value), (second_name, second_value) = first, second
    if aspect == "--known":
        return f"{first_name} and {second_name} were run with different known failures"
    if isinstance(first_value, list) and (extra := sorted(set(first_value) ^ set(second_value))):
        return f"{first_name} and {second_name} differ in {aspect}: only one has {extra[0]!r}"
    return (
        f"the {aspect} differs: {first_name} has {first_value!r}, "
        f"and {second_name} has {second_value!r}"
    )


def check_same_run(files: Sequence[NamedResults]) -> None:
    """Raise ValueError, naming the first difference, unless backend and settings are the same."""
    (first_name, expected), *others = (
        (name, _get_run_identity(results)) for name, results in files
    )
    for name, identity in others:
        for aspect, value in identity.items():
            if value != expected[aspect]:
                raise ValueError(
                    _describe_difference(aspect, (first_name, expected[aspect]), (name, value))
                )


def _validate_shards(files: Sequence[NamedResults]) -> list[Shard]:
    """Return the shards. Raise ValueError unless `files` has each shard of one run once."""
    shards = []
    for name, results in files:
        if not (results.shard and results.selection):
            raise ValueError(f"{name} is not a shard: it was not written by a run with --shard")
        shards.append(results.shard)
    check_same_run(files)

    count, names_by_index, problems = shards[0].count, defaultdict(list), []
    for (name, results), shard in zip(files, shards, strict=True):
        names_by_index[shard.index].append(name)
        if shard.index > count:
            problems.append(f"{name} claims to be shard {shard}")
        elif results.partial:
            problems.append(f"shard {shard} in {name} was cut short")
        elif (
            cell_count := sum(cell.family != VIEW_FAMILY for cell in results.cells)
        ) != shard.cells:
            problems.append(f"shard {shard} in {name} has {cell_count} of its {shard.cells} cells")
    if missing := [
        f"{index}/{count}" for index in range(1, count + 1) if index not in names_by_index
    ]:
        noun, verb = ("shards", "are") if len(missing) > 1 else ("shard", "is")
        problems.append(f"{noun} {', '.join(missing)} {verb} missing")
    problems += [
        f"shard {index}/{count} is repeated, in {' and '.join(names)}"
        for index, names in names_by_index.items()
        if len(names) > 1
    ]
    if problems:
        raise ValueError("; ".join(problems))
    return shards


def _remove_shard_option(command: str) -> str:
    words = shlex.split(command)
    index = words.index("--shard") if "--shard" in words else len(words)
    return shlex.join(words[:index] + words[index + 2 :])


def merge_shards(files: Sequence[NamedResults]) -> Results:
    """Return the results of the unsharded run. Raise ValueError unless `files` add up to it."""
    try:
        shards = _validate_shards(files)
    except ValueError as error:
        raise ValueError(f"cannot merge: {error}") from None
    ordered = sorted(zip(shards, files, strict=True), key=lambda pair: pair[0].index)
    parts = [results for _, (_, results) in ordered]
    first = parts[0]
    assert first.selection
    cells, findings = assemble_cells(
        (cell for part in parts for cell in part.cells),
        (finding for part in parts for finding in part.findings),
        first.selection,
    )
    environment = {
        name: ", ".join(dict.fromkeys(part.environment.get(name, "?") for part in parts))
        for name in first.environment
    }
    return replace(
        first,
        cells=cells,
        findings=findings,
        command=_remove_shard_option(first.command),
        environment=environment,
        unmatched=[
            entry
            for entry in shards[0].unmatched
            if all(entry in shard.unmatched for shard in shards)
        ],
        seconds=round(sum(part.seconds for part in parts), 1),
        shard=None,
    )


def _deduplicate_view_findings(view_findings: Iterable[Finding]) -> list[Finding]:
    """Keep one finding for each view op and kind, independently of the order of the cells."""
    chosen: dict[tuple[str, int, bool], Finding] = {}
    for finding in sorted(
        view_findings, key=lambda finding: (len(finding.repro), finding.met_in, finding.id)
    ):
        chosen.setdefault((finding.op, finding.severity_rank, finding.known), finding)
    return [chosen[key] for key in sorted(chosen)]


def assemble_cells(
    cells: Iterable[Cell], findings: Iterable[Finding], selection: Selection
) -> tuple[list[Cell], list[Finding]]:
    """Sort by `selection`, and mark the cells that have a failing view or a repeated hang."""
    op_ranks = {op: rank for rank, op in enumerate(selection.ops)}
    scenario_ranks = {scenario: rank for rank, scenario in enumerate(selection.scenarios)}

    def get_sort_key(record: Cell | Finding) -> tuple[int, int]:
        return (
            op_ranks.get(record.op, len(op_ranks)),
            scenario_ranks.get(record.scenario, len(scenario_ranks)),
        )

    cells_by_key = {
        cell.key: cell for cell in sorted(cells, key=get_sort_key) if cell.family != VIEW_FAMILY
    }
    findings = list(findings)
    hangs = [hang for cell in cells_by_key.values() for hang in cell.unreproduced_hangs]
    if len(hangs) >= MIN_REPEATED_HANGS:
        findings += [hang for hang in hangs if hang not in findings]
        for hang in hangs:
            cells_by_key[hang.op, hang.scenario] = replace(
                cells_by_key[hang.op, hang.scenario], status="fail"
            )
    view_findings = _deduplicate_view_findings(finding for finding in findings if finding.met_in)
    for finding in view_findings:
        key = finding.op, finding.scenario
        cell = cells_by_key.get(key) or Cell(*key, "known", finding.failures, VIEW_FAMILY)
        is_known = finding.known and cell.status != "fail"
        cells_by_key[key] = replace(cell, status="known" if is_known else "fail")
    op_findings = sorted((finding for finding in findings if not finding.met_in), key=get_sort_key)
    return list(cells_by_key.values()), op_findings + view_findings
