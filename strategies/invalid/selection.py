"""Selection of the mutators for a signature: those of its family, and those of its strategy."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from math import nan

import numpy as np

from opconform.oracle.dialects.rule import Axis
from opconform.oracle.dialects.signature import Signature
from opconform.oracle.dtypes import Kind
from opconform.oracle.errors import Invalid
from opconform.oracle.evaluation.call import Call
from opconform.oracle.families.declaration import ELEMENTWISE, QUANTILE, SCAN
from opconform.oracle.tensors.array import Array
from opconform.strategies.generation.context import Args, DrawContext
from opconform.strategies.generation.registry import InvalidCallMutator, get_op_strategy
from opconform.strategies.invalid.mutators import ConditionalMutator

_INCOMPATIBLE_SHAPE_PAIRS = [
    ((2,), (3,)),
    ((2, 3), (3, 2)),
    ((2, 3), (2,)),
    ((0,), (2,)),
    ((4,), (2,)),
    ((2, 1), (3, 3)),
]


def _get_input_name(context: DrawContext) -> str:
    """Return the name of the operand that an op along axes slices."""
    return context.signature.op.operands[0]


def _use_out_of_range_axis(context: DrawContext, args: Args) -> Args:
    source, name = context.source, _get_input_name(context)
    if source.draw_one_in(8):
        # In some dialects a 0-d array has the axes 0 and -1.
        axes = (0, -1) if context.signature.dialect.scalar_axis else (1, -2)
        return {**args, name: context.draw_array(()), "axis": source.choose(axes)}
    rank = len(args[name].shape)
    axis = source.choose((rank, -rank - 1, rank + 1, -2 * rank - 1, rank + 256))
    if Axis.TUPLE in context.signature.rule.axis and source.draw_one_in(3):
        return {**args, "axis": source.choose(((axis,), (0, axis), (axis, -1)))}
    return {**args, "axis": axis}


def _use_repeated_axis(context: DrawContext, args: Args) -> Args:
    source, rank = context.source, len(args[_get_input_name(context)].shape)
    axis, other_axis = source.draw_index(rank), source.draw_index(rank)
    axes = source.choose(((axis, axis), (axis, axis - rank), (axis, other_axis, axis)))
    return {**args, "axis": axes}


def _use_axis_tuple(context: DrawContext, args: Args) -> Args:
    array, axes = context.draw_array((2, 3, 2)), context.source.choose(((0, 1), (0, 2)))
    return {**args, _get_input_name(context): array, "axis": axes}


def _omit_required_axis(context: DrawContext, args: Args) -> Args:
    shape = context.source.choose(((2, 3), (1, 2), (2, 1, 2)))
    return {_get_input_name(context): context.draw_array(shape)}


def _use_empty_slice(context: DrawContext, args: Args) -> Args:
    name = _get_input_name(context)
    shape = args[name].shape
    axis = context.source.draw_index(len(shape))
    return {**args, name: context.draw_array((*shape[:axis], 0, *shape[axis + 1 :])), "axis": axis}


def _use_rejected_dtype(context: DrawContext, args: Args) -> Args:
    dtype = context.source.choose(context.signature.rejects)
    call = Call("", args).without_argument("dtype")
    promoted_arrays = dict(call.iter_arrays(context.signature.op.promoted_operands))

    def replace_dtype(name: str, array: Array) -> Array:
        if name not in promoted_arrays:
            return array
        return Array(dtype, array.shape, np.ones(array.flat.size, dtype.numpy))

    return dict(call.map_arrays(replace_dtype).args)


def _get_invalid_choices(signature: Signature) -> list[tuple[str, object]]:
    """Return each parameter's name with each value that its `Choices` declares invalid."""
    return [
        (name, value)
        for name, choices in signature.op.choices.items()
        if name in signature.parameters
        for value in choices.invalid
    ]


