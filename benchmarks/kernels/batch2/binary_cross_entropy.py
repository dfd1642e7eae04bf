"""Elementwise binary cross entropy on logits, with boolean targets."""

import torch
import torch.nn.functional as F

from .. import tiles
from ..corpus import Family
from ..probes import Probe


def reference(logits, targets):
    return -F.logsigmoid(torch.where(targets, logits, -logits))


def draw_inputs(sampler, rows=24, classes=200):
    return sampler.draw_data(rows, classes), sampler.draw_indices(2, rows, classes).bool()


class BinaryCrossEntropy(tiles.FusedKernel):
    def compute_softplus(self, x):
        return x.clamp(min=0) + torch.log1p(self.exp(-x.abs()))

    def compute_sigmoid(self, x):
        return 1 / (1 + self.exp(-x))

    def forward(self, logits, targets):
        sign = 1 - 2 * targets.float()
        return self.compute_softplus(sign * logits.float()).to(logits.dtype), ()

    def backward(self, inputs, saved, cotangent):
        sign = 1 - 2 * inputs[1].float()
        return (cotangent.float() * sign * self.compute_sigmoid(sign * inputs[0].float()),)


class ThresholdBinaryCrossEntropy(BinaryCrossEntropy):
    def compute_softplus(self, x):
        return torch.where(x > 20, x, torch.log1p(self.exp(x)))


FAMILY = Family(reference, draw_inputs)
FAMILY.add_correct(
    log1p=BinaryCrossEntropy(),
    exp2=BinaryCrossEntropy(exp=tiles.exp_by_exp2),
    threshold=ThresholdBinaryCrossEntropy(),
    threshold_exp2=ThresholdBinaryCrossEntropy(exp=tiles.exp_by_exp2),
)


@FAMILY.add_faulty("range", "float16", Probe(scale=50))
class SoftplusOverflows(BinaryCrossEntropy):
    def compute_softplus(self, x):
        return torch.log1p(torch.exp(x))


@FAMILY.add_faulty("small_outputs", "bfloat16", Probe(scale=10, elementwise=True))
class LogInsteadOfLog1p(BinaryCrossEntropy):
    def compute_softplus(self, x):
        return x.clamp(min=0) + torch.log(1 + torch.exp(-x.abs()))


def zero_first_row(logits, targets):
    logits[0] = 0


@FAMILY.add_faulty("gradients", "float32", Probe(edit=zero_first_row))
class WrongSubgradientAtZero(BinaryCrossEntropy):
    def compute_sigmoid(self, x):
        return (x > 0).float() - torch.sign(x) * torch.sigmoid(-x.abs())
