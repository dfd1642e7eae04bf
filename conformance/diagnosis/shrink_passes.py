"""Shrink passes: each yields the cases that are one step simpler than a given one.

A pass may yield an invalid call. The shrinker discards it, as its validity differs.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from opconform.oracle.dtypes import DType
from opconform.oracle.evaluation.call import ArrayPath, Call
from opconform.oracle.registry import ArgumentKind, Op
from opconform.oracle.tensors.array import Array
from opconform.oracle.tensors.indexing import compute_offsets, get_row_major_strides
from opconform.strategies.case import Case
from opconform.strategies.inputs.memory_layouts import AxisLayout, Layout

ShrinkPass = Callable[[Op, Case], Iterator[Case]]

_MAX_VALUE_CHUNKS = 16
_MAX_SIMPLE_INTEGER = 99


class AxisGroup(NamedTuple):
    """Axes of one extent that are shortened together."""

    axes: dict[str, int]
    """One axis of each of some arrays, by the array's name."""
    extent: int


def find_axis_groups(case: Case) -> list[AxisGroup]:
    """Return the ways to shorten `case`: longest extent first, and then most arrays first."""
    arrays = dict(case.call.iter_arrays())
    groups: list[AxisGroup] = []
    for name, array in arrays.items():
        for axis, extent in enumerate(array.shape):
            # Broadcasting aligns the trailing axes. Weights align with the leading ones.
            for aligned_axis in (axis - len(array.shape), axis):
                axes = {
                    other_name: aligned_axis % len(other.shape)
                    for other_name, other in arrays.items()
                    if -len(other.shape) <= aligned_axis < len(other.shape)
                    and other.shape[aligned_axis] == extent
                }
                groups += [AxisGroup(axes, extent), AxisGroup({name: axis}, extent)]
            # The contracted axes of a product have neither alignment.
            contracted = {
                other_name: other.shape.index(extent)
                for other_name, other in arrays.items()
                if extent in other.shape
            }
            groups.append(AxisGroup(contracted | {name: axis}, extent))
    unique_groups = {tuple(group.axes.items()): group for group in groups if group.extent > 1}
    return sorted(unique_groups.values(), key=lambda group: (-group.extent, -len(group.axes)))


def slice_axes(op: Op, case: Case, axes: dict[str, int], start: int, stop: int) -> Case:
    """Return `case` with only the indices `start:stop` of each of `axes`."""
    arrays = dict(case.call.iter_arrays())
    sliced = _replace_arrays(
        case, {name: _slice_array(arrays[name], axis, start, stop) for name, axis in axes.items()}
    )
    call, operand = sliced.call, next(iter(op.operands), "")
    for name, target in _get_arguments(op, call, ArgumentKind.SHAPE).items():
        if target and operand in axes and not op.has_kind(name, ArgumentKind.UNALIGNED):
            # A broadcast target aligns with the operand's trailing axes, and shrinks with them.
            target_axis = axes[operand] - len(arrays[operand].shape) + len(target)
            new_target = tuple(
                stop - start if axis == target_axis and extent != 1 else extent
                for axis, extent in enumerate(target)
            )
            call = call.with_arguments(**{name: new_target})
    for name, trailing in _get_arguments(op, call, ArgumentKind.TRAILING_SHAPE).items():
        if trailing and operand in axes:
            call = call.with_arguments(**{name: call.args[operand].shape[-len(trailing) :]})
    return replace(sliced, call=call)


def _get_arguments(op: Op, call: Call, kind: ArgumentKind) -> dict[str, Any]:
    """Return the arguments of `kind` that `call` passes, by name."""
    return {name: value for name, value in call.args.items() if op.has_kind(name, kind)}


def _slice_array(array: Array, axis: int, start: int, stop: int) -> Array:
    strides = get_row_major_strides(array.shape)
    shape = (*array.shape[:axis], stop - start, *array.shape[axis + 1 :])
    return Array(
        array.dtype, shape, array.flat[start * strides[axis] + compute_offsets(shape, strides)]
    )


def _replace_arrays(case: Case, arrays: dict[str, Array]) -> Case:
    return replace(case, call=case.call.map_arrays(lambda name, old: arrays.get(name, old)))


def remove_unit_axes(op: Op, case: Case) -> Iterator[Case]:
    """Yield `case` without one of its axes of size 1."""
    rank = max((len(array.shape) for _, array in case.call.iter_arrays()), default=0)
    return filter(None, (_remove_axis(op, case, axis) for axis in range(-rank, 0)))


