"""One Adam step with float32 moments: the update and both new moments. No gradients."""

from .. import tiles
from ..corpus import Family
from ..probes import Probe

BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8


def reference(gradient, mean, variance, step):
    upcast = tiles.upcast(gradient)
    mean = BETA1 * mean + (1 - BETA1) * upcast
    variance = BETA2 * variance + (1 - BETA2) * upcast * upcast
    update = mean / (1 - BETA1**step) / ((variance / (1 - BETA2**step)).sqrt() + EPSILON)
    return update.to(gradient.dtype), mean, variance


def draw_inputs(sampler, rows=48, columns=64):
    gradient, mean, deviation = (sampler.draw_data(rows, columns) for _ in range(3))
    return gradient, mean.float(), deviation.float() ** 2, 10


class Adam(tiles.FusedKernel):
    interpolates = False
    folds_corrections = False

    def update_moment(self, moment, value, beta):
        if self.interpolates:
            return moment + (1 - beta) * (value - moment)
        return beta * moment + (1 - beta) * value

    def compute_update(self, mean, variance, step):
        first, second = 1 - BETA1**step, 1 - BETA2**step
        if self.folds_corrections:
            return mean * (second**0.5 / first) / (variance.sqrt() + EPSILON * second**0.5)
        return mean * (1 / first) * (1 / ((variance * (1 / second)).sqrt() + EPSILON))

    def forward(self, gradient, mean, variance, step):
        mean = self.update_moment(mean, gradient.float(), BETA1)
        variance = self.update_moment(variance, gradient.float() ** 2, BETA2)
        return (self.compute_update(mean, variance, step).to(gradient.dtype), mean, variance), ()


FAMILY = Family(reference, draw_inputs, gradients=False)
FAMILY.add_correct(
    reciprocals=Adam(),
    interpolated=Adam(interpolates=True),
    folded_corrections=Adam(folds_corrections=True),
    interpolated_folded=Adam(interpolates=True, folds_corrections=True),
)


@FAMILY.add_faulty("layouts", "float32", Probe(layout="transposed", layout_index=0))
class DenseGradientTreatedAsFlat(Adam):
    def forward(self, gradient, mean, variance, step):
        # `clone` compacts a tensor with gaps, but preserves the strides of a transposed one.
        return super().forward(tiles.read_memory(gradient.clone()), mean, variance, step)


@FAMILY.add_faulty("small_outputs", "float32", Probe(scale=1e-6, elementwise=True))
class VarianceHasFloor(Adam):
    def update_moment(self, moment, value, beta):
        moment = super().update_moment(moment, value, beta)
        return moment.clamp(min=1e-12) if beta == BETA2 else moment


@FAMILY.add_faulty("side_effects", "float32")
class GradientSquaredInPlace(Adam):
    def forward(self, gradient, mean, variance, step):
        outputs, saved = super().forward(gradient, mean, variance, step)
        # `float` copies a half-precision gradient, but returns a float32 one itself.
        scratch = gradient.float()
        tiles.write_memory(scratch, scratch * scratch)
        return outputs, saved
