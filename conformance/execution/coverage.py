"""Measuring how much of a covering design the cases that ran have covered."""

from collections.abc import Sequence
from functools import reduce
from operator import and_

from opconform.oracle.dialects.signature import Signature
from opconform.reports.results import Coverage, Tally
from opconform.strategies.case import Case
from opconform.strategies.generation.covering_array import LevelIndex
from opconform.strategies.generation.design import Design
from opconform.strategies.generation.factors import measure_levels
from opconform.strategies.generation.levels import format_level

_MAX_LISTED_COMBINATIONS = 5


def measure_coverage(
    signature: Signature, design: Design, run_cases: Sequence[tuple[Case, bool]]
) -> Coverage:
    """Count the combinations of `design` in `run_cases`, each a case and whether it was a check."""
    index, checked_rows = LevelIndex(), 0
    call, call_levels = None, []
    for row, (case, is_checked) in enumerate(run_cases):
        if case.call is not call:
            call, call_levels = case.call, measure_levels(signature, case.call)
        index.add_row((*call_levels, *case.levels))
        checked_rows |= is_checked << row
    rows_by_level = [index.rows_by_level[level] for level in design.levels]
    rows = {
        combination: reduce(and_, map(rows_by_level.__getitem__, combination))
        for combination in design.feasible
    }

    def count_combinations(size: int) -> Tally:
        masks = [mask for combination, mask in rows.items() if len(combination) == size]
        checked_count = sum(bool(mask & checked_rows) for mask in masks)
        return Tally(len(masks), len(masks) - masks.count(0), checked_count)

    missing = [combination for combination in design.required if not rows[combination]]
    return Coverage(
        design.strength,
        levels=count_combinations(1),
        pairs=count_combinations(2),
        triples=count_combinations(3),
        missing=[
            ", ".join(format_level(design.levels[number]) for number in combination)
            for combination in missing[:_MAX_LISTED_COMBINATIONS]
        ],
    )
