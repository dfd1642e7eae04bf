"""The share of a backend's shipped known failures that a default run meets.

A whole run lists the others as "not seen in this run". This is quicker for a sample of the entries:
it runs only their cells, and stops at the first that meets the entry.
"""

import argparse
from random import Random

from timing import print_table

from opconform.conformance.known_failures.file import KnownFailure, read_shipped_failures
from opconform.conformance.session.run import Run
from opconform.conformance.session.settings import Settings
from opconform.strategies.scenarios import Scenario

DERIVATIVE_SCENARIOS = (Scenario.GRADIENT, Scenario.JVP, Scenario.SECOND_ORDER)
LIKELY_SCENARIOS = {
    "'out'": Scenario.OUT,
    "size == 0": Scenario.EMPTY,
    "strided": Scenario.NONCONTIGUOUS,
    "contiguous": Scenario.NONCONTIGUOUS,
    "half_": Scenario.LARGE,
    "": Scenario.SPECIAL,
}
"""By a word of an entry's condition, the scenario to try first. The order affects only the time."""


def list_cells(run: Run, entry: KnownFailure) -> list[tuple[str, Scenario]]:
    """Return the cells in which `entry` can match, the likeliest first."""
    needs_derivative = entry.kind == "gradient" or entry.when.startswith("gradient and")
    likely = next(scenario for word, scenario in LIKELY_SCENARIOS.items() if word in entry.when)
    first = Scenario.GRADIENT if needs_derivative else likely
    cells = [
        (op, scenario)
        for op, scenario in run.cells
        if op in entry.ops
        and entry.applies_to_scenario(scenario)
        and (scenario in DERIVATIVE_SCENARIOS or not needs_derivative)
    ]
    return sorted(cells, key=lambda cell: cell[1] is not first)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backend")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--sample", type=int, help="only a fixed random N of the entries")
    parser.add_argument(
        "--portable", action="store_true", help="omit the entries that need certain hardware"
    )
    options = parser.parse_args()
    shipped = tuple(read_shipped_failures(options.backend))
    with Run(Settings(options.backend, seed=options.seed, entries=shipped)) as run:
        entries = [entry for entry in run.known if not (options.portable and entry.depends_on)]
        entries = Random(0).sample(entries, len(entries))[: options.sample]
        met_origins, finished_cells = set(), set()
        for entry in entries:
            for cell in list_cells(run, entry):
                if entry.origin not in met_origins and cell not in finished_cells:
                    finished_cells.add(cell)
                    met_origins.update(run.check_cell(*cell).matched_origins)
            verdict = "met" if entry.origin in met_origins else "NOT MET"
            print(f"{verdict:8} {entry.origin} {entry.ops[0]} {entry.kind}", flush=True)
    met_count = sum(entry.origin in met_origins for entry in entries)
    print_table(["entries", "met"], [[len(entries), met_count]])


if __name__ == "__main__":
    main()
