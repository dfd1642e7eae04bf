"""Convolution and its transpose, written once for any number of spatial axes."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import Annotated, Any

import numpy as np

from opconform.oracle.dtypes import FLOATING, REAL_FLOATING
from opconform.oracle.errors import Invalid, Unspecified
from opconform.oracle.families.application import map_elements, pack_slices
from opconform.oracle.families.declaration import convolution_op, register_for_each_rank
from opconform.oracle.folds import total
from opconform.oracle.modes import Mode
from opconform.oracle.ops.pooling import PerAxis, Sizes, expand_to_axes
from opconform.oracle.ops.products import Vector, dot
from opconform.oracle.registry import COUPLED, TORCH, ArgumentKind, FormulaResult
from opconform.oracle.scalar.bounded import (
    Scalar,
    get_finite_magnitude,
    merge_error_bounds,
    record_step,
    to_scalar,
)
from opconform.oracle.scalar.precision import ZERO, Number, get_current_arithmetic
from opconform.oracle.scalar.tape import get_recording_tape
from opconform.oracle.tensors.array import Offsets, Shape
from opconform.oracle.tensors.data_movement import (
    get_coordinates,
    make_filled_tensor,
    permute_tensor,
    ravel_index,
    reshape_tensor,
    scatter_elements,
)
from opconform.oracle.tensors.deduplication import deduplicate_slices
from opconform.oracle.tensors.tensor import OutputTensor, Tensor

Groups = Annotated[int, COUPLED]

TRANSFORM_ULPS = 8
"""The normwise error of Winograd and FFT convolution, in ULP of max |x| · Σ |weight|.

The error is normwise because these transforms mix the elements of a tile.
"""

_PADDING = Scalar(0)
"""A Python integer, since an MPFR zero would round an integer sum to the oracle's precision."""


def _get_tap_indices(
    window_count: int, kernel: int, stride: int, left_padding: int, dilation: int
) -> Offsets:
    """Return, for one axis, the input index that each tap of each window reads."""
    return np.add.outer(
        np.arange(window_count) * stride - left_padding, np.arange(kernel) * dilation
    )


def _get_window_offsets(spatial: Shape, taps: Sequence[Offsets]) -> Offsets:
    """Return a row per window, with each tap's flat offset in the plane, or −1 for padding."""
    rank, shape = len(spatial), (*(len(t) for t in taps), *(t.shape[1] for t in taps))
    i = get_coordinates(shape)
    index = [taps[axis][i[axis], i[rank + axis]] for axis in range(rank)]
    in_bounds = np.all(
        [
            (coordinate >= 0) & (coordinate < n)
            for coordinate, n in zip(index, spatial, strict=True)
        ],
        axis=0,
    )
    return np.where(in_bounds, ravel_index(spatial, shape, index), -1).reshape(
        prod(shape[:rank]), -1
    )


def _get_max_magnitude(xs: Sequence[Scalar]) -> Number:
    return max((get_finite_magnitude(x.value) for x in xs), default=ZERO)


def _add_error(x: Scalar, error: Number, may_be_nonfinite: bool = False) -> Scalar:
    """Return `x` with its error bound increased by `error`."""
    return Scalar(x.value, x.error + error, x.may_be_nonfinite or may_be_nonfinite, x.may_overflow)


def _allow_three_products(y: Scalar, window: Vector, filter_: Vector, offset: Scalar) -> Scalar:
    """Widen the bound of a complex result for Gauss's method, which torch uses.

    It convolves the real parts, the imaginary parts and their sums, and subtracts the results.
    """
    arithmetic, offset_magnitude = get_current_arithmetic(), get_finite_magnitude(offset.value)
    x_magnitude, weight_magnitude = _get_max_magnitude(window), _get_max_magnitude(filter_)
    sum_magnitude = offset_magnitude + len(window) * x_magnitude * weight_magnitude
    may_overflow = 4 * max(x_magnitude, weight_magnitude, sum_magnitude) > arithmetic.max_value
    error = 3 * y.error + 4 * arithmetic.epsilon * offset_magnitude
    return merge_error_bounds(y, _add_error(y, error, may_overflow))


