"""SwiGLU: silu(gate) * up."""

import torch
import torch.nn.functional as F

from .. import tiles
from ..corpus import Family
from ..probes import Probe


def reference(gate, up):
    return F.silu(gate) * up


def draw_inputs(sampler, tokens=16, hidden=768):
    return sampler.draw_data(tokens, hidden), sampler.draw_data(tokens, hidden)


class SwiGLU(tiles.FusedKernel):
    rounds_activation = False

    def load_operands(self, gate, up):
        return gate.float(), up.float()

    def compute_sigmoid(self, x):
        return 1 / (1 + self.exp(-x))

    def forward(self, gate, up):
        dtype, (gate, up) = gate.dtype, self.load_operands(gate, up)
        activation = gate * self.compute_sigmoid(gate)
        if self.rounds_activation:
            activation = activation.to(dtype).float()
        return (activation * up).to(dtype), ()

    def backward(self, inputs, saved, cotangent):
        (gate, up), cotangent = self.load_operands(*inputs), cotangent.float()
        sigmoid = self.compute_sigmoid(gate)
        activation = gate * sigmoid
        return cotangent * up * (activation * (1 - sigmoid) + sigmoid), cotangent * activation


class BranchingSwiGLU(SwiGLU):
    def compute_sigmoid(self, x):
        decay = self.exp(-x.abs())
        return torch.where(x >= 0, 1.0, decay) / (1 + decay)


FAMILY = Family(reference, draw_inputs)
FAMILY.add_correct(
    float32_upcast=SwiGLU(),
    rounded_activation=SwiGLU(rounds_activation=True),
    exp2=SwiGLU(exp=tiles.exp_by_exp2),
    branching_sigmoid=BranchingSwiGLU(),
    branching_exp2_rounded=BranchingSwiGLU(exp=tiles.exp_by_exp2, rounds_activation=True),
)


@FAMILY.add_faulty("layouts", "bfloat16", Probe(layout="padded", layout_index=1))
class UpUsesGateStrides(SwiGLU):
    def load_operands(self, gate, up):
        return gate.float(), tiles.read_memory(up.expand_as(gate), gate.stride()).float()


@FAMILY.add_faulty("range", "bfloat16", Probe(scale=50))
class SigmoidOverflows(SwiGLU):
    def compute_sigmoid(self, x):
        return torch.exp(x) / (1 + torch.exp(x))


@FAMILY.add_faulty("small_outputs", "float32", Probe(scale=5, elementwise=True))
class NegativeGateSaturatesToZero(SwiGLU):
    def compute_sigmoid(self, x):
        return torch.sigmoid(x).masked_fill(x < -10, 0.0)


@FAMILY.add_faulty("side_effects", "float16")
class BackwardOverwritesInputs(SwiGLU):
    def backward(self, inputs, saved, cotangent):
        gradients = super().backward(inputs, saved, cotangent)
        for tensor, gradient in zip(inputs, gradients, strict=True):
            tiles.write_memory(tensor, gradient)
        return gradients
