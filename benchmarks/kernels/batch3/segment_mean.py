"""Mean of the rows in each segment, for unsorted segment indices."""

import torch

from .. import tiles
from ..corpus import Family
from ..probes import Probe, resize

SEGMENT_COUNT = 6


def reference(values, segments):
    rows = tiles.upcast(values)
    totals = rows.new_zeros(SEGMENT_COUNT, rows.shape[1]).index_add(0, segments, rows)
    counts = rows.new_zeros(SEGMENT_COUNT).index_add(0, segments, rows.new_ones(len(rows)))
    return (totals / counts.clamp(min=1)[:, None]).to(values.dtype)


def draw_inputs(sampler, rows=96, hidden=32):
    return sampler.draw_data(rows, hidden), sampler.draw_indices(SEGMENT_COUNT, rows)


class SegmentMean(tiles.FusedKernel):
    block = 1 << 20
    min_count = 1

    def count_rows(self, segments):
        return segments.bincount(minlength=SEGMENT_COUNT).float()

    def sum_segments(self, values, segments):
        zeros = totals = values.new_zeros(SEGMENT_COUNT, values.shape[1], dtype=torch.float32)
        for tile in reversed(tiles.split_tiles(len(values), self.block)):
            totals = totals + zeros.index_add(0, segments[tile], values[tile].float())
        return totals

    def forward(self, values, segments):
        factors = 1 / self.count_rows(segments).clamp(min=self.min_count)[:, None]
        return (self.sum_segments(values, segments) * factors).to(values.dtype), (factors,)

    def backward(self, inputs, saved, cotangent):
        return ((cotangent * saved[0])[inputs[1]],)


FAMILY = Family(reference, draw_inputs)
FAMILY.add_correct(atomic=SegmentMean(), partial_sums=SegmentMean(block=16))


@FAMILY.add_faulty("degenerate", "float32", resize(rows=1))
class EmptySegmentDividesByZero(SegmentMean):
    min_count = 0


@FAMILY.add_faulty("numerics", "bfloat16", resize(rows=2048, hidden=4))
class CountsAccumulatedInInputDtype(SegmentMean):
    def forward(self, values, segments):
        # Repeatedly adding 1 saturates at 2 / eps, which is 256 in bfloat16.
        self.max_count = 2 / torch.finfo(values.dtype).eps
        return super().forward(values, segments)

    def count_rows(self, segments):
        return super().count_rows(segments).clamp(max=self.max_count)


@FAMILY.add_faulty("small_outputs", "bfloat16", Probe(scale=1e-8))
class Bfloat16StagedAsFloat16(SegmentMean):
    def sum_segments(self, values, segments):
        return super().sum_segments(values.half() if values.itemsize == 2 else values, segments)


@FAMILY.add_faulty("side_effects", "float32")
class CountWorkspaceNotCleared(SegmentMean):
    workspace = 0

    def count_rows(self, segments):
        self.workspace = self.workspace + super().count_rows(segments)
        return self.workspace


@FAMILY.add_faulty("gradients", "float16", Probe(cotangent_layout="transposed"))
class CotangentAssumedContiguous(SegmentMean):
    def backward(self, inputs, saved, cotangent):
        return super().backward(inputs, saved, tiles.read_memory(cotangent))
