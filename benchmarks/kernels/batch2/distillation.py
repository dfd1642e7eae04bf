"""KL divergence between teacher and student logits: a float32 scalar loss."""

import torch
import torch.nn.functional as F

from .. import tiles
from ..corpus import Family
from ..probes import Probe


def reference(student, teacher, temperature):
    log_q = F.log_softmax(tiles.upcast(student) / temperature, -1)
    log_p = F.log_softmax(tiles.upcast(teacher) / temperature, -1)
    return (log_p.exp() * (log_p - log_q)).sum() / len(student)


def draw_inputs(sampler, tokens=12, vocabulary=640):
    return sampler.draw_data(tokens, vocabulary), sampler.draw_data(tokens, vocabulary), 2.0


class Distillation(tiles.FusedKernel):
    block = 1 << 16
    divides_each_row = False

    def compute_log_softmax(self, x):
        maximum, total = tiles.compute_softmax_statistics(x, self.block, self.exp, self.reduce)
        return x - maximum - torch.log(total)

    def forward(self, student, teacher, temperature):
        log_q = self.compute_log_softmax(student.float() / temperature)
        log_p = self.compute_log_softmax(teacher.float() / temperature)
        row_losses, row_count = self.reduce(self.exp(log_p) * (log_p - log_q)), len(student)
        if self.divides_each_row and row_count:
            loss = self.reduce(row_losses.T / row_count)
        else:
            loss = self.reduce(row_losses.T) / row_count
        return loss.reshape(()), (log_q, log_p, row_losses)

    def backward(self, inputs, saved, cotangent):
        log_q, log_p, row_losses = saved
        p, scale = self.exp(log_p), cotangent / (len(log_q) * inputs[2])
        return (self.exp(log_q) - p) * scale, p * (log_p - log_q - row_losses) * scale


FAMILY = Family(reference, draw_inputs, min_output_magnitude=0.1)
FAMILY.add_correct(
    single_block=Distillation(),
    online=Distillation(block=128),
    exp2=Distillation(exp=tiles.exp_by_exp2, reduce=tiles.sum_lanes),
    atomic_rows=Distillation(divides_each_row=True, reduce=tiles.sum_atomic),
)


@FAMILY.add_faulty("range", "bfloat16", Probe(scale=50))
class LogarithmOfUnderflowedSoftmax(Distillation):
    def compute_log_softmax(self, x):
        return torch.log(torch.softmax(x, -1))


@FAMILY.add_faulty("gradients", "float16")
class BackwardOmitsTemperature(Distillation):
    def backward(self, inputs, saved, cotangent):
        return super().backward((*inputs[:2], 1.0), saved, cotangent)
