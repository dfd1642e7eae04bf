"""The dense formulas of convolution and its transpose."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from math import prod, sqrt
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opconform.oracle.dense.formulas import DENSE_FORMULAS, require_condition
from opconform.oracle.dense.terms import Term
from opconform.oracle.ops.convolution import TRANSFORM_ULPS
from opconform.oracle.ops.pooling import expand_to_axes
from opconform.oracle.tensors.array import Shape

Floats = NDArray[np.float64]


def _iter_taps(
    kernel: Shape, counts: Sequence[int], strides: Shape, dilations: Shape
) -> Iterator[Any]:
    """Yield, for each kernel element in order, an index of the `counts` pixels it meets."""
    for tap in np.ndindex(kernel):
        axes = zip(tap, counts, strides, dilations, strict=True)
        yield ..., *(slice(k * d, k * d + (n - 1) * s + 1, s) for k, n, s, d in axes)


def _correlate(
    strides: Shape, paddings: Shape, dilations: Shape, groups: int, x: Floats, weight: Floats
) -> Floats:
    padded = np.pad(x, [(0, 0), (0, 0), *((p, p) for p in paddings)])
    counts = [
        (n - d * (k - 1) - 1) // s + 1
        for n, k, s, d in zip(padded.shape[2:], weight.shape[2:], strides, dilations, strict=True)
    ]
    taps = _iter_taps(weight.shape[2:], counts, strides, dilations)
    windows = np.stack([padded[tap] for tap in taps], axis=2)
    filters = weight.reshape(groups, len(weight) // groups, -1)
    y: Floats = filters @ windows.reshape(len(x), groups, -1, prod(counts))
    return y.reshape(len(x), len(weight), *counts)


def _correlate_transposed(
    strides: Shape,
    paddings: Shape,
    dilations: Shape,
    groups: int,
    output_paddings: Shape,
    x: Floats,
    weight: Floats,
) -> Floats:
    counts, kernel = x.shape[2:], weight.shape[2:]
    filters = weight.reshape(groups, len(weight) // groups, -1).mT
    products = filters @ x.reshape(len(x), groups, -1, prod(counts))
    products = products.reshape(len(x), -1, prod(kernel), *counts)
    extents = [
        (n - 1) * s + d * (k - 1) + 1 + extra
        for n, k, s, d, extra in zip(
            counts, kernel, strides, dilations, output_paddings, strict=True
        )
    ]
    y = np.zeros((*products.shape[:2], *extents), products.dtype)
    for tap_index, tap in enumerate(_iter_taps(kernel, counts, strides, dilations)):
        y[tap] += products[:, :, tap_index]
    unpadded: Any = ..., *(slice(p, n - p) for n, p in zip(extents, paddings, strict=True))
    cropped: Floats = y[unpadded]
    return cropped


def _compute_rms(array: Floats) -> float:
    return sqrt(np.mean(abs(array) ** 2))


def _convolve(
    function: Callable[[Floats, Floats], Floats],
    x: Term,
    weight: Term,
    bias: Term | None,
    term_count: int,
) -> Term:
    """Return `function` of `x` and `weight`, plus `bias`. `x` need not have a batch axis."""
    rank, builder = len(weight.shape) - 2, x.builder
    y = x.reshape(-1, *x.shape[-rank - 1 :]).contract(weight, function, term_count)
    if builder.traits.transforms_convolutions:
        # A Winograd or Fourier transform mixes the elements of a tile, so its error is normwise.
        # The transformed operands are stored in the dtype, and their products are accumulated.
        norm = _compute_rms(x.array) * _compute_rms(weight.array) * sqrt(term_count)
        accumulation = 2.0 ** -max(builder.dtype.precision, 24) * sqrt(term_count)
        relative_error = builder.dtype.epsilon + accumulation
        y = y.add_error(TRANSFORM_ULPS * relative_error * (norm + _compute_rms(y.array)))
    if bias:
        y = y + bias.reshape(y.shape[1], *[1] * rank)
    return y.reshape(*y.shape[-len(x.shape) :])


def _expand_geometry(
    rank: int, x: Term, weight: Term, stride: Any, padding: Any, dilation: Any
) -> tuple[Shape, Shape, Shape]:
    """Validate the ranks, and return the strides, paddings and dilations with an item per axis."""
    require_condition(
        len(weight.shape) == rank + 2 and len(x.shape) - rank in (1, 2),
        f"{rank} spatial axes, got x {x.shape} and weight {weight.shape}",
    )
    require_condition(not isinstance(padding, str), f"a numeric padding, got {padding!r}")
    return (
        expand_to_axes(rank, stride, 1),
        expand_to_axes(rank, padding, 0),
        expand_to_axes(rank, dilation, 1),
    )


def conv(
    rank: int,
    x: Term,
    weight: Term,
    bias: Term | None,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: int,
) -> Term:
    geometry = _expand_geometry(rank, x, weight, stride, padding, dilation)
    function = partial(_correlate, *geometry, groups)
    return _convolve(function, x, weight, bias, prod(weight.shape[1:]))


def conv_transpose(
    rank: int,
    x: Term,
    weight: Term,
    bias: Term | None,
    stride: Any,
    padding: Any,
    output_padding: Any,
    groups: int,
    dilation: Any,
) -> Term:
    geometry = _expand_geometry(rank, x, weight, stride, padding, dilation)
    output_paddings = expand_to_axes(rank, output_padding, 0)
    function = partial(_correlate_transposed, *geometry, groups, output_paddings)
    return _convolve(function, x, weight, bias, weight.shape[0] // groups * prod(weight.shape[2:]))


DENSE_FORMULAS.update(
    {
        f"{formula.__name__}{rank}d": partial(formula, rank)
        for formula in (conv, conv_transpose)
        for rank in (1, 2, 3)
    }
)