def _remove_axis(op: Op, case: Case, negative_axis: int) -> Case | None:
    """Remove `negative_axis` from each array that has it. Return None unless its size is 1."""
    aligned = [name for name in case.call.args if not op.has_kind(name, ArgumentKind.UNALIGNED)]
    arrays = {
        name: array
        for name, array in case.call.iter_arrays(aligned)
        if len(array.shape) >= -negative_axis
    }
    if any(array.shape[negative_axis] != 1 for array in arrays.values()):
        return None

    def remove_item(items: tuple[Any, ...]) -> tuple[Any, ...]:
        index = len(items) + negative_axis
        return items[:index] + items[index + 1 :] if index >= 0 else items

    squeezed = {
        name: replace(array, shape=remove_item(array.shape)) for name, array in arrays.items()
    }
    layouts = {
        name: layout._replace(runs=remove_item(layout.runs)) if name in arrays else layout
        for name, layout in case.layouts.items()
    }
    call = _replace_arrays(case, squeezed).call
    for name, value in _get_arguments(op, call, ArgumentKind.SHAPE).items():
        if isinstance(value, tuple):
            call = call.with_arguments(**{name: remove_item(value)})
    for name, value in _get_arguments(op, call, ArgumentKind.AXIS).items():
        if value is None:
            continue
        rank = max(len(array.shape) for array in arrays.values())
        axes = _renumber_axes(value if isinstance(value, tuple) else (value,), negative_axis, rank)
        if not axes and not isinstance(value, tuple):
            return None
        call = call.with_arguments(**{name: axes if isinstance(value, tuple) else axes[0]})
    return Case(call, layouts)


def _renumber_axes(axes: tuple[int, ...], negative_axis: int, rank: int) -> tuple[int, ...]:
    """Return the numbers of the remaining `axes` after `negative_axis` has been removed."""
    positive_axis = rank + negative_axis
    return tuple(
        axis - (axis > positive_axis) if axis >= 0 else axis + (axis < negative_axis)
        for axis in axes
        if axis not in (positive_axis, negative_axis)
    )


def remove_list_items(op: Op, case: Case) -> Iterator[Case]:
    """For a foreach op, yield `case` without one item of each of its lists."""
    if not op.foreach:
        return
    length = min(len(value) for value in case.call.args.values() if isinstance(value, tuple))
    if length > 1:
        yield from (_remove_list_item(case, index) for index in reversed(range(length)))


def _remove_list_item(case: Case, removed_index: int) -> Case:
    paths = case.call.get_array_paths()

    def renumber_names(names: Iterable[str]) -> dict[str, str]:
        """Return the new name of each array that remains."""
        new_names = {}
        for name in names:
            argument, indices = paths.get(name, ArrayPath(name))
            if indices != (removed_index,):
                new_indices = tuple(index - (index > removed_index) for index in indices)
                new_names[name] = ArrayPath(argument, new_indices).name
        return new_names

    def remove_item(value: Any) -> Any:
        if isinstance(value, Array) and value.shape:  # a vector with one scalar for each item
            return Array(value.dtype, (value.flat.size - 1,), np.delete(value.flat, removed_index))
        if isinstance(value, tuple):
            return value[:removed_index] + value[removed_index + 1 :]
        return value

    arguments = {name: remove_item(value) for name, value in case.call.args.items()}
    call = replace(case.call, args=arguments)
    if gradient := call.gradient:
        inputs = tuple(renumber_names(gradient.inputs).values())
        call = replace(call, gradient=replace(gradient, inputs=inputs))
    new_names = renumber_names(case.layouts)
    return Case(call, {new: case.layouts[old] for old, new in new_names.items()})


def simplify_gradient(op: Op, case: Case) -> Iterator[Case]:
    """Yield `case` with the gradient of a single input, or with simpler cotangents."""
    if not (gradient := case.call.gradient):
        return
    candidates = [replace(gradient, inputs=(name,)) for name in gradient.inputs]
    candidates.append(replace(gradient, varies_seeds=False))
    candidates += [
        replace(gradient, values=values)
        for values in ((1.0,), (1.0, 2.0, 3.0))
        if len(values) < len(gradient.values)
    ]
    for candidate in candidates:
        if candidate != gradient:
            yield replace(case, call=replace(case.call, gradient=candidate))


