"""The factors of a call, and the level that a call has in each.

Levels are measured from the call itself, so a new op, argument or dtype needs no declaration.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from math import isfinite, prod
from typing import Any

from opconform.oracle.dialects.signature import Signature
from opconform.oracle.dtypes import DType, Kind
from opconform.oracle.errors import Invalid, Unspecified
from opconform.oracle.evaluation.call import Call
from opconform.oracle.families.declaration import ELEMENTWISE
from opconform.oracle.promotion import get_scalar_kind
from opconform.oracle.tensors.array import Array, Shape
from opconform.strategies.case import get_first_operand
from opconform.strategies.generation.levels import Factor, Level

_MAX_ARRAY_COUNT = 3
"""Further arrays of a call have no factors."""
_MAX_GRADIENT_COUNT = 5
"""The same for the factors that say whether an array needs a gradient."""
_MAX_ORDINARY_RANK = 5
_VECTOR_LENGTH = 16
"""The element count from which libraries run vectorized code."""
_LENGTH_CLASSES = ((128, "17 to 128"), (1024, "129 to 1024"), (4096, "1025 to 4096"))
_LENGTH_RANGES = (32, 64, 128, 256, 512, 1024, 2048, 4096, 16384, 65535)
_AXIS_ARGUMENTS = ("axis", "axes")
_MIN_SENSITIVE_SIZE = 6

SENSITIVE_LEVEL: Level = (Factor.SENSITIVE, "", "yes")
"""The call has enough elements, and enough gradients, for a fault to change its result."""


def get_dtype_class(dtype: DType) -> str:
    """Return the class of dtypes that usually share a kernel's source code with `dtype`."""
    return "half" if dtype.kind is Kind.REAL and dtype.bits <= 16 else dtype.kind.name.lower()


def _classify_position(axis: int, rank: int) -> str:
    return "last" if axis == rank - 1 else "middle" if axis else "first"


def _classify_axes(axes: Sequence[int], rank: int) -> str:
    if len(axes) == 1:
        return _classify_position(axes[0], rank)
    return "all" if len(axes) == rank else "several"


def _classify_count(count: int) -> str:
    return str(count) if count < 2 else "2 to 15" if count < _VECTOR_LENGTH else "16 or more"


def _classify_kind(kind: Kind, reference: DType) -> str:
    if kind is reference.kind:
        return "same"
    return "higher kind" if kind > reference.kind else "lower kind"


def _classify_dtype(dtype: DType, reference: DType) -> str:
    if dtype.kind is not reference.kind:
        return _classify_kind(dtype.kind, reference)
    return "same" if dtype is reference else "wider" if dtype.bits > reference.bits else "narrower"


def depends_on_exact_dtype(level: Level) -> bool:
    """Return whether a call may lose `level` if it is redrawn in another dtype of its class."""
    factor, _, value = level
    is_drawn_as_same = value.startswith("same") and factor != Factor.OPERAND_DTYPE
    return is_drawn_as_same or value.startswith(("wider", "narrower"))


def _classify_value(value: Any, reference: DType) -> str:
    """Return the class of an argument for which the op declares no choices."""
    if value is None or isinstance(value, bool | str):
        return str(value)
    if isinstance(value, int):
        return "negative" if value < 0 else str(value) if value < 2 else "2 or more"
    if isinstance(value, float):
        if not isfinite(value) or not value:
            return str(abs(value) if value == 0 else value)
        return "negative float" if value < 0 else "float below 1" if value < 1 else "float"
    if isinstance(value, DType):
        return _classify_dtype(value, reference)
    if isinstance(value, slice):
        return "reversed slice" if isinstance(value.step, int) and value.step < 0 else "slice"
    if not isinstance(value, tuple | list):
        return type(value).__name__
    if len(value) < 2:
        return f"{len(value)} items"
    if not all(type(item) is int for item in value):
        return "several items"
    if min(value) <= 0:
        return "items with a negative one" if min(value) < 0 else "items with 0"
    return "equal items" if min(value) == max(value) else "unequal items"


