"""Evenly spaced numbers."""

from collections.abc import Callable, Sequence
from fractions import Fraction
from math import ceil, floor, isfinite, trunc
from typing import Annotated, Any, Literal

from opconform.oracle.dtypes import FLOATING, REAL, REAL_FLOATING, DType, Kind, float32, float64
from opconform.oracle.errors import Malformed, Unspecified
from opconform.oracle.evaluation.call import Arguments
from opconform.oracle.families.declaration import range_op
from opconform.oracle.functions import lerp, make_evenly_spaced
from opconform.oracle.ops.creation import Dtype, infer_floating_dtype
from opconform.oracle.promotion import infer_python_dtype
from opconform.oracle.registry import COUPLED, ArgumentKind, Choices, DTypeAssignment, FormulaResult
from opconform.oracle.scalar.bounded import ANY_VALUE, Scalar, merge_error_bounds, to_scalar
from opconform.oracle.scalar.precision import (
    Number,
    get_arithmetic,
    get_current_arithmetic,
    use_arithmetic,
)
from opconform.oracle.tensors.tensor import OutputElement, OutputTensor, Tensor, one_of
from opconform.oracle.traits import Traits

Bound = Annotated[Any, COUPLED]
Count = Annotated[int, COUPLED]
Spacing = Annotated[float, Choices((1.0, 0.5, 0.1, 2.0, 3.0, 1e-3, 44100.0))]

IntegerSteps = Literal["unspecified", "difference", "truncate"]
"""How an `arange` of an integer dtype uses a start or step that is a float."""

MAX_STEP_COUNT = 2**20
_MAX_CANDIDATE_SPAN = 16


def _make_vector(elements: Sequence[OutputElement]) -> FormulaResult:
    return FormulaResult([OutputTensor((len(elements),), elements)])


def _infer_arange_dtypes(args: Arguments, traits: Traits) -> DTypeAssignment:
    values = [args[name] for name in ("start", "stop", "step") if args[name] is not None]
    default_dtype = infer_python_dtype(values, traits)
    dtype = args["dtype"] or default_dtype
    ends = [args["start"], args["stop"] or 0]
    takes_fractions = dtype.kind is Kind.INTEGER and args["integer_steps"] != "unspecified"
    if (dtype.kind < default_dtype.kind and not takes_fractions) or not all(
        dtype.min_value <= end <= dtype.max_value for end in ends
    ):
        raise Unspecified(
            f"dtype={dtype} cannot represent start={args['start']}, stop={args['stop']} and "
            f"step={args['step']}"
        )
    if not (isfinite(args["step"]) and abs(args["step"]) <= dtype.max_value):
        raise Unspecified(f"dtype={dtype} cannot represent step={args['step']}")
    return dtype, (dtype,)


@range_op(REAL, typing=_infer_arange_dtypes, call_count_factor=0.5)
def arange(
    start: Bound,
    stop: Bound = None,
    step: Bound = 1,
    *,
    dtype: Dtype = None,
    integer_steps: IntegerSteps = "unspecified",
) -> FormulaResult:
    """Return start + i · step for each i where that is before stop."""
    start, stop = (0, start) if stop is None else (start, stop)
    if not step:
        raise Malformed(f"step must be nonzero, got {step}")
    exact_count = (Fraction(stop) - Fraction(start)) / Fraction(step)
    count = max(ceil(exact_count), 0)
    is_integer = get_current_arithmetic().is_integer
    has_floats = float in map(type, (start, stop, step))
    # For an integer dtype, the length comes from the Python floats.
    with use_arithmetic(
        get_arithmetic(float64, Traits()) if is_integer else get_current_arithmetic()
    ):
        is_ambiguous = (has_floats or not is_integer) and _is_length_ambiguous(
            exact_count, start, stop, step
        )
    if count > MAX_STEP_COUNT or is_ambiguous:
        raise Unspecified(
            f"the length of arange({start}, {stop}, {step}) exceeds {MAX_STEP_COUNT}, or "
            "depends on rounding"
        )
    if is_integer and has_floats:
        return _make_vector(_list_integer_steps(start, step, count, integer_steps))
    first, stride = to_scalar(start), to_scalar(step)
    # The step may be taken from the first two elements, once they are rounded.
    stride = stride if is_integer else merge_error_bounds(stride, (first + stride) - first)
    return _make_vector([first + stride * i for i in range(count)])


def _list_integer_steps(
    start: float, step: float, count: int, convention: IntegerSteps
) -> list[OutputElement]:
    """Return the elements of an integer `arange` whose `start` or `step` is a float."""
    if convention == "difference":
        return [int(start) + i * (int(start + step) - int(start)) for i in range(count)]
    return [
        one_of(sorted({int(start + i * step), int(start) + i * int(step)})) for i in range(count)
    ]


