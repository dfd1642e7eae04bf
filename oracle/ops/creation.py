"""Ops that create an array from a shape, from Python values or from another array."""

from dataclasses import replace
from typing import Annotated, Any

import numpy as np
from gmpy2 import mpc, rint_trunc

from opconform.oracle.dtypes import ALL, DType, Kind, float32
from opconform.oracle.errors import Invalid, Malformed, Unspecified
from opconform.oracle.evaluation.call import Arguments, iter_leaves
from opconform.oracle.families.declaration import creation
from opconform.oracle.promotion import infer_python_dtype, promote_array_api
from opconform.oracle.registry import (
    COUPLED,
    Aliasing,
    ArgumentKind,
    Choices,
    DTypeAssignment,
    FormulaResult,
)
from opconform.oracle.scalar.bounded import ANY_VALUE, Scalar, record_step, to_scalar
from opconform.oracle.scalar.float8 import DEFAULT_CAST_RULE, CastRule, cast_to_float8
from opconform.oracle.scalar.precision import ONE, get_rounding_function
from opconform.oracle.tensors.array import Array, Shape
from opconform.oracle.tensors.data_movement import (
    get_coordinates,
    get_copy_aliasing,
    make_filled_tensor,
    make_result,
)
from opconform.oracle.tensors.tensor import OutputElement, OutputTensor, Tensor, one_of
from opconform.oracle.traits import Traits

Extents = Annotated[int | Shape, COUPLED, ArgumentKind.SHAPE]
Dtype = Annotated[DType | None, COUPLED]
Copy = Annotated[bool | None, Choices((None, True, False))]
Diagonal = Annotated[int, Choices((0, 1, -1, 2, -2, 3, -5, 40, -70))]


def infer_floating_dtype(args: Arguments, traits: Traits) -> DTypeAssignment:
    """Return the working and result dtypes: `dtype`, or else the default floating dtype."""
    dtype = args["dtype"] or traits.default_floating
    return dtype, (dtype,)


def _infer_like_dtypes(args: Arguments, traits: Traits) -> DTypeAssignment:
    dtype = args["dtype"] or args["x"].dtype
    return dtype, (dtype,)


def check_scalars_fit(
    dtype: DType, values: list[Any], *, truncates_fractions: bool = False
) -> DTypeAssignment:
    """Return `dtype` as the working and result dtype, if the standard converts `values` to it.

    With `truncates_fractions`, an integer dtype also takes the floats within its range.
    """
    if truncates_fractions and dtype.kind is Kind.INTEGER:
        values = [
            int(value)
            if type(value) is float and dtype.min_value <= value <= dtype.max_value
            else value
            for value in values
        ]
    empty_array = Array(dtype, (0,), np.empty(0))
    for value in {type(value): value for value in values}.values():
        if promote_array_api([empty_array, value]) is not dtype:
            raise Unspecified(f"the value {value!r} is of a higher kind than dtype {dtype}")
    magnitudes = [abs(component) for value in values for component in (value.real, value.imag)]
    if dtype.is_floating and any(dtype.max_value < component < np.inf for component in magnitudes):
        raise Unspecified(
            f"a value of magnitude {max(p for p in magnitudes if p < np.inf)} overflows {dtype}"
        )
    return dtype, (dtype,)


def _infer_full_dtypes(args: Arguments, traits: Traits) -> DTypeAssignment:
    values = [args["fill_value"]]
    default_dtype = args["x"].dtype if "x" in args else infer_python_dtype(values, traits)
    return check_scalars_fit(
        args["dtype"] or default_dtype, values, truncates_fractions=args["truncates_fractions"]
    )


def _normalize_shape(shape: int | Shape) -> Shape:
    """Return `shape` as a tuple of nonnegative extents."""
    extents = shape if isinstance(shape, tuple) else (shape,)
    if min(extents, default=0) < 0:
        raise Malformed(f"shape must have nonnegative extents, got {shape}")
    return extents


def _make_uninitialized(shape: Shape) -> FormulaResult:
    """Return a result of `shape` that accepts any values."""
    return replace(
        make_result(make_filled_tensor(shape, ANY_VALUE)),
        get_example=lambda: [make_filled_tensor(shape, to_scalar(0)).to_output()],
    )


