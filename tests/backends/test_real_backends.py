"""Runs on real libraries, and the strides that those libraries receive."""

from collections import Counter

import numpy as np
import pytest

from opconform.backends.worker.client import Backend
from opconform.conformance.execution.prepared_case import prepare_case
from opconform.oracle.dialects import DIALECTS, find_signature
from opconform.oracle.dialects.array_api.standard import FUNCTIONS
from opconform.oracle.evaluation.expectation import compute_expectation
from opconform.oracle.ops.special import SPECIAL_FUNCTIONS
from opconform.oracle.traits import Traits
from opconform.strategies.generation.sampling import sample_calls
from opconform.strategies.inputs.memory_layouts import compute_placement
from opconform.strategies.scenarios import Scenario

CORE_SCENARIOS = ("basic", "errors", "out")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("backend", "dialect", "scenarios", "op_slice"),
    [
        ("strict", "array-api", ("basic",), slice(None)),
        ("strict", "array-api", (), slice(0, None, 10)),
        ("numpy", "numpy", (), slice(0, None, 16)),
        (
            "torch",
            "torch",
            ("basic", "empty", "size1", "noncontiguous", "errors"),
            slice(0, None, 24),
        ),
        ("torch", "torch", ("special", "large", "out", "gradient", "float8"), slice(1, None, 24)),
        ("torch", "torch", ("dense", "jvp", "second-order"), slice(2, None, 24)),
        ("scipy", "scipy", (), slice(None)),
        ("builtin", "reference", (), slice(0, None, 16)),
        ("numpy", "array-api", CORE_SCENARIOS, slice(0, None, 4)),
        ("oracle", "reference", ("special", "empty", "size1", "out"), slice(0, None, 20)),
        ("oracle", "torch", CORE_SCENARIOS, slice(0, None, 20)),
    ],
)
def test_real_backend_has_no_false_positive(
    backend, dialect, scenarios, op_slice, run_suite, assert_all_repros_fail
):
    ops = tuple(DIALECTS[dialect])[op_slice]  # All ops on every backend would exceed CI's time.
    results = run_suite(backend, dialect=dialect, ops=ops, profile="quick", scenarios=scenarios)
    assert [
        finding.call + finding.message for finding in results.findings if not finding.known
    ] == []
    assert {cell.op for cell in results.cells} == set(ops)
    if backend == "strict" and op_slice == slice(None):
        checked = {cell.op for cell in results.cells if cell.scenario == "basic" and cell.checks}
        assert len(checked.intersection(FUNCTIONS)) == 174
    for cell in results.cells:
        if cell.status == "inapplicable" or (backend == "builtin" and cell.status == "unsupported"):
            continue
        if cell.scenario in ("basic", "empty", "size1", "noncontiguous"):
            # Most checks of a special function are its sweeps, under `special`.
            assert cell.checks >= (1 if cell.op in SPECIAL_FUNCTIONS else 3), cell
        if cell.scenario == "noncontiguous":
            assert cell.strided > cell.checks / 2, cell
    if backend == "builtin":
        assert not results.findings
    if backend == "oracle":
        assert {cell.status for cell in results.cells} == {"pass", "inapplicable"}
    by_reason = {finding.reason: finding for finding in results.findings if not finding.flaky}
    library = "torch" if backend == "torch" else "numpy"
    assert_all_repros_fail([*by_reason.values()], library)


@pytest.mark.slow_except_every(3)
@pytest.mark.parametrize(
    ("name", "dialect"), [("strict", "array-api"), ("numpy", "numpy"), ("torch", "torch")]
)
def test_backend_receives_arrays_with_the_generated_strides(name, dialect):
    signature = find_signature("sum", dialect)
    cases = [
        case
        for variants in sample_calls(signature, Scenario.NONCONTIGUOUS, 0, 60)
        for case in variants
    ]
    prepared_cases = [
        prepare_case(signature, case, compute_expectation(signature, case.call, Traits()))
        for case in cases
    ]
    with Backend(name) as backend:
        responses = backend.run([prepared.request for prepared in prepared_cases], 60)
    layout_counts = Counter()
    for case, response in zip(cases, responses, strict=True):
        shape = case.call.args["x"].shape
        planned = compute_placement(case.get_layout("x"), shape)
        strides = [
            stride for stride, extent in zip(response.strides[0], shape, strict=True) if extent > 1
        ]
        assert strides == [
            s for s, extent in zip(planned.strides, shape, strict=True) if extent > 1
        ]
        layout_counts["broadcast"] += 0 in strides
        layout_counts["reversed"] += min(strides) < 0
        layout_counts["stepped"] += min(map(abs, strides)) > 1
        layout_counts["permuted"] += bool((np.diff(np.abs(strides)) > 0).any())
        layout_counts["offset"] += planned.start > 0
    assert {kind for kind, count in layout_counts.items() if count < 5} == (
        {"reversed"} if name == "torch" else set()
    )
