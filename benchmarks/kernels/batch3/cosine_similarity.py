"""Row-wise cosine similarity, with each norm clamped from below."""

import torch
import torch.nn.functional as F

from .. import tiles
from ..corpus import Family
from ..probes import Probe, resize

EPSILON = 1e-8


def reference(x, y):
    left, right = (F.normalize(tiles.upcast(value), eps=EPSILON) for value in (x, y))
    return (left * right).sum(-1).to(x.dtype)


def draw_inputs(sampler, rows=16, hidden=128):
    return sampler.draw_data(rows, hidden), sampler.draw_data(rows, hidden)


class CosineSimilarity(tiles.FusedKernel):
    normalizes_first = False

    def compute_cosine(self, pair, squares):
        reciprocals = 1 / squares.sqrt().clamp(min=EPSILON)
        if self.normalizes_first:
            return self.reduce((pair * reciprocals).prod(0))
        return self.reduce(pair[0] * pair[1]) * reciprocals[0] * reciprocals[1]

    def compute_norm_gradient(self, pair, norms):
        return torch.where(norms >= EPSILON, pair / norms, 0.0)

    def forward(self, x, y):
        pair = torch.stack([x, y]).float()
        squares = self.reduce(pair * pair)
        cosine = self.compute_cosine(pair, squares)
        return cosine[:, 0].to(x.dtype).clone(), (pair, squares.sqrt(), cosine)

    def backward(self, inputs, saved, cotangent):
        pair, norms, cosine = saved
        clamped = norms.clamp(min=EPSILON)
        gradient = (pair / clamped).flip(0) - cosine * self.compute_norm_gradient(pair, norms)
        return (gradient / clamped * cotangent[:, None]).unbind()


ZERO_ROW = Probe(edit=lambda x, y: x[0].zero_())
FAMILY = Family(reference, draw_inputs, min_output_magnitude=0.1)
FAMILY.add_correct(
    single_pass=CosineSimilarity(),
    normalized_first=CosineSimilarity(normalizes_first=True, reduce=tiles.sum_blocks),
)


@FAMILY.add_faulty("layouts", "float16", Probe(layout="offset", layout_index=1))
class VectorLoadRoundsAddressDown(CosineSimilarity):
    def forward(self, x, y):
        y, vector_size = y.contiguous(), 16 // y.itemsize
        offset = y.storage_offset() // vector_size * vector_size
        return super().forward(x, tiles.read_memory(y, offset=offset))


@FAMILY.add_faulty("degenerate", "float32", resize(hidden=1))
class ShuffleReductionAssumesTwoLanes(CosineSimilarity):
    def forward(self, x, y):
        if x.shape[1] != 1:
            return super().forward(x, y)
        # The do-while loop runs once even for one lane, which then adds its own dot product.
        cosine, saved = super().forward(x, y)
        return 2 * cosine, saved


@FAMILY.add_faulty("range", "bfloat16", Probe(scale=1e9))
class ProductOfSquaredNormsOverflows(CosineSimilarity):
    def compute_cosine(self, pair, squares):
        return self.reduce(pair[0] * pair[1]) * squares.clamp(min=EPSILON**2).prod(0).rsqrt()


@FAMILY.add_faulty("small_outputs", "float32", Probe(scale=1e-6))
class EpsilonClampsProductOfNorms(CosineSimilarity):
    def compute_cosine(self, pair, squares):
        return self.reduce(pair[0] * pair[1]) / squares.sqrt().prod(0).clamp(min=EPSILON)


@FAMILY.add_faulty("gradients", "float32", ZERO_ROW)
class BackwardDividesByUnclampedNorm(CosineSimilarity):
    def compute_norm_gradient(self, pair, norms):
        return pair / norms
