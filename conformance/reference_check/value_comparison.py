"""Compares the results of a kernel with the expectation that the error model computes."""

from collections.abc import Collection, Sequence
from functools import partial
from math import prod
from typing import Any

from opconform.backends.adapters.reference import compute_expectation
from opconform.conformance.reference_check.kernel_call import KernelInvocation
from opconform.conformance.reference_check.messages import CallResult, Violation
from opconform.conformance.reference_check.problem import Problem
from opconform.conformance.reference_check.stored_arrays import (
    StoredArray,
    build_cotangents,
    get_floating_spec,
)
from opconform.oracle.programs.chunking import ChunkedExpectation
from opconform.oracle.programs.results import OutputComparison
from opconform.strategies.kernels.case import KernelCall

_MAX_CACHED_SIZE, _MAX_CACHE_ENTRIES = 1 << 16, 16


class ValueComparator:
    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._expectations: dict[Any, ChunkedExpectation] = {}
        """The most recent ones. Calls that differ only in layout or sequence share one."""

    def compare_results(
        self, call: KernelCall, invocation: KernelInvocation, provisional_kinds: Collection[str]
    ) -> CallResult:
        """A violation whose kind is in `provisional_kinds` is reported after few noise samples."""
        gradients, cotangents, notes = self._select_gradients(call, invocation)
        expectation = self._get_expectation(call, invocation, list(gradients), cotangents)
        compare = partial(
            expectation.compare,
            invocation.outputs,
            [*gradients.values()],
            invocation.written_inputs,
        )
        comparison = compare(is_provisional=bool(provisional_kinds))
        if provisional_kinds and not comparison.passed:
            kind = "gradient" if comparison.failures[0].role == "gradient" else "value"
            comparison = comparison if kind in provisional_kinds else compare()
        wrong_values = [
            _build_violation(failure, comparison.precision_note, call, invocation, gradients)
            for failure in comparison.failures[:1]
        ]
        return CallResult(
            violations=[*wrong_values, *invocation.violations],
            is_vacuous=comparison.vacuous,
            detectable_error=comparison.detectable_error,
            notes=notes,
        )

    def _select_gradients(
        self, call: KernelCall, invocation: KernelInvocation
    ) -> tuple[dict[int, Any], Sequence[StoredArray | None], list[str]]:
        """Return the gradients to compare by operand, their cotangents, and notes on the rest."""
        problem, cotangents, notes = self._problem, invocation.cotangents, []
        expected_specs = invocation.behavior.output_specs
        specs = [
            cotangent and get_floating_spec(problem.library, cotangent.view)
            for cotangent in cotangents
        ]
        if len(specs) != len(expected_specs) or any(
            spec not in (None, expected)
            for spec, expected in zip(specs, expected_specs, strict=True)
        ):
            return {}, [], []  # the comparison of the outputs reports the difference
        gradients = dict(zip(call.differentiated, invocation.gradients, strict=True))
        if not any(specs):  # every gradient is None, which is right only if the reference's is 0
            cotangents = build_cotangents(problem, call, expected_specs)
        elif len(gradients) == sum(operand.is_differentiable for operand in problem.operands):
            notes += [
                f"{invocation.name_output(index)} of the kernel is not differentiable"
                for index, spec in enumerate(expected_specs)
                if spec and not specs[index]
            ]
        for index in problem.optional_gradients & set(gradients):
            if gradients[index] is None:
                notes.append(f"the kernel returns no gradient for {problem.operands[index].name}")
            if gradients[index] is None or not bool((gradients[index] != 0).any()):
                del gradients[index]
        return gradients, cotangents if gradients else [], notes

    def _get_expectation(
        self,
        call: KernelCall,
        invocation: KernelInvocation,
        differentiated: Sequence[int],
        cotangents: Sequence[StoredArray | None],
    ) -> ChunkedExpectation:
        arrays = [*invocation.operands, *cotangents]
        stored_shapes = tuple(array and tuple(array.values.shape) for array in arrays)
        recipes = *call.recipes, call.cotangent_recipe
        key = call.shapes, recipes, call.seed, tuple(differentiated), stored_shapes
        expectation = self._expectations.pop(key, None)
        if expectation is None:
            inputs = [operand.copy_original() for operand in invocation.operands]
            expectation = compute_expectation(
                self._problem.bind_reference(call.shapes),
                inputs,
                differentiable=[inputs[index] for index in differentiated],
                cotangents=[cotangent and cotangent.copy_original() for cotangent in cotangents],
                mutated=[inputs[index] for index in invocation.behavior.written],
                seed=call.seed,
            )
        size = sum(prod(array.shape) for array in arrays if array)
        if size + self._problem.module_element_count <= _MAX_CACHED_SIZE:
            self._expectations[key] = expectation
            if len(self._expectations) > _MAX_CACHE_ENTRIES:
                del self._expectations[next(iter(self._expectations))]
        return expectation


def _build_violation(
    output: OutputComparison,
    precision_note: str | None,
    call: KernelCall,
    invocation: KernelInvocation,
    gradients: dict[int, Any],
) -> Violation:
    assert output.mismatch
    kind, message = "value", output.mismatch.message
    if output.mismatch.kind == "structure":
        expected_count = len(invocation.behavior.output_specs)
        is_miscounted = len(invocation.outputs) != expected_count
        return Violation("shape", "out", f"out: {message}", "outputs" * is_miscounted)
    if output.role == "gradient":
        operand_index = list(gradients)[output.index]
        index = call.differentiated.index(operand_index)
        kind, name, expression = "gradient", invocation.name_gradient(index), f"gradients[{index}]"
        if gradients[operand_index] is None:
            message = "the kernel returns None (to check only some inputs, set requires_grad)"
    elif output.role == "mutated":
        index = invocation.behavior.written[output.index]
        name, expression = f"{invocation.operands[index].name} after the call", f"inputs[{index}]"
    else:
        name, expression = invocation.name_output(output.index), f"outputs[{output.index}]"
    if output.mismatch.kind in ("shape", "dtype"):
        kind = output.mismatch.kind
    message = "; ".join(filter(None, (f"{name}: {message}", precision_note)))
    return Violation(kind, name, message, expression, comparison=output)
