"""Seeded inputs with chosen sizes, scale, offset and memory layout."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

LAYOUTS = ("transposed", "permuted", "strided", "padded", "offset", "expanded")


@dataclass(frozen=True)
class Probe:
    """How an input differs from its family's example. `Probe()` is the example itself."""

    sizes: Mapping[str, int] = field(default_factory=dict)
    scale: float = 1.0
    offset: float = 0.0
    layout: str = "contiguous"
    layout_index: int | None = None  # The one input that takes `layout`; None means all.
    cotangent_layout: str = "contiguous"
    cotangent_scale: float = 1.0
    edit: Callable[..., Any] | None = None  # Modifies the inputs in place.
    elementwise: bool = False  # Errors are relative to each element, not to the largest.


def resize(**sizes: int) -> Probe:
    return Probe(sizes)


class Sampler:
    """Draws on the CPU, so that every device gets the same values."""

    def __init__(self, probe: Probe, dtype: torch.dtype, device: str, seed: int) -> None:
        self.probe, self.dtype, self.device = probe, dtype, device
        self.generator = torch.Generator().manual_seed(seed)

    def draw_parameter(self, *shape: int, mean: float = 0.0, std: float = 1.0) -> Tensor:
        """Return normal values that the probe's scale and offset do not affect."""
        values = torch.randn(shape, generator=self.generator) * std + mean
        return values.to(self.device, self.dtype)

    def draw_data(self, *shape: int) -> Tensor:
        return self.draw_parameter(*shape, mean=self.probe.offset, std=self.probe.scale)

    def draw_indices(self, limit: int, *shape: int) -> Tensor:
        return torch.randint(limit, shape, generator=self.generator).to(self.device)


def apply_layout(x: Tensor, layout: str) -> Tensor:
    """Return `x` in `layout`. Only "expanded" changes the values: it repeats `x[0]`."""
    if layout == "contiguous" or x.ndim == 0 or x.numel() == 0:
        return x
    if layout == "expanded":
        return x[:1].clone().expand(x.shape)
    if layout in ("transposed", "permuted"):
        axes = (-1, -2) if layout == "transposed" else (0, 1)
        return x.transpose(*axes).contiguous().transpose(*axes) if x.ndim > 1 else x
    *leading, width = x.shape
    if layout == "offset":
        return x.new_zeros(x.numel() + 3)[3:].view(x.shape).copy_(x)
    columns = {"strided": slice(0, 2 * width, 2), "padded": slice(0, width)}[layout]
    return x.new_zeros(*leading, 2 * width)[..., columns].copy_(x)
