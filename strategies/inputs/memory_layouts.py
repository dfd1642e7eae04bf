"""Memory layouts: where an array's elements lie in a larger storage.

The unused elements of the storage hold a poison value, which changes the result of a kernel that
reads them, and shows when a kernel overwrites them.
"""

from collections.abc import Collection
from functools import cache, lru_cache
from itertools import pairwise
from math import nan, prod
from random import Random
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from opconform.oracle.dtypes import DType, Kind
from opconform.oracle.tensors.array import Array, Offsets, Shape
from opconform.oracle.tensors.indexing import compute_offsets

ViewStep = tuple[str, Any]
"""A view operation, by its Array API name, and its argument."""

POISON_NAMES = ("nan", "high", "low", "zero")
"""No single value shows in every op: `nansum` ignores a NaN, and `max` a low value."""


class AxisLayout(NamedTuple):
    """How one axis lies in storage. Results files store the fields in this order."""

    step: int = 1
    """Negative for a reversed axis, and 0 for a broadcast one."""
    before: int = 0
    """Unused positions before the first element."""
    after: int = 0
    """Unused positions after the last element."""
    depth: int = 0
    """Axes are nested in the order of their depth, the innermost last."""


class Placement(NamedTuple):
    """A layout applied to a shape. All quantities count elements, not bytes."""

    size: int
    """The length of the flat storage."""
    start: int
    """The storage index of the array's first element."""
    strides: Shape
    steps: tuple[ViewStep, ...]
    """The view operations that turn the flat storage into the array."""


class Layout(NamedTuple):
    """A memory layout for arrays of any shape. The default is contiguous and fills its storage.

    Results files store the fields by name.
    """

    runs: tuple[AxisLayout, ...] = ()
    """The layouts of the last axes. Any axes before them are contiguous."""
    margin: int = 0
    """Unused elements at both ends of the storage."""
    poison: str = "nan"
    rewritten: bool = False
    """The storage held ones for an earlier, similar call, and was then overwritten in place."""

    def get_axis_layouts(self, rank: int) -> tuple[AxisLayout, ...]:
        """Return one layout for each axis of an array of `rank`."""
        return ((AxisLayout(),) * rank + self.runs)[len(self.runs) :] if rank else ()

    def compute_storage_indices(self, shape: Shape) -> Offsets:
        """Return the storage index of each element, in row-major order."""
        placement = compute_placement(self, shape)
        return placement.start + compute_offsets(shape, placement.strides)

    def build_storage(self, array: Array) -> NDArray[Any]:
        """Return the flat storage that holds `array`, with poison in the unused elements."""
        if self is CONTIGUOUS:
            return array.flat
        storage = self.build_poisoned_storage(array.dtype, array.shape)
        placement, item_size = compute_placement(self, array.shape), storage.itemsize
        if array.flat.size > 1:
            # The axes of size 1 are dropped, since there may be more than NumPy supports.
            axes = [
                (extent, stride * item_size)
                for extent, stride in zip(array.shape, placement.strides, strict=True)
                if extent != 1
            ]
            shape, strides = zip(*axes, strict=True)
            view = np.ndarray(shape, storage.dtype, storage, placement.start * item_size, strides)
            view[...] = array.flat.reshape(shape)
        elif array.flat.size:
            storage[placement.start] = array.flat[0]
        return storage

    def build_poisoned_storage(self, dtype: DType, shape: Shape) -> NDArray[Any]:
        """Return the flat storage for an array of `shape`, with poison in every element."""
        storage = np.empty(compute_placement(self, shape).size, dtype.numpy)
        storage[:] = _get_poison_value(self.poison, dtype)
        return storage

    def can_represent(self, array: Array) -> bool:
        """Return whether `array` is constant along each axis that this layout broadcasts."""
        if all(axis_layout.step for axis_layout in self.runs):
            return True
        stored_elements = self.build_storage(array)[self.compute_storage_indices(array.shape)]
        return stored_elements.tobytes() == array.flat.tobytes()

    def view(self, values: NDArray[Any] | Array) -> NDArray[Any]:
        """Return the same values as a NumPy view of poisoned storage."""
        array = values if isinstance(values, Array) else Array.from_numpy(values)
        placement, storage = compute_placement(self, array.shape), self.build_storage(array).copy()
        strides = [stride * storage.itemsize for stride in placement.strides]
        return as_strided(storage[placement.start :], array.shape, strides)


CONTIGUOUS = Layout()


@cache
def _get_poison_value(name: str, dtype: DType) -> NDArray[Any]:
    if dtype.kind is Kind.BOOL:
        return np.array([name in ("nan", "high")])
    # Integers are limited, since an op may use one as a size.
    high = dtype.max_value / 4 if dtype.is_floating else min(dtype.max_value, 30011)
    low = max(-high, dtype.min_value)
    values = {"nan": nan if dtype.is_floating else high - 1, "high": high, "low": low, "zero": 0}
    return np.full(1, values[name], dtype.numpy)


