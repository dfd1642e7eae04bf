"""Torch imitations of what GPU kernels are built from: tiles, pointer loads and reductions."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

LOG2_E = math.log2(math.e)
MAX_TILE_COUNT = 16


def next_power_of_2(size: int) -> int:
    return 1 << max(size - 1, 0).bit_length()


def split_tiles(size: int, block: int) -> list[slice]:
    """Cover `size` with tiles of `block`, or larger ones to stay within `MAX_TILE_COUNT`."""
    block = max(block, next_power_of_2(-(-size // MAX_TILE_COUNT)))
    return [slice(start, min(start + block, size)) for start in range(0, size, block)]


def pad_columns(x: Tensor, block: int, other: float = 0.0) -> Tensor:
    """Pad the last axis to a multiple of `block`, like a masked load with `other`."""
    return torch.cat([x, x.new_full((*x.shape[:-1], -x.shape[-1] % block), other)], -1)


def flatten_rows(x: Tensor) -> Tensor:
    return x.reshape(math.prod(x.shape[:-1]), x.shape[-1])


def upcast(x: Tensor) -> Tensor:
    """Return `x.float()`, except that float64 is kept."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


def read_memory(
    x: Tensor, strides: Sequence[int] | None = None, offset: int | None = None
) -> Tensor:
    """Load `x.shape` elements through a raw pointer, by default with contiguous strides.

    An address past the end of the storage wraps around, in place of reading foreign memory.
    """
    if strides is None:
        strides = [math.prod(x.shape[axis + 1 :]) for axis in range(x.ndim)]
    offset = x.storage_offset() if offset is None else offset
    if x.numel() == 0 or (tuple(strides) == x.stride() and offset == x.storage_offset()):
        return x
    memory = x.as_strided((x.untyped_storage().nbytes() // x.element_size(),), (1,), 0)
    addresses = torch.tensor(offset, device=x.device)
    for size, stride in zip(x.shape, strides, strict=True):
        addresses = addresses[..., None] + torch.arange(size, device=x.device) * stride
    return memory[addresses % len(memory)]


def write_memory(destination: Tensor, values: Tensor) -> None:
    """Store through a raw pointer, which autograd's version counter does not see."""
    unique = tuple(slice(None if stride else 1) for stride in destination.stride())
    destination.data[unique].copy_(values[unique])


def exp_by_exp2(x: Tensor) -> Tensor:
    """Return exp(x) as Triton computes it."""
    return torch.exp2(x * LOG2_E)


# Each reduction runs over the last axis and keeps it.


def sum_tree(x: Tensor) -> Tensor:
    return x.sum(-1, keepdim=True)


def sum_blocks(x: Tensor) -> Tensor:
    """Reduce each block, and accumulate the results sequentially."""
    total = x.new_zeros(*x.shape[:-1], 1)
    for tile in split_tiles(x.shape[-1], 64):
        total = total + sum_tree(x[..., tile])
    return total


def sum_butterfly(x: Tensor) -> Tensor:
    """Add the two halves repeatedly, like warp shuffles."""
    if x.shape[-1] == 0:
        return sum_tree(x)
    x = pad_columns(x, next_power_of_2(x.shape[-1]))
    while x.shape[-1] > 1:
        x = torch.add(*x.chunk(2, -1))
    return x


def sum_lanes(x: Tensor) -> Tensor:
    """Accumulate sequentially in each lane, then reduce across the lanes."""
    tiles = split_tiles(x.shape[-1], 32)
    lane_count = tiles[0].stop if tiles else 1
    lanes = x.new_zeros(*x.shape[:-1], lane_count)
    for tile in tiles:
        lanes = lanes + pad_columns(x[..., tile], lane_count)
    return sum_butterfly(lanes)


def sum_atomic(x: Tensor) -> Tensor:
    """Accumulate interleaved partial sums out of order, like atomic additions."""
    return sum(sum_tree(x[..., start::7]) for start in (3, 0, 6, 1, 5, 2, 4))


def compute_welford_moments(x: Tensor, block: int = 64) -> tuple[Tensor, Tensor]:
    """Return the mean and the biased variance, merging blocks by Chan's formula."""
    mean = squares = x.new_zeros(*x.shape[:-1], 1)
    for tile in split_tiles(x.shape[-1], block):
        tile_mean = x[..., tile].mean(-1, keepdim=True)
        delta, fraction = tile_mean - mean, (tile.stop - tile.start) / tile.stop
        squares = squares + sum_tree((x[..., tile] - tile_mean) ** 2)
        squares = squares + delta * delta * (tile.start * fraction)
        mean = mean + delta * fraction
    return mean, squares / x.shape[-1]


def replace_infinite_maximum(maximum: Tensor) -> Tensor:
    """Return 0 where all values so far are masked, so that -inf - -inf does not occur."""
    return maximum.masked_fill(maximum == -math.inf, 0.0)


def compute_softmax_statistics(
    x: Tensor,
    block: int,
    exp: Callable[[Tensor], Tensor] = torch.exp,
    reduce: Callable[[Tensor], Tensor] = sum_tree,
    initial_maximum: float = -math.inf,
) -> tuple[Tensor, Tensor]:
    """Return the maximum and sum(exp(x - maximum)) by the online softmax recurrence."""
    maximum = x.new_full((*x.shape[:-1], 1), initial_maximum)
    total = torch.zeros_like(maximum)
    for tile in split_tiles(x.shape[-1], block):
        new_maximum = torch.maximum(maximum, x[..., tile].amax(-1, keepdim=True))
        shift = replace_infinite_maximum(new_maximum)
        total = total * exp(maximum - shift) + reduce(exp(x[..., tile] - shift))
        maximum = new_maximum
    return maximum, total


def multiply_tiles(a: Tensor, b: Tensor, block: int = 64, split_count: int = 1) -> Tensor:
    """Return `a @ b` in float32, tiled over K, with `split_count` accumulators (split-K)."""
    accumulators = [a.new_zeros(*a.shape[:-1], b.shape[-1], dtype=torch.float32)] * split_count
    for index, tile in enumerate(split_tiles(a.shape[-1], block)):
        product = a[..., tile].float() @ b[..., tile, :].float()
        accumulators[index % split_count] = accumulators[index % split_count] + product
    return sum(accumulators)


def compute_normal_cdf(x: Tensor) -> Tensor:
    return 0.5 * (1 + torch.erf(x * math.sqrt(0.5)))


def compute_gelu_derivative(x: Tensor) -> Tensor:
    return compute_normal_cdf(x) + x * torch.exp(-0.5 * x * x) / math.sqrt(2 * math.pi)


def shift_right(x: Tensor, distance: int, fill: float = 0.0) -> Tensor:
    return F.pad(x, (distance, 0), value=fill)[..., : x.shape[-1]]


class FusedKernel:
    """A callable with a custom backward pass. Keywords override its class attributes.

    `forward(*inputs)` returns the output and a tuple of tensors to save.
    `backward(inputs, saved, *cotangents)` returns the gradients of the leading inputs.
    """

    reduce = staticmethod(sum_tree)
    exp = staticmethod(torch.exp)

    def __init__(self, **options: Any) -> None:
        for name, value in options.items():
            if not hasattr(self, name):
                raise TypeError(f"{type(self).__name__} has no option {name!r}")
            setattr(self, name, value)

    def __call__(self, *inputs: Any) -> Any:
        return Launch.apply(self, *inputs)


class Launch(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, kernel: Any, *inputs: Any) -> Any:
        output, saved = kernel.forward(*inputs)
        ctx.kernel = kernel
        ctx.constants = [None if torch.is_tensor(value) else value for value in inputs]
        ctx.save_for_backward(*(x if torch.is_tensor(x) else None for x in inputs), *saved)
        return output

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor) -> tuple[Tensor | None, ...]:
        tensors, count = ctx.saved_tensors, len(ctx.constants)
        inputs = [
            constant if tensor is None else tensor
            for tensor, constant in zip(tensors[:count], ctx.constants, strict=True)
        ]
        gradients = ctx.kernel.backward(inputs, tensors[count:], *cotangents)
        return None, *gradients, *[None] * (count - len(gradients))
