"""Calls of the Fourier transforms."""

from functools import partial
from math import prod
from typing import Any

import numpy as np

from opconform.oracle.dialects.rule import Axis
from opconform.oracle.families.declaration import FFT
from opconform.oracle.ops import OPS
from opconform.oracle.tensors.array import Array, Shape
from opconform.oracle.tensors.data_movement import get_coordinates
from opconform.oracle.tensors.indexing import compute_slice_offsets
from opconform.strategies.generation.context import Args, DrawContext
from opconform.strategies.generation.registry import OP_STRATEGIES, OpStrategy
from opconform.strategies.inputs.shapes import OMITTED, draw_axis
from opconform.strategies.invalid.mutators import make_argument_mutator, make_axis_mutator
from opconform.strategies.scenarios import Scenario

_IRREGULAR_LENGTHS = (11, 13, 30, 49, 67, 97, 101, 121, 210, 211, 1009)
"""Primes, their squares and products of many, for each of which libraries have separate code."""
_MULTI_PASS_LENGTHS = (4096, 3072)
"""Highly composite lengths that do not fit one pass of a kernel."""
_MAX_DENSE_LENGTH = 140
"""A longer signal gets few non-zero elements, since the oracle skips zeros."""
_MAX_SIGNAL_SIZE = 5000
_MAX_CONSTANT_LENGTH = 257
"""A constant signal has no zeros to skip, so it costs the oracle the square of its length."""


def _draw_transform_length(context: DrawContext, extent: int) -> int:
    """Return a length that pads, truncates or equals an axis of `extent` elements."""
    lengths = (extent, extent + 1, extent - 1, 2 * extent - 1, extent // 2, 2 * extent - 2, 1, 7)
    return max(context.source.choose(lengths), 1)


def _make_sparse(context: DrawContext, x: Array, axes: Shape) -> Array:
    """Return `x` with each signal zero but for its ends and three other points.

    Equal signals stay equal.
    """
    signal_indices, random = compute_slice_offsets(x.shape, axes), context.source.random
    length = signal_indices.shape[1]
    kept_indices = signal_indices[:, [0, length - 1, *(random.randrange(length) for _ in range(3))]]
    flat = np.zeros_like(x.flat)
    flat[kept_indices] = x.flat[kept_indices] + 1
    return Array(x.dtype, x.shape, flat)


def _make_hermitian(x: Array, axes: Shape, length: int) -> Array:
    """Return `x` as a real signal's spectrum is, at the frequencies that mirror themselves."""
    indices = get_coordinates(x.shape)
    is_self_mirrored = 2 * indices[axes[-1]] % max(length, 1) == 0
    is_origin = sum((indices[axis] for axis in axes[:-1]), 0 * indices[0]) == 0
    flat = np.where(is_self_mirrored, np.where(is_origin, x.flat.real, 0), x.flat)
    return Array(x.dtype, x.shape, flat.astype(x.flat.dtype))


def _draw_shape_and_axes(context: DrawContext, is_nd: bool) -> tuple[list[int], Any, Shape]:
    """Return the input's shape, the axis argument or OMITTED, and the axes that it denotes."""
    source, is_gradient = context.source, context.scenario is Scenario.GRADIENT
    max_extent = 9 if is_gradient else source.choose((*[257] * 4, 1025, 4097))
    shape = list(context.draw_shape_with_min_rank(1, max_extent))
    while is_gradient and prod(shape) > 18:
        shape[shape.index(max(shape))] -= 1
    rank = len(shape)
    argument = draw_axis(source, rank, Axis.ANY if is_nd else Axis.OMITTED)
    if argument == ():
        argument = OMITTED
    elif is_nd and isinstance(argument, int):
        argument = (argument,)
    if argument is OMITTED or argument is None:
        axes = tuple(range(rank)) if is_nd else (rank - 1,)
    else:
        axes = tuple(axis % rank for axis in (argument if is_nd else (argument,)))

    if context.shape_scenario is Scenario.EMPTY and not source.draw_one_in(8):
        # An empty batch, not an empty signal.
        shape = [extent or (2 if axis in axes else 0) for axis, extent in enumerate(shape)]
        if 0 not in shape:
            shape, axes = [0, *shape], tuple(axis + 1 for axis in axes)
            argument = axes if is_nd else axes[0]
    elif context.scenario is Scenario.LARGE and len(axes) == 1 and source.draw_one_in(12):
        shape = [1] * rank
        shape[axes[0]] = source.choose(_MULTI_PASS_LENGTHS)
    elif not is_gradient and len(axes) == 1 and prod(shape) < 300 and source.draw_one_in(6):
        is_large = context.shape_scenario is Scenario.LARGE
        shape = [min(extent, 2) for extent in shape]
        shape[axes[0]] = source.choose(_IRREGULAR_LENGTHS if is_large else _IRREGULAR_LENGTHS[:3])
    return shape, argument, axes


def _draw_transform(context: DrawContext, *, is_nd: bool, takes_half_spectrum: bool) -> Args:
    """Return a call of a transform along one axis, or with `is_nd` along several."""
    source = context.source
    shape, axis_argument, axes = _draw_shape_and_axes(context, is_nd)
    args = {} if axis_argument is OMITTED else {"axes" if is_nd else "axis": axis_argument}
    args |= context.draw_options()
    lengths = [shape[axis] for axis in axes]
    if takes_half_spectrum:
        lengths[-1] = 2 * (lengths[-1] - 1)
    accepts_lengths = not is_nd or isinstance(axis_argument, tuple)
    if (source.draw_one_in(2) or not lengths[-1]) and accepts_lengths:
        if len(axes) < 3 and prod(shape) < _MAX_SIGNAL_SIZE:
            lengths = [_draw_transform_length(context, length) for length in lengths]
        else:
            lengths = [max(length, 1) for length in lengths]
        if is_nd:
            args["s"] = tuple(-1 if source.draw_one_in(12) else length for length in lengths)
            is_trailing = axes == tuple(range(len(shape) - len(axes), len(shape)))
            if is_trailing and context.signature.defaults["infers_axes"] and source.draw_one_in(2):
                del args["axes"]
        else:
            args["n"] = lengths[0]
    signal_size = prod(shape[axis] for axis in axes)
    while signal_size > _MAX_SIGNAL_SIZE:
        shape[max(axes, key=shape.__getitem__)] //= 2
        signal_size //= 2
        if args.pop("s", None):
            args["axes"] = axis_argument
    x = context.draw_array(tuple(shape), along=axes)
    if signal_size > _MAX_DENSE_LENGTH and x.flat.size:
        x = _make_sparse(context, x, axes)
    if takes_half_spectrum and not source.draw_one_in(4):
        x = _make_hermitian(x, axes, lengths[-1])
    return {"x": x, **args}


_ND_MUTATORS = [make_axis_mutator("axes", takes_tuple=True)]
_1D_MUTATORS = [make_axis_mutator(), make_argument_mutator("n", 0)]

for _name, _op in OPS.items():
    if _op.family is FFT:
        _is_nd, _takes_half = "axes" in _op.options, _name.startswith(("fft.irfft", "fft.hfft"))
        OP_STRATEGIES[_name] = OpStrategy(
            partial(_draw_transform, is_nd=_is_nd, takes_half_spectrum=_takes_half),
            optional_error_mutators=_ND_MUTATORS if _is_nd else _1D_MUTATORS,
            max_constant_extent=_MAX_CONSTANT_LENGTH,
        )
