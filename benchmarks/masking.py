"""Measure how often each known-failures entry would mask an unrelated fault.

python benchmarks/masking.py [BACKEND] [DIALECT]

Each correct response of an entry's ops gets a simulated fault of the entry's kind. A narrow entry
matches few of those, however many real faults it matches.
"""

import sys
from collections import Counter
from collections.abc import Iterator

import numpy as np
from timing import print_table

from opconform.backends.worker.protocol import Response
from opconform.conformance.comparison.comparator import CheckClass, ResultComparator, classify_check
from opconform.conformance.comparison.violation import HypotheticalViolation, Violation
from opconform.conformance.execution.case_checker import CaseChecker, CheckedCase
from opconform.conformance.known_failures.file import read_shipped_failures
from opconform.conformance.session.run import Run
from opconform.conformance.session.settings import Settings
from opconform.oracle.dialects.signature import restrict_dtypes
from opconform.oracle.errors import Invalid
from opconform.oracle.tensors.array import Array
from opconform.strategies.generation.case_generation import is_scenario_applicable
from opconform.strategies.generation.cell_sampling import PROFILE_STRENGTHS, sample_cell
from opconform.strategies.scenarios import Scenario

SEED = 77
ROW_COUNT = 15
ELEMENT_KINDS = {"value", "gradient"}


def corrupt_last_element(response: Response) -> Iterator[Response]:
    """Yield copies of `response` in which the last element of one output is far off, or NaN."""
    for index, output in enumerate(response.outputs):
        if not (isinstance(output, Array) and output.flat.size):
            continue
        last = output.flat[-1]
        if output.dtype.is_floating:
            wrong_values = [last * 1.5 + 1, np.nan]
        else:
            wrong_values = [~last if last.dtype == bool else last + last // 2 + 1]
        for value in wrong_values:
            flat, outputs = output.flat.copy(), list(response.outputs)
            flat[-1], outputs[index] = value, Array(output.dtype, output.shape, flat)
            yield response._replace(outputs=outputs)


def simulate_faults(checked: CheckedCase, kinds: set[str]) -> Iterator[tuple[Response, Violation]]:
    """Yield a faulty response and its violation for each of `kinds` that the case can have."""
    prepared, response, _ = checked
    expectation = prepared.expectation
    is_invalid = isinstance(expectation.call_error, Invalid)
    for kind in kinds - ELEMENT_KINDS:
        if is_invalid == (kind == "did-not-raise"):
            yield response, HypotheticalViolation(kind, "something else", output_index=0)
    if kinds & ELEMENT_KINDS and not (is_invalid or expectation.query_result):
        for corrupted in corrupt_last_element(response):
            if violations := ResultComparator(expectation).find_violations(prepared, corrupted):
                yield corrupted, violations[0]


def check_cell_cases(run: Run, checker: CaseChecker, scenario: Scenario) -> Iterator[CheckedCase]:
    signature = restrict_dtypes(checker.signature, checker.support.dtypes)
    if scenario is Scenario.GRADIENT and not run.capabilities.declaration.gradients:
        return
    if checker.support.dtypes and is_scenario_applicable(signature, scenario):
        count = run.settings.get_call_count(signature.op, scenario)
        strength = PROFILE_STRENGTHS[run.settings.profile]
        sample = sample_cell(signature, scenario, SEED, count, strength, 0, checker.compile_seconds)
        for cases in sample.calls:
            if checker.support.supports_call(cases[0].call) and not checker.timeouts.has_hangs:
                yield from checker.check_cases(checker.prepare_cases(cases))


def main(backend: str = "numpy", dialect: str | None = None) -> None:
    entries = tuple(read_shipped_failures(backend))
    real, masked, simulated = Counter(), Counter(), Counter()
    settings = Settings(backend, dialect, profile="quick", timeout=1, entries=entries)
    with Run(settings) as run, np.errstate(all="ignore"):
        for op, scenario in run.cells:
            checker = run.make_checker(op, scenario)
            kinds = {entry.kind for entry in run.known if op in entry.ops}
            for checked in check_cell_cases(run, checker, scenario) if kinds else ():
                prepared, response, failures = checked
                real.update({failure.known_failure for failure in failures})
                check_class = classify_check(prepared.expectation, response)
                if failures or check_class is not CheckClass.CHECKED:
                    continue
                for faulty, violation in simulate_faults(checked, kinds):
                    simulated[op, violation.kind] += violation.kind in kinds
                    if entry := checker.match_violation(prepared, faulty, violation).known_failure:
                        masked[entry] += 1
    rates = {
        entry: count / sum(simulated[op, entry.kind] for op in entry.ops)
        for entry, count in masked.items()
    }
    rows = [
        [entry.origin, entry.ops[0], entry.kind, real[entry], masked[entry], f"{rates[entry]:.1%}"]
        for entry in sorted(rates, key=rates.get, reverse=True)[:ROW_COUNT]
    ]
    print_table(["entry", "first op", "kind", "real faults", "masked", "rate in its ops"], rows)
    print(f"The entries mask {masked.total():,} of {simulated.total():,} simulated faults.")


if __name__ == "__main__":
    main(*sys.argv[1:])
