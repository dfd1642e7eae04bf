"""Causal grouped-query attention with logit soft-capping, split over keys."""

import math

import torch

from .. import tiles
from ..corpus import Family
from ..probes import Probe, resize


def reference(q, k, v, cap):
    k, v = (x.repeat_interleave(q.shape[1] // k.shape[1], 1) for x in (k, v))
    scores = cap * torch.tanh(q @ k.mT * q.shape[-1] ** -0.5 / cap)
    future = torch.ones(scores.shape[-2:], dtype=torch.bool, device=q.device).triu(1)
    return torch.softmax(scores.masked_fill(future, -math.inf), -1) @ v


def draw_inputs(sampler, batch=2, key_heads=3, dim=16, seq=64):
    q = sampler.draw_data(batch, 2 * key_heads, seq, dim)
    k, v = (sampler.draw_data(batch, key_heads, seq, dim) for _ in range(2))
    return q, k, v, 30.0


class GroupedAttention(tiles.FusedKernel):
    block = 32
    rounds_probabilities = False

    def load_operands(self, q, k, v):
        heads = torch.arange(q.shape[1], device=q.device) // (q.shape[1] // k.shape[1])
        return q.float(), k[:, heads].float(), v[:, heads].float()

    def compute_scores(self, q, k, cap):
        """Return the masked scores and the tanh that they were capped with."""
        tanh = torch.tanh(q @ k.mT * (q.shape[-1] ** -0.5 / cap))
        rows, columns = (torch.arange(x.shape[2], device=q.device) for x in (q, k))
        return (cap * tanh).masked_fill(rows[:, None] < columns, -math.inf), tanh

    def round_weights(self, weights, dtype):
        return weights.to(dtype).float() if self.rounds_probabilities else weights

    def compute_cap_derivative(self, tanh):
        return 1 - tanh * tanh

    def forward(self, q, k, v, cap):
        dtype, (q, k, v) = q.dtype, self.load_operands(q, k, v)
        scores, _ = self.compute_scores(q, k, cap)
        maximum, total = tiles.compute_softmax_statistics(scores, self.block, self.exp, self.reduce)
        output = q.new_zeros(*q.shape[:-1], v.shape[-1])
        for tile in tiles.split_tiles(k.shape[2], self.block):
            tile_maximum = scores[..., tile].amax(-1, keepdim=True)
            weights = self.exp(scores[..., tile] - tiles.replace_infinite_maximum(tile_maximum))
            partial = self.round_weights(weights, dtype) @ v[:, :, tile]
            output += partial * (self.exp(tile_maximum - maximum) / total)
        return output.to(dtype), (maximum, total)

    def backward(self, inputs, saved, cotangent):
        (q, k, v), cotangent = self.load_operands(*inputs[:3]), cotangent.float()
        scores, tanh = self.compute_scores(q, k, inputs[3])
        probabilities = self.exp(scores - saved[0]) / saved[1]
        gradient = cotangent @ v.mT
        gradient = probabilities * (gradient - self.reduce(probabilities * gradient))
        gradient = gradient * self.compute_cap_derivative(tanh) * q.shape[-1] ** -0.5
        probabilities = self.round_weights(probabilities, inputs[0].dtype)
        k_gradient, v_gradient = (
            tiles.multiply_tiles(a.mT, b, self.block).unflatten(1, (inputs[1].shape[1], -1)).sum(2)
            for a, b in ((gradient, q), (probabilities, cotangent))
        )
        return tiles.multiply_tiles(gradient, k, self.block), k_gradient, v_gradient


FAMILY = Family(reference, draw_inputs, gradient_degree=2)
FAMILY.add_correct(
    split_keys=GroupedAttention(),
    half_probabilities=GroupedAttention(rounds_probabilities=True),
    exp2=GroupedAttention(exp=tiles.exp_by_exp2, block=16),
    single_split=GroupedAttention(block=1 << 16, reduce=tiles.sum_lanes),
)


@FAMILY.add_faulty("tails", "bfloat16", resize(seq=90))
class PartialKeyBlockSkipped(GroupedAttention):
    def compute_scores(self, q, k, cap):
        scores, tanh = super().compute_scores(q, k, cap)
        scores[..., max(k.shape[2] // 64, 1) * 64 :] = -math.inf
        return scores, tanh


@FAMILY.add_faulty("layouts", "bfloat16", Probe(layout="padded", layout_index=2))
class ValuesUseKeyStrides(GroupedAttention):
    def load_operands(self, q, k, v):
        strides = k.stride() if k.shape == v.shape else v.stride()
        return super().load_operands(q, k, tiles.read_memory(v, strides))


@FAMILY.add_faulty("numerics", "float16")
class ProbabilitiesInFloat8(GroupedAttention):
    def round_weights(self, weights, dtype):
        return weights.to(torch.float8_e4m3fn).float()


@FAMILY.add_faulty("gradients", "float16", Probe(scale=4))
class BackwardOmitsSoftCap(GroupedAttention):
    def compute_cap_derivative(self, tanh):
        return 1.0
