"""Application of a formula for one element or one slice to whole tensors.

The formula runs once per distinct element or slice, so every output of a large input is checked.
"""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np

from opconform.oracle.errors import Invalid
from opconform.oracle.evaluation.call import Arguments
from opconform.oracle.registry import FormulaResult, Op, Result
from opconform.oracle.scalar.bounded import (
    ANY_VALUE,
    ANY_VALUE_OR_ERROR,
    FlushableScalar,
    Scalar,
    mark_gradient_unconstrained,
    to_scalar,
)
from opconform.oracle.scalar.precision import INFINITY
from opconform.oracle.tensors.array import Array, Offsets, Shape
from opconform.oracle.tensors.data_movement import make_filled_tensor, make_result
from opconform.oracle.tensors.deduplication import deduplicate_rows, deduplicate_slices
from opconform.oracle.tensors.indexing import (
    broadcast_shapes,
    compute_broadcast_offsets,
    compute_slice_offsets,
    replace_axis,
)
from opconform.oracle.tensors.tensor import OneOf, OutputElement, OutputTensor, Tensor


def _bind_options(op: Op, args: Arguments) -> Callable[..., Any]:
    """Return the op's formula as a function of its operands only."""
    options = {name: args[name] for name in op.options if name in args}
    return partial(op.formula, **options) if options else op.formula


def _transpose_results(op: Op, results: list[Any]) -> list[Sequence[OutputElement]]:
    """Convert one result per slice to one list of entries per output."""
    if len(op.results) == 1:
        return [results]
    return [[result[output] for result in results] for output in range(len(op.results))]


def map_elements(formula: Callable[..., OutputElement], *operands: Tensor) -> OutputTensor:
    """Broadcast `operands`, and apply `formula` to each tuple of corresponding elements."""
    shape = broadcast_shapes(*(x.shape for x in operands))
    codes = np.empty((prod(shape), len(operands)), np.uint32)
    for column, x in enumerate(operands):
        codes[:, column] = x.codes[compute_broadcast_offsets(x.shape, shape)]
    rows, inverse = deduplicate_rows(codes)
    columns = [x.decode(column) for x, column in zip(operands, rows.T.tolist(), strict=True)]
    return OutputTensor(shape, list(map(formula, *columns)), inverse)


def apply_elementwise(op: Op, args: Arguments) -> FormulaResult:
    """Apply an elementwise formula, with the dialect's special cases and flushed subnormals."""
    formula, get_special_case = _bind_options(op, args), args["special"]
    names = [name for name in op.operands if args[name] is not None]
    flushes = bool(args["traits"].flushes_subnormals)

    def compute_element(*xs: Scalar) -> OutputElement:
        override: OutputElement | None = None
        if flushes and FlushableScalar in map(type, xs):
            override = ANY_VALUE  # at zero, a function may jump, have a pole or leave its domain
        elif get_special_case:
            override = get_special_case(*xs)
        if override is not None and override is not ANY_VALUE:
            return override
        y: OutputElement = formula(**dict(zip(names, xs, strict=True)))
        if override is None or y is ANY_VALUE_OR_ERROR:
            return y
        unconstrained = Scalar(y.value, INFINITY) if isinstance(y, Scalar) else ANY_VALUE
        return mark_gradient_unconstrained(xs, unconstrained)

    has_leading_option = op.positional[0] in op.options
    needs_wrapper = op.optional_operands or get_special_case or flushes or has_leading_option
    function = compute_element if needs_wrapper else formula
    operands = [args[name] for name in names]
    output = checked = map_elements(function, *operands)
    if op.may_raise_per_element and 0 in output.shape:
        # A library may validate its operands before it broadcasts them to an empty shape.
        nonempty = (x if x.scalars else make_filled_tensor((), to_scalar(1)) for x in operands)
        try:
            checked = map_elements(function, *nonempty)
        except Invalid:
            return FormulaResult([output], may_raise=True)
    may_raise = op.may_raise_per_element and ANY_VALUE_OR_ERROR in checked.entries
    return FormulaResult([output], may_raise=may_raise)


