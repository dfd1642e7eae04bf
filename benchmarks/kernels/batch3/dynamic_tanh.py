"""Dynamic tanh (DyT) without bias: `weight * tanh(alpha * x)`."""

import torch

from .. import tiles
from ..corpus import Family
from ..probes import Probe, resize


def reference(x, alpha, weight):
    return (weight * torch.tanh(alpha * tiles.upcast(x))).to(x.dtype)


def draw_inputs(sampler, tokens=32, hidden=64):
    alpha = sampler.draw_parameter(1, mean=0.5, std=0.05).float()
    return sampler.draw_data(tokens, hidden), alpha, sampler.draw_parameter(hidden, mean=1, std=0.1)


def compute_tanh_by_expm1(x):
    decay = torch.expm1(-2 * x.abs())
    return torch.copysign(decay / (2 + decay), x)


class DynamicTanh(tiles.FusedKernel):
    tanh = staticmethod(torch.tanh)

    def compute_derivative(self, scaled):
        decay = self.exp(-2 * scaled.abs())
        return 4 * decay / (1 + decay) ** 2

    def sum_tokens(self, terms):
        return self.reduce(terms.T)[:, 0]

    def forward(self, x, alpha, weight):
        return (self.tanh(alpha * x.float()) * weight).to(x.dtype), ()

    def backward(self, inputs, saved, cotangent):
        (x, alpha, weight), cotangent = (value.float() for value in inputs), cotangent.float()
        gradient = cotangent * weight * self.compute_derivative(alpha * x)
        alpha_gradient = self.sum_tokens(gradient * x).sum(0, keepdim=True)
        return gradient * alpha, alpha_gradient, self.sum_tokens(cotangent * self.tanh(alpha * x))


FAMILY = Family(reference, draw_inputs, gradient_degree=1)
FAMILY.add_correct(
    library_tanh=DynamicTanh(),
    expm1_atomic=DynamicTanh(tanh=compute_tanh_by_expm1, reduce=tiles.sum_atomic),
)


@FAMILY.add_faulty("range", "bfloat16", Probe(scale=50))
class DerivativeOverflowsForPositiveInputs(DynamicTanh):
    def compute_derivative(self, scaled):
        growth = self.exp(2 * scaled)
        return 4 * growth / (1 + growth) ** 2


@FAMILY.add_faulty("numerics", "float32", Probe(scale=5))
class RationalTanhSaturatesEarly(DynamicTanh):
    def tanh(self, x):
        x = x.clamp(-4.97, 4.97)
        square = x * x
        numerator = x * (135135 + square * (17325 + square * (378 + square)))
        return numerator / (135135 + square * (62370 + square * (3150 + 28 * square)))


@FAMILY.add_faulty("small_outputs", "float32", Probe(scale=1e-5))
class TanhFromSigmoidCancels(DynamicTanh):
    def tanh(self, x):
        return 2 * torch.sigmoid(2 * x) - 1


@FAMILY.add_faulty("side_effects", "float32")
class WeightGradientPartialsNotCleared(DynamicTanh):
    partials = None

    def backward(self, inputs, saved, cotangent):
        *gradients, weight_gradient = super().backward(inputs, saved, cotangent)
        if self.partials is None or self.partials.shape != weight_gradient.shape:
            self.partials = torch.zeros_like(weight_gradient)
        return *gradients, self.partials.add_(weight_gradient).clone()


@FAMILY.add_faulty("gradients", "bfloat16", resize(tokens=200))
class RowsPerProgramRoundedDown(DynamicTanh):
    def sum_tokens(self, terms):
        program_count = 132
        return super().sum_tokens(terms[: max(len(terms) // program_count, 1) * program_count])
