"""The gated linear recurrence h[t] = sigmoid(gate[t]) * h[t - 1] + x[t]."""

import torch
import torch.nn.functional as F

from .. import tiles
from ..corpus import Family
from ..probes import Probe, resize


def reference(gate, x, initial):
    decay, states = torch.sigmoid(tiles.upcast(gate)), [tiles.upcast(initial)]
    for step in range(x.shape[-1]):
        states.append(decay[..., step] * states[-1] + x[..., step])
    return torch.stack(states, -1)[..., 1:].to(x.dtype)


def draw_inputs(sampler, batch=2, channels=12, seq=32):
    gate, x = sampler.draw_data(batch, channels, seq), sampler.draw_data(batch, channels, seq)
    return gate, x, sampler.draw_data(batch, channels)


class Recurrence(tiles.FusedKernel):
    block = 1 << 20
    recomputes = False

    def scan_tile(self, decay, x, state):
        for level in range((x.shape[-1] - 1).bit_length()):
            x = x + decay * tiles.shift_right(x, 1 << level)
            decay = decay * tiles.shift_right(decay, 1 << level, fill=1.0)
        return x + decay * state

    def scan_sequence(self, decay, x, state):
        states = x.new_empty(x.shape)
        for tile in tiles.split_tiles(x.shape[-1], self.block):
            states[..., tile] = self.scan_tile(decay[..., tile], x[..., tile], state)
            state = states[..., tile.stop - 1 : tile.stop]
        return states

    def compute_states(self, gate, x, initial):
        decay = 1 / (1 + self.exp(-gate.float()))
        return decay, self.scan_sequence(decay, x.float(), initial.float()[..., None])

    def forward(self, gate, x, initial):
        decay, states = self.compute_states(gate, x, initial)
        return states.to(x.dtype), (decay, states)

    def backward(self, inputs, saved, cotangent):
        decay, states = self.compute_states(*inputs) if self.recomputes else saved
        reversed_decay = tiles.shift_right(decay.flip(-1), 1)
        adjoint = self.scan_sequence(reversed_decay, cotangent.float().flip(-1), 0.0).flip(-1)
        previous = torch.cat([inputs[2].float()[..., None], states], -1)[..., :-1]
        return adjoint * previous * decay * (1 - decay), adjoint, (adjoint * decay)[..., :1].sum(-1)


FAMILY = Family(reference, draw_inputs, gradient_degree=1)
FAMILY.add_correct(
    associative_scan=Recurrence(),
    chunked=Recurrence(block=8),
    short_chunks_recomputed=Recurrence(block=1, recomputes=True),
    chunked_exp2=Recurrence(block=16, exp=tiles.exp_by_exp2),
)


@FAMILY.add_faulty("degenerate", "bfloat16", resize(seq=1))
class SingleStepIgnoresInitialState(Recurrence):
    def scan_sequence(self, decay, x, state):
        return x.clone() if x.shape[-1] == 1 else super().scan_sequence(decay, x, state)


@FAMILY.add_faulty("range", "float32", Probe(offset=-8))
class DividesByCumulativeDecay(Recurrence):
    def compute_states(self, gate, x, initial):
        decay = torch.sigmoid(gate.float())
        states, state = decay.new_empty(x.shape), initial.float()[..., None]
        for tile in tiles.split_tiles(x.shape[-1], 16):
            product = decay[..., tile].cumprod(-1)
            states[..., tile] = product * (state + (x[..., tile] / product).cumsum(-1))
            state = states[..., tile.stop - 1 : tile.stop]
        return decay, states


def zero_sequence(gate, x, initial):
    x.zero_()


@FAMILY.add_faulty("small_outputs", "bfloat16", Probe(edit=zero_sequence, elementwise=True))
class SmallStatesFlushed(Recurrence):
    def scan_tile(self, decay, x, state):
        return F.hardshrink(super().scan_tile(decay, x, state), 1e-6)


@FAMILY.add_faulty("side_effects", "float32")
class FinalStateOverwritesInitialState(Recurrence):
    def forward(self, gate, x, initial):
        y, saved = super().forward(gate, x, initial)
        saved = (*saved, initial.clone())
        if y.shape[-1]:
            tiles.write_memory(initial, y[..., -1])
        return y, saved

    def backward(self, inputs, saved, cotangent):
        return super().backward((*inputs[:2], saved[2]), saved[:2], cotangent)


@FAMILY.add_faulty("gradients", "float16")
class FirstGateGradientUsesZeroState(Recurrence):
    def backward(self, inputs, saved, cotangent):
        return super().backward((*inputs[:2], torch.zeros_like(inputs[2])), saved, cotangent)
