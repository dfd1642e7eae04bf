"""How many of the pairs of levels that a strategy can generate are in the default design.

The design learns what is feasible from a limited number of outlines, so it may not know a rare
pair. This compares it, without a backend, with many random calls of each cell.
"""

import argparse
from collections import Counter
from itertools import combinations
from random import Random

import numpy as np
from timing import print_table

from opconform.conformance.session.settings import Settings
from opconform.oracle.dialects import DIALECTS
from opconform.strategies.generation.case_generation import is_scenario_applicable
from opconform.strategies.generation.cell_sampling import get_cell_strength, sample_cell
from opconform.strategies.generation.factors import measure_levels
from opconform.strategies.generation.requirements import get_requirements
from opconform.strategies.generation.sampling import sample_calls
from opconform.strategies.scenarios import Scenario

STRENGTH = 2


def find_pairs(signature, scenario, calls) -> set:
    """Return the pairs of levels in `calls`, of the kinds that the design pairs."""
    unpaired, pairs = get_requirements(signature.op, scenario, STRENGTH).unpaired, set()
    for cases in calls:
        levels = sorted(measure_levels(signature, cases[0].call))
        pairs.update(combinations([level for level in levels if level[0] not in unpaired], 2))
    return pairs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dialect", nargs="?", default="torch", choices=DIALECTS)
    parser.add_argument("--cells", type=int, default=100, help="the size of the sample of cells")
    parser.add_argument("--calls", type=int, default=1000, help="random calls for each cell")
    options = parser.parse_args()
    cells = [
        (signature, scenario)
        for signature in DIALECTS[options.dialect].values()
        for scenario in Scenario
        if is_scenario_applicable(signature, scenario)
        and get_cell_strength(signature, scenario, STRENGTH) == STRENGTH
    ]
    totals = Counter()
    for signature, scenario in Random(0).sample(cells, options.cells):
        with np.errstate(all="ignore"):
            count = Settings().get_call_count(signature.op, scenario)
            calls = sample_cell(signature, scenario, 1, count, STRENGTH).calls
            many_calls = sample_calls(signature, scenario, 2, options.calls)
            random_calls = sample_calls(signature, scenario, 3, len(calls))
        feasible = find_pairs(signature, scenario, many_calls)
        totals["feasible"] += len(feasible)
        totals["design"] += len(feasible & find_pairs(signature, scenario, calls))
        totals["random"] += len(feasible & find_pairs(signature, scenario, random_calls))
    fractions = [f"{totals[name] / totals['feasible']:.1%}" for name in ("design", "random")]
    header = ["pairs", "in a default run", "in as many random calls"]
    print_table(header, [[totals["feasible"], *fractions]])


if __name__ == "__main__":
    main()
