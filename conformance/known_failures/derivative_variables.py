"""The `when` variables that describe the seeds and the degenerate points of a derivative."""

import numpy as np

from opconform.conformance.known_failures.call_variables import CallVariables
from opconform.oracle.tensors.array import Array


def has_zero_seed(variables: CallVariables) -> bool:
    """Return whether a tangent or cotangent of the inner pass has a component that is zero."""
    expectation = variables.prepared.expectation
    seeds = expectation.seeds[0] if expectation.seeds else expectation.cotangents
    return not all(seed.flat.view(seed.dtype.real.numpy).all() for seed in seeds)


def has_equal_magnitudes(variables: CallVariables) -> bool:
    first, second = (x.numpy() if isinstance(x, Array) else x for x in variables.operands)
    return bool(np.any(abs(first) == abs(second)))


def get_singular_value_gap(variables: CallVariables) -> float:
    """Return the least distance of two singular values, or of one from 0, over the largest."""
    operand = variables.first_operand
    values = np.linalg.svd(operand.flat.astype(complex).reshape(operand.shape), compute_uv=False)
    gaps = -np.diff(values, append=0) / np.where(values[..., :1], values[..., :1], 1)
    return float(gaps.min(initial=1))
