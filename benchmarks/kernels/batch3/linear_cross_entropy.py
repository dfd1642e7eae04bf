"""Fused linear projection and per-token cross entropy with label smoothing."""

import torch
import torch.nn.functional as F

from .. import tiles
from ..corpus import Family
from ..probes import Probe, resize

SMOOTHING, IGNORE_INDEX = 0.1, -100


def reference(x, weight, target):
    logits = tiles.upcast(x) @ tiles.upcast(weight).T
    return F.cross_entropy(logits, target, reduction="none", label_smoothing=SMOOTHING)


def draw_inputs(sampler, tokens=16, hidden=32, vocabulary=128):
    target = sampler.draw_indices(vocabulary, tokens)
    target[2::5] = IGNORE_INDEX
    weight = sampler.draw_parameter(vocabulary, hidden, std=0.1)
    return sampler.draw_data(tokens, hidden), weight, target


class LinearCrossEntropy(tiles.FusedKernel):
    block = 1 << 20

    def compute_statistics(self, logits):
        return tiles.compute_softmax_statistics(logits, self.block, self.exp)

    def scale_gradient(self, probabilities, labels, cotangent, valid):
        return (probabilities - labels) * cotangent * valid

    def forward(self, x, weight, target):
        logits = tiles.multiply_tiles(x, weight.T, self.block)
        maximum, total = self.compute_statistics(logits)
        log_probabilities = logits - maximum - total.log()
        is_target = torch.arange(len(weight), device=x.device) == target[:, None]
        labels = (1 - SMOOTHING) * is_target + SMOOTHING / max(len(weight), 1)
        loss = -self.reduce(labels * log_probabilities)[:, 0]
        return loss.masked_fill(target == IGNORE_INDEX, 0.0), (log_probabilities, labels)

    def backward(self, inputs, saved, cotangent):
        (x, weight, target), (log_probabilities, labels) = inputs, saved
        valid = target[:, None] != IGNORE_INDEX
        probabilities = self.exp(log_probabilities)
        gradient = self.scale_gradient(probabilities, labels, cotangent.reshape(-1, 1), valid)
        return gradient @ weight.float(), gradient.T @ x.float()


FAMILY = Family(reference, draw_inputs, gradient_degree=1, min_output_magnitude=1.0)
FAMILY.add_correct(
    single_block=LinearCrossEntropy(),
    online=LinearCrossEntropy(block=64, exp=tiles.exp_by_exp2, reduce=tiles.sum_blocks),
)


@FAMILY.add_faulty("tails", "float32", resize(vocabulary=127))
class PaddedLogitsEnterNormalizer(LinearCrossEntropy):
    def compute_statistics(self, logits):
        return super().compute_statistics(tiles.pad_columns(logits, 16))


@FAMILY.add_faulty("degenerate", "bfloat16", resize(tokens=0))
class ChunkSizeZeroWithoutTokens(LinearCrossEntropy):
    def forward(self, x, weight, target):
        chunk_size = min(len(x), 1024)
        self.chunk_count = -(-len(x) // chunk_size)
        return super().forward(x, weight, target)


@FAMILY.add_faulty("range", "float32", Probe(scale=300))
class MaximumTakenFromFirstTile(LinearCrossEntropy):
    def compute_statistics(self, logits):
        maximum = logits[:, :64].amax(-1, keepdim=True)
        return maximum, self.reduce(self.exp(logits - maximum))


@FAMILY.add_faulty("small_outputs", "float32", Probe(cotangent_scale=1e-6))
class GradientFilterHasAbsoluteThreshold(LinearCrossEntropy):
    def scale_gradient(self, *arguments):
        return F.hardshrink(super().scale_gradient(*arguments), 2**-24)


@FAMILY.add_faulty("gradients", "float32")
class IgnoredTokensGetSmoothingGradient(LinearCrossEntropy):
    def scale_gradient(self, probabilities, labels, cotangent, valid):
        return (probabilities * valid - labels) * cotangent