def pack_slices(x: Tensor, axis: int = -1) -> Tensor:
    """Remove `axis`, so that each element of the result is the tuple of a slice along it."""
    axis %= len(x.shape)
    slices, inverse = deduplicate_slices(x, [axis])
    elements: list[Any] = list(map(tuple, slices))
    return Tensor(replace_axis(x.shape, axis), elements, inverse)


def reduce_along(
    x: Tensor, axes: Sequence[int], formula: Callable[[list[Scalar]], OutputElement], shape: Shape
) -> OutputTensor:
    """Reduce each slice along `axes` with `formula`, for an op that resolves its axes itself."""
    slices, inverse = deduplicate_slices(x, axes)
    return OutputTensor(shape, [formula(xs) for xs in slices], inverse)


def _get_reduced_shape(args: Arguments) -> Shape:
    shape, axes = args["x"].shape, args["along"]
    if args["keepdims"]:
        return tuple(1 if axis in axes else extent for axis, extent in enumerate(shape))
    return tuple(extent for axis, extent in enumerate(shape) if axis not in axes)


def apply_reduction(op: Op, args: Arguments) -> FormulaResult:
    """Apply a formula that maps a slice to one element of each output."""
    slices, inverse = deduplicate_slices(args["x"], args["along"])
    formula = _bind_options(op, args)
    columns = _transpose_results(op, [formula(xs) for xs in slices])
    outputs = [OutputTensor(_get_reduced_shape(args), entries, inverse) for entries in columns]
    if op.results == (Result.SAME, Result.INDEX) and any(isinstance(y, OneOf) for y in columns[0]):
        return FormulaResult(outputs, partial(_select_indexed_values, outputs[0], slices, inverse))
    return FormulaResult(outputs)


def _select_indexed_values(
    values: OutputTensor, slices: list[list[Scalar]], inverse: Offsets, actual: Sequence[Array]
) -> dict[int, OutputTensor]:
    """Narrow each choice of `values` to the element at the index that the backend returned."""
    pairs, codes = deduplicate_rows(np.stack([inverse, actual[1].flat.astype(np.intp)], axis=1))
    entries = [
        slices[row][index]
        if isinstance(values.entries[row], OneOf) and 0 <= index < len(slices[row])
        else values.entries[row]
        for row, index in pairs.tolist()
    ]
    return {0: OutputTensor(values.shape, entries, codes)}


def apply_quantiles(op: Op, args: Arguments) -> FormulaResult:
    """Apply one reduction for each level in `q`, and stack the results along the leading axes."""
    slices, inverse = deduplicate_slices(args["x"], args["along"])
    formula, levels = _bind_options(op, args), args["q"].to_list()
    entries = [formula(xs, level) for level in levels for xs in slices]
    codes = (np.arange(len(levels))[:, None] * len(slices) + inverse).reshape(-1)
    return FormulaResult([OutputTensor(args["q"].shape + _get_reduced_shape(args), entries, codes)])


def map_slices(
    x: Tensor, axes: Sequence[int], formula: Callable[[list[Scalar]], list[Scalar]], extra: int = 0
) -> Tensor:
    """Replace each slice along `axes` with `formula(slice)`, which has `extra` more elements."""
    slices, inverse = deduplicate_slices(x, axes)
    shape = tuple(n + extra if axis in axes else n for axis, n in enumerate(x.shape))
    offsets, code_of = compute_slice_offsets(shape, axes), dict[Scalar, int]()
    rows = [[code_of.setdefault(y, len(code_of)) for y in formula(xs)] for xs in slices]
    codes = np.empty(offsets.size, np.intp)
    codes[offsets] = np.array(rows, np.intp).reshape(len(slices), offsets.shape[1])[inverse]
    return Tensor(shape, list(code_of), codes)


def apply_scan(op: Op, args: Arguments) -> FormulaResult:
    """Apply a formula that maps a slice to a slice."""
    extra = int(args.get("include_initial", False))
    return make_result(map_slices(args["x"], args["along"], _bind_options(op, args), extra))


def apply_to_tensors(op: Op, args: Arguments) -> FormulaResult:
    """Apply a formula that takes whole tensors."""
    result: FormulaResult = _bind_options(op, args)(**{name: args[name] for name in op.operands})
    return result