def _use_invalid_choice(context: DrawContext, args: Args) -> Args:
    name, value = context.source.choose(_get_invalid_choices(context.signature))
    return {**args, name: value}


def _use_incompatible_shapes(context: DrawContext, args: Args) -> Args:
    """Give two operands shapes that do not broadcast, and any others the shape (1,)."""
    source, names = context.source, context.signature.op.operands
    shape_pair = source.choose(_INCOMPATIBLE_SHAPE_PAIRS)
    shapes = dict(zip(source.random.sample(names, 2), shape_pair, strict=True))
    arrays = {}
    for name in names:
        dtype = args[name].dtype if isinstance(args.get(name), Array) else context.dtype
        arrays[name] = context.draw_array(shapes.get(name, (1,)), dtype)
    return args | arrays


def _use_negative_exponent(context: DrawContext, args: Args) -> Args:
    """Raise a signed integer to a negative power."""
    source, signature = context.source, context.signature
    dtypes = [dtype for dtype in signature.accepts if dtype.kind is Kind.INTEGER and dtype.signed]
    if not dtypes:
        return args
    dtype = context.dtype if context.dtype in dtypes else source.choose(dtypes)
    exponent = source.choose((-1, -2, Array.from_numpy(np.array([2, 0, -1], dtype.numpy))))
    base_name, exponent_name = signature.op.operands
    return {base_name: context.draw_array((3,), dtype), exponent_name: exponent}


def _use_out_of_range_level(context: DrawContext, args: Args) -> Args:
    """Set a quantile level to a value outside [0, 1]."""
    _, name = context.signature.op.operands
    level, levels = context.source.choose((1.5, -0.25, 50.0, nan)), args[name]
    if isinstance(levels, Array):
        flat = levels.flat.copy()
        flat[-1] = level
        return {**args, name: replace(levels, flat=flat)}
    return {**args, name: level}


def _select_applicable(
    mutators: Sequence[InvalidCallMutator], signature: Signature
) -> list[InvalidCallMutator]:
    return [
        mutator
        for mutator in mutators
        if not isinstance(mutator, ConditionalMutator) or mutator.applies_to(signature)
    ]


@cache
def select_mutators(signature: Signature) -> list[InvalidCallMutator]:
    """Return the mutators whose calls are invalid in the dialect. Repeats add weight."""
    op, rule, dialect = signature.op, signature.rule, signature.dialect
    checks_axis = signature.along_axes and signature.checks_axis
    takes_tuple = Axis.TUPLE in rule.axis
    rejects_tuple = signature.along_axes and not takes_tuple and dialect.axis_tuple is Invalid
    checks_scan_axis = op.family is SCAN and signature.checks_axis
    candidates: list[tuple[object, InvalidCallMutator]] = [
        (checks_axis, _use_out_of_range_axis),
        (checks_axis, _use_out_of_range_axis),
        (checks_axis and takes_tuple, _use_repeated_axis),
        (rejects_tuple, _use_axis_tuple),
        (checks_scan_axis and Axis.OMITTED in rule.axis, _omit_required_axis),
        (op.needs_elements and dialect.empty_slice is Invalid, _use_empty_slice),
        (signature.rejects, _use_rejected_dtype),
        (not rule.accepts_invalid_calls and _get_invalid_choices(signature), _use_invalid_choice),
        (op.family is ELEMENTWISE and len(op.operands) > 1, _use_incompatible_shapes),
        (signature.defaults.get("rejects_negative_exponent"), _use_negative_exponent),
        (op.family is QUANTILE, _use_out_of_range_level),
    ]
    mutators = [mutator for is_applicable, mutator in candidates if is_applicable]
    strategy = get_op_strategy(op)
    if strategy and not rule.accepts_invalid_calls:
        mutators += _select_applicable(strategy.mutators, signature)
        # Where no exception is required, a crash is still a fault.
        if mutators or dialect.malformed is Invalid:
            mutators += _select_applicable(strategy.optional_error_mutators, signature)
    return mutators