_FROM_SHAPE: dict[str, Any] = {"typing": infer_floating_dtype, "call_count_factor": 0.4}
_FROM_ARRAY: dict[str, Any] = {
    "typing": _infer_like_dtypes,
    "differentiable": False,
    "call_count_factor": 0.4,
}


@creation(ALL, **_FROM_SHAPE)
def zeros(shape: Extents, *, dtype: Dtype = None) -> FormulaResult:
    """Return an array of zeros."""
    return make_result(make_filled_tensor(_normalize_shape(shape), to_scalar(0)))


@creation(ALL, **_FROM_SHAPE)
def ones(shape: Extents, *, dtype: Dtype = None) -> FormulaResult:
    """Return an array of ones."""
    return make_result(make_filled_tensor(_normalize_shape(shape), to_scalar(1)))


@creation(ALL, **_FROM_SHAPE)
def empty(shape: Extents, *, dtype: Dtype = None) -> FormulaResult:
    """Return an uninitialized array."""
    return _make_uninitialized(_normalize_shape(shape))


@creation(ALL, typing=_infer_full_dtypes, differentiable=False, call_count_factor=0.5)
def full(
    shape: Extents, fill_value: Tensor, *, dtype: Dtype = None, truncates_fractions: bool = False
) -> FormulaResult:
    """Return an array filled with `fill_value`."""
    return make_result(make_filled_tensor(_normalize_shape(shape), fill_value.scalars[0]))


@creation(ALL, **_FROM_ARRAY)
def zeros_like(x: Tensor, *, dtype: Dtype = None) -> FormulaResult:
    """Return `zeros` with the shape of x."""
    return zeros(x.shape)


@creation(ALL, **_FROM_ARRAY)
def ones_like(x: Tensor, *, dtype: Dtype = None) -> FormulaResult:
    """Return `ones` with the shape of x."""
    return ones(x.shape)


@creation(ALL, **_FROM_ARRAY)
def empty_like(x: Tensor, *, dtype: Dtype = None) -> FormulaResult:
    """Return `empty` with the shape of x."""
    return empty(x.shape)


@creation(ALL, typing=_infer_full_dtypes, differentiable=False, call_count_factor=0.4)
def full_like(
    x: Tensor, fill_value: Tensor, *, dtype: Dtype = None, truncates_fractions: bool = False
) -> FormulaResult:
    """Return `full` with the shape of x."""
    return full(x.shape, fill_value)


@creation(ALL, **_FROM_SHAPE)
def eye(
    n_rows: Annotated[int, COUPLED, ArgumentKind.SIZE],
    n_cols: Annotated[int | None, COUPLED, ArgumentKind.SIZE] = None,
    *,
    k: Diagonal = 0,
    dtype: Dtype = None,
) -> FormulaResult:
    """Return a matrix with 1 on the k-th diagonal, and 0 elsewhere."""
    shape = _normalize_shape((n_rows, n_rows if n_cols is None else n_cols))
    row, column = get_coordinates(shape)
    return make_result(
        Tensor(shape, [to_scalar(0), to_scalar(1)], (column - row == k).astype(np.intp))
    )


def _infer_asarray_dtypes(args: Arguments, traits: Traits) -> DTypeAssignment:
    x, dtype = args["x"], args["dtype"]
    if not isinstance(x, Array):
        values = list(iter_leaves([x]))
        if args["copy"] is False:
            error_type = Invalid if args["copies_python_values"] else Unspecified
            raise error_type("copy=False is impossible where x consists of Python values")
        if not (values or dtype):
            raise Unspecified(f"dtype=None cannot be inferred from the empty sequence x={x!r}")
        if dtype:
            return check_scalars_fit(dtype, values, truncates_fractions=args["truncates_fractions"])
        inferred = infer_python_dtype(values, traits)
        return check_scalars_fit(
            inferred, [value for value in values if not isinstance(value, bool)]
        )
    is_cast = dtype not in (None, x.dtype)
    if (
        is_cast
        and not args["casts_arrays"]
        and promote_array_api([x, Array(dtype, (0,), np.empty(0))]) is not dtype
    ):
        raise Unspecified(f"x of {x.dtype} does not promote to dtype={dtype}")
    if args["copy"] is False and is_cast:
        raise Invalid(f"the cast from {x.dtype} to dtype={dtype} needs a copy, but copy=False")
    if is_cast and args["casts_arrays"]:
        return _infer_astype_dtypes(args, traits)
    return dtype or x.dtype, (dtype or x.dtype,)


