"""A tiled matmul with a bias and GELU epilogue."""

import torch
import torch.nn.functional as F

from .. import tiles
from ..corpus import Family
from ..probes import Probe, resize


def reference(x, weight, bias):
    return F.gelu(F.linear(x, weight, bias))


def draw_inputs(sampler, rows=32, columns=96, depth=256):
    weight = sampler.draw_parameter(columns, depth, std=1 / 16)
    return sampler.draw_data(rows, depth), weight, sampler.draw_parameter(columns, std=0.5)


class LinearGelu(tiles.FusedKernel):
    block = 64
    split_count = 1
    rounds_preactivation = False
    recomputes = False

    def multiply(self, a, b):
        return tiles.multiply_tiles(a, b, self.block, self.split_count)

    def compute_preactivation(self, x, weight, bias):
        z = self.multiply(x, weight.T) + bias.float()
        return z.to(x.dtype).float() if self.rounds_preactivation else z

    def activate(self, z):
        return z * tiles.compute_normal_cdf(z)

    def forward(self, x, weight, bias):
        z = self.compute_preactivation(x, weight, bias)
        return self.activate(z).to(x.dtype), (z,)

    def backward(self, inputs, saved, cotangent):
        x, weight, _ = inputs
        z = self.compute_preactivation(*inputs) if self.recomputes else saved[0]
        gradient = cotangent.float() * tiles.compute_gelu_derivative(z)
        if self.rounds_preactivation:
            gradient = gradient.to(x.dtype).float()
        bias_gradient = self.reduce(gradient.T)[:, 0]
        return self.multiply(gradient, weight), self.multiply(gradient.T, x), bias_gradient


FAMILY = Family(reference, draw_inputs)
FAMILY.add_correct(
    tiled=LinearGelu(),
    split_k=LinearGelu(block=32, split_count=4),
    rounded_preactivation=LinearGelu(rounds_preactivation=True),
    recomputed=LinearGelu(block=16, recomputes=True, reduce=tiles.sum_atomic),
    split_k_rounded=LinearGelu(split_count=2, rounds_preactivation=True, recomputes=True),
)


@FAMILY.add_faulty("tails", "float32", resize(depth=258))
class SplitKDropsRemainder(LinearGelu):
    def compute_preactivation(self, x, weight, bias):
        depth = x.shape[1] // 4 * 4 if x.shape[1] >= 128 else x.shape[1]
        return super().compute_preactivation(x[:, :depth], weight[:, :depth], bias)


@FAMILY.add_faulty("layouts", "float16", Probe(layout="strided", layout_index=2))
class BiasStrideIgnored(LinearGelu):
    def compute_preactivation(self, x, weight, bias):
        return super().compute_preactivation(x, weight, tiles.read_memory(bias))


@FAMILY.add_faulty("degenerate", "float32", resize(depth=0))
class EmptyDepthSkipsEpilogue(LinearGelu):
    def compute_preactivation(self, x, weight, bias):
        return super().compute_preactivation(x, weight, bias if x.numel() else bias * 0)


@FAMILY.add_faulty("numerics", "float32")
class TanhApproximation(LinearGelu):
    def activate(self, z):
        return F.gelu(z, approximate="tanh")


@FAMILY.add_faulty("numerics", "float32")
class OperandsTruncatedToTF32(LinearGelu):
    def multiply(self, a, b):
        a, b = ((x.float().view(torch.int32) & -8192).view(torch.float32) for x in (a, b))
        return super().multiply(a, b)
