"""Single-query attention over a paged KV cache. No gradients."""

import math

import torch

from .. import tiles
from ..corpus import Family
from ..probes import Probe, resize

PAGE_SIZE = 8


def mask_scores(scores, lengths):
    positions = torch.arange(scores.shape[-1], device=scores.device)
    return scores.masked_fill(positions >= lengths[:, None, None], -math.inf)


def reference(q, key_cache, value_cache, page_table, lengths):
    k, v = (tiles.upcast(cache[page_table].flatten(1, 2)) for cache in (key_cache, value_cache))
    scores = tiles.upcast(q) @ k.mT * q.shape[-1] ** -0.5
    return (mask_scores(scores, lengths).softmax(-1) @ v).to(q.dtype)


def draw_inputs(sampler, batch=4, heads=2, pages=6, dim=32):
    caches = [sampler.draw_data(20, PAGE_SIZE, dim) for _ in range(2)]
    page_table = sampler.draw_indices(20, batch, pages)
    lengths = 1 + sampler.draw_indices(pages * PAGE_SIZE, batch)
    return sampler.draw_data(batch, heads, dim), *caches, page_table, lengths


class PagedAttention(tiles.FusedKernel):
    block = 1 << 20
    mask_scores = staticmethod(mask_scores)

    def compute_dot_products(self, q, k):
        return q.float() @ k.float().mT

    def store_maximum(self, maximum, dtype):
        return maximum

    def forward(self, q, key_cache, value_cache, page_table, lengths):
        k, v = key_cache[page_table].flatten(1, 2), value_cache[page_table].flatten(1, 2)
        scores = self.mask_scores(self.compute_dot_products(q, k) * q.shape[-1] ** -0.5, lengths)
        partitions = []
        for tile in tiles.split_tiles(scores.shape[-1], self.block):
            maximum = scores[..., tile].amax(-1, keepdim=True)
            weights = self.exp(scores[..., tile] - tiles.replace_infinite_maximum(maximum))
            maximum = self.store_maximum(maximum, q.dtype)
            partitions.append((maximum, self.reduce(weights), weights @ v[:, tile].float()))
        if not partitions:
            return torch.zeros_like(q), ()
        maxima, totals, outputs = map(torch.stack, zip(*partitions, strict=True))
        factors = self.exp(maxima - maxima.amax(0))
        return ((factors * outputs).sum(0) / (factors * totals).sum(0)).to(q.dtype), ()


def shift_keys(q, key_cache, *_):
    key_cache.add_(200)


FAMILY = Family(reference, draw_inputs, gradients=False)
FAMILY.add_correct(
    single_partition=PagedAttention(), split_kv=PagedAttention(block=16, exp=tiles.exp_by_exp2)
)


@FAMILY.add_faulty("tails", "bfloat16", resize(dim=36))
class VectorizedDotProductDropsRemainder(PagedAttention):
    def compute_dot_products(self, q, k):
        size = q.shape[-1] // 8 * 8
        return super().compute_dot_products(q[..., :size], k[..., :size])


@FAMILY.add_faulty("layouts", "float16", Probe(layout="padded", layout_index=3))
class PageTableRowStrideAssumed(PagedAttention):
    def forward(self, q, key_cache, value_cache, page_table, lengths):
        # The clamp imitates a GPU load, which does not raise for an invalid page index.
        page_table = tiles.read_memory(page_table).clamp(max=len(key_cache) - 1)
        return super().forward(q, key_cache, value_cache, page_table, lengths)


@FAMILY.add_faulty("range", "bfloat16", Probe(scale=1e3))
class FiniteAdditiveMask(PagedAttention):
    def mask_scores(self, scores, lengths):
        return scores + mask_scores(torch.zeros_like(scores), lengths).clamp(min=-1e4)


@FAMILY.add_faulty("numerics", "float16", Probe({"batch": 16}, edit=shift_keys))
class PartitionMaximumStoredInInputDtype(PagedAttention):
    block = 16

    def store_maximum(self, maximum, dtype):
        return maximum.to(dtype).float()


@FAMILY.add_faulty("side_effects", "bfloat16")
class PageTableConvertedToSlotsInPlace(PagedAttention):
    def forward(self, q, key_cache, value_cache, page_table, lengths):
        result = super().forward(q, key_cache, value_cache, page_table, lengths)
        tiles.write_memory(page_table, page_table * PAGE_SIZE)
        return result
