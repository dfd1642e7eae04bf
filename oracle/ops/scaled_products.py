"""The product of float8 matrices, with scales that undo their quantization."""

from collections import Counter
from functools import cache
from typing import Annotated, NamedTuple

from gmpy2 import frexp, is_integer

from opconform.oracle.dtypes import FLOAT8, HALF, DType, float32
from opconform.oracle.errors import Invalid, Unspecified
from opconform.oracle.evaluation.call import Arguments
from opconform.oracle.families.application import map_elements, pack_slices
from opconform.oracle.families.declaration import contraction
from opconform.oracle.ops.products import Vector
from opconform.oracle.registry import (
    COUPLED,
    TORCH,
    ArgumentKind,
    DTypeAssignment,
    Flag,
    FormulaResult,
    NonPromoted,
)
from opconform.oracle.scalar.bounded import ANY_VALUE, Scalar, get_finite_magnitude, to_scalar
from opconform.oracle.scalar.float8 import store_in_float8
from opconform.oracle.scalar.precision import ZERO, Number
from opconform.oracle.tensors.data_movement import make_filled_tensor, reshape_tensor
from opconform.oracle.tensors.tensor import OutputElement, Tensor
from opconform.oracle.traits import DEFAULT_TRAITS, Traits

WIDE_DTYPES = (float32, *HALF)
"""The dtypes of a bias, and of a result that is not float8."""
_MAX_SCALE = 2.0**40
"""Between its reciprocal and this, no order of the multiplications leaves float32's range."""

Scale = Annotated[Tensor, NonPromoted((float32,)), ArgumentKind.ARRAY]


class _ExactDot(NamedTuple):
    value: Number
    absolute_sum: Number
    term_count: int
    """The number of nonzero products."""
    all_integers: bool


def _compute_exact_dot(xs: Vector, ys: Vector) -> _ExactDot:
    terms = [(x.value * y.value, n) for (x, y), n in Counter(zip(xs, ys, strict=True)).items()]
    return _ExactDot(
        sum((term * n for term, n in terms), ZERO),
        sum((get_finite_magnitude(term) * n for term, n in terms), ZERO),
        sum(n for term, n in terms if term),
        all(is_integer(term) for term, _ in terms),
    )


def _scale_dot(dot: _ExactDot, scales: tuple[Number, Number], bias: Number, bits: int) -> Scalar:
    """Return dot · scales + bias, with the error of an accumulator of `bits` significand bits."""
    if not all(scale == 0 or 1 / _MAX_SCALE <= abs(scale) <= _MAX_SCALE for scale in scales):
        return ANY_VALUE
    scale = scales[0] * scales[1]
    magnitude = dot.absolute_sum * abs(scale) + get_finite_magnitude(bias)
    addition_count = max(dot.term_count - (not bias), 0)
    # A product of two float8 numbers is exact in float32, and so is scaling by a power of two.
    # Any other scale may be applied to either factor, or to the sum.
    is_scaling_exact = all(abs(frexp(scale)[1]) == 0.5 for scale in scales)
    is_sum_exact = is_scaling_exact and dot.all_integers and is_integer(bias / scale)
    if is_sum_exact and magnitude <= 2**bits * abs(scale):
        return Scalar(dot.value * scale + bias)
    roundoff = float32.epsilon / 2
    relative_error = (addition_count + (0 if is_scaling_exact else 3)) * roundoff
    if bits < float32.precision:
        # Tensor cores truncate each term after aligning it, and then truncate the sum.
        relative_error += (addition_count + 1) * 2.0 ** (1 - bits)
    return Scalar(dot.value * scale + bias, magnitude * relative_error * (1 + relative_error))


def _infer_dtypes(args: Arguments, traits: Traits) -> DTypeAssignment:
    if (out_dtype := args["out_dtype"]) not in WIDE_DTYPES + FLOAT8:
        raise Unspecified(f"out_dtype={out_dtype} is not float32, a 16-bit float or float8")
    return float32, (out_dtype,)


def _check_shapes(x1: Tensor, x2: Tensor, scales: tuple[Tensor, Tensor], bias: Tensor) -> None:
    if len(x1.shape) != 2 or len(x2.shape) != 2 or x1.shape[1] != x2.shape[0]:
        raise Invalid(f"x1 {x1.shape} and x2 {x2.shape} must be 2-d, with equal inner dimensions")
    shapes, per_row = tuple(scale.shape for scale in scales), ((x1.shape[0], 1), (1, x2.shape[1]))
    if not (shapes == per_row or all(shape in ((), (1,), (1, 1)) for shape in shapes)):
        raise Unspecified(
            f"scale_a and scale_b must have one element each, or the shapes {per_row}; got {shapes}"
        )
    if bias.shape != x2.shape[1:]:
        raise Unspecified(f"bias must have the shape {x2.shape[1:]}, got {bias.shape}")


@contraction(
    FLOAT8, dialects=TORCH, typing=_infer_dtypes, differentiable=False, call_count_factor=0.3
)
def scaled_mm(
    x1: Annotated[Tensor, ArgumentKind.ARRAY],
    x2: Annotated[Tensor, ArgumentKind.ARRAY],
    scale_a: Scale,
    scale_b: Scale,
    bias: Annotated[Tensor | None, NonPromoted(WIDE_DTYPES), ArgumentKind.ARRAY] = None,
    *,
    out_dtype: Annotated[DType, COUPLED, ArgumentKind.DTYPE],
    use_fast_accum: Flag = False,
    traits: Traits = DEFAULT_TRAITS,
) -> FormulaResult:
    """Return (x1 · scale_a) @ (x2 · scale_b) + bias for float8 matrices, scaled whole or by row."""
    bias = bias or make_filled_tensor(x2.shape[1:], to_scalar(0))
    _check_shapes(x1, x2, (scale_a, scale_b), bias)
    compute_dot = cache(_compute_exact_dot)

    def compute_element(xs: Vector, ys: Vector, a: Scalar, b: Scalar, c: Scalar) -> OutputElement:
        bits = traits.float8_accumulator_bits
        y = _scale_dot(compute_dot(xs, ys), (a.value, b.value), c.value, bits)
        y = Scalar(y.value, y.error + c.error)  # a subnormal bias may be flushed
        if out_dtype.is_float8:
            return store_in_float8(y, out_dtype, must_saturate=bool(traits.saturates_float8))
        return y

    rows = reshape_tensor(pack_slices(x1), (x1.shape[0], 1))
    output = map_elements(compute_element, rows, pack_slices(x2, 0), scale_a, scale_b, bias)
    return FormulaResult([output])
