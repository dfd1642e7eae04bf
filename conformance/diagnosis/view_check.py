"""Reading operands back, so that a broken view operation is not blamed on every op."""

from collections.abc import Sequence

from opconform.backends.adapters.array_api import NUMPY_ADAPTER
from opconform.backends.worker.protocol import Operand, Request, Response, Slot
from opconform.conformance.comparison.comparator import ResultComparator
from opconform.conformance.comparison.formatting import format_array
from opconform.conformance.comparison.outputs import get_bitwise_key
from opconform.conformance.comparison.status import RaisedViolation, SetupViolation
from opconform.conformance.execution.case_checker import CaseChecker, Failure
from opconform.conformance.execution.prepared_case import (
    OperandLayout,
    PreparedCase,
    PreparedProbe,
)
from opconform.oracle.evaluation.expectation import expect_exact_arrays
from opconform.oracle.tensors.array import Array
from opconform.strategies.inputs.memory_layouts import CONTIGUOUS

_MAX_NUMPY_RANK = 64


def find_broken_view(checker: CaseChecker, prepared: PreparedCase) -> Failure | None:
    """Return the failure of the first view step that builds an operand of `prepared` wrongly."""
    operands = [
        operand
        for operand, layout in zip(prepared.request.operands, prepared.operand_layouts, strict=True)
        if len(layout.shape) <= _MAX_NUMPY_RANK
    ]
    if not (failure := _read_back_operands(checker, operands)):
        return None
    (operand,) = failure.prepared.request.operands
    prefixes = [
        Operand(operand.storage, operand.steps[:step_count])
        for step_count in range(len(operand.steps) + 1)
    ]
    return _read_back_operands(checker, [*prefixes, operand])


def _read_back_operands(checker: CaseChecker, operands: Sequence[Operand]) -> Failure | None:
    """Have the backend build and return each operand, and return the first failure."""
    requests = [
        Request("", [Slot(0)], {}, [operand._replace(written=False)]) for operand in operands
    ]
    responses = checker.backend.run(requests, checker.timeouts.get_timeout())
    for request, response in zip(requests, responses, strict=False):
        if failure := _compare_with_numpy(checker, request, response):
            return failure
    return None


def _compare_with_numpy(
    checker: CaseChecker, request: Request, response: Response
) -> Failure | None:
    """Compare an operand that was read back with the result of the same steps in NumPy."""
    (operand,) = request.operands
    view = operand.storage.flat
    for step, argument in operand.steps:
        view = NUMPY_ADAPTER.view(view, step, argument)
    expected = Array.from_numpy(view)
    if not response.changed and get_bitwise_key(response.outputs) == get_bitwise_key([expected]):
        return None
    prepared = PreparedProbe(
        _get_last_step_name(operand),
        expect_exact_arrays(expected),
        request,
        [OperandLayout("x", expected.shape, CONTIGUOUS)],
        description=f"x = {format_array(expected)}",
        variables={},
    )
    violations = ResultComparator(prepared.expectation).find_violations(prepared, response)
    if not violations:
        return None
    violation = violations[0]
    if isinstance(violation, SetupViolation):  # here, building the operand is the op under test
        violation = RaisedViolation(response.message)
    known_failure = checker.matcher.find_view_match(
        prepared.op, violation.kind, operand.storage.dtype.name
    )
    return Failure(prepared, response, violation, known_failure)


def _get_last_step_name(operand: Operand) -> str:
    if operand.rewritten:
        return "setitem"
    return operand.steps[-1][0] if operand.steps else "asarray"