def reduce_size_arguments(op: Op, case: Case) -> Iterator[Case]:
    """Yield `case` with 1 or 2 for a size, such as that of a window."""
    for name, value in _get_arguments(op, case.call, ArgumentKind.SIZE).items():
        sizes = value if isinstance(value, tuple) else (value,)
        if all(isinstance(size, int) for size in sizes):
            for new_size in (1, 2):
                if isinstance(value, tuple) or new_size < value:
                    yield replace(case, call=case.call.with_arguments(**{name: new_size}))


def remove_arguments(op: Op, case: Case) -> Iterator[Case]:
    """Yield `case` without its destination, without one option, or with `(axis,)` as `axis`."""
    call = case.call
    if call.out or call.inplace:
        yield remove_destination(case)
    for name in call.args:
        if name not in op.operands:
            yield replace(case, call=call.without_argument(name))
    for name, value in _get_arguments(op, call, ArgumentKind.AXIS).items():
        if isinstance(value, tuple) and len(value) == 1:
            yield replace(case, call=call.with_arguments(**{name: value[0]}))


def remove_destination(case: Case) -> Case:
    """Return `case` as a call that allocates its result: without `out=`, and not in place."""
    return replace(case, call=replace(case.call, out=None, inplace=False))


def remove_layout(case: Case, name: str) -> Case:
    """Return `case` with the default, contiguous layout for the operand `name`."""
    return Case(case.call, {key: layout for key, layout in case.layouts.items() if key != name})


def simplify_layouts(op: Op, case: Case) -> Iterator[Case]:
    """Yield `case` with contiguous operands, or with one feature of one layout removed."""
    if len(case.layouts) > 1:
        yield Case(case.call)
    for name, layout in case.layouts.items():
        contiguous_case = remove_layout(case, name)
        yield contiguous_case
        axes = layout.runs
        candidates = [
            Layout(axes, 0, layout.poison),
            layout._replace(runs=tuple(axis._replace(depth=0) for axis in axes)),
        ]
        for index, axis in enumerate(axes):
            for simpler in (AxisLayout(depth=axis.depth), AxisLayout(axis.step, depth=axis.depth)):
                candidates.append(
                    layout._replace(runs=(*axes[:index], simpler, *axes[index + 1 :]))
                )
        for candidate in dict.fromkeys(candidates):
            if candidate != layout:
                yield Case(case.call, {**contiguous_case.layouts, name: candidate})


def simplify_values(op: Op, case: Case) -> Iterator[Case]:
    """Yield `case` with ones or small integers in all or part of one array."""
    if case.call.statistical:  # its bound is that of random values
        return
    index_arrays = dict(case.call.iter_arrays(op.find_arguments(ArgumentKind.INDEX)))
    for name, array in case.call.iter_arrays():
        flat = array.flat
        if name in index_arrays:  # 0 is the simplest index, as it is valid for any shape
            candidates: Iterable[NDArray[Any]] = [np.zeros_like(flat)] if flat.any() else []
        else:
            candidates = _get_simpler_elements(flat)
        for candidate in candidates:
            yield _replace_arrays(case, {name: replace(array, flat=candidate)})


def _get_simpler_elements(flat: NDArray[Any]) -> Iterator[NDArray[Any]]:
    candidates = [
        np.ones_like(flat),
        (np.arange(flat.size) % 7 + 1).astype(flat.dtype),
        flat.real.round().astype(flat.dtype),
    ]
    chunk_size = flat.size
    while chunk_size > 1 and flat.size // chunk_size < _MAX_VALUE_CHUNKS:
        chunk_size = (chunk_size + 1) // 2
        for start in range(0, flat.size, chunk_size):
            candidates.append(flat.copy())
            candidates[-1][start : start + chunk_size] = 1
    complexity = _measure_complexity(flat)
    return (candidate for candidate in candidates if _measure_complexity(candidate) < complexity)


def _measure_complexity(flat: NDArray[Any]) -> int:
    """Return a score that each simplification must decrease, which guarantees termination."""
    numbers = flat.astype(complex)
    is_small_integer = (numbers == numbers.real.round()) & (abs(numbers) <= _MAX_SIMPLE_INTEGER)
    return int(3 * (~is_small_integer).sum() + (numbers != 1).sum())


def convert_dtype(case: Case, old: DType, new: DType) -> Case:
    """Return `case` with every array of dtype `old` cast to `new`."""
    discards_imaginary = new.kind < old.kind and old is not old.real
    converted = {
        name: Array(
            new,
            array.shape,
            (array.flat.real if discards_imaginary else array.flat).astype(new.numpy),
        )
        for name, array in case.call.iter_arrays()
        if array.dtype is old
    }
    return _replace_arrays(case, converted)
