"""Top-k expert routing: float32 weights and int64 indices. Ties go to the lower index."""

import math

import torch
import torch.nn.functional as F

from .. import tiles
from ..corpus import Family
from ..probes import Probe


def reference(logits, k):
    values, indices = logits.sort(dim=-1, descending=True, stable=True)
    return torch.softmax(tiles.upcast(values[:, :k]), -1), indices[:, :k]


def draw_inputs(sampler, tokens=40, experts=32):
    return sampler.draw_data(tokens, experts), 4


def mask_most_experts(logits, k):
    logits[:, 2:] = -math.inf


class Routing(tiles.FusedKernel):
    def select_experts(self, x, k):
        indices = x.new_empty(len(x), k, dtype=torch.int64)
        available = torch.ones_like(x, dtype=torch.bool)
        for rank in range(k):
            maximum = x.masked_fill(~available, -math.inf).amax(-1, keepdim=True)
            candidates = available & ((x == maximum) | x.isnan())
            indices[:, rank] = candidates.int().argmax(-1)
            available.scatter_(1, indices[:, rank, None], False)
        return indices

    def compute_weights(self, values):
        numerator = self.exp(values - values[:, :1])
        return numerator / self.reduce(numerator)

    def forward(self, logits, k):
        indices = self.select_experts(logits.float(), min(k, logits.shape[1]))
        weights = self.compute_weights(logits.float().gather(1, indices))
        return (weights, indices), (weights, indices)

    def backward(self, inputs, saved, cotangent, index_cotangent):
        weights, indices = saved
        gradient = weights * (cotangent - self.reduce(weights * cotangent))
        return (gradient.new_zeros(inputs[0].shape).scatter_(1, indices, gradient),)


class MergingRouting(Routing):
    def select_experts(self, x, k):
        indices = x.new_empty(len(x), 0, dtype=torch.int64)
        for tile in tiles.split_tiles(x.shape[1], 8):
            columns = torch.arange(tile.start, tile.stop, device=x.device)
            indices = torch.cat([indices, columns.expand(len(x), -1)], 1)
            order = x.gather(1, indices).argsort(dim=1, descending=True, stable=True)
            indices = indices.gather(1, order[:, :k])
        return indices


FAMILY = Family(reference, draw_inputs, probes=(Probe(edit=mask_most_experts),))
FAMILY.add_correct(
    repeated_argmax=Routing(),
    repeated_argmax_exp2=Routing(exp=tiles.exp_by_exp2),
    merged_tiles=MergingRouting(),
    merged_tiles_butterfly=MergingRouting(exp=tiles.exp_by_exp2, reduce=tiles.sum_butterfly),
)


@FAMILY.add_faulty("range", "bfloat16", Probe(offset=-5))
class SelectedExpertsMarkedWithMinusOne(Routing):
    def select_experts(self, x, k):
        x, indices = x.clone(), x.new_empty(len(x), k, dtype=torch.int64)
        for rank in range(k):
            indices[:, rank] = x.argmax(-1)
            x.scatter_(1, indices[:, rank, None], -1.0)
        return indices


@FAMILY.add_faulty("small_outputs", "float32", Probe(scale=10, elementwise=True))
class SmallWeightsDropped(Routing):
    def compute_weights(self, values):
        return F.threshold(super().compute_weights(values), 1e-7, 0.0)


@FAMILY.add_faulty("side_effects", "float16")
class SelectedLogitsMaskedInPlace(Routing):
    def forward(self, logits, k):
        outputs, saved = super().forward(logits, k)
        tiles.write_memory(logits, logits.scatter(1, outputs[1], -math.inf))
        return outputs, saved
