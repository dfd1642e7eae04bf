"""How much of a run's selection the backend supports, so that a verdict does not overstate it."""

import re

from opconform.reports.results import VIEW_FAMILY, Cell, Results

# Schema 1 records the dtypes that a backend lacks only in the `reason` of a cell.
_DTYPE = r"(?:bool|(?:u?int|b?float|complex)\d\w*)"
_MISSING_DTYPES = re.compile(rf"the backend has no ({_DTYPE}(?:, {_DTYPE})*)(?:;|$)")
_OPTIONAL_SCENARIOS = ("jvp", "second-order")
"""An op that lacks these derivatives lowers the score, but is still a supported op."""


def get_missing_dtypes(cell: Cell) -> list[str]:
    """Return the selected dtypes that the backend lacks for the op of `cell`."""
    match = _MISSING_DTYPES.search(cell.reason)
    return match[1].split(", ") if match else []


def describe_limited_support(results: Results) -> str:
    """Return a phrase such as "1 of 4 ops and 1 of 13 dtypes", or "" if nothing is unsupported."""
    cells = [
        cell
        for cell in results.cells
        if cell.family != VIEW_FAMILY
        and cell.status != "inapplicable"
        and not (cell.status == "unsupported" and cell.scenario in _OPTIONAL_SCENARIOS)
    ]
    ops = {cell.op for cell in cells}
    supported_ops = {cell.op for cell in cells if cell.status != "unsupported"}
    checked_dtypes = {dtype for cell in cells for dtype in cell.dtypes}
    missing_by_op = {cell.op: missing for cell in cells if (missing := get_missing_dtypes(cell))}
    dtypes = checked_dtypes.union(*missing_by_op.values())
    counts = {"ops": (supported_ops, ops), "dtypes": (checked_dtypes, dtypes)}
    if shortfalls := [
        f"{len(supported)} of {len(selected)} {noun}"
        for noun, (supported, selected) in counts.items()
        if supported != selected
    ]:
        return " and ".join(shortfalls)
    incomplete_ops = {*missing_by_op, *(cell.op for cell in cells if cell.status == "unsupported")}
    return f"only some dtypes of {len(incomplete_ops)} of {len(ops)} ops" if incomplete_ops else ""
