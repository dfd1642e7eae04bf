"""Forward-mode and second derivatives of a function of blocks, by high-precision differences.

A function's error bound is its backward error times its sensitivity to the input. Each
differentiation multiplies that sensitivity by the condition number and the relative size of the
direction, so it multiplies the bound by them too.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import gmpy2
import numpy as np

from opconform.oracle.folds import total
from opconform.oracle.linalg.algorithms import PRECISION, Matrix, frobenius_norm
from opconform.oracle.scalar.bounded import (
    ANY_VALUE,
    Scalar,
    conjugate_unrecorded,
    multiply_by_i,
    real_part,
    record_step,
    to_scalar,
)
from opconform.oracle.scalar.precision import INFINITY, ONE, ZERO, Number, get_current_arithmetic
from opconform.oracle.scalar.tape import get_current_tape

DERIVATIVE_ULPS = 8
_ERROR_GROWTH = 4
"""Each differentiation turns a product of factors into a sum of about this many products."""
_RELATIVE_STEP = 2.0**-62
"""Its square leaves 68 bits of the least precise algorithm, which has 192."""
_MAX_RELATIVE_ERROR = 0.01


class OutputGroup(NamedTuple):
    """Consecutive outputs that share one normwise bound, such as the elements of a matrix."""

    size: int
    condition: Number
    """The factor by which the derivative amplifies a relative change of the input."""


class _Direction(NamedTuple):
    offsets: Any
    """The change of each input in one finite difference."""
    step: Number
    """The multiple of the direction that `offsets` is."""
    relative_size: Number
    """The sum, over the blocks, of the direction's norm divided by the block's."""
    relative_error: Number
    may_be_nonfinite: bool


Tangents = tuple[Scalar | None, ...]
"""One for each input. None means 0."""


class DifferentiableBlocks:
    """A function of blocks at one point, whose outputs can be differentiated twice on the tape."""

    def __init__(
        self,
        function: Callable[[list[Matrix]], Any],
        blocks: Sequence[Matrix],
        xs: Sequence[Scalar],
        ys: Sequence[Scalar],
        groups: Sequence[OutputGroup],
        *,
        is_linear: bool = False,
    ) -> None:
        """`function` returns the values of `ys` as a vector. `xs` are the elements of `blocks`."""
        self._function, self._blocks, self._xs, self._ys = function, blocks, xs, ys
        self._groups, self._is_linear = groups, is_linear
        self._block_norms = [frobenius_norm(block) or ONE for block in blocks]
        self._split_indices = np.cumsum([block.size for block in blocks])[:-1]
        self._values: dict[tuple[Tangents, ...], Any] = {(): np.array([y.value for y in ys])}
        self._derivatives: dict[tuple[Tangents, ...], list[Scalar]] = {}
        self._directions: dict[Tangents, _Direction] = {}
        self._basis = [
            [self._make_basis_vector(index, unit) for unit in ((1, 1j) if x.is_complex else (1,))]
            for index, x in enumerate(xs)
        ]

    def record_outputs(self) -> list[Scalar]:
        return [
            record_step(y, partial(self._pull_back, k), self._xs, partial(self._push_forward, k))
            for k, y in enumerate(self._ys)
        ]

    def _make_basis_vector(self, index: int, unit: complex) -> Tangents:
        return tuple(Scalar(ONE * unit) if i == index else None for i in range(len(self._xs)))

    def _pull_back(self, k: int, g: Scalar, *_: Scalar) -> list[Scalar]:
        gradients, weight = [], conjugate_unrecorded(g)
        for vectors in self._basis:
            real, *imaginary = (real_part(weight * self._push_forward(k, v)) for v in vectors)
            gradients.append(real + multiply_by_i(imaginary[0]) if imaginary else real)
        return gradients

    def _push_forward(self, k: int, tangents: Sequence[Scalar | None]) -> Scalar:
        """Return the derivative of output `k` along `tangents`, as a step from those and `xs`."""
        first, count = tuple(tangents), len(self._xs)
        present = [tangent for tangent in first if tangent is not None]

        def push_forward_again(outer: Sequence[Scalar | None]) -> Scalar:
            remaining = iter(outer[count:])
            of_first = tuple(None if tangent is None else next(remaining) for tangent in first)
            second = self._differentiate(first, tuple(outer[:count]))
            return total([second[k], self._differentiate(of_first)[k]])

        def reject_pullback(*_: Scalar) -> list[Scalar]:
            raise AssertionError("the outer pass over a tape is always in forward mode")

        y = self._differentiate(first)[k]
        return record_step(y, reject_pullback, [*self._xs, *present], push_forward_again)

    def _get_direction(self, tangents: Tangents) -> _Direction:
        if tangents not in self._directions:
            values = np.array([ZERO if x is None else x.value for x in tangents], object)
            errors = np.array([ZERO if x is None else x.error for x in tangents], object)
            size, error = map(self._measure_relative_size, (values, errors))
            step = _RELATIVE_STEP / (size or ONE)
            may_overflow = any(x is not None and x.may_overflow for x in tangents)
            with gmpy2.context(precision=PRECISION):
                self._directions[tangents] = _Direction(
                    values * step, step, size + error, error / (size + error or ONE), may_overflow
                )
        return self._directions[tangents]

    def _measure_relative_size(self, vector: Any) -> Number:
        norms = map(frobenius_norm, np.split(vector, self._split_indices))
        pairs = zip(norms, self._block_norms, strict=True)
        return sum((norm / block_norm for norm, block_norm in pairs if norm), ZERO)

    def _evaluate(self, *tangents: Tangents) -> Any:
        """Return the outputs at the inputs plus one step along each of `tangents`."""
        if tangents not in self._values:
            offsets = sum(self._get_direction(vector).offsets for vector in tangents)
            pairs = zip(self._blocks, np.split(offsets, self._split_indices), strict=True)
            self._values[tangents] = self._function(
                [np.asarray(block + part.reshape(block.shape), object) for block, part in pairs]
            )
        return self._values[tangents]

    def _differentiate(self, *tangents: Tangents) -> list[Scalar]:
        """Return the derivative of each output along one vector of `tangents`, or along two."""
        if tangents not in self._derivatives:
            self._derivatives[tangents] = self._compute_derivatives(tangents)
        return self._derivatives[tangents]

    def _compute_derivatives(self, tangents: tuple[Tangents, ...]) -> list[Scalar]:
        directions = list(map(self._get_direction, tangents))
        if not all(direction.relative_size < INFINITY for direction in directions):
            return [ANY_VALUE] * len(self._ys)
        if self._is_linear and len(tangents) == 2:
            return [to_scalar(0)] * len(self._ys)
        if all(direction.relative_size for direction in directions):
            with gmpy2.context(precision=PRECISION):
                values = self._evaluate(*tangents) - self._evaluate(*tangents[1:])
                if len(tangents) == 2:
                    values -= self._evaluate(tangents[0]) - self._evaluate()
                for direction in directions:
                    values /= direction.step
        else:
            values = np.full(len(self._ys), ZERO)
        derivatives: list[Scalar] = []
        for size, condition in self._groups:
            group = slice(len(derivatives), len(derivatives) + size)
            derivatives += self._bound_group(values[group], self._ys[group], condition, directions)
        return derivatives

    def _bound_group(
        self, values: Any, ys: Sequence[Scalar], condition: Number, directions: list[_Direction]
    ) -> list[Scalar]:
        """Return `values`, the derivatives of the outputs `ys`, with their common bound."""
        arithmetic = get_current_arithmetic()
        relative_error = DERIVATIVE_ULPS * len(self._xs) ** 0.5 * arithmetic.epsilon * condition
        if not ys:
            return []
        if not relative_error < _MAX_RELATIVE_ERROR:
            if tape := get_current_tape():
                tape.may_raise = True
            return [ANY_VALUE] * len(ys)
        magnitude, max_output = max(map(abs, values)), max(abs(y.value) for y in ys)
        # The second term covers the truncation error of the differences.
        error = max(y.error for y in ys) + 2**4 * _RELATIVE_STEP * (max_output or ONE)
        for direction in directions:
            error *= _ERROR_GROWTH * max(condition, ONE) * direction.relative_size
            error *= 1 + direction.relative_error / arithmetic.epsilon
        error += relative_error * magnitude + (arithmetic.underflow_error if magnitude else ZERO)
        may_be_nonfinite = (
            any(y.may_be_nonfinite for y in ys)
            or any(direction.may_be_nonfinite for direction in directions)
            or magnitude + error > arithmetic.max_value * arithmetic.epsilon
        )
        return [Scalar(value, error, may_be_nonfinite) for value in values]
