"""The error that a correct implementation may make in each node of a program.

One float64 evaluation gives the expected values and a `Noise` for each value. Noise passes in
closed form through views, casts, additions and products. Any other node takes it as a
perturbation of its operand, which `sampling` propagates to the outputs. Each use of a value gets
its own sample, because a kernel may recompute a value or read a stored copy of it.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from math import hypot, prod
from random import Random
from typing import Any

from opconform.oracle.dtypes import HALF
from opconform.oracle.programs.evaluate import convert_to_float, evaluate_node, run_nodes
from opconform.oracle.programs.graph import Array, Kind, Node, Program
from opconform.oracle.programs.noise import (
    NO_NOISE,
    UNIFORM_DEVIATION,
    Noise,
    compute_square,
    hash_values,
    replace_nonfinite,
)
from opconform.oracle.programs.precision import FLOAT16, FLOAT32, Precision, get_precision
from opconform.oracle.programs.running_maximum import (
    compute_residual_variance,
    find_softmax_gradients,
)

TF32_ROUNDOFF = 2.0**-10
"""TF32 keeps 10 fraction bits, and the hardware truncates the rest."""
TENSOR_CORE_BLOCK = 16
"""Tensor cores truncate the accumulator once for each block of this many products."""
MIN_BIASED_TERM_COUNT = 32
"""In a shorter sum, the variance of random rounding also covers equal terms."""
BIAS_PER_STEP = 0.35
"""The part of a step's rounding error that is taken to repeat for equal terms."""
TRUNCATION_BIAS = 0.25
"""A term loses half a unit on average, and the running sum is half of the result."""
MAX_SHIFT_DEVIATION = 0.125
MAX_SMALL_VALUE_DEVIATION = 1e-4
"""Relative to a result whose rule has `keeps_small_values`."""

_HALF_NAMES = frozenset(dtype.name for dtype in HALF)
_EXACT_KINDS = (Kind.VIEW, Kind.EXACT, Kind.DECISION)


@dataclass(frozen=True, slots=True)
class Perturbation:
    """Uniform noise on an array y, within ±`bound` or, if that is None, ±`relative_bound` · y."""

    relative_bound: float
    bound: Array | None


@dataclass
class ErrorModel:
    """What the float64 evaluation of a program records for sampling and for the comparison."""

    nodes: list[Node]
    expected: dict[int, Array] = field(default_factory=dict)
    """The value of each output."""
    output_noise: dict[int, Noise] = field(default_factory=dict)
    sampled_nodes: list[Node] = field(default_factory=list)
    """The nodes that a perturbation reaches."""
    fixed_operands: dict[int, Array] = field(default_factory=dict)
    """The operands of `sampled_nodes` that no perturbation reaches."""
    operand_perturbations: dict[tuple[int, ...], list[Perturbation | None]] = field(
        default_factory=dict
    )
    """Keyed by `Node.results`."""
    result_perturbations: dict[int, Perturbation] = field(default_factory=dict)
    index_ranges: dict[int, tuple[int, int]] = field(default_factory=dict)
    """The range to which samples limit indices that are computed from rounded floats."""
    vanishing_sums: set[tuple[int, ...]] = field(default_factory=set)
    """The sums that are zero in exact arithmetic, as is the gradient of a softmax's shift.

    A kernel may omit them, so it must not rely on them to cancel an error.
    """


def build_error_model(program: Program, *, is_partial: bool) -> ErrorModel:
    """Evaluate `program` in float64, and return its expected values and their rounding noise.

    With `is_partial`, the model has only closed-form terms: a cheap lower bound on σ.
    """
    builder = _ModelBuilder(program, is_partial)
    environment = run_nodes(
        program, builder.model.nodes, builder.load_constant, builder.propagate_noise
    )
    for output in program.outputs:
        if (value := output.value) is not None:
            array, noise = (
                environment[value] if value in environment else builder.load_constant(value)
            )
            builder.model.expected[value], builder.model.output_noise[value] = array, noise
    return builder.model


def _sum_squared_partial_sums(xp: Any, terms: Array, axes: Sequence[int], count: int) -> Array:
    """Return a vector with one element for each sum of `count` terms along `axes`."""
    rows = xp.moveaxis(terms, tuple(axes), tuple(range(-len(axes), 0))).reshape(-1, count)
    return compute_square(xp, rows.cumsum(1)).sum(1)


