"""Per-token Jensen-Shannon divergence between two sets of logits."""

import math

import torch

from .. import tiles
from ..corpus import Family
from ..probes import Probe, resize


def reference(student, teacher):
    log_p, log_q = tiles.upcast(student).log_softmax(-1), tiles.upcast(teacher).log_softmax(-1)
    log_mixture = torch.logaddexp(log_p, log_q) - math.log(2)
    return 0.5 * (log_p.exp() * (log_p - log_mixture) + log_q.exp() * (log_q - log_mixture)).sum(-1)


def draw_inputs(sampler, tokens=8, vocabulary=128):
    return sampler.draw_data(tokens, vocabulary), sampler.draw_data(tokens, vocabulary)


class JensenShannon(tiles.FusedKernel):
    block = 1 << 20

    def compute_log_mixture(self, log_probabilities):
        log_p, log_q = log_probabilities
        return torch.maximum(log_p, log_q) + (0.5 + 0.5 * self.exp(-(log_p - log_q).abs())).log()

    def forward(self, student, teacher):
        logits = torch.stack([student, teacher]).float()
        maximum, total = tiles.compute_softmax_statistics(logits, self.block, self.exp)
        log_probabilities = logits - maximum - total.log()
        ratios = log_probabilities - self.compute_log_mixture(log_probabilities)
        probabilities = self.exp(log_probabilities)
        divergences = self.reduce(probabilities * ratios)
        return 0.5 * divergences.sum((0, 2)), (probabilities, ratios - divergences)

    def backward(self, inputs, saved, cotangent):
        return (0.5 * cotangent[:, None] * saved[0] * saved[1]).unbind()


FAMILY = Family(reference, draw_inputs, min_output_magnitude=1.0)
FAMILY.add_correct(
    single_block=JensenShannon(),
    online=JensenShannon(block=64, exp=tiles.exp_by_exp2, reduce=tiles.sum_butterfly),
)


@FAMILY.add_faulty("tails", "float32", resize(vocabulary=129))
class LoopBoundSkipsSingleElementTile(JensenShannon):
    def reduce(self, x):
        size = len(range(0, x.shape[-1] - 1, 64)) * 64
        return tiles.sum_tree(x[..., :size])


@FAMILY.add_faulty("range", "bfloat16", Probe(scale=50))
class MixtureUnderflowsBeforeLogarithm(JensenShannon):
    def compute_log_mixture(self, log_probabilities):
        return self.exp(log_probabilities).mean(0).log()


@FAMILY.add_faulty("small_outputs", "bfloat16", Probe(scale=4, elementwise=True))
class SavedProbabilitiesHaveFloor(JensenShannon):
    def backward(self, inputs, saved, cotangent):
        return super().backward(inputs, (saved[0].clamp(min=1e-8), saved[1]), cotangent)


@FAMILY.add_faulty("side_effects", "float16")
class BackwardStoresGradientInLogits(JensenShannon):
    def backward(self, inputs, saved, cotangent):
        gradients = super().backward(inputs, saved, cotangent)
        tiles.write_memory(inputs[0], gradients[0])
        return gradients


@FAMILY.add_faulty("gradients", "float32")
class CotangentAssumedUniform(JensenShannon):
    def backward(self, inputs, saved, cotangent):
        return super().backward(inputs, saved, cotangent[:1])
