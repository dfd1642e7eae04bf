"""Generates known-failures entries from a run, each as narrow as the run's findings allow."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from math import ceil, log
from pathlib import Path
from typing import Any

import tomlkit
from packaging.version import InvalidVersion, Version
from tomlkit.items import Table

from opconform.conformance.diagnosis.condition_inference import (
    BOUNDING_CONDITIONS,
    IMPLICATION_CHAINS,
)
from opconform.conformance.known_failures.file import (
    KnownFailure,
    KnownFailuresError,
    normalize_device,
    parse_entry,
    parse_known_failures,
    read_known_failures,
)
from opconform.reports import atomic_write
from opconform.reports.grouping import group_by_cause
from opconform.reports.results import Finding, Results, Symptom
from opconform.reports.text import escape_unprintable
from opconform.strategies.scenarios import Scenario

_HEADER = """\
# Known failures, written by `opconform baseline`.
# Give each entry its real reason, and remove it once the fault is fixed.
"""
_COMMENT_WIDTH = 160
_ERROR_MARGIN = 2
"""An entry accepts this multiple of the greatest error that the run measured."""
_EXCESS_BUCKET_BASE = 256
_NO_SYMPTOMS = "The results file records no symptoms, so this entry does not bound the error."


def _format_symptom_condition(findings: Sequence[Finding]) -> str:
    """Return a condition that accepts only the recorded symptoms, with bounds on their errors."""
    by_name: dict[str, list[Symptom]] = defaultdict(list)
    for symptom in (symptom for finding in findings for symptom in finding.extent.symptoms):
        by_name[symptom.name].append(symptom)
    alternatives = []
    for name, symptoms in sorted(by_name.items()):
        terms = [f"symptom == {name!r}"]
        measurements = {
            "excess": [symptom.excess for symptom in symptoms],
            "error": [symptom.error for symptom in symptoms],
        }
        for variable, values in measurements.items():
            if None not in values:
                greatest = max(value or 0 for value in values)
                terms.append(f"{variable} <= {_ERROR_MARGIN * greatest:.2g}")
        alternatives.append(" and ".join(terms))
    return f"({' or '.join(alternatives)})" if len(alternatives) > 1 else "".join(alternatives)


def _get_symptom_key(finding: Finding) -> tuple[Any, ...]:
    """Findings with equal keys fail in the same ways, and by errors of similar magnitude."""
    return tuple(
        (
            symptom.name,
            symptom.error is None,
            ceil(log(1 + (symptom.excess or 0), _EXCESS_BUCKET_BASE)),
        )
        for symptom in finding.extent.symptoms
    )


def _format_condition(findings: Sequence[Finding]) -> str:
    """Return a `when` expression that holds for all `findings`, without redundant terms."""
    first, *others = (finding.extent.conditions for finding in findings)
    common = [term for term in first if all(term in other for other in others)]
    implied = {
        weaker
        for chain in IMPLICATION_CHAINS
        for index, condition in enumerate(chain)
        if condition in common
        for weaker in chain[index + 1 :]
    }
    if all(finding.scenario != Scenario.SPECIAL for finding in findings):
        implied |= {"not has_nan", "not has_inf"}
    terms = [term for term in common if term not in implied]
    if symptom_condition := _format_symptom_condition(findings):
        # A symptom names the classes of the wrong elements, or the exception.
        terms = [term for term in terms if not re.match(r"expected |got |.* in message$", term)]
        terms.append(symptom_condition)
    return " and ".join(terms)


def _build_tables(results: Results) -> Iterator[Table]:
    """Yield a TOML table for each group of new findings that one entry can describe."""
    # Dtypes share an entry if their findings have the same cause conditions and symptoms.
    findings_by_cause: dict[tuple[Any, ...], list[Finding]] = defaultdict(list)
    for group in (group for group in group_by_cause(results) if not group.known):
        reason = f"Not yet triaged: {group.format_predicate(plural=False)}."
        for finding in group.findings:
            cause_conditions = tuple(
                term for term in finding.extent.conditions if term not in BOUNDING_CONDITIONS
            )
            key = finding.scenario, cause_conditions, _get_symptom_key(finding)
            findings_by_cause[finding.op, finding.kind, reason, key].append(finding)
    # Scenarios share an entry if all its other fields are equal.
    entries: dict[tuple[Any, ...], list[Finding]] = defaultdict(list)
    for (op, kind, reason, *_), findings in findings_by_cause.items():
        dtypes = tuple(sorted({finding.dtype for finding in findings if not finding.met_in}))
        entries[op, kind, reason, dtypes, _format_condition(findings)] += findings

    # The index is left out, since the devices of one machine run the same kernels.
    device = re.sub(r":\d+$", "", normalize_device(results.backend.device))
    devices, versions = [device] if device else [], ""
    with suppress(InvalidVersion):
        versions = f">={Version(results.backend.version).public}"
    for (op, kind, reason, dtypes, when), findings in entries.items():
        fields = {
            "ops": [op],
            "kind": kind,
            "scenarios": list(dict.fromkeys(finding.scenario for finding in findings)),
            "dtypes": list(dtypes),
            "when": when,
            "devices": devices,
            "versions": versions,
            "reason": reason,
        }
        table = tomlkit.table()
        for line in filter(None, (findings[0].call, findings[0].message)):
            table.add(tomlkit.comment(escape_unprintable(line)[:_COMMENT_WIDTH]))
        if not (findings[0].extent.symptoms or findings[0].met_in):
            table.add(tomlkit.comment(_NO_SYMPTOMS))
        table.update({key: value for key, value in fields.items() if value})
        yield table


def _get_scope_key(entry: KnownFailure) -> tuple[Any, ...]:
    selection = entry.ops, entry.kind, entry.scenarios, entry.dtypes
    return *selection, entry.when, entry.versions, entry.devices


def extend_baseline(path: Path, results: Results) -> int:
    """Append entries for the run's new findings to the file `path`, and return their number."""
    existing_scopes = (
        {_get_scope_key(entry) for entry in read_known_failures(path, str(path))}
        if path.is_file()
        else set()
    )
    tables = tomlkit.aot()
    for table in _build_tables(results):
        if _get_scope_key(parse_entry(table.unwrap(), str(path))) not in existing_scopes:
            tables.append(table)
    text = path.read_bytes().decode() if path.is_file() else _HEADER
    if tables:
        newline = "\r\n" if "\r\n" in text else "\n"
        added = "\n" * (1 if text.endswith("\n") else 2) + tomlkit.dumps({"failure": tables})
        text += added.replace("\n", newline)
        try:
            parse_known_failures(text, str(path))
        except KnownFailuresError:
            raise ValueError(f"cannot add to {path}: begin each entry with [[failure]]") from None
    if tables or not path.is_file():
        atomic_write.write_file(path, text.encode())
    return len(tables)
