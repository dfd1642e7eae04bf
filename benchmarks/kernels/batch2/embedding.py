"""Scaled embedding lookup with a padding index."""

import torch
import torch.nn.functional as F

from .. import tiles
from ..corpus import Family
from ..probes import Probe, resize

PADDING_INDEX = 0


def reference(indices, table, scale):
    return F.embedding(indices, table, padding_idx=PADDING_INDEX) * scale


def draw_inputs(sampler, batch=3, seq=20, vocabulary=200, hidden=64):
    indices = sampler.draw_indices(vocabulary, batch, seq)
    return indices, sampler.draw_data(vocabulary, hidden), 11.3


class Embedding(tiles.FusedKernel):
    block = 1 << 20
    padding_index = PADDING_INDEX
    sorts_indices = False
    scales_last = False

    def scatter_rows(self, table, indices, rows):
        if self.sorts_indices:
            indices, order = indices.sort()
            rows = rows[order]
        gradient = rows.new_zeros(table.shape)
        for tile in tiles.split_tiles(len(indices), self.block):
            gradient += torch.zeros_like(gradient).index_add_(0, indices[tile], rows[tile])
        return gradient

    def forward(self, indices, table, scale):
        return (table[indices].float() * scale).to(table.dtype), ()

    def backward(self, inputs, saved, cotangent):
        indices, table, scale = inputs
        indices, rows = indices.flatten(), tiles.flatten_rows(cotangent).float()
        rows = rows.masked_fill(indices[:, None] == self.padding_index, 0.0)
        if self.scales_last:
            return None, self.scatter_rows(table, indices, rows) * scale
        return None, self.scatter_rows(table, indices, rows * scale)


FAMILY = Family(reference, draw_inputs)
FAMILY.add_correct(
    atomic=Embedding(),
    sorted_segments=Embedding(sorts_indices=True),
    partial_tables=Embedding(block=16),
    scaled_after_sum=Embedding(scales_last=True, sorts_indices=True, block=32),
)


@FAMILY.add_faulty("layouts", "float32", Probe(layout="transposed", layout_index=0))
class IndicesAssumedContiguous(Embedding):
    def forward(self, indices, table, scale):
        return super().forward(tiles.read_memory(indices), table, scale)


@FAMILY.add_faulty("degenerate", "bfloat16", resize(seq=0))
class BoundsCheckReducesEmptyIndices(Embedding):
    def forward(self, indices, table, scale):
        if indices.max() >= len(table):
            raise IndexError(f"indices must be less than {len(table)}")
        return super().forward(indices, table, scale)


@FAMILY.add_faulty("numerics", "bfloat16", resize(seq=2000, vocabulary=2, hidden=16))
class GradientAccumulatedInBfloat16(Embedding):
    def scatter_rows(self, table, indices, rows):
        # One pass for each occurrence, so that every addition rounds on every device.
        indices, order = indices.sort()
        rows, gradient = rows[order].bfloat16(), table.new_zeros(table.shape).bfloat16()
        positions = torch.arange(len(indices), device=indices.device)
        occurrences = positions - torch.searchsorted(indices, indices)
        for group in occurrences.argsort().split(occurrences.bincount().tolist() or [0]):
            gradient[indices[group]] += rows[group]
        return gradient


@FAMILY.add_faulty("small_outputs", "float32", Probe(cotangent_scale=1e-6))
class FixedPointAtomics(Embedding):
    def scatter_rows(self, table, indices, rows):
        return super().scatter_rows(table, indices, torch.round(rows * 2**24) / 2**24)


@FAMILY.add_faulty("side_effects", "float32")
class GradientWorkspaceNotCleared(Embedding):
    workspace = None

    def scatter_rows(self, table, indices, rows):
        if self.workspace is None or self.workspace.shape != table.shape:
            self.workspace = rows.new_zeros(table.shape)
        return self.workspace.index_add_(0, indices, rows).clone()


@FAMILY.add_faulty("gradients", "float16", resize(vocabulary=5))
class PaddingRowGetsGradient(Embedding):
    padding_index = -1


@FAMILY.add_faulty("gradients", "bfloat16", resize(vocabulary=5))
class AdjacentDuplicatesLoseUpdates(Embedding):
    def scatter_rows(self, table, indices, rows):
        repeated = indices == tiles.shift_right(indices, 1, fill=-1)
        return super().scatter_rows(table, indices, rows.masked_fill(repeated[:, None], 0.0))
