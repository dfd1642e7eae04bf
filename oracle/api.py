"""The public functions that compute an op's reference result or gradient from NumPy arrays."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opconform.oracle.acceptance import Acceptance
from opconform.oracle.acceptance.elements import Mask
from opconform.oracle.acceptance.exact import ExactAcceptance
from opconform.oracle.dialects import REFERENCE, find_signature
from opconform.oracle.errors import Unspecified
from opconform.oracle.evaluation.binding import bind_arguments
from opconform.oracle.evaluation.call import Gradient
from opconform.oracle.evaluation.expectation import Expectation, compute_expectation
from opconform.oracle.tensors.array import Array
from opconform.oracle.tensors.indexing import unravel_index
from opconform.oracle.traits import Traits
from opconform.oracle.work_limit import check_operand_sizes, check_workload


def reference(op: str, /, *operands: Any, dialect: str = REFERENCE, **arguments: Any) -> Any:
    """Return the exact result of `op`, rounded to its dtype.

    Several outputs are returned as a flat tuple, and the result of a query as a Python value.

    Raises `Invalid` for a call that must raise, and `Unspecified` if `dialect` does not define the
    call or any element of its result. If several results are correct, this is one of them. Raises
    `WorkLimitError`, before computing, beyond 5 million scalar operations or 2**24 elements in an
    array.

    >>> reference("var", np.array([1e8, 1e8 + 8], np.float32), correction=1)
    array(32., dtype=float32)
    """
    signature = find_signature(op, dialect)
    check_operand_sizes(signature, (operands, *arguments.values()))
    call = bind_arguments(signature, operands, arguments)
    check_workload(signature, call)
    expectation = compute_expectation(signature, call, Traits())
    if expectation.query_result:
        return expectation.query_result[0]
    outputs = _get_specified_outputs(expectation, signature.op.name)
    return outputs[0] if len(outputs) == 1 and signature.op.fields is None else outputs


def reference_gradients(
    op: str,
    /,
    *operands: Any,
    cotangents: Sequence[Any],
    dialect: str = REFERENCE,
    **arguments: Any,
) -> tuple[NDArray[Any], ...]:
    """Return the vector-Jacobian product of `op` for each differentiable floating operand.

    `cotangents` has an array for each floating output. At a kink this is one valid subgradient.
    It raises the errors of `reference`; a gradient takes at least 4 times the operations.

    >>> reference_gradients("prod", np.array([2.0, 0, 3]), cotangents=[1.0])
    (array([0., 6., 0.]),)
    """
    signature = find_signature(op, dialect)
    check_operand_sizes(signature, (operands, *arguments.values()))
    check_operand_sizes(signature, cotangents)
    call = bind_arguments(signature, operands, arguments)
    if not (isinstance(cotangents, list | tuple) and cotangents):
        raise TypeError("cotangents must be a list, with an array for each floating output")
    if not signature.get_differentiable_operands(call):
        raise ValueError(
            f"{signature.op.name} has no gradient for these operands: none is differentiable"
        )
    gradient = Gradient(
        signature.get_differentiable_operands(call), given=tuple(map(Array.from_numpy, cotangents))
    )
    call = replace(call, gradient=gradient)
    check_workload(signature, call)
    expectation = compute_expectation(signature, call, Traits())
    return _get_specified_outputs(expectation, f"the gradient of {signature.op.name}")


def _to_nominal_array(acceptance: Acceptance) -> Array:
    return Array(acceptance.dtype, acceptance.output.shape, acceptance.nominal)


def _select_acceptances(expectation: Expectation) -> Sequence[Acceptance]:
    """Return the acceptances whose nominal values are correct together."""
    if expectation.call_error:
        raise expectation.call_error
    if expectation.get_example:
        return expectation.get_example()
    if expectation.get_dependent_outputs:
        return expectation.get_dependent_outputs([*map(_to_nominal_array, expectation.outputs)])
    return expectation.outputs


@np.errstate(all="ignore")
def get_nominal_outputs(expectation: Expectation) -> list[Array]:
    """Return one set of accepted outputs, or raise the call's `Invalid` or `Unspecified` error.

    An element for which any value is accepted has an arbitrary one.
    """
    return [*map(_to_nominal_array, _select_acceptances(expectation))]


def _find_unspecified_elements(acceptance: Acceptance) -> Mask:
    if isinstance(acceptance, ExactAcceptance):
        return acceptance.unconstrained
    # An ill-conditioned element may have an infinite bound too, but it has an exact value.
    return np.asarray((np.isinf(acceptance.error) & np.isnan(acceptance.value)).any(axis=1))


@np.errstate(all="ignore")
def _get_specified_outputs(expectation: Expectation, description: str) -> tuple[NDArray[Any], ...]:
    """Return one set of correct outputs. Raises `Unspecified` if any element has no value."""
    acceptances = _select_acceptances(expectation)
    for output_index, acceptance in enumerate(acceptances):
        if (flat_indices := np.flatnonzero(_find_unspecified_elements(acceptance))).size:
            index = unravel_index(int(flat_indices[0]), acceptance.output.shape)
            raise Unspecified(
                f"{description} is unspecified in {flat_indices.size} of the "
                f"{acceptance.nominal.size} elements of output {output_index}, "
                f"the first at index {list(index)}"
            )
    return tuple(_to_nominal_array(acceptance).numpy() for acceptance in acceptances)
