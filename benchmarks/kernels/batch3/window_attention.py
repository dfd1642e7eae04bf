"""Causal sliding-window attention with ALiBi and soft-capped scores."""

import math

import torch

from .. import tiles
from ..corpus import Family
from ..probes import Probe, resize

WINDOW, SOFTCAP = 24, 30.0


def build_positions(q):
    """Return the ALiBi slope of each head and the sequence positions."""
    heads = torch.arange(1, len(q) + 1, device=q.device)
    return 0.75 ** heads[:, None, None], torch.arange(q.shape[1], device=q.device)


def mask_scores(scores, positions):
    distances = positions[:, None] - positions
    return scores.masked_fill((distances < 0) | (distances >= WINDOW), -math.inf)


def reference(q, k, v):
    slopes, positions = build_positions(q)
    scores = tiles.upcast(q) @ tiles.upcast(k).mT * q.shape[-1] ** -0.5
    scores = SOFTCAP * torch.tanh(scores / SOFTCAP) - slopes * (positions[:, None] - positions)
    return (mask_scores(scores, positions).softmax(-1) @ tiles.upcast(v)).to(q.dtype)


def draw_inputs(sampler, heads=2, seq=32, dim=16):
    return tuple(sampler.draw_data(heads, seq, dim) for _ in range(3))


class WindowAttention(tiles.FusedKernel):
    block = 1 << 20
    tanh = staticmethod(torch.tanh)
    differentiates_softcap = True

    def compute_bias(self, slopes, positions, dtype):
        return slopes * (positions - positions[:, None])

    def compute_probabilities(self, scores):
        maximum, total = tiles.compute_softmax_statistics(scores, self.block, self.exp)
        return self.exp(scores - maximum) * (1 / total)

    def forward(self, q, k, v):
        slopes, positions = build_positions(q)
        capped = self.tanh(q.float() @ k.float().mT * (q.shape[-1] ** -0.5 / SOFTCAP))
        scores = SOFTCAP * capped + self.compute_bias(slopes, positions, q.dtype)
        probabilities = self.compute_probabilities(mask_scores(scores, positions))
        output = tiles.multiply_tiles(probabilities, v, self.block)
        return output.to(q.dtype), (probabilities, capped)

    def backward(self, inputs, saved, cotangent):
        (q, k, v), (probabilities, capped) = (x.float() for x in inputs), saved
        gradient = cotangent.float() @ v.mT
        gradient = probabilities * (gradient - self.reduce(probabilities * gradient))
        if self.differentiates_softcap:
            gradient = gradient * (1 - capped * capped)
        gradient = gradient * q.shape[-1] ** -0.5
        return gradient @ k, gradient.mT @ q, probabilities.mT @ cotangent.float()


FAMILY = Family(reference, draw_inputs, gradient_degree=2)
FAMILY.add_correct(
    single_block=WindowAttention(), online=WindowAttention(block=16, exp=tiles.exp_by_exp2)
)


@FAMILY.add_faulty("tails", "float16", resize(seq=45))
class LastKeyTileOverlapsPrevious(WindowAttention):
    def compute_probabilities(self, scores):
        # The last tile is shifted back into bounds, so the keys in the overlap count twice.
        weights, size = super().compute_probabilities(scores), scores.shape[-1]
        if size > 16 and size % 16:
            weights[..., size - 16 : size // 16 * 16] *= 2
        return weights / self.reduce(weights)


@FAMILY.add_faulty("layouts", "bfloat16", Probe(layout="permuted", layout_index=2))
class ValuesLoadedWithKeyStrides(WindowAttention):
    def forward(self, q, k, v):
        return super().forward(q, k, tiles.read_memory(v, k.stride()))


@FAMILY.add_faulty("range", "float16", Probe(scale=30))
class TanhOverflowsInExponential(WindowAttention):
    def tanh(self, x):
        return torch.expm1(2 * x) / (torch.exp(2 * x) + 1)


@FAMILY.add_faulty("numerics", "bfloat16", resize(heads=1, seq=400))
class AbsolutePositionBiasInInputDtype(WindowAttention):
    def compute_bias(self, slopes, positions, dtype):
        return (slopes * positions).to(dtype)


@FAMILY.add_faulty("gradients", "float32")
class SoftcapDerivativeOmitted(WindowAttention):
    differentiates_softcap = False
