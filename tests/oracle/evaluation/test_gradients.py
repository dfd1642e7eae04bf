"""Reverse-mode gradients, compared with central differences of the formulas at 128 bits."""

import numpy as np
import pytest
from gmpy2 import mpc, mpfr

from opconform.oracle import reference_gradients
from opconform.oracle.dialects import DIALECTS
from opconform.oracle.dialects.signature import restrict_dtypes
from opconform.oracle.dtypes import Kind, complex128, float64
from opconform.oracle.evaluation.expectation import compute_expectation
from opconform.oracle.evaluation.plan import Plan, split_foreach_call
from opconform.oracle.families.declaration import FFT, LINALG
from opconform.oracle.scalar.precision import use_arithmetic
from opconform.oracle.scalar.tape import record_tape
from opconform.oracle.tensors.array import Array
from opconform.oracle.tensors.tensor import OneOf
from opconform.oracle.traits import Traits
from opconform.strategies import Scenario, is_scenario_applicable
from opconform.strategies.generation.sampling import sample_calls

# The gradients of linalg and fft are computed by differences, so they are compared with torch's.
SIGNATURES = {
    name: signature
    for name, signature in DIALECTS["torch"].items()
    if is_scenario_applicable(signature, Scenario.GRADIENT)
    and signature.op.family not in (LINALG, FFT)
    and not signature.op.alias_of
}
STEP = 2.0**-50


def normalize_scalar(operand):
    """Replace a Python scalar by 1.5, since an extreme one would dominate the loss."""
    if isinstance(operand, tuple):
        return tuple(map(normalize_scalar, operand))
    return operand if isinstance(operand, Array) else 1.5


def get_value(element):
    return (element.options[0] if isinstance(element, OneOf) else element).value


def compute_loss_terms(signature, call, cotangents, perturbed, element_index, step):
    """Return each Re(conj(cotangent) · output), with `step` added to one element of `perturbed`."""

    def perturb(array, tensor):
        if array is perturbed:
            tensor.scalars[element_index].value += step

    plans = [Plan.from_call(*single, Traits()) for single in split_foreach_call(signature, call)]
    with use_arithmetic(plans[0].arithmetic), record_tape():
        outputs = [
            output
            for plan in plans
            for index, output in enumerate(plan.evaluate_formula(perturb).outputs)
            if plan.get_result_dtype(index).is_floating
        ]
        terms = (
            get_value(output.get_element(index)) * weight.conjugate()
            for output, cotangent in zip(outputs, cotangents, strict=True)
            for index, weight in enumerate(cotangent.flat.tolist())
        )
        return [term.real if term == term else mpfr(0) for term in terms]


@pytest.mark.slow_except_every(8)
@pytest.mark.parametrize("name", SIGNATURES)
def test_gradient_matches_central_differences(name):
    signature, comparison_count = restrict_dtypes(SIGNATURES[name], (float64, complex128)), 0
    rng = np.random.default_rng(0)

    def randomize(name, array):
        """Return values without ties or kinks, inside the domain of every real function."""
        if not array.dtype.is_floating or name in ("q", "value"):
            return array
        scale = 1 if array.dtype is float64 else 2
        parts = rng.uniform(0.1, 0.9, array.flat.view(float).size) * scale
        parts += signature.op.name == "zeta"  # its series diverges for exponents below 1
        return Array(array.dtype, array.shape, parts.view(array.dtype.numpy))

    for cases in sample_calls(signature, Scenario.GRADIENT, 0, 14):
        call = cases[0].call.map_arrays(randomize)
        # These arguments select a gradient other than the derivative, or outputs without one.
        call = call.without_argument("scale_grad_by_freq")
        call = call.without_argument("padding_idx") if name == "embedding" else call
        call = call.with_arguments(momentum=0.0) if name == "batch_norm" else call
        call = call.with_arguments(
            **{
                name: normalize_scalar(call.args[name])
                for name in signature.op.promoted_operands
                if call.args.get(name) is not None
            }
        )
        expectation = compute_expectation(signature, call, Traits())
        if expectation.call_error or not call.gradient:
            continue
        for input_name, acceptance in zip(call.gradient.inputs, expectation.outputs, strict=True):
            array = dict(call.iter_arrays())[input_name]
            element_index = rng.integers(max(array.flat.size, 1))
            if not array.flat.size or not np.isfinite(acceptance.nominal[element_index]):
                continue
            if isinstance(acceptance.output.get_element(element_index), OneOf):
                continue
            step, slope = STEP, 0
            for direction in (1, 1j) if array.dtype.kind is Kind.COMPLEX else (1,):
                delta = mpc(step * direction) if direction == 1j else step
                losses = [
                    compute_loss_terms(
                        signature, call, expectation.cotangents, array, element_index, signed_delta
                    )
                    for signed_delta in (delta, -delta)
                ]
                with use_arithmetic(
                    Plan.from_call(*next(split_foreach_call(signature, call)), Traits()).arithmetic
                ):
                    # Subtract before summing, since one huge term would absorb the others.
                    difference = sum(a - b for a, b in zip(*losses, strict=True))
                    slope += direction * float(difference / (2 * step))
            actual = acceptance.nominal[element_index]
            assert actual == pytest.approx(slope, rel=1e-7, abs=1e-7), call
            comparison_count += 1
    assert comparison_count >= 3


@pytest.mark.parametrize(
    ("op", "operands", "options", "expected"),
    [
        ("prod", [[2.0, 0, 3]], {}, [0, 6, 0]),
        ("prod", [[0.0, 0, 3]], {}, [0, 0, 0]),
        ("max", [[3.0, 1, 3]], {}, [0.5, 0, 0.5]),
        ("quantile", [[0.0, 40, 10, 20], 0.75], {}, [0, 0.25, 0, 0.75]),
        ("quantile", [[1.0, 1, 5], 0.0], {}, [0.5, 0.5, 0]),
        ("nanmean", [[1.0, np.nan, 3]], {}, [0.5, 0, 0.5]),
        ("vector_norm", [[3.0, -4]], {}, [0.6, -0.8]),
        ("vector_norm", [[0.0, 0]], {}, [0, 0]),
        ("vector_norm", [[-2.0, 2, 1]], {"ord": np.inf}, [-0.5, 0.5, 0]),
        ("pow", [np.array(1 + 2j), 2], {}, 2 - 4j),
    ],
)
def test_gradient_matches_the_analytic_value(op, operands, options, expected):
    np.testing.assert_allclose(
        reference_gradients(op, *operands, cotangents=[1.0], **options)[0], expected
    )


def test_gradient_has_its_inputs_dtype():
    (gradient,) = reference_gradients("sum", np.ones(2, "f4"), dtype="float64", cotangents=[0.1])
    np.testing.assert_array_equal(gradient, np.float32([0.1, 0.1]), strict=True)


def test_cotangent_of_the_wrong_shape_is_rejected():
    with pytest.raises(ValueError, match=r"needs a cotangent of shape \(2,\)"):
        reference_gradients("exp", np.ones(2), cotangents=[1.0])
