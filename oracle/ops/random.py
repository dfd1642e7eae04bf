"""Random number generation. Outputs are checked by their statistical properties."""

from collections.abc import Callable, Sequence
from math import log, prod, sqrt
from statistics import NormalDist
from typing import Annotated, Any

import numpy as np

from opconform.oracle.acceptance import invariants
from opconform.oracle.acceptance.constraints import ResidualConstraint
from opconform.oracle.dtypes import INTEGER, REAL_FLOATING, DType, float32, float64, int64
from opconform.oracle.errors import Unspecified
from opconform.oracle.evaluation.call import Arguments
from opconform.oracle.families.application import map_elements
from opconform.oracle.families.declaration import random_op
from opconform.oracle.ops.creation import Dtype, Extents, empty, infer_floating_dtype
from opconform.oracle.registry import (
    COUPLED,
    TORCH,
    Choices,
    DTypeAssignment,
    FormulaResult,
    Result,
)
from opconform.oracle.scalar.bounded import ANY_VALUE, Scalar, to_scalar
from opconform.oracle.scalar.tape import get_recording_tape
from opconform.oracle.tensors.array import Array
from opconform.oracle.tensors.data_movement import make_filled_tensor
from opconform.oracle.tensors.tensor import OutputTensor, Tensor
from opconform.oracle.traits import Traits

_OP_OPTIONS: dict[str, Any] = {"dialects": TORCH, "call_count_factor": 0.5}
_FALSE_ALARM_PROBABILITY = 1e-15
_EXAMPLE_QUANTILE_COUNT = 211


def _get_deviation_limit(count: int) -> float:
    """Return the limit for the deviation of an empirical probability over `count` samples.

    A correct generator exceeds it with a probability below `_FALSE_ALARM_PROBABILITY`, by the
    inequalities of Hoeffding and of Dvoretzky, Kiefer and Wolfowitz.
    """
    return sqrt(log(2 / _FALSE_ALARM_PROBABILITY) / (2 * max(count, 1)))


def _expect_distribution(
    shape: Any,
    working: DType,
    quantile: Callable[[float], float],
    *residual_functions: Callable[..., float],
) -> FormulaResult:
    """Return a result of any values that pass `residual_functions`.

    The first function measures the distance from the distribution, and the others must return 0.
    """
    (output,) = empty(shape).outputs
    count, (distance, *exact_checks) = prod(output.shape), residual_functions
    residuals = [ResidualConstraint(function, Array.from_numpy(0), 0) for function in exact_checks]
    residuals.append(
        ResidualConstraint(
            distance, Array.from_numpy(0), _get_deviation_limit(count) + working.epsilon
        )
    )

    def make_example() -> list[OutputTensor]:
        entries = [
            to_scalar(quantile((k + 0.5) / _EXAMPLE_QUANTILE_COUNT * 0.995))
            for k in range(_EXAMPLE_QUANTILE_COUNT)
        ]
        return [
            OutputTensor(output.shape, entries, np.arange(count) * 130 % _EXAMPLE_QUANTILE_COUNT)
        ]

    return FormulaResult([output], residuals=residuals, get_example=make_example)


@random_op(REAL_FLOATING, typing=infer_floating_dtype, **_OP_OPTIONS)
def rand(shape: Extents, *, dtype: Dtype = None, working: DType = float64) -> FormulaResult:
    """Return samples of the uniform distribution on [0, 1)."""
    return _expect_distribution(
        shape,
        working,
        float,
        invariants.uniformity_residual,
        invariants.count_outside_unit_interval,
    )


@random_op(REAL_FLOATING, typing=infer_floating_dtype, **_OP_OPTIONS)
def randn(shape: Extents, *, dtype: Dtype = None, working: DType = float64) -> FormulaResult:
    """Return samples of the standard normal distribution."""
    return _expect_distribution(
        shape,
        working,
        NormalDist().inv_cdf,
        invariants.normality_residual,
        invariants.count_nonfinite,
    )


def _infer_randperm_dtypes(args: Arguments, traits: Traits) -> DTypeAssignment:
    dtype = args["dtype"] or int64
    if args["n"] - 1 > (2**dtype.precision if dtype.is_floating else dtype.max_value):
        raise Unspecified(f"dtype={dtype} cannot represent every integer below n={args['n']}")
    return dtype, (dtype,)


@random_op((*INTEGER, float32, float64), typing=_infer_randperm_dtypes, **_OP_OPTIONS)
def randperm(n: Annotated[int, COUPLED], *, dtype: Dtype = None) -> FormulaResult:
    """Return a random permutation of the integers below n."""
    residuals = [
        ResidualConstraint(invariants.count_permutation_errors, Array.from_numpy(0), 0),
        ResidualConstraint(
            invariants.ascent_fraction_residual, Array.from_numpy(0), _get_deviation_limit(n - 1)
        ),
    ]

    def make_example() -> list[OutputTensor]:
        swapped_pairs = np.minimum(np.arange(n) ^ 1, n - 1)
        return [OutputTensor((n,), list(map(to_scalar, swapped_pairs.tolist())))]

    return FormulaResult(empty(n).outputs, residuals=residuals, get_example=make_example)


@random_op(REAL_FLOATING, Result.SAME, Result.BOOL, dialects=TORCH, call_count_factor=0.3)
def native_dropout(
    x: Tensor,
    *,
    p: Annotated[float, Choices((0.5, 0.0, 1.0, 0.1, 0.75))] = 0.5,
    train: Annotated[bool, Choices((True, False))] = True,
) -> FormulaResult:
    """Return x / (1 − p) where a mask is true, else 0, and the mask: false with probability p."""

    def apply_mask(x: Scalar, is_kept: Scalar) -> Scalar:
        if not is_kept:  # kernels multiply by the mask
            return Scalar(
                to_scalar(0).value,
                may_be_nonfinite=not x.is_finite or (p < 1 and (x / (1 - p)).may_overflow),
            )
        return x / (1 - to_scalar(p)) if train else x

    def build_outputs(is_kept: Any) -> list[OutputTensor]:
        mask = Tensor(x.shape, [Scalar(0), Scalar(1)], is_kept.astype(np.intp))
        return [map_elements(apply_mask, x, mask), mask.to_output()]

    count = len(x.codes)
    if not (train and count) or p in (0, 1):
        return FormulaResult(build_outputs(np.full(count, not (train and p))))
    if get_recording_tape():
        raise Unspecified(f"the gradient for p={p} and train=True depends on the random mask")

    def use_actual_mask(actual: Sequence[Array]) -> dict[int, OutputTensor]:
        return {0: build_outputs(actual[1].flat)[0]}

    return FormulaResult(
        [make_filled_tensor(x.shape, ANY_VALUE).to_output()] * 2,
        use_actual_mask,
        residuals=[
            ResidualConstraint(
                invariants.dropout_fraction_residual,
                Array.from_numpy(p),
                _get_deviation_limit(count),
            )
        ],
        get_example=lambda: build_outputs(np.arange(count) * 0.618 % 1 >= p),
    )
