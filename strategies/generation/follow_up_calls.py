"""Follow-up calls, which differ from the previous call in one respect.

They expose what a backend wrongly reuses: a plan, a constant, a workspace or a result that it
cached under an incomplete key.
"""

from typing import Any

from opconform.oracle.evaluation.call import Call
from opconform.oracle.families.declaration import QUANTILE
from opconform.oracle.tensors.array import Array
from opconform.strategies.case import Case
from opconform.strategies.generation.context import DrawContext
from opconform.strategies.inputs.elements import MAX_DISTINCT_ELEMENTS
from opconform.strategies.inputs.memory_layouts import Layout
from opconform.strategies.inputs.shapes import MAX_QUANTILE_SLICES


def _change_number(value: Any) -> Any:
    """Return `value` with each Python int or float replaced by a different one of its type."""
    if isinstance(value, tuple):
        return tuple(map(_change_number, value))
    return type(value)(3 if value == 2 else 2) if type(value) in (int, float) else value


def _get_data_operand_names(context: DrawContext, call: Call) -> list[str]:
    """Return the names of the arrays of `call` that take part in promotion."""
    return [name for name, _ in call.iter_arrays(context.signature.op.promoted_operands)]


def _change_elements(context: DrawContext, call: Call) -> Case:
    """Return the same call on other elements."""
    data_names = _get_data_operand_names(context, call)

    def redraw_array(name: str, array: Array) -> Array:
        if name not in data_names:
            return array
        if array.flat.size > MAX_DISTINCT_ELEMENTS:
            # Reversal keeps equal slices equal, so the oracle still evaluates few of them.
            return Array(array.dtype, array.shape, array.flat[::-1].copy())
        return context.draw_array(array.shape, array.dtype)

    return Case(call.map_arrays(redraw_array))


def _change_arguments(context: DrawContext, call: Call) -> Case:
    """Return a call on the same arrays with other scalars, options and axis."""
    signature, op = context.signature, context.signature.op
    scalar_names = (
        [*op.promoted_operands, op.foreach.varying_argument] if op.foreach else op.promoted_operands
    )
    changes = {name: _change_number(call.args[name]) for name in scalar_names if name in call.args}
    if signature.along_axes and isinstance(axis := call.args.get("axis"), int):
        x = call.args[op.operands[0]]
        if op.family is not QUANTILE or x.flat.size <= MAX_QUANTILE_SLICES:
            changes["axis"] = (axis + 1) % max(len(x.shape), 1)
    options = {name: value for name, value in context.draw_options().items() if name in call.args}
    return Case(call.with_arguments(**options | changes))


def _shorten_axis(context: DrawContext, call: Call) -> Case:
    """Return the call with one extent reduced by 1, so that the end of a workspace stays stale.

    Equal extents stay equal, since the op may require that.
    """
    arrays = [array for _, array in call.iter_arrays()]
    shape = arrays[0].shape if arrays else ()
    if not shape or len(_get_data_operand_names(context, call)) < len(arrays):
        return _change_elements(context, call)
    axis = call.args.get("axis")
    trimmed_extent = shape[axis % len(shape) if isinstance(axis, int) else -1]

    def trim_array(name: str, array: Array) -> Array:
        extents = (extent - 1 if extent == trimmed_extent > 1 else extent for extent in array.shape)
        return Array.from_numpy(array.numpy()[tuple(map(slice, extents))])

    return Case(call.map_arrays(trim_array))


def _rewrite_storage(context: DrawContext, call: Call) -> Case:
    """Return the call on arrays that were overwritten in place, as weights are by an optimizer.

    A cache that is keyed by address or identity does not notice the change.
    """
    data_names = _get_data_operand_names(context, call)
    if context.signature.op.mutates_operand or not data_names:
        return _change_arguments(context, call)
    return Case(call, dict.fromkeys(data_names, Layout(rewritten=True)))


def add_follow_up_call(context: DrawContext, cases: list[Case]) -> list[list[Case]]:
    """Return the `cases` of one call, and sometimes a call to run directly after them."""
    source, odds = context.source, context.spec.follow_up_odds
    if not (odds and source.draw_one_in(odds)):
        return [cases]
    variants = (_change_elements, _change_arguments, _shorten_axis, _rewrite_storage)
    draw_case = source.choose_variant("follow-up call", variants)
    if source.is_outline:
        return [cases, cases]
    # The contiguous layout goes last: a backend may cache only its latest call.
    return [cases[::-1], [draw_case(context, cases[-1].call)]]
