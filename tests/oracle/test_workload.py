"""The work limit of `reference`. Without it, the calls rejected here would run for hours."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from opconform.oracle import WorkLimitError, reference, reference_gradients, work_limit
from opconform.oracle.dialects import DIALECTS, REFERENCE, find_signature
from opconform.oracle.evaluation.binding import bind_arguments
from opconform.oracle.evaluation.expectation import compute_expectation
from opconform.oracle.evaluation.plan import split_foreach_call
from opconform.oracle.families.declaration import QUERY
from opconform.oracle.traits import DEFAULT_TRAITS
from opconform.oracle.workload import estimate_formula, estimate_workload
from opconform.strategies.generation.case_generation import is_scenario_applicable
from opconform.strategies.generation.sampling import sample_calls
from opconform.strategies.scenarios import Scenario

BILLION = 10**9
SIGNATURES = [
    signature for signature in DIALECTS[REFERENCE].values() if signature.op.family is not QUERY
]


def make_random_array(*shape):
    return np.random.default_rng(0).random(shape, np.float32)


def make_indices(*shape):
    return np.zeros(shape, np.int64)


COLUMN, ROW, VECTOR, IMAGE = (
    make_random_array(10**5, 1),
    make_random_array(1, 10**5),
    make_random_array(10**5),
    make_random_array(1, 1, 400, 400),
)
MATRIX, PIXEL = make_random_array(512, 512), make_random_array(1, 1, 1, 1)
TOO_LARGE = [
    ("add", (COLUMN, ROW), {}),
    ("foreach_add", ([make_random_array(10**6)] * 3, [make_random_array(10**6)] * 3), {}),
    ("exp", (np.broadcast_to(0.0, (10**6, 10**6)),), {}),
    ("sum", (np.empty((BILLION, 0)),), {"axis": 1}),
    ("quantile", (VECTOR, VECTOR), {}),
    ("diff", (VECTOR,), {"n": 10**4}),
    ("layer_norm", (make_random_array(1024, 1024),), {"normalized_shape": (1024,)}),
    ("zeros", ((10**6, 10**6),), {}),
    ("eye", (10**6,), {}),
    ("linspace", (0.0, 1.0, BILLION), {}),
    ("fft.fftfreq", (BILLION,), {}),
    ("randperm", (BILLION,), {}),
    ("broadcast_to", (make_random_array(1), (10**6, 10**6)), {}),
    ("broadcast_arrays", ([COLUMN, ROW],), {}),
    ("meshgrid", ([VECTOR, VECTOR],), {}),
    ("tile", (VECTOR, (10**6,)), {}),
    ("repeat", (make_random_array(2), np.array([1, BILLION])), {}),
    ("pad", (make_random_array(1), (0, BILLION)), {}),
    ("unstack", (VECTOR,), {}),
    ("take", (ROW, make_indices(10**5)), {"axis": 0}),
    ("take_along_axis", (ROW, make_indices(10**5, 1)), {"axis": 1}),
    ("index", (ROW, [make_indices(10**5)]), {}),
    ("embedding", (ROW, make_indices(10**5)), {}),
    ("embedding_bag", (ROW, make_indices(10**5, 1)), {}),
    ("matmul", (COLUMN, ROW), {}),
    ("array.__matmul__", (MATRIX, MATRIX), {}),
    ("tensordot", (MATRIX, MATRIX), {"axes": 1}),
    ("linalg.outer", (VECTOR, VECTOR), {}),
    ("linear", (MATRIX, MATRIX), {}),
    ("cdist", (MATRIX, MATRIX), {}),
    ("pdist", (MATRIX,), {}),
    ("scaled_dot_product_attention", (make_random_array(1024, 8),) * 3, {}),
    ("linalg.inv", (MATRIX,), {}),
    ("linalg.solve", (MATRIX, MATRIX), {}),
    ("linalg.eig", (make_random_array(64, 64),), {}),
    ("linalg.qr", (COLUMN,), {}),
    ("linalg.svd", (COLUMN,), {}),
    ("linalg.matrix_norm", (MATRIX,), {"ord": 2}),
    ("linalg.matrix_power", (make_random_array(2, 2), BILLION), {}),
    ("fft.rfft", (VECTOR,), {}),
    ("fft.rfft", (make_random_array(2),), {"n": BILLION}),
    ("fft.rfftn", (MATRIX,), {}),
    ("conv2d", (IMAGE, make_random_array(8, 1, 7, 7)), {}),
    ("conv2d", (PIXEL, PIXEL), {"padding": 10**5}),
    ("conv_transpose2d", (IMAGE, PIXEL), {"stride": 1000}),
    ("max_pool2d", (IMAGE,), {"kernel_size": 200, "stride": 1}),
    ("max_unpool2d", (PIXEL, make_indices(1, 1, 1, 1)), {"kernel_size": 10**5}),
    ("adaptive_avg_pool2d", (PIXEL,), {"output_size": 10**5}),
    ("interpolate", (PIXEL,), {"size": 10**5}),
    ("grid_sample", (make_random_array(1, 10**4, 1, 1), make_random_array(1, 100, 100, 2)), {}),
    ("histogram", (make_random_array(2),), {"bins": BILLION}),
    ("histogramdd", (make_random_array(2, 12),), {}),
]


@pytest.fixture
def forbid_evaluation(monkeypatch):
    def fail(*_):
        pytest.fail("the call was not rejected")

    monkeypatch.setattr("opconform.oracle.api.compute_expectation", fail)


@pytest.mark.usefixtures("forbid_evaluation")
class TestWorkLimitError:
    def test_message_names_the_size_and_the_limit(self):
        # 512³ multiply-adds, and 2 · 512² elements to read.
        message = (
            r"matmul on shapes \(512, 512\), \(512, 512\) needs about 134,742,016 .* 5,000,000"
        )
        with pytest.raises(WorkLimitError, match=message):
            reference("matmul", MATRIX, MATRIX)
        with pytest.raises(
            ValueError, match=r"sum on shape \(10000000,\) .* 10,000,000 .* 5,000,000"
        ):
            reference("sum", np.ones(10**7, np.float32))
        with pytest.raises(WorkLimitError, match=r"100,000,000 elements.* 16,777,216"):
            reference("ones", (10**4, 10**4))

    @pytest.mark.parametrize(
        ("op", "operands", "keywords"), TOO_LARGE, ids=[c[0] for c in TOO_LARGE]
    )
    def test_call_with_a_large_output_or_workload_is_rejected(self, op, operands, keywords):
        with pytest.raises(WorkLimitError):
            reference(op, *operands, **keywords)

    @pytest.mark.parametrize(
        ("op", "x"),
        [
            ("cumulative_sum", VECTOR),
            ("sort", VECTOR),
            ("prod", np.zeros(10**4)),
            ("linalg.inv", make_random_array(64, 64)),
            ("fft.rfft", make_random_array(1024)),
        ],
    )
    def test_gradient_exceeds_the_limit_where_the_forward_call_does_not(self, op, x):
        signature = find_signature(op, REFERENCE)
        work_limit.check_workload(signature, bind_arguments(signature, [x], {}))
        with pytest.raises(WorkLimitError, match=f"the gradient of {op}"):
            reference_gradients(op, x, cotangents=[x])


def test_equal_rows_count_once():
    x = np.ones((512, 512), np.float32)
    assert (reference("matmul", x, x) == 512).all()


@pytest.mark.slow
@pytest.mark.parametrize("scenario", [Scenario.BASIC, Scenario.EMPTY])
def test_no_valid_call_of_any_op_has_more_output_than_estimated(scenario):
    for signature in SIGNATURES:
        if signature.op.family.name in ("elementwise", "foreach") and signature.op.name != "add":
            continue  # one estimate serves them all
        for case, *_ in (
            sample_calls(signature, scenario, 0, 2)
            if is_scenario_applicable(signature, scenario)
            else ()
        ):
            if (
                expectation := compute_expectation(signature, case.call, DEFAULT_TRAITS)
            ).call_error:
                continue
            for single_call in split_foreach_call(signature, case.call):
                estimate_formula(
                    *single_call
                )  # it raises for arguments that it does not understand
            output_size = max((np.prod(y.output.shape) for y in expectation.outputs), default=0)
            operand_sizes = [np.prod(np.maximum(x.shape, 1)) for _, x in case.call.iter_arrays()]
            bound = sum(operand_sizes) + estimate_workload(signature, case.call).element_count
            limits_itself = signature.op.name in ("arange", "bincount", "asarray")
            assert output_size <= 2 * bound + 2 or limits_itself, case.call


@given(
    st.sampled_from([s for s in SIGNATURES if is_scenario_applicable(s, Scenario.LARGE)]),
    st.integers(0, 999),
)
def test_cases_that_strategies_draw_are_within_the_limit(signature, seed):
    for case, *_ in sample_calls(signature, Scenario.LARGE, seed, 1)[:2]:
        work_limit.check_workload(signature, case.call)
