"""Restricting the drawn cases to those that a user's kernel takes."""

from dataclasses import replace

from opconform.oracle.dialects.signature import Limits, Signature
from opconform.oracle.evaluation.call import Call
from opconform.oracle.tensors.array import Array
from opconform.strategies.case import Case, get_first_operand, make_call
from opconform.strategies.generation.levels import Factor
from opconform.strategies.inputs.memory_layouts import Layout

_GUARD_MARGIN = 64


def _has_supported_axis(signature: Signature, limits: Limits, call: Call) -> bool:
    rank = len(get_first_operand(signature, call).shape)
    if limits.last_axis:
        return rank > 0 and call.args.get("axis", signature.defaults.get("axis", -1)) == -1
    axis = limits.fixed.get("axis")
    if axis is None or not signature.along_axes:
        return True
    return all(-rank <= index < rank for index in (axis if isinstance(axis, tuple) else [axis]))


def is_within_limits(signature: Signature, case: Case) -> bool:
    """Return whether `case` satisfies `signature.limits`."""
    call, limits, op = case.call, signature.limits, signature.op
    if not limits:
        return True
    shapes = {
        array.shape
        for name, array in call.iter_arrays(op.promoted_operands)
        if name not in op.optional_operands
    }
    values = {**signature.defaults, **call.args}
    return (
        (not limits.ranks or all(len(shape) in limits.ranks for shape in shapes))
        and not (limits.same_shapes and len(shapes) > 1)
        and not (limits.contiguous and any(layout.runs for layout in case.layouts.values()))
        and limits.omitted.isdisjoint(call.args)
        and all(name in call.args and values[name] == value for name, value in limits.fixed.items())
        and all(values.get(name) is not None for name in limits.non_null)
        and not any(isinstance(values.get(name), Array | tuple) for name in limits.scalar_only)
        and _has_supported_axis(signature, limits, call)
    )


def apply_limits(signature: Signature, cases: list[Case]) -> list[Case]:
    """Return the cases of one call without the omitted arguments and with the fixed ones.

    A kernel for contiguous arrays gets them between margins, where a stray access is detected.
    """
    limits, drawn = signature.limits, cases[0].call
    if not limits:
        return cases
    arguments = {name: value for name, value in drawn.args.items() if name not in limits.omitted}
    if (
        limits.last_axis
        and arguments.get("axis") == len(get_first_operand(signature, drawn).shape) - 1
    ):
        arguments["axis"] = -1
    call = replace(drawn, args=make_call(signature.op, {**arguments, **limits.fixed}).args)
    if limits.contiguous:
        guarded = {
            name: Layout(margin=_GUARD_MARGIN, rewritten=cases[0].get_layout(name).rewritten)
            for name, _ in call.iter_arrays()
        }
        levels = tuple(level for level in cases[0].levels if level[0] != Factor.LAYOUT)
        return [Case(call, guarded, levels)]
    removed = dict(drawn.iter_arrays()).keys() - dict(call.iter_arrays()).keys()
    return [
        Case(
            call,
            {name: layout for name, layout in case.layouts.items() if name not in removed},
            tuple(level for level in case.levels if level[1] not in removed),
        )
        for case in cases
    ]


def may_invalidate_calls(signature: Signature) -> bool:
    """Return whether `apply_limits` changes an argument that the other ones were drawn to suit."""
    limits, choices = signature.limits, signature.op.choices
    changed = {*limits.omitted, *limits.fixed} - {"normalized_shape"} if limits else ()
    return any(name in choices and not choices[name].valid for name in changed)
