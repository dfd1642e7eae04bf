"""Comparison of one actual output with its expected value and tolerance."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil, sqrt
from typing import Any

from opconform.oracle.programs.evaluate import convert_to_float
from opconform.oracle.programs.graph import Array, Program
from opconform.oracle.programs.noise import replace_nonfinite
from opconform.oracle.programs.precision import get_precision
from opconform.oracle.programs.results import (
    ErrorMap,
    Mismatch,
    OutputComparison,
    WrongElement,
)
from opconform.oracle.programs.tightness import measure_tightness
from opconform.oracle.programs.tolerance import (
    ELEMENT_LIMIT,
    MIN_MODELED_MAGNITUDE,
    UNBOUNDED,
    ToleranceEstimator,
)

RMS_LIMIT = 1.6
"""The limit on the RMS of error / σ over a large region of independent errors."""
RMS_SPREAD_FACTOR = 7.0
"""A region's limit is higher by this many standard deviations of a correct result's RMS."""
TILE_SIZE = 32
MAX_MAP_CELLS = 64
MAX_REPORTED_ELEMENTS = 5
MAX_RATIO = 1e10


@dataclass(frozen=True)
class _Violation:
    mismatch: Mismatch
    is_listed: Array
    """The elements of which the first are reported."""
    limit: float
    """The error / σ that the error map shows as 1."""


def reshape_to_matrix(array: Array) -> Array:
    """Return `array` with its last axis as columns, ignoring trailing axes of size 1."""
    return array.reshape(-1, next((size for size in reversed(array.shape) if size > 1), 1))


def split_into_blocks(xp: Any, matrix: Array, height: int, width: int) -> Array:
    """Return `matrix`, padded with zeros, with the axes (block row, row, block column, column)."""
    rows, columns = matrix.shape
    shape = ceil(rows / height) * height, ceil(columns / width) * width
    if shape != (rows, columns):
        padded = xp.zeros(shape, dtype=matrix.dtype, device=matrix.device)
        padded[:rows, :columns] = matrix
        matrix = padded
    return matrix.reshape(shape[0] // height, height, shape[1] // width, width)


class OutputComparator:
    """Compares actual values of one non-empty output with the current estimate of its tolerance."""

    def __init__(
        self,
        program: Program,
        template: OutputComparison,
        estimator: ToleranceEstimator,
        trusts_native: bool,
    ) -> None:
        self.program, self.template, self.estimator = program, template, estimator
        self.xp, self.expected, self.trusts_native = estimator.xp, estimator.expected, trusts_native
        self.tolerance = estimator.estimate_tolerance(trusts_native=trusts_native)

    def compare(self, actual: Any, *, is_final: bool) -> OutputComparison:
        """None stands for zeros. Unless `is_final`, a mismatch lists no elements and has no map."""
        if actual is None:
            actual = self.xp.zeros_like(self.expected)
        actual = self.program.library.import_array(actual, self.expected)
        ratios, is_nonfinite = self._compute_ratios(actual)
        max_ratio = float(ratios.max())
        squares = reshape_to_matrix(ratios * ratios)
        rms_ratio = sqrt(float(squares.mean()))
        violation = None
        if max_ratio > ELEMENT_LIMIT:
            violation = self._describe_wrong_elements(ratios, is_nonfinite, max_ratio)
        elif max_ratio > RMS_LIMIT:
            violation = self._find_wrong_region(ratios, squares)
        if violation is None or (self.trusts_native and self._equals_native(actual)):
            result = self._passing_result
        else:
            mismatch = violation.mismatch
            if is_final or mismatch.kind == "nonfinite":
                mismatch = replace(
                    mismatch,
                    wrong_elements=self._list_elements(violation.is_listed, actual),
                    error_map=self._draw_error_map(ratios / violation.limit),
                )
            result = replace(self.template, mismatch=mismatch)
        return replace(result, max_error_ratio=max_ratio, rms_error_ratio=rms_ratio)

    def _describe_wrong_elements(
        self, ratios: Array, is_nonfinite: Array | None, max_ratio: float
    ) -> _Violation:
        is_wrong = ratios > ELEMENT_LIMIT
        wrong_count = int(is_wrong.sum())
        nonfinite_count = 0 if is_nonfinite is None else int((is_nonfinite & is_wrong).sum())
        message = f"{wrong_count} of {self.estimator.value.size} elements are wrong"
        if nonfinite_count:
            message += f"; in {nonfinite_count}, the actual or expected value is NaN or infinite"
        elif max_ratio < MAX_RATIO:
            message += f", by up to {max_ratio:.3g} σ (statistical limit: {ELEMENT_LIMIT:g} σ)"
        mismatch = Mismatch("nonfinite" if nonfinite_count else "element", message, wrong_count)
        return _Violation(mismatch, is_wrong, ELEMENT_LIMIT)

    def _equals_native(self, actual: Array) -> bool:
        native = self.program.library.import_array(self.estimator.native, actual)
        return bool(((actual == native) | ((actual != actual) & (native != native))).all())

    def _compute_ratios(self, actual: Array) -> tuple[Array, Array | None]:
        """Return error / σ, and where a value is not finite if it is so anywhere."""
        xp = self.xp
        error = abs(convert_to_float(xp, actual) - self.expected)
        if not self.estimator.value.floating:
            # Integers above 2 ** 53 may differ and convert to the same float.
            error = xp.where(actual == self.estimator.exact_expected, 0.0, xp.clip(error, 1, None))
        is_nonfinite = None
        if self._is_unconstrained is not None or not xp.isfinite(error.sum()):
            is_nonfinite = ~xp.isfinite(error)
            is_equal = (actual == self.expected) | (xp.isnan(actual) & xp.isnan(self.expected))
            if self.estimator.value.floating:
                highest = get_precision(self.estimator.value.dtype).highest
                may_overflow = abs(self.expected) + self.tolerance.bound > highest
                is_equal |= xp.isinf(actual) & xp.isfinite(self.expected) & may_overflow
            if self._is_unconstrained is not None:
                is_equal |= self._is_unconstrained
            error = xp.where(is_equal, 0.0, xp.where(is_nonfinite, float("inf"), error))
        return xp.clip(self.tolerance.compute_ratios(error), None, MAX_RATIO), is_nonfinite

    @cached_property
    def _is_unconstrained(self) -> Array | None:
        """Where the reference is not finite, unless a non-finite input determines the value."""
        xp, expected = self.xp, self.expected
        native = self.estimator.library.import_array(self.estimator.native, expected)
        if not self.estimator.value.floating or xp.isfinite(native.sum() + expected.sum()):
            return None
        is_unconstrained = ~(xp.isfinite(native) & xp.isfinite(expected))
        # The maximum or the logsumexp of no elements is exactly -inf, and not an overflow.
        has_infinity = self.program.has_infinite_literal or any(
            self.program.values[value].size == 0 for value in self.program.inputs
        )
        has_nan = False
        for value, constant in self.program.constants.items():
            if self.program.values[value].floating:
                array = self.program.library.import_array(constant)
                has_infinity |= bool(xp.isinf(array).any())
                has_nan |= value in self.program.inputs and bool(xp.isnan(array).any())
        if has_infinity:
            is_unconstrained &= native != expected
        if has_nan:
            is_unconstrained &= ~(xp.isnan(native) & xp.isnan(expected))
        return is_unconstrained

    def _find_wrong_region(self, ratios: Array, squares: Array) -> _Violation | None:
        """Check the RMS of `ratios` over the whole output, each row and each tile."""
        xp, (rows, columns) = self.xp, squares.shape
        tile_height = min(rows, TILE_SIZE)
        tile_width = min(columns, TILE_SIZE**2 // tile_height)
        shapes = dict.fromkeys([(rows, columns), (1, columns), (tile_height, tile_width)])
        for height, width in shapes:

            def compute_rms(matrix: Array, height: int = height, width: int = width) -> Array:
                sums = split_into_blocks(xp, matrix, height, width).sum(3).sum(1)
                return xp.sqrt(sums / (height * width))

            rms = compute_rms(squares)
            spread = xp.full_like(rms, 1 / sqrt(2 * height * width))
            if not (rms > RMS_LIMIT + RMS_SPREAD_FACTOR * spread).any():
                continue
            if self._sample_squares:
                # Errors with a common source, such as a row's mean, do not average out.
                samples = xp.stack([compute_rms(squared) for squared in self._sample_squares])
                spread = xp.maximum(spread, xp.sqrt(((samples - samples.mean(0)) ** 2).mean(0)))
            limits = RMS_LIMIT + RMS_SPREAD_FACTOR * spread
            block = divmod(int((rms / limits).argmax()), rms.shape[1])
            if rms[block] > limits[block]:
                top, left = block[0] * height, block[1] * width
                is_inside = xp.zeros_like(squares, dtype=xp.bool)
                is_inside[top : top + height, left : left + width] = True
                if (height, width) == (rows, columns):
                    name = "the output"
                elif (height, width) == (1, columns):
                    name = f"row {top}"
                else:
                    name = f"the {height} × {width} tile at row {top}, column {left}"
                message = (
                    f"the RMS error over {name} is {float(rms[block]):.3g} σ "
                    f"(statistical limit: {float(limits[block]):.2g} σ)"
                )
                inside = xp.where(is_inside.reshape(ratios.shape), ratios, 0.0)
                limit = float(limits[block])
                wrong_count = int((inside > limit).sum())
                mismatch = Mismatch(
                    "rms", message, wrong_count, limit=limit, region=(top, left, height, width)
                )
                return _Violation(mismatch, inside >= max(0.8 * float(inside.max()), limit), limit)
        return None

    @cached_property
    def _sample_squares(self) -> list[Array]:
        ratios = (abs(error) / self.tolerance.sigma for error in self.estimator.draw_errors(16))
        return [reshape_to_matrix(replace_nonfinite(self.xp, ratio * ratio)) for ratio in ratios]

    def _list_elements(self, mask: Array, actual: Array) -> tuple[WrongElement, ...]:
        flat = self.xp.asarray(mask.reshape(-1), dtype=self.xp.uint8, copy=True)
        elements: list[WrongElement] = []
        while len(elements) < MAX_REPORTED_ELEMENTS and flat[offset := int(flat.argmax())]:
            flat[offset] = 0
            reversed_index = []
            for size in reversed(mask.shape):
                offset, coordinate = divmod(offset, size)
                reversed_index.append(coordinate)
            index = tuple(reversed(reversed_index))
            bound = float(self.tolerance.bound[index])
            bound = bound if 100 * MIN_MODELED_MAGNITUDE < bound < UNBOUNDED else 0.0
            elements.append(
                WrongElement(
                    index, self.estimator.exact_expected[index].item(), actual[index].item(), bound
                )
            )
        return tuple(elements)

    def _draw_error_map(self, ratios: Array) -> ErrorMap:
        matrix = reshape_to_matrix(ratios)
        height, width = (ceil(size / MAX_MAP_CELLS) for size in matrix.shape)
        cells = self.xp.amax(split_into_blocks(self.xp, matrix, height, width), (1, 3))
        rounded = (tuple(float(f"{cell:.3g}") for cell in row) for row in cells.tolist())
        return ErrorMap(tuple(rounded), height, width)

    @cached_property
    def _passing_result(self) -> OutputComparison:
        program, shape = self.program, self.template.shape
        inputs = [program.constants[v] for v in program.inputs if program.values[v].shape == shape]
        # Errors that each row or column shares can raise the limit of the whole output this far.
        spread = 1 / sqrt(2 * min(reshape_to_matrix(self.expected).shape))
        tightness = measure_tightness(
            self.estimator,
            self.tolerance,
            self._is_unconstrained,
            inputs if self.template.role == "output" else (),
            RMS_LIMIT + RMS_SPREAD_FACTOR * spread,
        )
        is_free = self._is_unconstrained
        return replace(
            self.template,
            vacuity=tightness.vacuity,
            detectable_error=tightness.detectable_error,
            unconstrained_count=0 if is_free is None else int(is_free.sum()),
        )
