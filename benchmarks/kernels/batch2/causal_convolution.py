"""Depthwise causal convolution followed by SiLU, as in Mamba."""

import torch
import torch.nn.functional as F

from .. import tiles
from ..corpus import Family
from ..probes import Probe, resize


def reference(x, weight, bias):
    padded = F.pad(x, (weight.shape[1] - 1, 0))
    return F.silu(F.conv1d(padded, weight[:, None], bias, groups=len(weight)))


def draw_inputs(sampler, batch=2, channels=16, width=4, seq=96):
    weight = sampler.draw_parameter(channels, width, std=0.5)
    return sampler.draw_data(batch, channels, seq), weight, sampler.draw_parameter(channels)


class CausalConvolution(tiles.FusedKernel):
    rounds_preactivation = False
    recomputes = False

    def load_windows(self, x, width):
        return F.pad(x.float(), (width, 0)).unfold(-1, width, 1)[:, :, 1:]

    def load_weight(self, weight):
        return weight.float()[:, None]

    def compute_preactivation(self, x, weight, bias):
        products = self.load_windows(x, weight.shape[1]) * self.load_weight(weight)
        z = self.reduce(products)[..., 0] + bias.float()[:, None]
        return z.to(x.dtype).float() if self.rounds_preactivation else z

    def forward(self, x, weight, bias):
        z = self.compute_preactivation(x, weight, bias)
        return (z / (1 + self.exp(-z))).to(x.dtype), (z,)

    def backward(self, inputs, saved, cotangent):
        x, weight, _ = inputs
        z = self.compute_preactivation(*inputs) if self.recomputes else saved[0]
        sigmoid, width = 1 / (1 + self.exp(-z)), weight.shape[1]
        gradient = cotangent.float() * sigmoid * (1 + z * (1 - sigmoid))
        products = self.load_windows(gradient.flip(-1), width) * self.load_weight(weight)
        return (
            self.reduce(products)[..., 0].flip(-1),
            (self.load_windows(x, width) * gradient[..., None]).sum((0, 2)),
            self.reduce(gradient).sum((0, 2)),
        )


FAMILY = Family(reference, draw_inputs)
FAMILY.add_correct(
    float32_accumulator=CausalConvolution(),
    rounded_preactivation=CausalConvolution(rounds_preactivation=True),
    recomputed=CausalConvolution(recomputes=True, reduce=tiles.sum_butterfly),
    exp2=CausalConvolution(exp=tiles.exp_by_exp2, reduce=tiles.sum_atomic),
)


@FAMILY.add_faulty("tails", "bfloat16", resize(seq=300))
class HaloMissingBetweenChunks(CausalConvolution):
    def load_windows(self, x, width):
        load_chunk = super().load_windows
        return torch.cat([load_chunk(chunk, width) for chunk in x.split(256, -1)], 2)


@FAMILY.add_faulty("layouts", "float16", Probe(layout="transposed", layout_index=1))
class WeightAssumedContiguous(CausalConvolution):
    def load_weight(self, weight):
        return super().load_weight(tiles.read_memory(weight))


@FAMILY.add_faulty("degenerate", "float32", resize(seq=1))
class SingleStepUsesFirstTap(CausalConvolution):
    def compute_preactivation(self, x, weight, bias):
        return super().compute_preactivation(x, weight[:, :1] if x.shape[2] == 1 else weight, bias)


@FAMILY.add_faulty("side_effects", "float16")
class PackedWeightCachedByShape(CausalConvolution):
    packed = None

    def load_weight(self, weight):
        if self.packed is None or self.packed.shape != weight.shape:
            self.packed = weight.detach().clone()
        return super().load_weight(self.packed)
