"""Factories of mutators that suit many ops. The oracle decides what each mutated call must do."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from opconform.oracle.dialects.signature import Signature
from opconform.oracle.dtypes import int64
from opconform.oracle.evaluation.call import Call
from opconform.oracle.registry import ArgumentKind
from opconform.oracle.tensors.array import Array
from opconform.strategies.generation.context import Args, DrawContext
from opconform.strategies.generation.registry import InvalidCallMutator


@dataclass(frozen=True)
class ConditionalMutator:
    """A mutator that is used only for the signatures that must raise for its calls."""

    applies_to: Callable[[Signature], object]
    mutator: InvalidCallMutator

    def __call__(self, context: DrawContext, args: Args) -> Args:
        return self.mutator(context, args)


def require_axis_check(mutator: InvalidCallMutator) -> InvalidCallMutator:
    """Restrict `mutator` to the signatures for which an axis out of range must raise."""
    return ConditionalMutator(lambda signature: signature.checks_axis, mutator)


def require_convention(
    name: str, mutator: InvalidCallMutator, value: object = True
) -> InvalidCallMutator:
    """Restrict `mutator` to the signatures whose convention `name` has this `value`."""
    return ConditionalMutator(lambda signature: signature.defaults[name] == value, mutator)


def make_argument_mutator(name: str, *values: Any) -> InvalidCallMutator:
    """Return a mutator that sets the argument `name` to one of `values`."""
    return lambda context, args: {**args, name: context.source.choose(values)}


def make_axis_mutator(name: str = "axis", *, takes_tuple: bool = False) -> InvalidCallMutator:
    """Return a mutator that puts an out-of-range axis in the argument `name`.

    With `takes_tuple`, an argument that was omitted or None becomes a tuple of that one axis.
    """

    def mutate(context: DrawContext, args: Args) -> Args:
        rank = max(len(array.shape) for _, array in Call("", args).iter_arrays())
        axis = context.source.choose((rank, -rank - 1, rank + 1, -rank - 2, rank + 256))
        valid_axes = args.get(name)
        if isinstance(valid_axes, tuple):
            return {**args, name: (axis, *valid_axes[1:])}
        return {**args, name: (axis,) if takes_tuple and valid_axes is None else axis}

    return require_axis_check(mutate)


def make_extent_mutator(*names: str, axes: tuple[int, ...] = ()) -> InvalidCallMutator:
    """Return a mutator that lengthens an array of one of the arguments `names` along one axis.

    The axis is one of `axes`, which count from the end and are clamped to the rank, or else any.
    """

    def mutate(context: DrawContext, args: Args) -> Args:
        source, call = context.source, Call("", args)
        candidates = [(name, array) for name, array in call.iter_arrays(names) if array.shape]
        if not candidates:
            return args
        chosen_name, array = source.choose(candidates)
        shape = list(array.shape)
        axis = max(source.choose(axes or range(len(shape))), -len(shape))
        shape[axis] += source.choose((1, 2))
        longer_array = context.draw_array(tuple(shape), array.dtype)
        argument = call.get_array_paths()[chosen_name].argument
        if context.signature.op.has_kind(argument, ArgumentKind.INDEX):
            # A library need not check for an index out of range, so none is made by accident.
            longer_array = replace(longer_array, flat=longer_array.flat * 0)
        call = call.map_arrays(lambda name, array: longer_array if name == chosen_name else array)
        return dict(call.args)

    return mutate


def make_out_of_range_index_mutator(
    name: str, get_extent: Callable[[Args], int]
) -> InvalidCallMutator:
    """Return a mutator that puts an element of the array `name` outside `get_extent(args)`."""

    def mutate(context: DrawContext, args: Args) -> Args:
        source, extent, indices = context.source, get_extent(args), args[name]
        flat = indices.flat.copy()
        if flat.size:
            beyond_32_bits = [2**32] if indices.dtype is int64 else []
            index = source.choose((extent, -extent - 1, extent + 7, *beyond_32_bits, -1))
            flat[source.draw_index(flat.size)] = index
        return {**args, name: Array(indices.dtype, indices.shape, flat)}

    return mutate
