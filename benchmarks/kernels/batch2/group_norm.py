"""GroupNorm over (batch, channels, length)."""

import math

import torch

from .. import tiles
from ..corpus import Family
from ..probes import Probe, resize


def reference(x, weight, bias, group_count):
    # Not F.group_norm, whose weight gradient is NaN instead of 0 when length is 0.
    groups = tiles.upcast(x).unflatten(1, (group_count, x.shape[1] // group_count))
    centered = groups - groups.mean((2, 3), keepdim=True)
    normalized = centered * torch.rsqrt(centered.square().mean((2, 3), keepdim=True) + 1e-5)
    return (normalized.flatten(1, 2) * weight[:, None] + bias[:, None]).to(x.dtype)


def draw_inputs(sampler, batch=3, group_channels=4, length=128):
    channels = 2 * group_channels
    weight = sampler.draw_parameter(channels, mean=1, std=0.1)
    bias = sampler.draw_parameter(channels, std=0.1)
    return sampler.draw_data(batch, channels, length), weight, bias, 2


def gather_groups(x, group_count):
    return x.float().reshape(len(x), group_count, math.prod(x.shape[1:]) // group_count)


class GroupNorm(tiles.FusedKernel):
    welford_block = None

    def compute_moments(self, x):
        if self.welford_block:
            return tiles.compute_welford_moments(x, self.welford_block)
        mean = self.reduce(x) / x.shape[-1]
        return mean, self.reduce((x - mean) ** 2) / x.shape[-1]

    def forward(self, x, weight, bias, group_count):
        groups = gather_groups(x, group_count)
        mean, variance = self.compute_moments(groups)
        rstd = torch.rsqrt(variance + 1e-5)
        normalized = ((groups - mean) * rstd).reshape(x.shape)
        y = normalized * weight.float()[:, None] + bias.float()[:, None]
        return y.to(x.dtype), (normalized, rstd)

    def backward(self, inputs, saved, cotangent):
        (x, weight, _, group_count), (normalized, rstd) = inputs, saved
        cotangent, groups = cotangent.float(), gather_groups(normalized, group_count)
        scaled = gather_groups(cotangent * weight.float()[:, None], group_count)
        correction = groups * self.reduce(scaled * groups) + self.reduce(scaled)
        return (
            (rstd * (scaled - correction / groups.shape[-1])).reshape(x.shape),
            self.reduce(cotangent * normalized).sum((0, 2)),
            self.reduce(cotangent).sum((0, 2)),
        )


FAMILY = Family(reference, draw_inputs)
FAMILY.add_correct(
    two_pass=GroupNorm(),
    blocked=GroupNorm(reduce=tiles.sum_blocks),
    butterfly=GroupNorm(reduce=tiles.sum_butterfly),
    welford=GroupNorm(welford_block=128),
    welford_short_blocks=GroupNorm(welford_block=8, reduce=tiles.sum_lanes),
)


@FAMILY.add_faulty("tails", "float16", resize(length=65))
class PartialBlockHasFullWeight(GroupNorm):
    def compute_moments(self, x):
        blocks = x.split(256, -1)
        mean = sum(block.mean(-1, keepdim=True) for block in blocks) / len(blocks)
        return mean, self.reduce((x - mean) ** 2) / x.shape[-1]


@FAMILY.add_faulty("layouts", "float32", Probe(layout="transposed"))
class OutputInheritsStridesButIsWrittenFlat(GroupNorm):
    def forward(self, x, weight, bias, group_count):
        y, saved = super().forward(x, weight, bias, group_count)
        return y.contiguous().as_strided(x.shape, torch.empty_like(x).stride()), saved


@FAMILY.add_faulty("degenerate", "float32", resize(length=1))
class UnitLengthPathUsesOneGroup(GroupNorm):
    def forward(self, x, weight, bias, group_count):
        return super().forward(x, weight, bias, 1 if x.shape[2] == 1 else group_count)


@FAMILY.add_faulty("numerics", "bfloat16", resize(group_channels=2, length=2))
class UnbiasedVariance(GroupNorm):
    def compute_moments(self, x):
        mean, variance = super().compute_moments(x)
        return mean, variance * (x.shape[-1] / max(x.shape[-1] - 1, 1))
