"""`opconform ops`: lists the ops, and which of them a backend supports."""

import argparse
import json
from collections.abc import Callable
from typing import Any

from opconform.backends.catalog import normalize_backend_name
from opconform.conformance.session.options import find_dialect
from opconform.conformance.session.run import Run
from opconform.conformance.session.settings import Settings
from opconform.oracle.dialects import DIALECTS, get_aliases, get_dialect_names
from opconform.oracle.dialects.torch.aten import CORE, EXCLUDED
from opconform.oracle.ops import OPS


def list_ops(run: Run | None = None) -> list[dict[str, Any]]:
    """Return a row for every op. With `run`, return its dialect's ops and the backend's support."""
    rows = []
    for name, op in OPS.items():
        row: dict[str, Any] = {
            "name": name,
            "aliases": get_aliases(op),
            "dialects": get_dialect_names(op),
            "aten": [aten for aten, op_name in CORE.items() if op_name == name],
            "family": op.family.name,
            "summary": op.summary,
        }
        if run:
            if not (signature := name in DIALECTS[run.dialect] and run.get_signature(name)):
                continue
            supported_dtypes = run.capabilities.functions.get(signature.function, ())
            row["function"] = signature.function
            row["supported"] = signature.function in run.capabilities.functions
            row["dtypes"] = [dtype.name for dtype in signature.accepts if dtype in supported_dtypes]
        rows.append(row)
    return rows


def _covers_core_aten(rows: list[dict[str, Any]]) -> bool:
    """Return whether `rows` includes every op that Core ATen maps to."""
    return {*CORE.values()} <= {row["name"] for row in rows}


def _describe_aten_coverage(rows: list[dict[str, Any]]) -> str:
    missing = [name for row in rows if not row["dtypes"] for name in row["aten"]]
    checked_count, total_count = len(CORE) - len(missing), len(CORE) + len(EXCLUDED)
    text = f"Core ATen: {checked_count} of {total_count} names are checked."
    if missing:
        text += f" The backend lacks {', '.join(missing)}."
    return f"{text} Left out, since they have no kernel: {', '.join(EXCLUDED)}."


def format_ops_table(rows: list[dict[str, Any]]) -> str:
    """Return a Markdown table, with aligned columns so that it is readable in a terminal."""
    keys = ["name", "aliases", "family", "dialects", "summary"]
    if "supported" in rows[0]:
        keys = [
            "name",
            "function",
            "supported",
            *(["aten"] if _covers_core_aten(rows) else []),
            "dtypes",
        ]

    def format_value(value: Any) -> str:
        if isinstance(value, bool):
            return "yes" if value else "no"
        return ", ".join(value) if isinstance(value, list) else value.replace("|", "\\|")

    table = [keys, ["---"] * len(keys), *([format_value(row[key]) for key in keys] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    widths[-1] = 0
    lines = [f"| {' | '.join(map(str.ljust, line, widths))} |" for line in table]
    return "\n".join([*lines, "", _describe_aten_coverage(rows)] if "aten" in keys else lines)


def _print_ops(options: argparse.Namespace) -> int:
    if options.backend is None:
        dialect = find_dialect(options.dialect)
        rows = [row for row in list_ops() if dialect in (None, "reference", *row["dialects"])]
    else:
        settings = Settings(normalize_backend_name(options.backend), find_dialect(options.dialect))
        with Run(settings) as run:
            rows = list_ops(run)
    print(json.dumps(rows, indent=1) if options.json else format_ops_table(rows))
    return 0


def add_ops_command(add_parser: Callable[..., argparse.ArgumentParser]) -> None:
    parser = add_parser("ops", help="list the ops")
    parser.add_argument("--backend", metavar="B", help="show what this backend supports")
    parser.add_argument("--dialect", metavar="D", help="only the ops of this dialect")
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.set_defaults(command=_print_ops)
