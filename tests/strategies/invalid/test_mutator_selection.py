from itertools import combinations

import pytest

from opconform.oracle.dialects import DIALECTS
from opconform.oracle.errors import Invalid
from opconform.oracle.evaluation.expectation import compute_expectation
from opconform.oracle.families.declaration import REDUCTION
from opconform.oracle.traits import Traits
from opconform.strategies import Scenario
from opconform.strategies.generation.case_generation import is_scenario_applicable


def has_repeated_axis(call):
    axis, rank = call.args.get("axis"), len(call.args["x"].shape)
    return isinstance(axis, tuple) and any(
        first in (second, second - rank, second + rank) for first, second in combinations(axis, 2)
    )


@pytest.mark.parametrize("dialect", ["array-api", "numpy", "torch"])
def test_most_calls_of_the_errors_scenario_must_raise(dialect, sample_cell):
    for op, signature in DIALECTS[dialect].items():
        if signature.op.family is REDUCTION and is_scenario_applicable(signature, Scenario.ERRORS):
            calls = [cases[0].call for cases in sample_cell(op, dialect, "errors", count=40)]
            if dialect == "array-api":  # The standard requires no exception for a repeated axis.
                calls = [call for call in calls if not has_repeated_axis(call)]
            errors = [compute_expectation(signature, call, Traits()).call_error for call in calls]
            assert sum(isinstance(error, Invalid) for error in errors) > len(calls) / 2, op
