"""Calls of the foreach ops: lists that mix shapes, in each overload."""

from dataclasses import replace
from typing import Any

import numpy as np

from opconform.oracle.dtypes import DType, Kind
from opconform.oracle.ops import OPS
from opconform.oracle.registry import ForeachForm
from opconform.oracle.tensors.array import Array, Shape
from opconform.strategies.generation.context import (
    Args,
    DrawContext,
    draw_python_scalar,
    get_promotable_types,
)
from opconform.strategies.generation.registry import OP_STRATEGIES, OpStrategy
from opconform.strategies.inputs.shapes import LONG_AXIS_LENGTH, ShapeLimits
from opconform.strategies.scenarios import SCENARIO_SPECS, Scenario

_LONG_LIST_LENGTHS = (37, 49, 65, 111)
"""Just past the number of tensors that one fused launch takes, for four lists down to one."""


def _draw_list_shapes(context: DrawContext) -> list[Shape]:
    """Return one shape of the scenario, among others that are ordinary, empty or of size 1."""
    source, is_large = context.source, context.scenario is Scenario.LARGE
    if is_large and source.draw_one_in(4):
        return [(source.choose((2, 1, 3, 0)),) for _ in range(source.choose(_LONG_LIST_LENGTHS))]
    is_chunked = is_large and source.draw_one_in(3)
    shapes = [(LONG_AXIS_LENGTH,) if is_chunked else context.draw_shape(max_rank=5)]
    edge_scenarios = (Scenario.SIZE1, Scenario.EMPTY)
    for _ in range(source.choose((0, 1, 1, 2))):
        is_same_scenario = context.shape_scenario in edge_scenarios and source.draw_one_in(2)
        is_edge_shape = context.scenario is not Scenario.BASIC and source.draw_one_in(4)
        if is_same_scenario or is_edge_shape:
            scenario = context.shape_scenario if is_same_scenario else source.choose(edge_scenarios)
            shape = SCENARIO_SPECS[scenario].draw_shape(source, ShapeLimits(max_rank=5))
        else:
            shape = (source.choose((2, 3, 5)),)
        shapes.insert(source.draw_index(len(shapes) + 1), shape)
    return shapes


def _draw_list_dtypes(context: DrawContext, count: int) -> list[DType]:
    """Return `count` dtypes. In some short lists, those after the first vary within its kind."""
    source = context.source
    if context.scenario is Scenario.GRADIENT or count >= 5 or not source.draw_one_in(5):
        return [context.dtype] * count
    dtypes = [dtype for dtype in context.signature.accepts if dtype.kind is context.dtype.kind]
    return [context.dtype, *(source.choose(dtypes) for _ in range(count - 1))]


def _draw_overloaded_argument(
    context: DrawContext, name: str, form: ForeachForm, count: int
) -> Any:
    """Return the argument `name` in a `form` other than a list of arrays, for `count` items."""
    source, dtype, item_signature = (
        context.source,
        context.dtype,
        context.signature.element_signature,
    )
    assert item_signature
    if choices := item_signature.op.choices.get(name):
        candidates = [value for value in choices.valid if dtype.is_floating or value == int(value)]
        values = [source.choose(candidates) for _ in range(count)]
        if form is ForeachForm.TENSOR:
            return Array.from_numpy(
                np.array(values, dtype.real.numpy if dtype.is_floating else int)
            )
        return tuple(values) if form is ForeachForm.SCALARS else values[0]
    if form is ForeachForm.TENSOR:
        return context.draw_array(())
    _, promotable_kinds = get_promotable_types(item_signature, dtype)
    kinds = [kind for kind in promotable_kinds if kind is not Kind.BOOL]
    kind = source.choose([dtype.kind] * 3 + kinds if dtype.kind in kinds else kinds)
    if form is ForeachForm.SCALARS:
        return tuple(draw_python_scalar(context, kind) for _ in range(count))
    return draw_python_scalar(context, kind)


def _draw_foreach_call(context: DrawContext) -> Args:
    source, op, item_signature = (
        context.source,
        context.signature.op,
        context.signature.element_signature,
    )
    assert op.foreach
    assert item_signature
    shapes = _draw_list_shapes(context)
    dtypes = _draw_list_dtypes(context, len(shapes))
    forms = op.foreach.forms
    form = source.choose(
        (*forms, ForeachForm.LIST) if ForeachForm.LIST in forms or not forms else forms
    )
    is_scalar_vector = form is ForeachForm.TENSOR and op.foreach.varying_argument in op.choices
    if is_scalar_vector and context.scenario is Scenario.GRADIENT:
        form = (
            ForeachForm.SCALARS
        )  # torch says that the overload with a vector of scalars has no gradient
    overloaded_name = (
        op.operands[0] if form is ForeachForm.SCALAR_FIRST else op.foreach.varying_argument
    )
    args = context.draw_options()
    if form is not ForeachForm.LIST:
        args[overloaded_name] = _draw_overloaded_argument(
            context, overloaded_name, form, len(shapes)
        )
        if form is not ForeachForm.TENSOR:
            args.pop("alpha", None)
        if overloaded_name in op.choices and source.draw_one_in(6):
            del args[overloaded_name]
    is_reduction = "axis" in item_signature.parameters
    for name in (name for name in op.operands if name not in args):
        args[name] = tuple(
            context.draw_array(shape, dtype, along=range(len(shape)) if is_reduction else None)
            for shape, dtype in zip(shapes, dtypes, strict=True)
        )
    return args


def _lengthen_one_list(context: DrawContext, args: Args) -> Args:
    list_names = [name for name, value in args.items() if isinstance(value, tuple)]
    if len(list_names) < 2:
        items = args[list_names[0]]
        equal_lists = dict.fromkeys(context.signature.op.operands, items)
        return equal_lists | {list_names[0]: (*items, items[0])}
    name = context.source.choose(list_names)
    last = args[name][-1]
    return {**args, name: (*args[name], replace(last) if isinstance(last, Array) else last)}


for _name, _op in OPS.items():
    if _op.foreach:
        OP_STRATEGIES[_name] = OpStrategy(
            _draw_foreach_call,
            mutators=[_lengthen_one_list] if len(_op.operands) > 1 else [],
            # An option that is an array is a vector of scalars, which torch requires contiguous.
            contiguous_arguments=_op.choices,
        )