def _is_length_ambiguous(steps: Fraction, *arguments: float) -> bool:
    """Return whether rounding can change the length of an `arange` of `steps` exact steps."""
    start, stop, step = arguments
    error = 4 * get_current_arithmetic().epsilon * (abs(start) + abs(stop)) / abs(step)
    representable = not any(to_scalar(argument).error for argument in (*arguments, stop - start))
    return not (representable and steps.denominator == 1) and abs(steps - round(steps)) <= error


def _infer_linspace_dtypes(args: Arguments, traits: Traits) -> DTypeAssignment:
    default_dtype = infer_python_dtype([args["start"], args["stop"], 0.0], traits)
    dtype = args["dtype"] or default_dtype
    if dtype.kind is Kind.INTEGER and default_dtype.kind is Kind.REAL:
        # torch computes the step in float32 on a GPU.
        return float64 if args["integer_points"] == "floor" else float32, (dtype,)
    if dtype.kind < default_dtype.kind:
        raise Unspecified(
            f"dtype={dtype} cannot represent start={args['start']} and stop={args['stop']}"
        )
    return dtype, (dtype,)


@range_op(FLOATING, typing=_infer_linspace_dtypes, differentiable=False, call_count_factor=0.5)
def linspace(
    start: Tensor,
    stop: Tensor,
    num: Annotated[Count, ArgumentKind.SIZE],
    *,
    dtype: Dtype = None,
    endpoint: Annotated[bool, Choices((True, False))] = True,
    integer_points: Literal["unspecified", "floor", "truncate"] = "unspecified",
    result: DType = float64,
) -> FormulaResult:
    """Return `num` evenly spaced points from start to stop, which is excluded unless `endpoint`."""
    (low,), (high,) = start.scalars, stop.scalars
    if num < 0:
        raise Malformed(f"num must be nonnegative, got {num}")
    if not (low.is_finite and high.is_finite) or (high - low).may_overflow:
        raise Unspecified(
            f"start={low.value}, stop={high.value} and their difference must be finite"
        )
    points = _space_evenly(low, high, num, endpoint)
    if result.is_floating:
        return _make_vector(points)
    if integer_points == "unspecified" or not all(
        result.min_value <= end.value <= result.max_value for end in (low, high)
    ):
        raise Unspecified(f"start={low.value} and stop={high.value} have no points in {result}")
    if integer_points == "floor":
        return _make_vector([_list_integer_candidates([point], floor, result) for point in points])
    truncated = _space_evenly(
        to_scalar(trunc(low.value)), to_scalar(trunc(high.value)), num, endpoint
    )
    pairs = zip(points, truncated, strict=True)
    return _make_vector([_list_integer_candidates(pair, trunc, result) for pair in pairs])


def _space_evenly(low: Scalar, high: Scalar, num: int, endpoint: bool) -> list[Scalar]:
    *points, _ = make_evenly_spaced(low, high, max(num - endpoint, 1))
    # The last point may also be computed by stepping from the first.
    last = lerp(low, high, to_scalar(1))
    error = last.error + num * get_current_arithmetic().underflow_error
    return [*points, Scalar(high.value, error)][:num]


def _list_integer_candidates(
    points: Sequence[Scalar], to_integer: Callable[[Number], int], dtype: DType
) -> OutputElement:
    """Return an element that accepts `to_integer` of any number within the bound of a point."""
    candidates: set[int] = set()
    for point in points:
        low, high = (int(to_integer(point.value + sign * point.error)) for sign in (-1, 1))
        if high - low > _MAX_CANDIDATE_SPAN or low < dtype.min_value - 1 or high > dtype.max_value:
            return ANY_VALUE
        candidates.update(range(max(low, dtype.min_value), high + 1))
    nominal = int(to_integer(points[0].value))
    return one_of([nominal, *candidates - {nominal}])


def _compute_frequencies(cycles: list[int], n: int, d: float) -> FormulaResult:
    """Return each of `cycles` divided by n · d."""
    if n < 1:
        raise Unspecified(f"n must be positive, got {n}")
    duration = to_scalar(d) * n
    return _make_vector([to_scalar(k) / duration for k in cycles])


@range_op(REAL_FLOATING, name="fft.fftfreq", typing=infer_floating_dtype, call_count_factor=0.3)
def fftfreq(n: Count, *, d: Spacing = 1.0, dtype: Dtype = None) -> FormulaResult:
    """Return the frequency of each output of `fft`, for n samples with spacing d."""
    return _compute_frequencies([k if 2 * k < n else k - n for k in range(n)], n, d)


@range_op(REAL_FLOATING, name="fft.rfftfreq", typing=infer_floating_dtype, call_count_factor=0.3)
def rfftfreq(n: Count, *, d: Spacing = 1.0, dtype: Dtype = None) -> FormulaResult:
    """Return the frequency of each output of `rfft`."""
    return _compute_frequencies(list(range(n // 2 + 1)), n, d)
