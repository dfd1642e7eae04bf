"""Flash attention with an additive mask."""

import math

import torch
import torch.nn.functional as F

from .. import tiles
from ..corpus import Family
from ..probes import Probe, resize


def reference(q, k, v, mask):
    scores = q @ k.transpose(-1, -2) * q.shape[-1] ** -0.5 + mask
    return torch.softmax(scores, -1) @ v


def draw_inputs(sampler, batch=2, heads=3, queries=24, dim=32, keys=128):
    q, k, v = (sampler.draw_data(batch, heads, length, dim) for length in (queries, keys, keys))
    return q, k, v, sampler.draw_parameter(queries, keys)


def mask_leading_keys(q, k, v, mask):
    mask[:, :70] = -math.inf


def mask_future_keys(q, k, v, mask):
    mask.masked_fill_(torch.ones_like(mask, dtype=torch.bool).triu(1), -math.inf)


class FlashAttention(tiles.FusedKernel):
    block = 64
    rounds_probabilities = False
    scales_queries = False
    delta_from_output = False

    def compute_scores(self, q, k, mask):
        q, k, scale = q.float(), k.float(), q.shape[-1] ** -0.5
        return ((q * scale) @ k.mT if self.scales_queries else q @ k.mT * scale) + mask.float()

    def choose_shift(self, maximum):
        return tiles.replace_infinite_maximum(maximum)

    def compute_delta(self, probabilities, probability_gradient, output, cotangent):
        if self.delta_from_output:
            return self.reduce(output.float() * cotangent)
        return self.reduce(probabilities * probability_gradient)

    def forward(self, q, k, v, mask):
        mask = mask.expand(q.shape[2], k.shape[2])
        maximum = q.new_full((*q.shape[:-1], 1), -math.inf, dtype=torch.float32)
        total = torch.zeros_like(maximum)
        accumulator = maximum.new_zeros(*q.shape[:-1], v.shape[-1])
        for tile in tiles.split_tiles(k.shape[2], self.block):
            scores = self.compute_scores(q, k[:, :, tile], mask[:, tile])
            new_maximum = torch.maximum(maximum, scores.amax(-1, keepdim=True))
            shift = self.choose_shift(new_maximum)
            weights, correction = self.exp(scores - shift), self.exp(maximum - shift)
            total = total * correction + self.reduce(weights)
            if self.rounds_probabilities:
                weights = weights.to(v.dtype).float()
            accumulator = accumulator * correction + weights @ v[:, :, tile].float()
            maximum = new_maximum
        output = (accumulator / total if k.shape[2] else accumulator).to(q.dtype)
        return output, (output, maximum, total)

    def backward(self, inputs, saved, cotangent):
        (q, k, v, mask), (output, maximum, total) = inputs, saved
        cotangent, scale = cotangent.float(), q.shape[-1] ** -0.5
        mask = mask.expand(q.shape[2], k.shape[2])
        # The same tiles as in the forward pass reproduce its scores exactly.
        scores = maximum.new_empty(*q.shape[:-1], k.shape[2])
        for tile in tiles.split_tiles(k.shape[2], self.block):
            scores[..., tile] = self.compute_scores(q, k[:, :, tile], mask[:, tile])
        probabilities = self.exp(scores - maximum) / total
        probability_gradient = cotangent @ v.float().mT
        delta = self.compute_delta(probabilities, probability_gradient, output, cotangent)
        score_gradient = probabilities * (probability_gradient - delta)
        if self.rounds_probabilities:
            probabilities = probabilities.to(v.dtype)
        return (
            tiles.multiply_tiles(score_gradient, k, self.block) * scale,
            tiles.multiply_tiles(score_gradient.mT, q, self.block) * scale,
            tiles.multiply_tiles(probabilities.mT, cotangent, self.block),
            score_gradient.sum((0, 1)),
        )


FAMILY = Family(
    reference,
    draw_inputs,
    probes=(Probe(edit=mask_leading_keys), Probe(edit=mask_future_keys)),
    gradient_degree=2,
)
FAMILY.add_correct(
    online=FlashAttention(),
    half_probabilities=FlashAttention(rounds_probabilities=True),
    exp2=FlashAttention(exp=tiles.exp_by_exp2, block=32),
    scaled_queries=FlashAttention(scales_queries=True, block=128, reduce=tiles.sum_butterfly),
    delta_from_output=FlashAttention(
        delta_from_output=True, rounds_probabilities=True, exp=tiles.exp_by_exp2
    ),
)


@FAMILY.add_faulty("tails", "float16", resize(keys=70))
class PaddedKeysNotMasked(FlashAttention):
    def forward(self, q, k, v, mask):
        padding = -k.shape[2] % self.block
        mask = tiles.pad_columns(mask.expand(q.shape[2], k.shape[2]), self.block)
        return super().forward(q, *(F.pad(x, (0, 0, 0, padding)) for x in (k, v)), mask)


@FAMILY.add_faulty("degenerate", "float16", resize(queries=1))
class DecodePathIgnoresMask(FlashAttention):
    def compute_scores(self, q, k, mask):
        return super().compute_scores(q, k, torch.zeros_like(mask) if q.shape[2] == 1 else mask)


@FAMILY.add_faulty("range", "bfloat16", Probe(edit=mask_leading_keys))
class MaskedFirstTileGivesNaN(FlashAttention):
    def choose_shift(self, maximum):
        return maximum


@FAMILY.add_faulty("gradients", "float32", resize(dim=80))
class DeltaCoversOneBlockOfHeadDim(FlashAttention):
    def compute_delta(self, probabilities, probability_gradient, output, cotangent):
        return self.reduce((output.float() * cotangent)[..., :64])