def _measure_axis(name: str, axis: Any, rank: int) -> Iterator[Level]:
    """Yield the levels of an integer or a non-empty tuple that selects axes."""
    passed = axis if isinstance(axis, tuple) else (axis,)
    axes = [index % (rank or 1) for index in passed]
    yield Factor.AXIS_SIGN, name, "negative" if min(passed) < 0 else "not negative"
    if len(axes) == 1:
        yield Factor.AXIS, name, _classify_position(axes[0], rank or 1)
        if isinstance(axis, tuple):
            yield Factor.AXIS_ORDER, name, "tuple of one"
    else:
        is_adjacent = max(axes) - min(axes) < len(axes)
        form = "all" if len(axes) == rank else "adjacent" if is_adjacent else "separated"
        yield Factor.AXIS, name, f"tuple, {form}"
        yield Factor.AXIS_ORDER, name, "sorted" if axes == sorted(axes) else "unsorted"


def _measure_arguments(signature: Signature, call: Call, first: Array) -> Iterator[Level]:
    op = signature.op
    for name in (*op.operands, *(name for name in signature.parameters if name not in op.operands)):
        is_axis, value = name in _AXIS_ARGUMENTS, call.args.get(name)
        factor = (
            Factor.AXIS if is_axis else Factor.OPERAND if name in op.operands else Factor.OPTION
        )
        items = value if isinstance(value, tuple) else (value,)
        if name not in call.args:
            yield factor, name, "omitted"
        elif isinstance(value, Array):
            continue
        elif factor is Factor.OPERAND and isinstance(value, int | float | complex):
            yield factor, name, "Python scalar"
            yield Factor.OPERAND_DTYPE, name, _classify_kind(get_scalar_kind(value), first.dtype)
        elif is_axis and items and all(type(item) is int for item in items):
            yield from _measure_axis(name, value, len(first.shape))
        elif name in op.choices and op.choices[name].valid and not isinstance(value, DType):
            is_declared = value in op.choices[name].valid
            yield factor, name, str(value) if is_declared else "other"
        else:
            yield factor, name, _classify_value(value, first.dtype)


def _classify_operand(shape: Shape, other_shapes: Sequence[Shape]) -> str:
    """Return how an array of `shape` is broadcast against the others, or else if it is empty."""
    if not shape:
        return "0-d"
    if 0 in shape:
        return "empty"
    if 1 in shape:
        result_extents = [
            other_extent
            for other in other_shapes
            for extent, other_extent in zip(shape[::-1], other[::-1], strict=False)
            if extent == 1 != other_extent
        ]
        if result_extents and (0 in result_extents or max(shape) > 1):
            return "broadcast from 1 to 0" if 0 in result_extents else "broadcast from 1"
        if max(shape) == 1:
            return "one element"
    return "lower rank" if len(shape) < max(map(len, other_shapes)) else "full"


def _measure_shape(shape: Shape) -> Iterator[Level]:
    rank = len(shape)
    rank_class = str(rank) if rank < 4 else "4 or 5" if rank <= _MAX_ORDINARY_RANK else "6 or more"
    yield Factor.RANK, "", rank_class
    yield Factor.SIZE, "", _classify_count(prod(shape))
    for factor, special_extent in ((Factor.EMPTY_AXIS, 0), (Factor.UNIT_AXIS, 1)):
        if special_extent in shape:
            axes = [axis for axis, extent in enumerate(shape) if extent == special_extent]
            yield factor, "", _classify_axes(axes, rank)


def _measure_length(subject: str, length: int) -> Iterator[Level]:
    if length > _VECTOR_LENGTH:
        length_class = next((name for limit, name in _LENGTH_CLASSES if length <= limit), None)
        lower_limit = max(limit for limit in (_VECTOR_LENGTH, *_LENGTH_RANGES) if limit < length)
        yield Factor.LENGTH, subject, length_class or "over 4096"
        yield Factor.LENGTH_RANGE, subject, f"over {lower_limit}"


def _measure_long_axes(shape: Shape) -> Iterator[Level]:
    if long_axes := [axis for axis, extent in enumerate(shape) if extent > _VECTOR_LENGTH]:
        yield Factor.LONG_AXIS, "", _classify_axes(long_axes, len(shape))
        yield from _measure_length("", max(shape))


