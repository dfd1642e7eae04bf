"""Recomputes the expected values of a shrunk finding with the exact oracle, one op at a time."""

from importlib import import_module
from math import prod

import numpy as np

from opconform.oracle.errors import Invalid, Unspecified
from opconform.oracle.programs.graph import Kind, Program

CONFIRMED_NOTE = "the exact oracle confirms the expected values"
_MAX_SCALAR_OPERATIONS = 40_000
_RELATIVE_TOLERANCE = 1e-11
"""Far above the rounding error of float64, and far below that of float32."""


def confirm_expected_values(program: Program) -> list[str]:
    """Return a note on the float64 evaluation of the torch `program`.

    There is none if the program is too large, or has an op or a value that the oracle lacks.
    """
    operation_count = sum(
        program.values[node.results[0]].size * (node.rule.term_count or 1)
        for node in program.find_ancestors(program.outputs)
        if node.rule.kind not in (Kind.VIEW, Kind.EXACT, Kind.CAST)
    )
    if operation_count > _MAX_SCALAR_OPERATIONS:
        return []
    calls = import_module("opconform.backends.adapters.torch.exact_calls").list_exact_calls(program)
    if not (calls and all(calls)):
        return []
    compute_exactly = import_module("opconform.oracle.api").reference
    for call in calls:
        try:
            exact = compute_exactly(call.op, *call.operands, **call.arguments)
        except (Invalid, Unspecified, ValueError, TypeError):
            return []
        # The error of a sum is relative to its terms, which may cancel.
        is_sum = call.op in ("sum", "cumulative_sum", "matmul")
        scale = prod(np.abs(x[np.isfinite(x)]).sum() for x in call.operands) if is_sum else 0.0
        absolute_tolerance = _RELATIVE_TOLERANCE * scale + np.finfo(np.float64).tiny
        actual = call.result.reshape(exact.shape)
        if not np.allclose(actual, exact, _RELATIVE_TOLERANCE, absolute_tolerance, equal_nan=True):
            return [
                f"torch's float64 {call.op} differs from the exact oracle's, so the expected "
                "values may be wrong"
            ]
    return [CONFIRMED_NOTE]
