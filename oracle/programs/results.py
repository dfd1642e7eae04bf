"""The result of comparing a kernel's outputs with a reference. It holds Python values only."""

from dataclasses import dataclass
from typing import Literal

Role = Literal["output", "mutated", "gradient"]
MismatchKind = Literal["structure", "shape", "dtype", "nonfinite", "element", "rms"]


@dataclass(frozen=True)
class WrongElement:
    index: tuple[int, ...]
    expected: complex
    actual: complex
    tolerance: float
    """The largest absolute error that passes at this element."""


@dataclass(frozen=True)
class ErrorMap:
    """The errors of an output, viewed as a matrix whose columns are its last axis."""

    cells: tuple[tuple[float, ...], ...]
    """The largest error / tolerance in each block, at most 1e9. A value above 1 is a failure."""
    rows_per_cell: int
    columns_per_cell: int


@dataclass(frozen=True)
class Mismatch:
    kind: MismatchKind
    message: str
    wrong_count: int = 0
    wrong_elements: tuple[WrongElement, ...] = ()
    """The first wrong elements. For the kind "rms", the worst ones of the failing region."""
    error_map: ErrorMap | None = None
    limit: float | None = None
    """For the kind "rms", the limit on the RMS of error / σ that `region` exceeds."""
    region: tuple[int, int, int, int] | None = None
    """Its first row and column, height and width, where the last axis gives the columns."""


@dataclass(frozen=True)
class OutputComparison:
    role: Role
    index: int
    """The index among the flattened outputs, in `mutated`, or in `differentiable`."""
    shape: tuple[int, ...]
    dtype: str
    mismatch: Mismatch | None = None
    max_error_ratio: float = 0.0
    """The largest error / σ of an element."""
    rms_error_ratio: float = 0.0
    """The root mean square of error / σ over the output."""
    unconstrained_count: int = 0
    """The number of elements at which any value passes."""
    detectable_error: float | None = None
    """A relative error of this size in every element would have failed."""
    vacuity: str | None = None
    """The trivial result that would have passed: "zeros", "a constant" or "an input"."""

    @property
    def name(self) -> str:
        return f"{'mutated input' if self.role == 'mutated' else self.role} {self.index}"


@dataclass(frozen=True)
class Comparison:
    outputs: tuple[OutputComparison, ...]
    precision_note: str | None = None
    """Set when the result fails, but passes if float32 matrix products may use TF32."""

    @property
    def failures(self) -> tuple[OutputComparison, ...]:
        return tuple(output for output in self.outputs if output.mismatch)

    @property
    def passed(self) -> bool:
        return not self.failures

    @property
    def vacuous(self) -> bool:
        """Whether a trivial result would have passed for every output."""
        return all(output.vacuity for output in self.outputs)

    @property
    def detectable_error(self) -> float | None:
        """A relative error of this size in any one non-vacuous output would have failed."""
        errors = (output.detectable_error for output in self.outputs if not output.vacuity)
        return max((error for error in errors if error is not None), default=None)

    def format_message(self) -> str:
        """Describe each failing output, or the tightness of a check that passed."""
        if self.passed:
            if self.vacuous:
                trivial = self.outputs[0].vacuity if self.outputs else "any result"
                return f"passed, but {trivial} would also have passed"
            if not self.detectable_error:
                return "passed; any error would have failed"
            return f"passed; an error of {100 * self.detectable_error:.2g}% would have failed"
        lines = []
        for output in self.failures:
            assert output.mismatch
            lines.append(
                f"{output.name}, {output.dtype}{list(output.shape)}: {output.mismatch.message}"
            )
            lines += [
                f"  {list(element.index)}: expected {element.expected:.9g} "
                f"± {element.tolerance:.2g}, got {element.actual:.9g}"
                for element in output.mismatch.wrong_elements
            ]
        return "\n".join([*lines, *filter(None, [self.precision_note])])
