"""RMSNorm with a Llama-style reference."""

import torch

from .. import tiles
from ..corpus import Family
from ..probes import Probe, resize


def reference(x, weight, eps):
    hidden = tiles.upcast(x)
    hidden = hidden * torch.rsqrt(hidden.pow(2).mean(-1, keepdim=True) + eps)
    return weight * hidden.to(x.dtype)


def draw_inputs(sampler, batch=2, seq=16, hidden=512):
    weight = sampler.draw_parameter(hidden, mean=1, std=0.1)
    return sampler.draw_data(batch, seq, hidden), weight, 1e-6


class RMSNorm(tiles.FusedKernel):
    rounds_normalized = False
    recomputes = False

    def load_rows(self, x):
        return x.float()

    def sum_squares(self, x):
        return self.reduce(x * x)

    def compute_rstd(self, x, eps):
        return torch.rsqrt(self.sum_squares(x) / x.shape[-1] + eps)

    def sum_rows(self, terms):
        return self.reduce(tiles.flatten_rows(terms).T)[:, 0]

    def forward(self, x, weight, eps):
        rows = self.load_rows(x)
        rstd = self.compute_rstd(rows, eps)
        normalized = (rows * rstd).to(x.dtype) if self.rounds_normalized else rows * rstd
        return (normalized.float() * weight.float()).to(x.dtype), (rstd,)

    def backward(self, inputs, saved, cotangent):
        x, weight, eps = inputs
        rows, cotangent = self.load_rows(x), cotangent.float()
        rstd = self.compute_rstd(rows, eps) if self.recomputes else saved[0]
        normalized, scaled = rows * rstd, cotangent * weight.float()
        projection = self.reduce(scaled * normalized) / x.shape[-1]
        return rstd * (scaled - normalized * projection), self.sum_rows(cotangent * normalized)


class ReciprocalRMSNorm(RMSNorm):
    def compute_rstd(self, x, eps):
        return 1 / torch.sqrt(self.sum_squares(x) * (1 / max(x.shape[-1], 1)) + eps)


FAMILY = Family(reference, draw_inputs)
FAMILY.add_correct(
    single_block=RMSNorm(),
    llama_rounding=RMSNorm(rounds_normalized=True, reduce=tiles.sum_butterfly),
    lane_accumulators=RMSNorm(reduce=tiles.sum_lanes),
    recomputed=RMSNorm(recomputes=True, reduce=tiles.sum_blocks),
    reciprocal=ReciprocalRMSNorm(reduce=tiles.sum_atomic),
)


@FAMILY.add_faulty("tails", "bfloat16", resize(hidden=1500))
class TailBlockDropped(RMSNorm):
    def sum_squares(self, x):
        block_count = max(x.shape[-1] // 1024, 1)
        return super().sum_squares(x[..., : block_count * 1024])


@FAMILY.add_faulty("layouts", "float16", Probe(layout="strided"))
class UnitColumnStride(RMSNorm):
    def load_rows(self, x):
        return tiles.read_memory(x, (*x.stride()[:-1], 1)).float()


@FAMILY.add_faulty("degenerate", "float32", resize(seq=0))
class RowsPerProgramOfEmptyGrid(RMSNorm):
    def forward(self, x, weight, eps):
        row_count = len(tiles.flatten_rows(x))
        self.rows_per_program = -(-row_count // min(row_count, 132))
        return super().forward(x, weight, eps)


@FAMILY.add_faulty("range", "float16", Probe(scale=300))
class SquaresInFloat16(RMSNorm):
    def sum_squares(self, x):
        return self.reduce((x.half() * x.half()).float())


@FAMILY.add_faulty("numerics", "bfloat16", Probe(scale=1e-3))
class EpsilonOutsideRoot(RMSNorm):
    def compute_rstd(self, x, eps):
        return 1 / (torch.sqrt(self.sum_squares(x) / x.shape[-1]) + eps)


@FAMILY.add_faulty("side_effects", "bfloat16")
class BackwardOverwritesCotangent(RMSNorm):
    def backward(self, inputs, saved, cotangent):
        gradients = super().backward(inputs, saved, cotangent)
        tiles.write_memory(cotangent, gradients[0])
        return gradients


@FAMILY.add_faulty("gradients", "float32", resize(batch=3, seq=15))
class WeightGradientDropsRemainderRows(RMSNorm):
    def sum_rows(self, terms):
        rows = tiles.flatten_rows(terms)
        rows_per_program = max(len(rows) // 16, 1)
        return rows[: 16 * rows_per_program].sum(0)
