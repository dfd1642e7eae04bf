"""No shipped known failure masks a fault that affects every call of its op.

The faulty responses are synthesized, so each backend is started only for its capabilities.
"""

import numpy as np
import pytest

from opconform.backends.worker.protocol import Response
from opconform.conformance.comparison.comparator import ResultComparator
from opconform.conformance.known_failures import file
from opconform.conformance.session.run import Run
from opconform.conformance.session.settings import Settings
from opconform.oracle.dialects import DIALECTS
from opconform.oracle.dialects.signature import restrict_dtypes
from opconform.oracle.dtypes import float32
from opconform.oracle.tensors.array import Array
from opconform.strategies.generation.case_generation import is_scenario_applicable
from opconform.strategies.generation.sampling import sample_calls
from opconform.strategies.inputs.memory_layouts import compute_placement
from opconform.strategies.scenarios import Scenario

DERIVATIVE_SCENARIOS = (Scenario.GRADIENT, Scenario.JVP, Scenario.SECOND_ORDER)
SAME_AS_KNOWN_FAULT = {
    # Ignoring `invert` gives all False where x2 is empty, and nothing else can be wrong there.
    "strict": {("isin", Scenario.EMPTY, "value")},
    # The gradient is correctly 0 for real input, and wrongly 0 for all complex input.
    "jax": {("sign", scenario, "gradient") for scenario in (Scenario.GRADIENT, Scenario.JVP)},
}
"""The cells in which the library's known fault is to return zeros on every call."""


def create_zero_response(prepared):
    expectation = prepared.expectation
    if expectation.call_error:
        return None
    zeros = [
        Array(output.dtype, output.output.shape, np.zeros_like(output.nominal))
        for output in expectation.outputs
    ]
    strides = [
        compute_placement(operand.layout, operand.shape).strides
        for operand in prepared.operand_layouts
    ]
    return Response(
        "returned", outputs=["0"] if expectation.query_result else zeros, strides=strides
    )


GROSS_FAULTS = {
    "value": create_zero_response,
    "gradient": create_zero_response,
    "crash": lambda prepared: Response("crash", "the process died of SIGABRT"),
    "hang": lambda prepared: Response("hang", "no result within 5 s"),
    "raised": lambda prepared: Response("raised", "RuntimeError: internal error"),
}
"""By the kind of finding. An entry can only mask a fault of its own kind."""


def is_masked(run, op, scenario, kind):
    """Return whether the gross fault has failing calls, and entries cover all of them."""
    checker = run.make_checker(op, scenario)
    has_failure = False
    # Two calls in one dtype reveal the fault in most cells, which saves drawing the others.
    call_count = run.settings.get_call_count(checker.signature.op, scenario)
    for dtypes, count in (([float32], 2), (checker.support.dtypes, call_count)):
        signature = restrict_dtypes(
            checker.signature, tuple(d for d in dtypes if d in checker.support.dtypes)
        )
        if not (signature.accepts and is_scenario_applicable(signature, scenario)):
            continue
        for cases in sample_calls(signature, scenario, 0, count):
            for prepared in (
                checker.prepare_cases(cases) if checker.support.supports_call(cases[0].call) else ()
            ):
                response = GROSS_FAULTS[kind](prepared)
                comparator = ResultComparator(prepared.expectation)
                for violation in comparator.find_violations(prepared, response) if response else ():
                    if violation.kind == kind:
                        has_failure = True
                        if not checker.match_violation(prepared, response, violation).known_failure:
                            return False
    return has_failure


def find_masked_faults(backend, dialect, entries, origin=""):
    """Check the ops of those `entries` whose origin starts with `origin`."""
    settings = Settings(backend, dialect, profile="quick", entries=tuple(entries))
    with Run(settings) as run, np.errstate(all="ignore"):
        targets = {
            (op, scenario, entry.kind)
            for entry in run.known
            if entry.kind in GROSS_FAULTS and entry.origin.startswith(origin)
            for op in entry.ops
            if op in DIALECTS[run.dialect]
            for scenario in Scenario
            if scenario is not Scenario.HUGE and entry.applies_to_scenario(scenario)
            if entry.kind != ("value" if scenario in DERIVATIVE_SCENARIOS else "gradient")
        }
        assert targets
        return {target for target in sorted(targets) if is_masked(run, *target)}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("backend", "dialect"),
    [
        ("strict", None),
        ("numpy", None),
        ("numpy", "array-api"),
        ("torch", None),
        ("torch-compile", None),
        ("jax", None),
        ("scipy", None),
    ],
)
def test_no_shipped_entry_masks_a_gross_fault(backend, dialect):
    masked = find_masked_faults(
        backend, dialect, file.read_shipped_failures(backend), f"{backend}.toml"
    )
    assert masked <= SAME_AS_KNOWN_FAULT.get(backend, set())


@pytest.mark.parametrize("kind", ["value", "crash", "hang", "raised"])
def test_entry_without_a_condition_is_reported(kind):
    entry = file.KnownFailure(("exp",), kind, "too broad", scenarios=("basic",))
    assert find_masked_faults("strict", None, [entry]) == {("exp", Scenario.BASIC, kind)}


@pytest.mark.parametrize("backend", ["strict", "numpy", "torch", "torch-compile", "jax", "scipy"])
def test_each_shipped_entry_has_a_condition_and_a_device(backend):
    assert [
        str(entry)
        for entry in file.read_shipped_failures(backend)
        if not (entry.when and entry.devices)
    ] == []
