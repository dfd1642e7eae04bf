"""Merges independent programs into one, so that they share a compilation."""

from collections.abc import Sequence

from opconform.backends.programs.protocol import CallResponse, ProgramResponse
from opconform.conformance.fuzz.comparison import ProgramFailure
from opconform.oracle.interpreter.expectation import CallExpectation
from opconform.oracle.interpreter.program import merge_programs
from opconform.strategies.program_generation.generation import ProgramCase


def _find_result_indices(cases: Sequence[ProgramCase]) -> list[list[int]]:
    """Return, for each case, the index of each of its results among those of the merged case."""
    output_counts = [len(c.program.differentiable or c.program.outputs) for c in cases]
    output_start, input_start, indices = 0, sum(output_counts), []
    for case, output_count in zip(cases, output_counts, strict=True):
        output_end, input_end = output_start + output_count, input_start + len(case.program.inputs)
        indices.append([*range(output_start, output_end), *range(input_start, input_end)])
        output_start, input_start = output_end, input_end
    return indices


def merge_cases(cases: Sequence[ProgramCase]) -> ProgramCase:
    """Return the merged case. It does not check the sharing of memory between two programs."""
    program, indices = merge_programs([c.program for c in cases]), _find_result_indices(cases)
    flat_indices = [index for case_indices in indices for index in case_indices]
    order = sorted(range(len(flat_indices)), key=flat_indices.__getitem__)
    expectations = []
    for call_index in range(len(program.calls)):
        parts = [case.expectations[: call_index + 1][-1] for case in cases]
        results = [result for part in parts for result in part.results]
        is_computed = [flag for part in parts for flag in part.is_computed]
        sharing = {
            (case_indices[first], case_indices[second]): value
            for part, case_indices in zip(parts, indices, strict=True)
            for (first, second), value in part.sharing.items()
        }
        expectations.append(
            CallExpectation(
                [results[index] for index in order],
                [is_computed[index] for index in order],
                sharing,
                [cotangent for part in parts for cotangent in part.cotangents],
            )
        )
    return ProgramCase(program, expectations)


def split_response(
    cases: Sequence[ProgramCase], response: ProgramResponse
) -> list[ProgramResponse]:
    """Return the part of the merged case's `response` that belongs to each of `cases`."""

    def select_results(call: CallResponse, indices: list[int]) -> CallResponse:
        shared_pairs = {
            (indices.index(first), indices.index(second))
            for first, second in call.shared_pairs
            if first in indices and second in indices
        }
        return CallResponse([call.results[index] for index in indices], shared_pairs)

    return [
        response._replace(calls=[select_results(call, indices) for call in response.calls])
        for indices in _find_result_indices(cases)
    ]


def split_cases(cases: Sequence[ProgramCase], failure: ProgramFailure) -> list[list[ProgramCase]]:
    """Split a batch that failed as a whole: at the case that `failure` points to, or in halves."""
    if failure.statement_index is None:
        return [list(cases[: len(cases) // 2]), list(cases[len(cases) // 2 :])]
    owners = [case for case in cases for _ in case.program.statements]
    suspect = owners[failure.statement_index]
    return [[suspect], [case for case in cases if case is not suspect]]
