"""Application of a formula for one block of numbers, such as a matrix, to a batch of blocks.

Correct algorithms for these ops differ in structure, so the formula returns a normwise error bound
instead of propagating errors, and its gradient is a finite difference at high precision.
"""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any, NamedTuple

import gmpy2
import numpy as np

from opconform.oracle.errors import Unspecified
from opconform.oracle.linalg.algorithms import PRECISION, Matrix, frobenius_norm, make_matrix
from opconform.oracle.linalg.differences import DERIVATIVE_ULPS, DifferentiableBlocks, OutputGroup
from opconform.oracle.modes import Mode
from opconform.oracle.scalar.bounded import (
    ANY_VALUE,
    ANY_VALUE_OR_ERROR,
    Scalar,
    record_step,
    to_scalar,
)
from opconform.oracle.scalar.precision import INFINITY, ONE, ZERO, Number, get_current_arithmetic
from opconform.oracle.scalar.tape import get_recording_tape
from opconform.oracle.tensors.array import Shape
from opconform.oracle.tensors.deduplication import deduplicate_rows, deduplicate_slices
from opconform.oracle.tensors.indexing import broadcast_shapes, compute_broadcast_offsets
from opconform.oracle.tensors.tensor import OutputTensor, Tensor

BACKWARD_ULPS = 2
"""An algorithm gives the exact result for a matrix within this times n · ε · ‖a‖ of the input."""
_DIFFERENCE_STEP = 2.0**-72
"""The step of a finite difference, relative to the norm of the block."""


class BlockResult(NamedTuple):
    """The result of a formula for one block of each operand."""

    outputs: Sequence[Any]
    """Each output is a matrix, a vector or a number."""
    errors: Sequence[Any]
    """For each output, one bound for all elements or one bound per element."""
    condition: Number = ONE
    """The factor by which the derivative amplifies a relative change of the input."""
    may_be_nonfinite: bool = False
    is_linear: bool = False


BlockFormula = Callable[..., BlockResult]


def get_backward_error(a: Matrix) -> Number:
    """Return the norm of the perturbation of `a` that a backward-stable algorithm may introduce.

    Raises `Unspecified` for a matrix on which a correct algorithm may break down.
    """
    norm, arithmetic = frobenius_norm(a), get_current_arithmetic()
    if not gmpy2.is_finite(norm):
        raise Unspecified("a matrix is not finite")
    min_square = arithmetic.smallest_normal / arithmetic.epsilon
    if norm and not min_square < norm * norm < arithmetic.max_value:
        raise Unspecified("the squares of a matrix's elements overflow or underflow")
    return BACKWARD_ULPS * max(a.shape) * arithmetic.epsilon * norm


def _flatten(parts: Sequence[Any]) -> Matrix:
    return np.concatenate([np.array(part, object).reshape(-1) for part in parts])


def _record_finite_differences(
    formula: BlockFormula,
    blocks: list[Matrix],
    xs: list[Scalar],
    result: BlockResult,
    ys: list[Scalar],
) -> list[Scalar]:
    """Return `ys`, recorded as one step from `xs` whose pullback uses finite differences."""
    arithmetic = get_current_arithmetic()
    baseline, norms = _flatten(result.outputs), [frobenius_norm(block) or ONE for block in blocks]
    relative_error = DERIVATIVE_ULPS * len(xs) ** 0.5 * arithmetic.epsilon * result.condition
    cotangents: dict[int, Scalar] = {}

    def differentiate(block_index: int, flat_index: int, direction: complex) -> Any:
        perturbed, step = [block.copy() for block in blocks], norms[block_index] * _DIFFERENCE_STEP
        with gmpy2.context(precision=PRECISION):
            perturbed[block_index].flat[flat_index] += step * direction
            return (_flatten(formula(*perturbed).outputs) - baseline) / step

    def compute_block_gradient(block_index: int, gs: list[Scalar]) -> list[Scalar]:
        block = blocks[block_index]
        directions = (1, 1j) if isinstance(block.flat[0], gmpy2.mpc) else (1,)
        jacobian = [
            [differentiate(block_index, index, direction) for direction in directions]
            for index in range(block.size)
        ]
        max_slopes = abs(np.array(jacobian)).max(axis=(0, 1))
        error = sum(
            (abs(g.value) * relative_error + g.error) * max_slope
            + abs(g.value) * y.error * DERIVATIVE_ULPS / norms[block_index]
            for g, max_slope, y in zip(gs, max_slopes, ys, strict=True)
        )
        if frobenius_norm(block) == 0:  # no other term then covers the truncation error
            error += 2**8 * _DIFFERENCE_STEP * sum(abs(g.value) for g in gs)
        weights = make_matrix([g.value.conjugate() for g in gs], len(gs))
        gradient = [[(weights @ slopes).real for slopes in row] for row in jacobian]
        may_be_nonfinite = (
            result.may_be_nonfinite or max_slopes.max() > arithmetic.max_value * arithmetic.epsilon
        )
        return [
            Scalar(gmpy2.mpc(*parts) if len(parts) > 1 else parts[0], error, may_be_nonfinite)
            for parts in gradient
        ]

    def pullback(*_: Scalar) -> list[Scalar]:
        gs = [cotangents.get(k, to_scalar(0)) for k in range(len(ys))]
        if not relative_error < 0.01 or any(g.error == INFINITY for g in gs):
            return [ANY_VALUE] * len(xs)
        nonempty = (index for index, block in enumerate(blocks) if block.size)
        return [g for index in nonempty for g in compute_block_gradient(index, gs)]

    def save_cotangent(k: int, g: Scalar, *_: Scalar) -> list[Scalar]:
        cotangents[k] = g
        return [to_scalar(0)]

    # A tape step has one result. So each output saves its cotangent, and depends on a joint node
    # whose pullback runs after all of them.
    joint_node = record_step(to_scalar(0), pullback, xs)
    return [record_step(y, partial(save_cotangent, k), [joint_node]) for k, y in enumerate(ys)]


