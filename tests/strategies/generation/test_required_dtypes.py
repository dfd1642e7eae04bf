"""A dtype that is selected, and that an op takes, gets checks in every profile."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from opconform.conformance.findings.case_serialization import encode_case
from opconform.oracle.dialects import DIALECTS, find_signature
from opconform.oracle.evaluation.expectation import compute_expectation
from opconform.oracle.families.declaration import QUERY
from opconform.oracle.traits import DEFAULT_TRAITS
from opconform.strategies.case import get_first_operand
from opconform.strategies.generation.sampling import sample_calls
from opconform.strategies.scenarios import Scenario

SIGNATURES = [
    signature for signature in DIALECTS["torch"].values() if signature.op.family is not QUERY
]


def sample_dtype(signature, dtype_name, required_dtypes, seed=0, compile_seconds=3):
    with np.errstate(all="ignore"):
        calls = sample_calls(
            signature, Scenario.BASIC, seed, 3, 0, compile_seconds, required_dtypes
        )
    cases = [case for call_cases in calls for case in call_cases]
    return [
        case for case in cases if get_first_operand(signature, case.call).dtype.name == dtype_name
    ]


@given(st.sampled_from(SIGNATURES), st.integers(0, 99), st.sampled_from([0, 0.05, 3]), st.data())
def test_a_selected_dtype_has_a_valid_call(signature, seed, compile_seconds, data):
    name = data.draw(st.sampled_from(signature.accepts)).name
    cases = sample_dtype(signature, name, [name], seed, compile_seconds)
    assert any(
        not compute_expectation(signature, case.call, DEFAULT_TRAITS).call_error for case in cases
    )


def test_selecting_a_second_dtype_changes_no_case_of_the_first():
    signature = find_signature("any", "torch")
    alone, together = (
        list(map(encode_case, sample_dtype(signature, "uint8", required_dtypes)))
        for required_dtypes in (["uint8"], ["int8", "uint8"])
    )
    assert alone == together != []


@pytest.mark.parametrize(
    ("op", "dtype"),
    [
        ("any", "uint8"),
        pytest.param("zeros", "int8", marks=pytest.mark.slow),
        pytest.param("eye", "bool", marks=pytest.mark.slow),
    ],
)
@pytest.mark.parametrize("compile_seconds", [0, 3])
def test_a_quick_run_checks_the_selected_dtype(op, dtype, compile_seconds, run_suite, tmp_path):
    path = tmp_path / "compiling.py"
    path.write_text(
        "import numpy\nfrom opconform.backends import Library\n"
        f"class adapter(Library): module, compile_seconds = numpy, {compile_seconds}\n"
    )
    scenarios = ("basic", "empty", "size1")
    results = run_suite(str(path), ops=(op,), dtypes=(dtype,), scenarios=scenarios, profile="quick")
    assert [cell.status for cell in results.cells] == ["pass"] * 3
