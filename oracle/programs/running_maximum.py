"""The error in the gradient of a softmax whose shift is not treated as a constant.

The gradient of the shift in exp(x - shift) is zero, but automatic differentiation computes it as a
sum that cancels. Its rounding error goes to the row's maximum or, in an online softmax, to the
maximum of each block. There it may far exceed the element's own rounding error.
"""

from collections.abc import Sequence
from typing import Any

from opconform.oracle.programs.graph import Array, Kind, Node, Program
from opconform.oracle.programs.noise import compute_square, replace_nonfinite

RESIDUAL_ULPS = 2.0
"""The error of the cancelling sum, relative to the norm of its terms."""

ShiftedValues = dict[int, int]
"""For a value of the program, the axis along which its shift is constant."""


def find_softmax_gradients(
    program: Program, nodes: Sequence[Node]
) -> dict[tuple[int, ...], tuple[int, int]]:
    """Return the products of a cotangent and exp(x - shift) in the backward pass.

    Each is keyed by `Node.results`, and has the position of the exponential and the shift's axis.
    """
    forward_nodes = program.find_forward_nodes()
    summed = {node.operands[0] for node in nodes if node.rule.kind is Kind.SUM}
    differences: ShiftedValues = {}
    exponentials: ShiftedValues = {}
    gradients = {}
    for node in nodes:
        kind, result = node.rule.kind, node.results[0]
        shape = program.values[result].shape
        full = [value for value in node.operands if program.values[value].shape == shape]
        if not full:
            continue
        if kind is Kind.ADDITION and len(full) < len(node.operands):
            shift_shape = program.values[node.operands[-1]].shape
            pairs = enumerate(zip(shape, shift_shape, strict=False))
            axes = [axis for axis, (size, shift_size) in pairs if size > shift_size]
            if len(axes) == 1 and len(shape) == len(shift_shape):
                differences[result] = axes[0]
        elif kind is Kind.EXPONENTIAL and full[0] in differences:
            exponentials[result] = differences[full[0]]
        elif kind is Kind.PRODUCT and node.results not in forward_nodes:
            weights = [value for value in full if value in exponentials]
            if weights and node.rule.exponents == (1, 1) and result not in summed:
                gradients[node.results] = node.operands.index(weights[0]), exponentials[weights[0]]
        elif len(full) == 1 and kind in (Kind.VIEW, Kind.CAST, Kind.PRODUCT):
            for values in (differences, exponentials):
                if full[0] in values:
                    values[result] = values[full[0]]
    return gradients


def compute_residual_variance(
    xp: Any, gradient: Array, weights: Array, axis: int, ulp: float, variance: Array | None
) -> Array:
    """Return the variance that the shift's gradient adds to each element of `gradient`.

    `weights` are the exponentials, and `variance` is that of the terms of the cancelling sum.
    """

    def sum_rows(array: Array) -> Array:
        return replace_nonfinite(xp, array.sum(axis=axis, keepdims=True))

    residual = sum_rows(compute_square(xp, gradient)) + compute_square(xp, sum_rows(gradient))
    residual *= (RESIDUAL_ULPS * ulp) ** 2
    if variance is not None:
        residual += sum_rows(variance)
    # An element below both of its neighbors is the maximum of no block, so its bound stays tight.
    weights = abs(weights)
    may_be_maximum = weights >= xp.minimum(xp.roll(weights, 1, axis), xp.roll(weights, -1, axis))
    # A block's part of the residual is at most its part of the row's weight.
    share = xp.clip(weights * (weights.shape[axis] / sum_rows(weights)), None, 1)
    return replace_nonfinite(xp, residual * compute_square(xp, share) * may_be_maximum)