@lru_cache(maxsize=1024)
def compute_placement(layout: Layout, shape: Shape) -> Placement:
    """Return the storage size, offset, strides and view steps of `shape` in `layout`."""
    rank, margin = len(shape), layout.margin
    axis_layouts = layout.get_axis_layouts(rank)
    padded_extents, axis_slices, flipped_axes = [], [], []
    has_gaps = has_broadcast = False
    for axis, (step, before, after, _) in enumerate(axis_layouts):
        stored_count = shape[axis] if step else 1
        span = (stored_count - 1) * abs(step) + 1 if stored_count else 0
        padded_extents.append(before + span + after)
        axis_slices.append(
            slice(before, before + span, abs(step) or 1) if span else slice(0, 0, abs(step))
        )
        has_gaps = has_gaps or before > 0 or after > 0 or abs(step) > 1
        has_broadcast = has_broadcast or not step
        if step < 0:
            flipped_axes.append(axis)
    depths = [axis_layout.depth for axis_layout in axis_layouts]
    storage_order = sorted(range(rank), key=depths.__getitem__)

    size, start, strides = 1, margin, [0] * rank
    for axis in reversed(storage_order):
        step, before, _, _ = axis_layouts[axis]
        strides[axis] = step * size
        start += before * size - ((shape[axis] - 1) * strides[axis] if step < 0 else 0)
        size *= padded_extents[axis]

    steps: list[ViewStep] = [("getitem", (slice(margin, margin + size, 1),))] if margin else []
    if rank != 1:
        steps.append(("reshape", tuple(map(padded_extents.__getitem__, storage_order))))
    if storage_order != list(range(rank)):
        steps.append(("permute_dims", tuple(map(storage_order.index, range(rank)))))
    if has_gaps:
        steps.append(("getitem", tuple(axis_slices)))
    if flipped_axes:
        steps.append(("flip", tuple(flipped_axes)))
    if has_broadcast:
        steps.append(("broadcast_to", shape))
    return Placement(size + 2 * margin, 0 if 0 in shape else start, tuple(strides), tuple(steps))


_MAX_WIDE_STEP_SIZE = 500
"""Only arrays with fewer elements get steps above 3, which multiply the storage size."""
BROADCAST = "broadcast"
CHANNELS_LAST = "channels-last"
_SIMPLE_KINDS = ("permuted", "stepped", "reversed", "offset", "padded", CHANNELS_LAST, BROADCAST)
LAYOUT_KINDS = (*_SIMPLE_KINDS, "mixed")
UNIT_STRIDES = "unit strides"
"""The kind of layout that is dense, and has unusual strides only on the axes of size 1."""


def get_possible_kinds(shape: Shape, *, is_constant: bool, negative_strides: bool) -> list[str]:
    """Return the members of `LAYOUT_KINDS` that `shape` has. See `make_layout`."""
    rank = len(shape)
    is_possible = {
        "permuted": (rank - shape.count(1) or rank) > 1,
        "padded": rank > 1,
        CHANNELS_LAST: rank > 2,
        "reversed": negative_strides,
        BROADCAST: is_constant,
    }
    return [kind for kind in LAYOUT_KINDS if is_possible.get(kind, True)] if rank else ["offset"]


def make_layout(
    random: Random,
    kind: str,
    shape: Shape,
    *,
    constant_axes: Collection[int] = (),
    negative_strides: bool = True,
    extra_margin: int = 0,
) -> Layout:
    """Return a random layout of `kind`, or a stepped one if `shape` has none of that kind.

    The array does not vary along `constant_axes`, so those can be broadcast.
    """
    rank = len(shape)
    long_axes = [axis for axis, extent in enumerate(shape) if extent != 1] or list(range(rank))
    possible_kinds = get_possible_kinds(
        shape, is_constant=bool(constant_axes), negative_strides=negative_strides
    )
    is_possible = kind in possible_kinds or (rank and kind == UNIT_STRIDES)
    kinds = {kind if is_possible else "stepped" if rank else "offset"}
    if kinds == {"mixed"}:
        kinds = set(random.sample([name for name in possible_kinds if name != "mixed"] * 2, 3))
    steps, before, after, depths = [1] * rank, [0] * rank, [0] * rank, [0] * rank

    def draw_one_or_two_axes() -> set[int]:
        return {random.choice(long_axes), random.choice(long_axes)}

    if "permuted" in kinds:
        while all(depths[outer] <= depths[inner] for outer, inner in pairwise(long_axes)):
            depths = random.sample(range(rank), rank)
    if CHANNELS_LAST in kinds:
        depths[1] = rank
    if "stepped" in kinds:
        # A step of 4 or 8 elements may be mistaken for the stride, in bytes, of a dense array.
        step_choices = (2, 2, 3, 2, 3, 4, 8) if prod(shape) < _MAX_WIDE_STEP_SIZE else (2, 2, 3)
        for axis in draw_one_or_two_axes():
            steps[axis] = random.choice(step_choices)
            before[axis], after[axis] = random.choice(((0, steps[axis] - 1), (1, 0), (0, 0)))
    if "padded" in kinds:
        axis = random.randrange(1, rank)
        before[axis], after[axis] = random.choice(((0, 1), (1, 0), (1, 2)))
    if "reversed" in kinds:
        for axis in draw_one_or_two_axes():
            steps[axis] *= -1
    if BROADCAST in kinds:
        for axis in constant_axes:
            steps[axis] = 0
    if UNIT_STRIDES in kinds:
        for axis in (axis for axis, extent in enumerate(shape) if extent == 1):
            steps[axis] = random.choice((1, 2, 5, -1 if negative_strides else 3))
            depths[axis] = random.choice((0, 1, -1))
    # With a margin, a read past either end finds poison, and not another allocation.
    margin = random.choice((1, 3, 8) if "offset" in kinds else (0, 2, 8))
    axis_layouts = tuple(map(AxisLayout, steps, before, after, depths))
    return Layout(axis_layouts, margin + extra_margin, random.choice(POISON_NAMES))
