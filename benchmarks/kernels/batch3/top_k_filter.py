"""Top-k sampling probabilities with a temperature; ties are kept. No gradients."""

import math

import torch

from .. import tiles
from ..corpus import Family
from ..probes import Probe, resize

TOP_K, TEMPERATURE = 8, 0.7


def select_largest(x):
    return x.topk(min(TOP_K, x.shape[-1])).values


def reference(logits):
    filtered = logits.masked_fill(logits < select_largest(logits)[:, -1:], -math.inf)
    return (tiles.upcast(filtered) / TEMPERATURE).softmax(-1).to(logits.dtype)


def draw_inputs(sampler, batch=8, vocabulary=256):
    return (sampler.draw_data(batch, vocabulary),)


class TopKFilter(tiles.FusedKernel):
    block = 1 << 20

    def find_candidates(self, logits):
        candidates = logits[:, :0]
        for tile in tiles.split_tiles(logits.shape[1], self.block):
            candidates = select_largest(torch.cat([candidates, logits[:, tile]], 1))
        return candidates

    def forward(self, logits):
        candidates = self.find_candidates(logits.float())
        weights = self.exp((logits - candidates[:, :1]) * (1 / TEMPERATURE))
        weights = weights.masked_fill(logits < candidates[:, -1:], 0.0)
        return (weights * (1 / self.reduce(weights))).to(logits.dtype), ()


FAMILY = Family(reference, draw_inputs, gradients=False)
FAMILY.add_correct(
    single_block=TopKFilter(),
    streaming=TopKFilter(block=64, exp=tiles.exp_by_exp2, reduce=tiles.sum_lanes),
)


@FAMILY.add_faulty("tails", "float32", resize(vocabulary=71))
class TileShorterThanKSkipped(TopKFilter):
    def find_candidates(self, logits):
        size = logits.shape[1]
        skipped = size % 64 if size > 64 and size % 64 < TOP_K else 0
        return super().find_candidates(logits[:, : size - skipped])


@FAMILY.add_faulty("degenerate", "float16", resize(vocabulary=1))
class KNotClampedToVocabulary(TopKFilter):
    def find_candidates(self, logits):
        return logits.topk(TOP_K).values


@FAMILY.add_faulty("range", "float32", Probe(offset=-5))
class HeapInitializedWithSmallestNormal(TopKFilter):
    def find_candidates(self, logits):
        # FLT_MIN is the smallest positive normal value, not the lowest value.
        return super().find_candidates(logits).clamp(min=torch.finfo(torch.float32).tiny)


@FAMILY.add_faulty("small_outputs", "bfloat16", Probe(scale=10, elementwise=True))
class ExponentClampedFromBelow(TopKFilter):
    def exp(self, x):
        return x.clamp(min=-15).exp()


@FAMILY.add_faulty("side_effects", "bfloat16")
class LogitsMaskedInPlace(TopKFilter):
    def forward(self, logits):
        result = super().forward(logits)
        tiles.write_memory(logits, logits.masked_fill(result[0] == 0, -math.inf))
        return result