def _flatten_nested(x: Any) -> tuple[Shape, list[Scalar]]:
    """Return the shape and the row-major elements of nested sequences."""
    if isinstance(x, Tensor):
        return x.shape, x.to_list()
    items = list(map(_flatten_nested, x))
    if len({shape for shape, _ in items}) > 1:
        raise Malformed(
            f"the items of x must have equal shapes, got {[shape for shape, _ in items]}"
        )
    item_shape = items[0][0] if items else ()
    return (len(items), *item_shape), [element for _, elements in items for element in elements]


@creation(ALL, typing=_infer_asarray_dtypes, differentiable=False)
def asarray(
    x: Annotated[Any, ArgumentKind.NESTED],
    *,
    dtype: Dtype = None,
    copy: Copy = None,
    copies_python_values: bool = False,
    casts_arrays: bool = False,
    truncates_fractions: bool = False,
    working: DType = float32,
    cast_rule: CastRule = DEFAULT_CAST_RULE,
) -> FormulaResult:
    """Convert an array, a Python scalar or nested sequences of them to an array."""
    if isinstance(x, Tensor):
        if dtype and dtype is not working:
            return astype(x, dtype, working=working, cast_rule=cast_rule)
        return make_result(x, aliasing=get_copy_aliasing(copy))
    shape, elements = _flatten_nested(x)
    return FormulaResult([OutputTensor(shape, elements)])


@creation(ALL, differentiable=False, call_count_factor=0.4)
def from_dlpack(x: Tensor, *, copy: Copy = None) -> FormulaResult:
    """Import an array of the same library through DLPack."""
    return make_result(x, aliasing=get_copy_aliasing(copy))


def _infer_astype_dtypes(args: Arguments, traits: Traits) -> DTypeAssignment:
    source, target = args["x"].dtype, args["dtype"]
    if source.kind is Kind.COMPLEX and target.kind in (Kind.INTEGER, Kind.REAL):
        raise Unspecified(
            f"casting x of {source} to dtype={target} would discard the imaginary part"
        )
    return source, (target,)


def _cast_scalar(x: Scalar, source: DType, target: DType, rule: CastRule) -> OutputElement:
    """Return the allowed results of casting `x` from `source` to `target`."""
    if not target.is_floating:
        if target.kind is Kind.BOOL:
            return ANY_VALUE if x.may_be_zero else bool(x)
        if not source.is_floating:
            return x
        truncated = rint_trunc(x.value)
        return int(truncated) if target.min_value <= truncated <= target.max_value else ANY_VALUE
    if target.is_float8 and source is not target:
        # A subnormal number that may be flushed has an error as large as its value.
        return cast_to_float8(x.value, target, rule, may_flush=x.may_be_zero)
    round_to_target = get_rounding_function(target)
    if x.is_complex:
        values = [mpc(round_to_target(x.value.real), round_to_target(x.value.imag))]
    else:
        # A cast to half precision may round twice, through float32.
        exact = ONE * x.value
        values = [round_to_target(exact)]
        if target.is_half:
            values.append(round_to_target(get_rounding_function(float32)(exact)))
    options = [Scalar(value, x.error) for value in values[: 1 if x.is_nan else len(set(values))]]
    return one_of([record_step(option, lambda g, y, x: [g], [x]) for option in options])


@creation(ALL, typing=_infer_astype_dtypes)
def astype(
    x: Tensor,
    dtype: Annotated[DType, COUPLED],
    *,
    copy: Annotated[bool, Choices((True, False))] = True,
    working: DType = float32,
    cast_rule: CastRule = DEFAULT_CAST_RULE,
) -> FormulaResult:
    """Cast x, rounding to nearest for a floating dtype and towards zero for an integer one."""
    entries = [_cast_scalar(element, working, dtype, cast_rule) for element in x.scalars]
    aliasing = Aliasing.NEVER if copy or dtype is not working else Aliasing.MUST
    return FormulaResult([OutputTensor(x.shape, entries, x.codes)], aliasing=aliasing)
