"""Residual add and Gemma-style RMSNorm, with two outputs and a float32 weight."""

import torch

from .. import tiles
from ..corpus import Family
from ..probes import Probe, resize


def reference(x, residual, weight, eps):
    summed = x + residual
    hidden = tiles.upcast(summed)
    hidden = hidden * torch.rsqrt(hidden.pow(2).mean(-1, keepdim=True) + eps)
    return (hidden * (1 + weight)).to(x.dtype), summed


def draw_inputs(sampler, tokens=20, hidden=512):
    x, residual = sampler.draw_data(tokens, hidden), sampler.draw_data(tokens, hidden)
    return x, residual, sampler.draw_parameter(hidden, std=0.1).float(), 1e-6


class AddRMSNorm(tiles.FusedKernel):
    rounds_sum = True

    def add_residual(self, x, residual):
        summed = x.float() + residual.float()
        return summed.to(x.dtype).float() if self.rounds_sum else summed

    def compute_rstd(self, summed, eps):
        return torch.rsqrt(self.reduce(summed * summed) / summed.shape[-1] + eps)

    def forward(self, x, residual, weight, eps):
        summed = self.add_residual(x, residual)
        rstd = self.compute_rstd(summed, eps)
        normalized = summed * rstd
        y = normalized * (1 + weight.float())
        return (y.to(x.dtype), summed.to(x.dtype)), (normalized, rstd)

    def backward(self, inputs, saved, cotangent, sum_cotangent):
        (normalized, rstd), cotangent = saved, cotangent.float()
        scaled = cotangent * (1 + inputs[2].float())
        projection = self.reduce(scaled * normalized) / scaled.shape[-1]
        gradient = rstd * (scaled - normalized * projection) + sum_cotangent.float()
        return gradient, gradient.clone(), self.reduce((cotangent * normalized).T)[:, 0]


FAMILY = Family(reference, draw_inputs)
FAMILY.add_correct(
    rounded_sum=AddRMSNorm(),
    float32_sum=AddRMSNorm(rounds_sum=False),
    blocked=AddRMSNorm(reduce=tiles.sum_blocks),
    lane_accumulators=AddRMSNorm(reduce=tiles.sum_lanes, rounds_sum=False),
    atomic=AddRMSNorm(reduce=tiles.sum_atomic),
)


@FAMILY.add_faulty("tails", "bfloat16", resize(tokens=4, hidden=7168))
class BlockSizeCappedWithoutLoop(AddRMSNorm):
    def compute_rstd(self, summed, eps):
        squares = self.reduce(summed[:, :4096] ** 2)
        return torch.rsqrt(squares / summed.shape[-1] + eps)


@FAMILY.add_faulty("layouts", "float16", Probe(layout="padded", layout_index=1))
class ResidualRowStrideAssumed(AddRMSNorm):
    def add_residual(self, x, residual):
        strides = residual.shape[1], residual.stride(1)
        return super().add_residual(x, tiles.read_memory(residual, strides))


@FAMILY.add_faulty("numerics", "float16", Probe(scale=1e-3))
class EpsilonHardCoded(AddRMSNorm):
    def compute_rstd(self, summed, eps):
        return super().compute_rstd(summed, 1e-5)


@FAMILY.add_faulty("side_effects", "bfloat16")
class ResidualUpdatedInPlace(AddRMSNorm):
    def forward(self, x, residual, weight, eps):
        outputs, saved = super().forward(x, residual, weight, eps)
        tiles.write_memory(residual, outputs[1])
        return outputs, saved


@FAMILY.add_faulty("gradients", "bfloat16")
class SecondCotangentIgnored(AddRMSNorm):
    def backward(self, inputs, saved, cotangent, sum_cotangent):
        return super().backward(inputs, saved, cotangent, torch.zeros_like(sum_cotangent))
