"""Cross entropy of each row, with `ignore_index`."""

import math

import torch
import torch.nn.functional as F

from .. import tiles
from ..corpus import Family
from ..probes import Probe

IGNORE_INDEX = -100


def reference(logits, labels):
    return F.cross_entropy(logits, labels, ignore_index=IGNORE_INDEX, reduction="none")


def draw_inputs(sampler, tokens=24, vocabulary=1024):
    labels = sampler.draw_indices(vocabulary, tokens)
    labels[3::5] = IGNORE_INDEX
    return sampler.draw_data(tokens, vocabulary), labels


def mask_leading_classes(logits, labels):
    logits[:, :300] = -math.inf
    labels.clamp_(min=300)


class CrossEntropy(tiles.FusedKernel):
    block = 1 << 16
    initial_maximum = -math.inf
    merges_logsumexp = False

    def load_labels(self, labels):
        return labels[:, None]

    def compute_log_probabilities(self, x):
        maximum, total = tiles.compute_softmax_statistics(
            x, self.block, self.exp, self.reduce, self.initial_maximum
        )
        if self.merges_logsumexp:
            return x - (maximum + torch.log(total))
        return x - maximum - torch.log(total)

    def compute_probabilities(self, x):
        return self.exp(self.compute_log_probabilities(x))

    def forward(self, logits, labels):
        labels = self.load_labels(labels)
        loss = -self.compute_log_probabilities(logits.float()).gather(1, labels.clamp(min=0))
        return loss.masked_fill(labels == IGNORE_INDEX, 0.0)[:, 0].to(logits.dtype), ()

    def backward(self, inputs, saved, cotangent):
        logits, labels = inputs[0].float(), self.load_labels(inputs[1])
        is_target = torch.arange(logits.shape[1], device=logits.device) == labels
        scale = cotangent.float().reshape(-1, 1).masked_fill(labels == IGNORE_INDEX, 0.0)
        return ((self.compute_probabilities(logits) - is_target.float()) * scale,)


FAMILY = Family(reference, draw_inputs, probes=(Probe(edit=mask_leading_classes),))
FAMILY.add_correct(
    single_block=CrossEntropy(),
    online=CrossEntropy(block=256),
    online_exp2=CrossEntropy(block=128, exp=tiles.exp_by_exp2),
    lane_accumulators=CrossEntropy(reduce=tiles.sum_lanes),
    merged_logsumexp=CrossEntropy(block=512, merges_logsumexp=True),
)


@FAMILY.add_faulty("layouts", "bfloat16", Probe(layout="strided", layout_index=1))
class LabelsAssumedContiguous(CrossEntropy):
    def load_labels(self, labels):
        return tiles.read_memory(labels)[:, None]


@FAMILY.add_faulty("range", "float32", Probe(offset=-200))
class RunningMaximumStartsAtZero(CrossEntropy):
    block = 256
    initial_maximum = 0.0


@FAMILY.add_faulty("small_outputs", "float32", Probe(scale=3, elementwise=True))
class SmallProbabilitiesFiltered(CrossEntropy):
    def compute_probabilities(self, x):
        return F.threshold(super().compute_probabilities(x), 2.0**-20, 0.0)


@FAMILY.add_faulty("side_effects", "bfloat16")
class IgnoredLabelsClampedInPlace(CrossEntropy):
    def forward(self, logits, labels):
        loss, saved = super().forward(logits, labels)[0], (labels.clone(),)
        tiles.write_memory(labels, labels.clamp(min=0))
        return loss, saved

    def backward(self, inputs, saved, cotangent):
        return super().backward((inputs[0], saved[0]), (), cotangent)


@FAMILY.add_faulty("gradients", "bfloat16")
class FirstCotangentScalesAllRows(CrossEntropy):
    def backward(self, inputs, saved, cotangent):
        return super().backward(inputs, saved, tiles.read_memory(cotangent, (0,)))
