"""Compares a program's response with the oracle's: results, final inputs and shared memory."""

import re
from dataclasses import dataclass

import numpy as np

from opconform.backends.programs.protocol import CallResponse, ProgramResponse
from opconform.backends.worker.protocol import Output
from opconform.conformance.comparison.formatting import format_index, format_number
from opconform.conformance.fuzz.lowering import name_variables
from opconform.oracle.interpreter.bounded_array import BoundedArray
from opconform.oracle.interpreter.memory import Sharing
from opconform.oracle.interpreter.program import Program, Variable
from opconform.oracle.tensors.array import Array, Offsets
from opconform.reports.results import FindingKind
from opconform.strategies.program_generation.generation import ProgramCase

_VARYING_TEXT = re.compile(r"[-\w.]*\d[\w.]*|[(\[][^()\[\]]*[)\]]")
"""A number, a name with a digit, or a list."""
_MAX_FINGERPRINT_LENGTH = 90


def get_exception_symptom(message: str) -> str:
    """Return `message` without the numbers and shapes that differ between programs."""
    return _VARYING_TEXT.sub("#", message)[:_MAX_FINGERPRINT_LENGTH]


@dataclass(frozen=True, eq=False)
class ProgramFailure:
    """The first way in which a program's response is wrong."""

    case: ProgramCase
    kind: FindingKind
    message: str
    call_index: int
    result_indices: tuple[int, ...] = ()
    """The wrong result, or the two that share memory wrongly. See `get_result_variables`."""
    actual: Output = ""
    wrong_indices: Offsets | None = None
    statement_index: int | None = None
    """The statement that an exception points to. It is only a hint."""

    @property
    def expected(self) -> BoundedArray:
        return self.case.expectations[self.call_index].results[self.result_indices[0]]

    @property
    def symptom(self) -> str:
        """It is the same for a program and for its shrunk form."""
        if self.kind == FindingKind.RAISED:
            return get_exception_symptom(self.message)
        # A wrong value may end up in an output, in an input or in a gradient.
        return FindingKind.VALUE if self.wrong_indices is not None else self.kind


def get_result_variables(program: Program) -> list[Variable]:
    """Return the variable of each item of `CallExpectation.results`."""
    return [*(program.differentiable or program.outputs), *program.inputs]


def get_result_names(program: Program) -> list[str]:
    names = name_variables(program)
    gradient_count = len(program.differentiable)
    return [
        f"grad_{names[variable]}" if index < gradient_count else str(names[variable])
        for index, variable in enumerate(get_result_variables(program))
    ]


def format_expected_element(expected: BoundedArray, index: int) -> str:
    value, tolerance = expected.to_array().flat[index].item(), expected.tolerances[index]
    text = format_number(value, expected.dtype)
    if not np.isfinite(value):
        return text
    return f"{text} ± {tolerance:.2g}" if tolerance else f"{text} exactly"


def _compare_result(
    case: ProgramCase, call_index: int, index: int, actual: Output
) -> ProgramFailure | None:
    expectation = case.expectations[call_index]
    expected, wrong_indices = expectation.results[index], None
    if isinstance(actual, str) or (
        isinstance(actual, Array) and actual.dtype is not expected.dtype
    ):
        kind, actual_type = FindingKind.DTYPE, getattr(actual, "dtype", actual)
        message = f": expected dtype {expected.dtype}, got {actual_type}"
    elif not isinstance(actual, Array) or actual.shape != expected.shape:
        kind, message = FindingKind.SHAPE, f": expected shape {expected.shape}, got {actual.shape}"
    elif (wrong_indices := expected.find_mismatch_indices(actual.flat)).size:
        kind = FindingKind.GRADIENT if case.program.differentiable else FindingKind.VALUE
        kind = kind if expectation.is_computed[index] else FindingKind.MUTATED
        first = int(wrong_indices[0])
        message = (
            f"[{format_index(first, expected.shape) or '()'}]: "
            f"expected {format_expected_element(expected, first)}, "
            f"got {format_number(actual.flat[first].item(), actual.dtype)}; "
            f"{wrong_indices.size} of {actual.flat.size} elements wrong"
        )
    else:
        return None
    message = get_result_names(case.program)[index] + message
    return ProgramFailure(case, kind, message, call_index, (index,), actual, wrong_indices)


def _compare_sharing(
    case: ProgramCase, call_index: int, call: CallResponse
) -> ProgramFailure | None:
    for pair, sharing in case.expectations[call_index].sharing.items():
        if sharing is (Sharing.NEVER if pair in call.shared_pairs else Sharing.MUST):
            first, second = (get_result_names(case.program)[index] for index in pair)
            verb = "must not share" if sharing is Sharing.NEVER else "must share"
            message = f"{first} and {second} {verb} memory"
            return ProgramFailure(case, FindingKind.ALIASED, message, call_index, pair)
    return None


def find_failure(
    case: ProgramCase, response: ProgramResponse, *, checks_sharing: bool
) -> ProgramFailure | None:
    with np.errstate(all="ignore"):
        for call_index, call in enumerate(response.calls[: len(case.expectations)]):
            for index, actual in enumerate(call.results):
                if failure := _compare_result(case, call_index, index, actual):
                    return failure
            if checks_sharing and (failure := _compare_sharing(case, call_index, call)):
                return failure
    if response.status == "returned":
        return None
    message = f"raised {response.message}" if response.status == "raised" else response.message
    call_index = len(response.calls) if response.status == "raised" else len(case.expectations) - 1
    body = [index for index, s in enumerate(case.program.statements) if not s.in_setup]
    hint = None if response.instruction_index is None else body[response.instruction_index]
    kind = FindingKind(response.status)
    return ProgramFailure(case, kind, message, call_index, statement_index=hint)