def _find_slice_axes(signature: Signature, call: Call, rank: int) -> Sequence[int] | None:
    """Return the axes along which the op works, or None if it has none or they are invalid."""
    if signature.along_axes:
        with suppress(Invalid, Unspecified):
            return signature.resolve_axes(call.args, rank)
        return None
    axis = call.args.get("axis", signature.defaults.get("axis"))
    return [axis % rank] if type(axis) is int and -rank <= axis < rank else None


def _measure_slices(shape: Shape, axes: Sequence[int]) -> Iterator[Level]:
    length = prod(shape[axis] for axis in axes)
    slice_count = prod(extent for axis, extent in enumerate(shape) if axis not in axes)
    yield Factor.SLICE_LENGTH, "", _classify_count(length)
    yield Factor.SLICE_COUNT, "", _classify_count(slice_count)
    yield from _measure_length("slice", length)


def _measure_request(signature: Signature, call: Call, first: Array) -> Iterator[Level]:
    """Yield the levels of how the result is requested: in a destination, or as a derivative."""
    if call.inplace:
        yield Factor.DESTINATION, "", "in place"
    elif (out := call.out) and out.overlap:
        yield Factor.DESTINATION, "", f"{out.overlap} overlap with operand {out.overlapped}"
    elif out:
        dtype_class = _classify_dtype(out.dtype, first.dtype) if out.dtype else "result"
        form = f"{dtype_class} dtype" if out.fit == "exact" else f"{out.fit} shape"
        yield Factor.DESTINATION, "", form
    if gradient := call.gradient:
        for name in signature.get_differentiable_operands(call)[:_MAX_GRADIENT_COUNT]:
            yield Factor.GRADIENT, name, "requested" if name in gradient.inputs else "not requested"


def _is_sensitive(call: Call, shapes: Sequence[Shape], levels: Sequence[Level]) -> bool:
    """Return whether a call is free of the degenerate cases in which most faults have no effect."""
    shape = max(shapes, key=prod)
    return (
        prod(shape) >= _MIN_SENSITIVE_SIZE
        and 1 not in shape[-2:]
        and all(map(prod, shapes))
        and (Factor.SLICE_LENGTH, "", "1") not in levels
        and not (call.gradient and (call.gradient.repeated or len(call.gradient.values) == 1))
        and not any(level[0] == Factor.GRADIENT and level[2] != "requested" for level in levels)
    )


def measure_levels(signature: Signature, call: Call) -> list[Level]:
    """Return the level of `call` in each factor that applies to it. No element is read."""
    first, arrays = get_first_operand(signature, call), list(call.iter_arrays())[:_MAX_ARRAY_COUNT]
    shapes = [array.shape for _, array in arrays]
    levels: list[Level] = [
        (Factor.DTYPE, "", first.dtype.name),
        (Factor.DTYPE_CLASS, "", get_dtype_class(first.dtype)),
        *_measure_arguments(signature, call, first),
        *_measure_request(signature, call, first),
    ]
    if arrays:
        levels += _measure_shape(first.shape)
        levels += _measure_long_axes(max(shapes, key=lambda shape: max(shape, default=0)))
        if (axes := _find_slice_axes(signature, call, len(first.shape))) is not None:
            levels += _measure_slices(first.shape, axes)
        elif signature.op.family is not ELEMENTWISE and len(first.shape) > 1:
            rows, columns = first.shape[-2:]
            aspect = "square" if rows == columns else "tall" if rows > columns else "wide"
            levels.append((Factor.ASPECT, "", aspect))
        if _is_sensitive(call, shapes, levels):
            levels.append(SENSITIVE_LEVEL)
    if len(arrays) > 1:
        for index, (name, array) in enumerate(arrays):
            other_shapes = shapes[:index] + shapes[index + 1 :]
            levels.append((Factor.OPERAND, name, _classify_operand(array.shape, other_shapes)))
            if array is not first and signature.rule.mixes_dtypes:
                dtype_class = _classify_dtype(array.dtype, first.dtype)
                levels.append((Factor.OPERAND_DTYPE, name, dtype_class))
    return levels