class _ModelBuilder:
    def __init__(self, program: Program, is_partial: bool) -> None:
        self.is_partial = is_partial
        self.program, self.xp = program, program.library.xp
        self.model = ErrorModel(program.find_ancestors(program.outputs))
        self.forward_nodes = program.find_forward_nodes()
        self.softmax_gradients = find_softmax_gradients(program, self.model.nodes)
        self.sampled_values: set[int] = set()
        self.converted_integers: set[int] = set()
        self.source_roundoff: dict[int, float] = {}
        """The unit roundoff of the coarsest 16-bit dtype among a value and its ancestors."""
        self.stored_roundoff: dict[int, float] = defaultdict(float)
        """The unit roundoff of the 16-bit dtype to which the reference later casts a value."""
        self.decision_operands: set[int] = set()
        """All uses of these get the same noise, so that `x == x.max()` stays true somewhere."""
        self.has_half_output = any(
            output.value is not None and self._get_half_roundoff(output.value)
            for output in program.outputs
        )
        self.output_factors = {o.value for o in program.outputs if o.role != "gradient"}
        """The values whose relative error is also that of an output."""
        for node in reversed(self.model.nodes):
            kind, result = node.rule.kind, node.results[0]
            moves = kind in (Kind.VIEW, Kind.EXACT, Kind.CAST)
            if kind is Kind.DECISION or (moves and result in self.decision_operands):
                self.decision_operands.update(node.operands)
            if (moves or kind is Kind.PRODUCT) and result in self.output_factors:
                self.output_factors.update(node.operands)
            if moves:
                roundoff = max(self._get_half_roundoff(result), self.stored_roundoff[result])
                for operand in node.operands:
                    if not self._get_half_roundoff(operand):
                        self.stored_roundoff[operand] = max(self.stored_roundoff[operand], roundoff)

    def load_constant(self, value: int) -> tuple[Array, Noise]:
        self.source_roundoff[value] = self._get_half_roundoff(value)
        return self.program.library.import_array(self.program.constants[value]), NO_NOISE

    def propagate_noise(
        self, node: Node, operands: list[tuple[Array, Noise]]
    ) -> list[tuple[Array, Noise]]:
        arrays = [array for array, _ in operands]
        results = evaluate_node(self.program, node, arrays)
        source = max((self.source_roundoff[value] for value in node.operands), default=0.0)
        for value in node.results:
            self.source_roundoff[value] = max(source, self._get_half_roundoff(value))
        if all(self.program.values[value].size == 0 for value in node.results):
            return [(result, NO_NOISE) for result in results]

        noises = [
            self._compute_operand_noise(node, value, array, noise)
            for value, (array, noise) in zip(node.operands, operands, strict=True)
        ]
        noise, remaining = self._compute_result_noise(node, arrays, noises, results[0])
        if self.is_partial:
            return [(result, noise) for result in results]
        is_sampled = any(remaining) or not self.sampled_values.isdisjoint(node.operands)
        if noise and node.results[0] in self.decision_operands:
            self.model.result_perturbations[node.results[0]] = self._make_perturbation(
                results[0], noise
            )
            noise, is_sampled = NO_NOISE, True
        if is_sampled:
            self.model.sampled_nodes.append(node)
            self.model.operand_perturbations[node.results] = [
                self._make_perturbation(array, operand_noise) if operand_noise else None
                for array, operand_noise in zip(arrays, remaining, strict=True)
            ]
            for value, array in zip(node.operands, arrays, strict=True):
                if value not in self.sampled_values:
                    self.model.fixed_operands[value] = array
            self._record_index_ranges(node, arrays)
            self.sampled_values.update(node.results)
        return [(result, noise) for result in results]

    def _record_index_ranges(self, node: Node, arrays: Sequence[Array]) -> None:
        """Record the range of each index derived from a float, to clip its perturbed values.

        An index out of bounds would be a fatal error on a GPU.
        """
        kind, result = node.rule.kind, self.program.values[node.results[0]]
        if not result.floating:
            is_conversion = kind is Kind.DECISION and not node.rule.selects_index
            is_derived = not self.converted_integers.isdisjoint(node.operands)
            if (is_conversion or is_derived) and result.dtype in ("int32", "int64"):
                self.converted_integers.update(node.results)
        elif kind in (Kind.EXACT, Kind.SUM):
            for value, array in zip(node.operands, arrays, strict=True):
                if value in self.converted_integers and self.program.values[value].size:
                    self.model.index_ranges[value] = min(int(array.min()), 0), int(array.max())

    def _get_half_roundoff(self, index: int) -> float:
        dtype = self.program.values[index].dtype
        return get_precision(dtype).unit_roundoff if dtype in _HALF_NAMES else 0.0

    def _is_inexact(self, value: int, noise: Noise) -> bool:
        return bool(noise) or value in self.sampled_values

    def _make_perturbation(self, array: Array, noise: Noise) -> Perturbation:
        if noise.variance is None and array.dtype != self.xp.complex128:
            return Perturbation(noise.relative / UNIFORM_DEVIATION, None)
        variance = replace_nonfinite(self.xp, noise.compute_variance(self.xp, array))
        variance *= 3
        return Perturbation(0.0, self.xp.sqrt(variance))

    def _compute_operand_noise(self, node: Node, value: int, array: Array, noise: Noise) -> Noise:
        """Return the noise of `value` as `node` reads it."""
        rule, operand = node.rule, self.program.values[value]
        if not operand.floating or operand.size == 0:
            return NO_NOISE
        precision = get_precision(operand.dtype)
        bound = 2 * rule.operand_ulps * precision.working.unit_roundoff
        if rule.rounds_constant:
            bound = precision.unit_roundoff
        if self._is_inexact(value, noise) and rule.kind not in (*_EXACT_KINDS, Kind.CAST):
            # A kernel may read the 16-bit copy that the reference stores of this value. It may
            # also round the addends of a sum that is stored in 16 bits, such as a bias's.
            bound = hypot(bound, self.stored_roundoff[value])
            if rule.kind is Kind.ADDITION and not self._get_half_roundoff(value):
                bound = max(bound, self.stored_roundoff[node.results[0]])
            # An operand that is rounded to float16 for the tensor cores may also underflow.
            is_float16 = self.source_roundoff[value] == FLOAT16.unit_roundoff
            if rule.kind is Kind.CONTRACTION and is_float16 and precision is FLOAT32:
                noise = self._add_underflow(noise, array, FLOAT16)
        return noise.add_relative(bound * UNIFORM_DEVIATION)

    def _compute_result_noise(
        self, node: Node, arrays: Sequence[Array], noises: Sequence[Noise], result: Array
    ) -> tuple[Noise, Sequence[Noise]]:
        """Return the noise of `result`, and the noise of each operand that it does not include."""
        rule, xp = node.rule, self.xp
        if rule.kind is Kind.VIEW:
            noise = noises[0]
            variance = None if noise.variance is None else abs(node.function(noise.variance))
            return replace(noise, variance=variance, shift_variance=None), [NO_NOISE]
        if rule.kind in _EXACT_KINDS:
            return NO_NOISE, noises
        precision = get_precision(self.program.values[node.results[0]].dtype)
        if rule.kind is Kind.CAST:
            return self._compute_cast_noise(node, noises[0], result, precision), [NO_NOISE]

        ulp = 2 * precision.working.unit_roundoff * UNIFORM_DEVIATION
        noise, remaining = Noise(rule.ulps * ulp), noises
        if rule.kind is Kind.ADDITION:
            noise, remaining = self._compute_addition_noise(arrays, noises, result, ulp)
        elif rule.kind is Kind.PRODUCT:
            noise, remaining = self._compute_product_noise(node, arrays, noises, result, noise)
            if node.results in self.softmax_gradients:
                position, axis = self.softmax_gradients[node.results]
                # A kernel's own terms need not have the errors of the reference's 16-bit values.
                variance = None if self.source_roundoff[node.results[0]] else noise.variance
                noise = noise.add_variance(
                    compute_residual_variance(xp, result, arrays[position], axis, ulp, variance)
                )
        elif rule.kind in (Kind.SUM, Kind.CONTRACTION):
            accumulator = precision if rule.accumulates_in_storage else precision.working
            noise = self._compute_sum_noise(node, arrays, noises, result, precision, accumulator)
            if rule.is_scan and prod(arrays[0].shape) == prod(result.shape):
                # The rounding of a partial sum reaches all later ones, like an error of its term.
                deviation = accumulator.unit_roundoff * UNIFORM_DEVIATION
                variance = compute_square(xp, result, deviation).reshape(arrays[0].shape)
                remaining = [noises[0].add_variance(variance)]
        elif rule.kind is Kind.TRANSFORM:
            power = compute_square(xp, result, noise.relative)
            noise = noise.add_variance(xp.zeros_like(power) + power.mean())
        elif rule.kind is Kind.EXPONENTIAL and noises[0].shift_variance is not None:
            # In exp(x - logsumexp(x)), no normalization cancels the rounding error of the shift.
            shift = xp.clip(noises[0].shift_variance, None, MAX_SHIFT_DEVIATION**2)
            noise = noise.add_variance(compute_square(xp, result) * replace_nonfinite(xp, shift))
        if rule.absolute_ulps:
            variance = xp.full_like(abs(result), (rule.absolute_ulps * ulp) ** 2)
            if rule.keeps_small_values and node.results[0] in self.output_factors:
                variance = xp.minimum(
                    variance, compute_square(xp, result, MAX_SMALL_VALUE_DEVIATION)
                )
            noise = noise.add_variance(variance)
        if precision.bits < 32:
            noise = noise.add_relative(precision.unit_roundoff * UNIFORM_DEVIATION)
        if precision.bits < 32 or rule.kind is not Kind.ADDITION:
            noise = self._add_underflow(noise, result, precision)
        return noise, remaining

    def _add_underflow(self, noise: Noise, result: Array, precision: Precision) -> Noise:
        magnitude = abs(result)
        if magnitude.min() >= precision.smallest_normal:
            return noise
        error = self.xp.clip(magnitude, None, precision.underflow)
        return noise.add_variance(error * error)

    def _compute_cast_noise(
        self, node: Node, noise: Noise, result: Array, precision: Precision
    ) -> Noise:
        source, target = (self.program.values[v] for v in (*node.operands, *node.results))
        if source.floating:
            wide = get_precision(source.dtype)
            if precision.unit_roundoff <= wide.unit_roundoff and precision.highest >= wide.highest:
                return noise
        if not self._is_inexact(node.operands[0], noise):
            rounded = self.program.library.round_to(result, target.dtype)
            if ((rounded == result) | (result != result)).all():
                return noise
        noise = noise.add_relative(precision.unit_roundoff * UNIFORM_DEVIATION)
        return self._add_underflow(noise, result, precision)

    def _compute_addition_noise(
        self, arrays: Sequence[Array], noises: Sequence[Noise], result: Array, ulp: float
    ) -> tuple[Noise, Sequence[Noise]]:
        xp = self.xp
        is_full = [array.shape == result.shape for array in arrays]
        term_count = max(
            noise.term_count if full else 1 for noise, full in zip(noises, is_full, strict=True)
        )
        # The error is relative to the operands: (x - m) * s may be computed as x * s - m * s.
        deviation = ulp * max(1, term_count / 4) ** 0.5
        own_variance = compute_square(xp, result, deviation)
        own_variance += compute_square(xp, convert_to_float(xp, arrays[-1]), deviation)
        total = Noise(0.0, own_variance, 1, own_variance)
        for array, noise, full in zip(arrays, noises, is_full, strict=True):
            # A broadcast operand is sampled, because its error is shared. Its variance is also
            # added to each element: Welford's method subtracts a different mean from each.
            total = total.add_variance(
                noise.compute_variance(xp, array) if full else noise.variance
            )
        return total, [
            NO_NOISE if full else noise for noise, full in zip(noises, is_full, strict=True)
        ]

    def _compute_product_noise(
        self,
        node: Node,
        arrays: Sequence[Array],
        noises: Sequence[Noise],
        result: Array,
        total: Noise,
    ) -> tuple[Noise, Sequence[Noise]]:
        remaining = list(noises)
        is_repeated = len(set(node.operands)) < len(node.operands)
        for index, (noise, exponent) in enumerate(zip(noises, node.rule.exponents, strict=True)):
            if not noise or arrays[index].shape != result.shape:
                continue
            if noise.variance is not None:
                if exponent != 1 or is_repeated:
                    continue
                operands = [*arrays[:index], self.xp.sqrt(noise.variance), *arrays[index + 1 :]]
                (deviation,) = evaluate_node(self.program, node, operands)
                total = total.add_variance(compute_square(self.xp, deviation))
                is_weighted = noise.is_weighted_sum or (
                    noise.term_count > 1
                    and node.results not in self.forward_nodes
                    and any(self._is_weight(a, result) for a in arrays if a is not arrays[index])
                )
                total = replace(
                    total,
                    term_count=max(total.term_count, noise.term_count),
                    is_weighted_sum=total.is_weighted_sum or is_weighted,
                )
            total = total.add_relative(noise.relative * exponent * (2**0.5 if is_repeated else 1))
            remaining[index] = NO_NOISE
        return total, remaining

    def _is_weight(self, array: Array, result: Array) -> bool:
        is_real = array.dtype != self.xp.complex128
        return bool(is_real and array.shape == result.shape and not (array < 0).any())

    def _compute_sum_noise(
        self,
        node: Node,
        arrays: Sequence[Array],
        noises: Sequence[Noise],
        result: Array,
        precision: Precision,
        accumulator: Precision,
    ) -> Noise:
        rule, xp = node.rule, self.xp
        is_term = [self.program.values[value].floating for value in node.operands]

        def sum_terms(transform: Callable[[Array], Array]) -> Array:
            operands = [
                transform(array) if term else array
                for array, term in zip(arrays, is_term, strict=True)
            ]
            return evaluate_node(self.program, node, operands)[0]

        squares = abs(sum_terms(lambda array: compute_square(xp, array, rule.weight**0.5)))
        magnitude = compute_square(xp, result)
        if node.results not in self.forward_nodes and not (magnitude > squares * 1e-20).any():
            self.model.vanishing_sums.add(node.results)
        magnitude += squares
        if rule.term_count is None:
            step_count = abs(sum_terms(lambda array: xp.ones_like(abs(array))))
            term_count = int(step_count.max())
        else:
            step_count = term_count = rule.term_count
        if term_count > MIN_BIASED_TERM_COUNT and not self.is_partial:
            # Equal terms have equal rounding errors, which add linearly. A sum of pseudo-random
            # signs, one for each distinct term, measures that: n for equal terms, else about √n.
            random = Random(term_count)
            for _ in range(3 if rule.kind is Kind.SUM else 2):
                signs = sum_terms(lambda array: xp.sign(hash_values(xp, array, random)))
                step_count = xp.clip(
                    compute_square(xp, signs, BIAS_PER_STEP / rule.weight), step_count, None
                )
            if rule.axes and is_term == [True]:
                # Terms whose sign changes slowly give partial sums far above their result.
                partial_squares = _sum_squared_partial_sums(xp, arrays[0], rule.axes, term_count)
                magnitude = xp.maximum(
                    magnitude, partial_squares.reshape(result.shape) / step_count
                )
        factor = step_count * (accumulator.unit_roundoff**2 / 3)

        if rule.kind is Kind.CONTRACTION:
            is_tf32 = precision is FLOAT32 and rule.tf32
            # With 16-bit inputs, a kernel may round an operand to 16 bits for the tensor cores
            # (attention probabilities, a scaled query), and may store split-K partial sums so.
            is_rounded = self.has_half_output or any(map(self._is_inexact, node.operands, noises))
            roundoff = self.source_roundoff[node.results[0]] if is_rounded else 0.0
            if is_tf32:
                factor = factor + TF32_ROUNDOFF**2
            if self.program.tensor_cores and (is_tf32 or self.source_roundoff[node.results[0]]):
                factor = factor + (FLOAT32.unit_roundoff * term_count / TENSOR_CORE_BLOCK) ** 2
            factor = factor + term_count * rule.truncation**2 / 3
            magnitude *= factor
            if rule.truncation:
                # Truncation is toward zero, so its bias is that of the excess of one sign.
                bias = sum_terms(xp.sign) * result
                magnitude += compute_square(xp, bias, TRUNCATION_BIAS * rule.truncation)
            if roundoff:
                magnitude += squares * (roundoff**2 / 3)
        else:
            magnitude *= factor
        if rule.kind is Kind.SUM and len(arrays) == 1 and noises[0].is_weighted_sum:
            # The two sums may be swapped, as flash attention computes Σ P·(dO·V) from the stored
            # output O = Σ P·V. Then all terms share the rounding errors of O.
            deviation = xp.sqrt(noises[0].compute_variance(xp, arrays[0]))
            magnitude += compute_square(xp, sum_terms(lambda _: replace_nonfinite(xp, deviation)))
        # Each product may underflow before it is added.
        underflow = term_count * precision.working.underflow**2
        magnitude += xp.clip(squares, None, underflow)
        return Noise(0.0, magnitude, term_count)
