"""GeGLU with the tanh approximation, on a packed gate and up projection."""

import math

import torch
import torch.nn.functional as F

from .. import tiles
from ..corpus import Family
from ..probes import Probe, resize


def reference(packed):
    gate, up = packed.unflatten(-1, (2, packed.shape[-1] // 2)).unbind(-2)
    return F.gelu(gate, approximate="tanh") * up


def draw_inputs(sampler, tokens=12, hidden=384):
    return (sampler.draw_data(tokens, 2 * hidden),)


class GeGLU(tiles.FusedKernel):
    coefficient = math.sqrt(2 / math.pi)
    rounds_activation = False

    def load_halves(self, packed):
        return packed.float().tensor_split(2, -1)

    def compute_cdf(self, inner):
        return 0.5 * (1 + torch.tanh(inner))

    def compute_inner(self, gate):
        return self.coefficient * (gate + 0.044715 * gate * gate * gate)

    def forward(self, packed):
        gate, up = self.load_halves(packed)
        activation = gate * self.compute_cdf(self.compute_inner(gate))
        if self.rounds_activation:
            activation = activation.to(packed.dtype).float()
        return (activation * up).to(packed.dtype), ()

    def backward(self, inputs, saved, cotangent):
        (gate, up), cotangent = self.load_halves(inputs[0]), cotangent.float()
        cdf = self.compute_cdf(self.compute_inner(gate))
        slope = self.coefficient * (1 + 3 * 0.044715 * gate * gate)
        derivative = cdf + 2 * gate * cdf * (1 - cdf) * slope
        return (torch.cat([cotangent * up * derivative, cotangent * gate * cdf], -1),)


class SigmoidGeGLU(GeGLU):
    def compute_cdf(self, inner):
        return 1 / (1 + self.exp(-2 * inner))


class HornerGeGLU(GeGLU):
    def compute_inner(self, gate):
        return gate * (self.coefficient + self.coefficient * 0.044715 * (gate * gate))


FAMILY = Family(reference, draw_inputs)
FAMILY.add_correct(
    tanh=GeGLU(),
    rounded_activation=GeGLU(rounds_activation=True),
    sigmoid=SigmoidGeGLU(),
    sigmoid_exp2=SigmoidGeGLU(exp=tiles.exp_by_exp2, rounds_activation=True),
    horner=HornerGeGLU(),
)


@FAMILY.add_faulty("tails", "float16", resize(hidden=100))
class VectorRemainderNotStored(GeGLU):
    def forward(self, packed):
        y, saved = super().forward(packed)
        y[:, max(y.shape[1] // 8, 1) * 8 :] = 0
        return y, saved


@FAMILY.add_faulty("layouts", "bfloat16", Probe(layout="offset"))
class PointerAssumedAligned(GeGLU):
    def load_halves(self, packed):
        offset = packed.storage_offset() // 8 * 8
        return super().load_halves(tiles.read_memory(packed, packed.stride(), offset))


@FAMILY.add_faulty("range", "float16", Probe(scale=5))
class TanhFromOverflowingExp(GeGLU):
    def compute_cdf(self, inner):
        growth = torch.exp(2 * inner)
        return 0.5 * (1 + (growth - 1) / (growth + 1))


@FAMILY.add_faulty("numerics", "float32")
class CoefficientHasThreeDigits(GeGLU):
    coefficient = 0.798
