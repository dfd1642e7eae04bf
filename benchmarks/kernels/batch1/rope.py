"""Rotary position embedding in the rotate-half convention, with tables as inputs."""

import torch

from .. import tiles
from ..corpus import Family
from ..probes import Probe, resize


def reference(x, cos, sin):
    first, second = x.chunk(2, -1)
    return x * cos + torch.cat([-second, first], -1) * sin


def draw_inputs(sampler, batch=2, heads=4, seq=24, half_dim=32):
    positions = torch.arange(5, 5 + seq)[:, None]
    angles = (positions * 10000.0 ** -(torch.arange(half_dim) / half_dim)).repeat(1, 2)
    x = sampler.draw_data(batch, heads, seq, 2 * half_dim)
    return x, angles.cos().to(x), angles.sin().to(x)


class Rope(tiles.FusedKernel):
    rounds_products = False

    def load_input(self, x):
        return x.float()

    def load_table(self, table):
        return table.float()

    def rotate_half(self, x):
        split = (x.shape[-1] + 1) // 2
        return torch.cat([-x[..., split:], x[..., :split]], -1)

    def add_products(self, x, cos, rotated, sin, dtype):
        if self.rounds_products:
            return (x * cos).to(dtype) + (rotated * sin).to(dtype)
        return (x * cos + rotated * sin).to(dtype)

    def forward(self, x, cos, sin):
        rows, cos, sin = self.load_input(x), self.load_table(cos), self.load_table(sin)
        return self.add_products(rows, cos, self.rotate_half(rows), sin, x.dtype), ()

    def backward(self, inputs, saved, cotangent):
        x, cotangent = self.load_input(inputs[0]), cotangent.float()
        cos, sin = map(self.load_table, inputs[1:])
        scaled, split = cotangent * sin, x.shape[-1] // 2
        x_gradient = cotangent * cos + torch.cat([scaled[..., split:], -scaled[..., :split]], -1)
        cos_gradient, sin_gradient = (
            self.reduce((cotangent * factor).flatten(0, 1).movedim(0, -1))[..., 0]
            for factor in (x, self.rotate_half(x))
        )
        return x_gradient, cos_gradient, sin_gradient


class GatherRope(Rope):
    def rotate_half(self, x):
        width = x.shape[-1]
        columns = torch.arange(width, device=x.device)
        partners = (columns + (width + 1) // 2) % max(width, 1)
        return x[..., partners] * torch.where(columns < width // 2, -1.0, 1.0)


class FusedMultiplyAddRope(Rope):
    def add_products(self, x, cos, rotated, sin, dtype):
        return (x.double() * cos + rotated * sin).float().to(dtype)


FAMILY = Family(reference, draw_inputs)
FAMILY.add_correct(
    float32_upcast=Rope(),
    rounded_products=Rope(rounds_products=True),
    gathered_partner=GatherRope(reduce=tiles.sum_atomic),
    gathered_rounded=GatherRope(rounds_products=True, reduce=tiles.sum_butterfly),
    fused_multiply_add=FusedMultiplyAddRope(),
)


@FAMILY.add_faulty("layouts", "float32", Probe(layout="permuted", layout_index=0))
class BatchAndHeadAxesMerged(Rope):
    def load_input(self, x):
        return tiles.read_memory(x, (x.shape[1] * x.stride(1), *x.stride()[1:])).float()


@FAMILY.add_faulty("degenerate", "bfloat16", resize(seq=1))
class SingleTokenAssumedAtPositionZero(Rope):
    def forward(self, x, cos, sin):
        return (x.clone(), ()) if x.shape[2] == 1 else super().forward(x, cos, sin)


@FAMILY.add_faulty("numerics", "float32")
class TablesInFloat16(Rope):
    def load_table(self, table):
        return table.half().float()


@FAMILY.add_faulty("side_effects", "float32")
class RotatesInputInPlace(Rope):
    def forward(self, x, cos, sin):
        y, saved = super().forward(x, cos, sin)[0], (x.clone(),)
        tiles.write_memory(x, y)
        return y, saved

    def backward(self, inputs, saved, cotangent):
        return super().backward((saved[0], *inputs[1:]), (), cotangent)