def _compute_block_outputs(
    formula: BlockFormula, shapes: Sequence[Shape], operands: list[list[Scalar]]
) -> list[Scalar]:
    """Apply `formula` to one block of each operand, and return all output elements in order."""
    blocks = [
        make_matrix([x.value for x in operand], *shape)
        for operand, shape in zip(operands, shapes, strict=True)
    ]
    with gmpy2.context(precision=PRECISION):
        result = formula(*blocks)
    pairs = zip(result.outputs, result.errors, strict=True)
    errors = _flatten([np.broadcast_to(np.array(error, object), np.shape(y)) for y, error in pairs])
    xs = [x for operand in operands for x in operand]
    ys = [
        Scalar(y, error + ZERO, result.may_be_nonfinite)
        for y, error in zip(_flatten(result.outputs), errors, strict=True)
    ]
    if not ((tape := get_recording_tape()) and xs and ys):
        return ys
    if tape.mode is Mode.REVERSE:
        return _record_finite_differences(formula, blocks, xs, result, ys)
    groups = [OutputGroup(np.size(output), result.condition) for output in result.outputs]
    return DifferentiableBlocks(
        lambda perturbed: _flatten(formula(*perturbed).outputs),
        blocks,
        xs,
        ys,
        groups,
        is_linear=result.is_linear,
    ).record_outputs()


def map_blocks(
    formula: BlockFormula, output_shapes: Sequence[Shape], *operands: tuple[Tensor, int]
) -> list[OutputTensor]:
    """Apply `formula` to each block of a batch. `output_shapes` are those for one block.

    Each operand is a tensor and the number of its last axes that form a block. The other axes
    broadcast. If only some blocks are unspecified, their outputs are `ANY_VALUE_OR_ERROR`.
    """
    batch_shapes = [x.shape[: len(x.shape) - rank] for x, rank in operands]
    block_shapes = [x.shape[len(x.shape) - rank :] for x, rank in operands]
    batch_shape = broadcast_shapes(*batch_shapes)
    deduplicated = [
        deduplicate_slices(x, range(len(x.shape) - rank, len(x.shape))) for x, rank in operands
    ]
    block_indices = [
        indices[compute_broadcast_offsets(shape, batch_shape)]
        for (_, indices), shape in zip(deduplicated, batch_shapes, strict=True)
    ]
    combinations, inverse = deduplicate_rows(np.stack(block_indices, axis=1).astype(np.uint32))
    elements: list[Scalar] = []
    elements_per_block, errors = sum(map(prod, output_shapes)), []
    for combination in combinations.tolist():
        blocks = [slices[i] for (slices, _), i in zip(deduplicated, combination, strict=True)]
        try:
            elements += _compute_block_outputs(formula, block_shapes, blocks)
        except Unspecified as error:
            errors.append(error)
            elements += [ANY_VALUE_OR_ERROR] * elements_per_block
    if errors and (
        len(errors) == len(combinations) or get_recording_tape() or not elements_per_block
    ):
        raise errors[0]
    outputs, start = [], 0
    for shape in output_shapes:
        size = prod(shape)
        offsets = range(start, len(elements), elements_per_block or 1)
        entries = [y for offset in offsets for y in elements[offset : offset + size]]
        codes = inverse[:, None] * size + np.arange(size)
        outputs.append(OutputTensor((*batch_shape, *shape), entries, codes.reshape(-1)))
        start += size
    return outputs
