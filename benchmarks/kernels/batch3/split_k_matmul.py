"""Split-K matmul with a scale, bias and residual epilogue. No gradients."""

import torch
import torch.nn.functional as F

from .. import tiles
from ..corpus import Family
from ..probes import Probe, resize

ALPHA = 0.0625


def reference(a, b, bias, residual):
    return (ALPHA * (tiles.upcast(a) @ tiles.upcast(b)) + bias + residual).to(a.dtype)


def draw_inputs(sampler, m=16, n=32, k=128):
    a, b = sampler.draw_data(m, k), sampler.draw_data(k, n)
    return a, b, sampler.draw_parameter(n), sampler.draw_data(m, n)


class SplitKMatmul(tiles.FusedKernel):
    block = 32
    split_count = 4
    folds_epilogue = False

    def multiply_matrices(self, a, b):
        return tiles.multiply_tiles(a, b, self.block, self.split_count)

    def forward(self, a, b, bias, residual):
        product = ALPHA * self.multiply_matrices(a, b)
        y = (
            product + (residual.float() + bias)
            if self.folds_epilogue
            else product + bias + residual
        )
        return y.to(a.dtype), ()


FAMILY = Family(reference, draw_inputs, gradients=False)
FAMILY.add_correct(
    four_splits=SplitKMatmul(),
    three_splits_folded=SplitKMatmul(block=16, split_count=3, folds_epilogue=True),
)


@FAMILY.add_faulty("tails", "float16", resize(k=1030))
class SplitLengthRoundedDown(SplitKMatmul):
    def multiply_matrices(self, a, b):
        size = len(b) // 4 * 4 if len(b) > 512 else len(b)  # Only a long K is split.
        return super().multiply_matrices(a[:, :size], b[:size])


@FAMILY.add_faulty("layouts", "bfloat16", Probe(layout="expanded", layout_index=3))
class BroadcastResidualStrideReplaced(SplitKMatmul):
    def forward(self, a, b, bias, residual):
        # A stride of 0 is taken to mean "unspecified". Rows past the storage read as zeros.
        if residual.stride(0) == 0 and len(residual) > 1:
            residual = F.pad(residual[:1], (0, 0, 0, len(residual) - 1))
        return super().forward(a, b, bias, residual)


@FAMILY.add_faulty("range", "float16", Probe(scale=70))
class AccumulatorCastBeforeScaling(SplitKMatmul):
    def multiply_matrices(self, a, b):
        return super().multiply_matrices(a, b).to(a.dtype).float()


@FAMILY.add_faulty("numerics", "bfloat16", Probe({"m": 4, "n": 4, "k": 16384}, offset=1))
class AtomicsInOutputDtype(SplitKMatmul):
    def multiply_matrices(self, a, b):
        total = a.new_zeros(len(a), b.shape[1])
        for left, right in zip(a.float().split(32, 1), b.float().split(32), strict=True):
            total += (left @ right).to(a.dtype)
        return total.float()


@FAMILY.add_faulty("side_effects", "float16")
class OutputBufferReusedBetweenCalls(SplitKMatmul):
    buffer = None

    def forward(self, *inputs):
        y, saved = super().forward(*inputs)
        if self.buffer is None or (self.buffer.shape, self.buffer.dtype) != (y.shape, y.dtype):
            self.buffer = torch.empty_like(y)
        tiles.write_memory(self.buffer, y)
        return self.buffer.detach(), saved
