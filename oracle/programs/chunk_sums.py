"""An output that is a sum over the chunks: the gradient of a shared weight, or a loss."""

from opconform.oracle.programs.comparison import OutputComparator
from opconform.oracle.programs.graph import Array, Kind, Output, Program
from opconform.oracle.programs.losses import is_loss
from opconform.oracle.programs.noise import UNIFORM_DEVIATION, Noise, compute_square
from opconform.oracle.programs.precision import get_precision
from opconform.oracle.programs.results import OutputComparison
from opconform.oracle.programs.tolerance import Tolerance, ToleranceEstimator


class ChunkSum:
    """Accumulates the expected value and the tolerance of `output` of the whole `program`."""

    def __init__(self, program: Program, output: Output) -> None:
        self._program, self._output = program, output
        self._expected: Array = 0.0
        self._square_sum: Array = 0.0
        self._variance: Array = 0.0
        self._jump: Array | None = None

    def add_chunk(self, expected: Array, tolerance: Tolerance, weight: float = 1.0) -> None:
        xp = self._program.library.xp
        self._expected = self._expected + expected * weight
        self._square_sum = self._square_sum + compute_square(xp, expected, weight)
        deviation = tolerance.sigma * weight
        if is_loss(self._output):
            # The roundings after the sum over the batch occur once, and do not average out.
            self._variance = (self._variance**0.5 + deviation) ** 2
        else:
            self._variance = self._variance + compute_square(xp, deviation)
        if tolerance.jump is not None:
            jump = tolerance.jump * weight
            self._jump = jump if self._jump is None else self._jump + jump

    def compare(
        self, template: OutputComparison, actual: Array, *, trusts_native: bool
    ) -> OutputComparison:
        program, output = self._program, self._output
        assert output.value is not None
        value = program.values[output.value]
        precision = get_precision(value.dtype)
        term_count = max(
            (
                node.rule.term_count or 1
                for node in program.find_ancestors([output])
                if node.rule.kind in (Kind.SUM, Kind.CONTRACTION)
            ),
            default=1,
        )
        # A kernel may add all terms in one sequence, whose variance exceeds that of the chunks.
        squares = self._square_sum + compute_square(program.library.xp, self._expected)
        variance = self._variance + squares * (term_count * precision.working.unit_roundoff**2 / 3)
        noise = Noise(precision.unit_roundoff * UNIFORM_DEVIATION, variance)
        estimator = ToleranceEstimator(program.library, value, self._expected, noise, output.native)
        estimator.tie_jump = self._jump
        comparator = OutputComparator(program, template, estimator, trusts_native)
        return comparator.compare(actual, is_final=True)