def _add_gradient_error(x: Tensor, scale: Number, cotangents: Sequence[Scalar]) -> Tensor:
    """Return `x` with the transform error of the backward pass added to its gradients.

    The backward pass convolves `cotangents` with numbers whose magnitudes sum to `scale`.
    """

    def pullback(g: Scalar, *_: Scalar) -> list[Scalar]:
        return [
            _add_error(
                g,
                TRANSFORM_ULPS
                * get_current_arithmetic().epsilon
                * scale
                * _get_max_magnitude(cotangents),
            )
        ]

    return replace(x, scalars=[record_step(element, pullback, [element]) for element in x.scalars])


def _cross_correlate(
    x: Tensor, weight: Tensor, bias: Tensor | None, groups: int, taps: list[Offsets], is_dense: bool
) -> OutputTensor:
    """Return the grouped cross-correlation of `x` with `weight`.

    `x` has the shape (batch, channels, …) and `weight` (output channels, channels per group, …).
    Where `is_dense`, there is no stride or dilation, and a kernel may use a Winograd or FFT
    transform.
    """
    (batch, channels, *spatial), out_channels = x.shape, weight.shape[0]
    if channels != weight.shape[1] * groups or out_channels % groups:
        raise Invalid(
            f"groups={groups} must divide the output channels of weight {weight.shape}, and x "
            f"must have {weight.shape[1] * groups} channels, got {channels}"
        )
    if bias and bias.shape != (out_channels,):
        raise Invalid(f"bias must have shape ({out_channels},), got {bias.shape}")
    is_dense = is_dense and prod(weight.shape[2:]) > 1
    cotangents: list[Scalar] = []
    tape = get_recording_tape()
    if is_dense and tape and tape.mode is not Mode.REVERSE:
        tape.normwise_ulps = TRANSFORM_ULPS * prod(weight.shape[2:])
    elif is_dense and tape:
        magnitudes = [_get_max_magnitude(item.scalars) for item in (x, weight)]
        x, weight = (
            _add_gradient_error(x, magnitudes[1] * len(weight.codes) / channels, cotangents),
            _add_gradient_error(weight, magnitudes[0] * len(x.codes) / channels, cotangents),
        )
    window_offsets = _get_window_offsets(tuple(spatial), taps)
    # A transform mixes the pixels of one sample and group, and no others.
    images, index = deduplicate_slices(
        reshape_tensor(x, (batch, groups, weight.shape[1] * prod(spatial))), [2]
    )
    image_statistics: list[Any] = [
        (
            _get_max_magnitude(image),
            any(item.may_overflow or not item.is_finite for item in set(image)),
        )
        for image in images
    ]

    def compute_element(window: Vector, filter_: Vector, offset: Scalar, statistics: Any) -> Scalar:
        max_magnitude, has_nonfinite = statistics
        y = dot([offset, *window], [to_scalar(1), *filter_])
        if not all(w.is_finite for w in set(filter_)) and _PADDING in window:
            # A kernel may multiply a non-finite weight by the zero padding, or skip it.
            unpadded = [(a, w) for a, w in zip(window, filter_, strict=True) if a is not _PADDING]
            y = _add_error(
                total([offset, *(a * w for a, w in unpadded)]), ZERO, may_be_nonfinite=True
            )
        if y.is_complex:
            y = _allow_three_products(y, window, filter_, offset)
        if not is_dense:
            return y
        magnitude = max_magnitude * sum(get_finite_magnitude(w.value) for w in filter_)
        error = TRANSFORM_ULPS * get_current_arithmetic().epsilon * magnitude
        y = merge_error_bounds(
            y, _add_error(y, error, has_nonfinite or magnitude > get_current_arithmetic().max_value)
        )
        return record_step(y, record_cotangent, [y])

    def record_cotangent(g: Scalar, *_: Scalar) -> list[Scalar]:
        cotangents.append(g)
        return [g]

    planes = x.codes.reshape(batch, groups, weight.shape[1], prod(spatial))
    codes = np.where(window_offsets < 0, 0, planes[..., window_offsets] + 1).swapaxes(2, 3)
    windows = Tensor(
        (batch, groups, 1, len(window_offsets), prod(weight.shape[1:])),
        [_PADDING, *x.scalars],
        codes.reshape(-1),
    )
    grouped_shape = (groups, out_channels // groups, 1)
    output = map_elements(
        compute_element,
        pack_slices(windows),
        pack_slices(reshape_tensor(weight, (*grouped_shape, prod(weight.shape[1:])))),
        reshape_tensor(bias, grouped_shape) if bias else make_filled_tensor((), to_scalar(0)),
        Tensor((batch, groups, 1, 1), image_statistics, index),
    )
    return replace(output, shape=(batch, out_channels, *map(len, taps)))


def _add_batch_axis(rank: int, x: Tensor, weight: Tensor, groups: int) -> Tensor:
    """Validate the ranks, and return `x` with a batch axis."""
    if len(x.shape) - rank not in (1, 2) or len(weight.shape) != rank + 2 or groups < 1:
        raise Invalid(
            f"x {x.shape} must have {rank + 1} or {rank + 2} dimensions, weight {weight.shape} "
            f"must have {rank + 2}, and groups={groups} must be positive"
        )
    if 0 in x.shape[-rank - 1 :] or 0 in weight.shape:
        raise Unspecified(
            f"only the batch axis may be empty, got x {x.shape} and weight {weight.shape}"
        )
    return reshape_tensor(x, (1, *x.shape)[-rank - 2 :])


def _match_input_rank(x: Tensor, output: OutputTensor) -> FormulaResult:
    """Return `output` without its batch axis, if `x` has none."""
    return FormulaResult([replace(output, shape=output.shape[-len(x.shape) :])])


def conv(
    rank: int,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    stride: Sizes = 1,
    padding: Annotated[Any, COUPLED, ArgumentKind.SIZE] = 0,
    dilation: Sizes = 1,
    groups: Groups = 1,
) -> FormulaResult:
    """Return bias + Σ weight[o, c, k] · x[c, i · stride − padding + k · dilation], per group."""
    batched = _add_batch_axis(rank, x, weight, groups)
    strides, dilations = expand_to_axes(rank, stride, 1), expand_to_axes(rank, dilation, 1)
    spans = [d * (k - 1) for d, k in zip(dilations, weight.shape[2:], strict=True)]
    if padding == "same" and max(strides) > 1:
        raise Invalid(f"padding='same' needs a stride of 1, got stride={stride}")
    if padding == "same":
        paddings = spans
    else:
        paddings = [2 * p for p in expand_to_axes(rank, 0 if padding == "valid" else padding, 0)]
    taps = []
    for axis, (n, total_padding) in enumerate(zip(x.shape[-rank:], paddings, strict=True)):
        if n + total_padding <= spans[axis]:
            raise Invalid(
                f"weight {weight.shape} with dilation={dilation} is larger than x {x.shape} with "
                f"padding={padding!r}"
            )
        window_count = (n + total_padding - spans[axis] - 1) // strides[axis] + 1
        taps.append(
            _get_tap_indices(
                window_count,
                weight.shape[2 + axis],
                strides[axis],
                total_padding // 2,
                dilations[axis],
            )
        )
    is_dense = max(*strides, *dilations) == 1
    return _match_input_rank(x, _cross_correlate(batched, weight, bias, groups, taps, is_dense))


def conv_transpose(
    rank: int,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: PerAxis = 0,
    groups: Groups = 1,
    dilation: Sizes = 1,
) -> FormulaResult:
    """Add x[c, i] · weight[c, o, k] to bias at index i · stride − padding + k · dilation."""
    batched = _add_batch_axis(rank, x, weight, groups)
    (channels, group_width, *kernel), taps = weight.shape, []
    if channels % groups:
        raise Invalid(f"groups={groups} must divide the {channels} input channels of weight")
    parameters = (stride, 1), (dilation, 1), (padding, 0), (output_padding, 0)
    strides, dilations, *paddings = (expand_to_axes(rank, *parameter) for parameter in parameters)
    for n, k, s, d, p, extra in zip(
        x.shape[-rank:], kernel, strides, dilations, *paddings, strict=True
    ):
        output_extent = (n - 1) * s - 2 * p + d * (k - 1) + extra + 1
        if output_extent < 1 or extra >= max(s, d):
            raise Unspecified(
                f"output extent {output_extent} must be positive, and output_padding={extra} less "
                f"than stride={s} or dilation={d}"
            )
        upsampled_indices = _get_tap_indices(output_extent, k, 1, -p, -d)
        taps.append(np.where(upsampled_indices % s, -1, upsampled_indices // s))
    by_group = reshape_tensor(weight, (groups, channels // groups, group_width, prod(kernel)))
    swapped = reshape_tensor(
        permute_tensor(by_group, (0, 2, 1, 3)), (groups * group_width, by_group.shape[1], *kernel)
    )
    is_dense = max(*strides, *dilations) == 1
    return _match_input_rank(x, _cross_correlate(batched, swapped, bias, groups, taps, is_dense))


for _formula in (conv, conv_transpose):
    register_for_each_rank(
        convolution_op,
        _formula,
        REAL_FLOATING,
        dialects=TORCH,
        uses_matmul=True,
        call_count_factor=0.4,
    )


@convolution_op(FLOATING, dialects=TORCH, call_count_factor=0.3)
def col2im(
    x: Tensor,
    *,
    output_size: PerAxis,
    kernel_size: Sizes,
    dilation: Sizes = 1,
    padding: Sizes = 0,
    stride: Sizes = 1,
) -> FormulaResult:
    """Return the image that is the sum of the columns of x, each placed at its window."""
    parameters = (output_size, 1), (kernel_size, 1), (stride, 1), (padding, 0), (dilation, 1)
    spatial, kernel, *others = (expand_to_axes(2, *parameter) for parameter in parameters)
    taps = [
        _get_tap_indices((n + 2 * p - d * (k - 1) - 1) // s + 1, k, s, p, d)
        for n, k, s, p, d in zip(spatial, kernel, *others, strict=True)
    ]
    window_count = prod(map(len, taps))
    if (
        len(x.shape) not in (2, 3)
        or x.shape[-2] % prod(kernel)
        or not 0 < window_count == x.shape[-1]
    ):
        raise Invalid(
            f"x {x.shape} must be 2-d or 3-d, with a multiple of {prod(kernel)} rows for "
            f"kernel_size={kernel} and one column for each of {window_count} windows"
        )
    if not x.shape[-2]:
        raise Unspecified(f"only the batch axis of x may be empty, got shape {x.shape}")
    shape = (*x.shape[:-2], x.shape[-2] // prod(kernel), *spatial)
    window_offsets = _get_window_offsets(spatial, taps).T
    targets = np.add.outer(np.arange(prod(shape[:-2])) * prod(spatial), window_offsets).reshape(-1)
    in_bounds = np.resize(window_offsets >= 0, targets.shape)
    unpadded = Tensor((int(in_bounds.sum()),), x.scalars, x.codes[in_bounds])
    image = make_filled_tensor(shape, to_scalar(0))
    return FormulaResult(
        [scatter_elements(image, targets[in_bounds], unpadded, lambda _, new: total(new))]
    )
