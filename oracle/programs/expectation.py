"""The expected outputs of a program, and their comparison with a kernel's."""

from collections.abc import Sequence
from math import prod
from typing import Any

from opconform.oracle.programs.comparison import OutputComparator
from opconform.oracle.programs.error_model import build_error_model
from opconform.oracle.programs.graph import Array, Program
from opconform.oracle.programs.metadata import compare_metadata
from opconform.oracle.programs.quantization import model_quantization
from opconform.oracle.programs.results import Comparison, OutputComparison
from opconform.oracle.programs.sampling import get_amplification, sample_pair, sample_tie_breaks
from opconform.oracle.programs.tf32 import TF32_NOTE, is_explained_by_tf32
from opconform.oracle.programs.tolerance import Tolerance, ToleranceEstimator
from opconform.oracle.programs.trees import flatten_tree

MIN_PAIR_COUNT, MAX_PAIR_COUNT = 2, 32
TIE_BREAK_PAIR_COUNT = 4
"""Other resolutions of exact ties are evaluated once a result has needed this many pairs."""
PROVISIONAL_PAIR_COUNT = 4
MIN_PLAINLY_WRONG_SIZE = 2**16


class Expectation:
    """Evaluates `program` once, and compares any number of results with it.

    σ from few pairs of samples is often too small, but rarely much too large. So a result passes
    at the first sample size that accepts it, and the size doubles up to `max_pair_count` before
    it fails. With `trusts_native`, a result may also be as far from the float64 value as the
    reference is in its own dtype.
    """

    def __init__(
        self,
        program: Program,
        *,
        seed: int = 0,
        trusts_native: bool = True,
        min_pair_count: int = MIN_PAIR_COUNT,
        max_pair_count: int = MAX_PAIR_COUNT,
    ) -> None:
        program = model_quantization(program)
        self.program, self.seed = program, seed
        self.trusts_native = trusts_native
        self.min_pair_count = min(min_pair_count, max_pair_count)
        self.max_pair_count = max_pair_count
        self.pair_count = 0
        self._comparators: dict[int, OutputComparator] = {}
        natives = {output.value: output.native for output in program.outputs}
        with program.library.enter_evaluation_mode():
            self._model = model = build_error_model(program, is_partial=max_pair_count == 0)
            self._estimators = {
                value: ToleranceEstimator(
                    program.library,
                    program.values[value],
                    expected,
                    model.output_noise.pop(value),
                    natives[value],
                )
                for value, expected in model.expected.items()
            }

    def compare(
        self,
        outputs: Any,
        gradients: Sequence[Any] = (),
        mutated: Sequence[Any] = (),
        *,
        is_provisional: bool = False,
    ) -> Comparison:
        """Compare a kernel's nested `outputs`, its `gradients` and its `mutated` inputs.

        With `is_provisional`, a result fails after few pairs, so a failure may be a false alarm.
        """
        max_pair_count = self.max_pair_count
        if is_provisional:
            max_pair_count = min(max_pair_count, PROVISIONAL_PAIR_COUNT)
        actuals = {"output": flatten_tree(outputs), "gradient": gradients, "mutated": mutated}
        metadata = compare_metadata(self.program, actuals["output"], gradients, mutated)
        results = list(metadata.outputs)
        undecided = {
            index: actuals[result.role][result.index]
            for index, result in enumerate(results)
            if not (result.mismatch or result.vacuity)
        }
        pair_count, is_final = max(self.pair_count, self.min_pair_count), False
        with self.program.library.enter_evaluation_mode():
            while undecided:
                self._add_samples(pair_count)
                is_final |= pair_count >= max_pair_count
                for index, actual in undecided.items():
                    comparator = self._get_comparator(index, metadata.outputs[index])
                    results[index] = comparator.compare(actual, is_final=is_final)
                undecided = {
                    index: actual
                    for index, actual in undecided.items()
                    if not is_final and _may_pass_later(results[index])
                }
                is_final = pair_count >= TIE_BREAK_PAIR_COUNT and any(
                    _is_plainly_wrong(results[index]) for index in undecided
                )
                pair_count *= 1 if is_final else 2
            failing = {
                output.value: actuals[output.role][output.index]
                for output, result in zip(self.program.outputs, results, strict=False)
                if output.value is not None and _may_pass_later(result)
            }
            failing = {value: actual for value, actual in failing.items() if actual is not None}
            is_tf32 = max_pair_count == MAX_PAIR_COUNT and is_explained_by_tf32(
                self.program, self._model.expected, failing
            )
        return Comparison(tuple(results), TF32_NOTE if is_tf32 else None)

    def get_expected(self, output_index: int) -> Array:
        value = self.program.outputs[output_index].value
        assert value is not None
        return self._estimators[value].expected

    def get_tolerance(self, output_index: int) -> Tolerance:
        """Return the tolerance of an output, from the samples so far."""
        value = self.program.outputs[output_index].value
        assert value is not None
        with self.program.library.enter_evaluation_mode():
            self._add_samples(max(self.pair_count, self.min_pair_count))
            return self._estimators[value].estimate_tolerance(trusts_native=self.trusts_native)

    def _add_samples(self, pair_count: int) -> None:
        program, model = self.program, self._model
        if self.pair_count < TIE_BREAK_PAIR_COUNT <= pair_count:
            for sample in sample_tie_breaks(program, model, self.seed):
                for value, array in sample.items():
                    self._estimators[value].add_tie_break(array)
                self._comparators.clear()
        for index in range(self.pair_count, pair_count if model.sampled_nodes else 0):
            self._comparators.clear()
            for value, pair in sample_pair(program, model, self.seed, index).items():
                self._estimators[value].add_pair(pair, get_amplification(index))
        self.pair_count = pair_count

    def _get_comparator(self, index: int, template: OutputComparison) -> OutputComparator:
        if index not in self._comparators:
            value = self.program.outputs[index].value
            assert value is not None
            self._comparators[index] = OutputComparator(
                self.program, template, self._estimators[value], self.trusts_native
            )
        return self._comparators[index]


def _may_pass_later(result: OutputComparison) -> bool:
    return result.mismatch is not None and result.mismatch.kind in ("element", "rms")


def _is_plainly_wrong(result: OutputComparison) -> bool:
    """Whether too much of a large output is wrong for sampling error to explain it."""
    assert result.mismatch
    size = prod(result.shape)
    is_mostly_wrong = result.mismatch.kind == "element" and result.mismatch.wrong_count > size / 2
    return is_mostly_wrong and size >= MIN_PLAINLY_WRONG_SIZE
