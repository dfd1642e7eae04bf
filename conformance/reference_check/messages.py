"""What the worker process of a kernel check sends to its parent."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from opconform.oracle.programs.results import OutputComparison
from opconform.oracle.tensors.array import Shape
from opconform.strategies.kernels.operands import OperandSpec

NUMERIC_KINDS = ("value", "gradient")
"""The kinds of violation that the error model decides."""


class Phase(Enum):
    """Whose code runs from now on. A crash or a hang is a finding only in the kernel's."""

    KERNEL = auto()
    REFERENCE = auto()


@dataclass(frozen=True)
class ProblemDescription:
    library: str
    version: str
    device: str
    free_bytes: int
    operands: list[OperandSpec]
    input_count: int
    integers: dict[str, int]
    """The integer arguments that may be tied to an axis."""
    notes: list[str]


@dataclass(frozen=True)
class Violation:
    kind: str
    """One of `reports.results.FindingKind`."""
    subject: str
    """The name of the array that is wrong, or the type of the exception."""
    message: str
    expression: str = ""
    """The array in the variables of a repro script, such as `outputs[0]`."""
    other_expression: str = ""
    """The array that it shares memory with."""
    comparison: OutputComparison | None = None

    @property
    def key(self) -> tuple[str, str]:
        return self.kind, self.subject


@dataclass(frozen=True)
class ArrayRecord:
    """An operand or cotangent of a failing call."""

    name: str
    dtype: str
    device: str
    shape: Shape
    seed: int
    storage_size: int
    offset: int
    strides: Shape
    first_elements: list[Any]
    stored_elements: list[Any] | None
    """Those that the storage holds, in row-major order, unless there are too many."""


@dataclass(frozen=True)
class CallDetails:
    operands: list[ArrayRecord]
    cotangents: list[ArrayRecord | None]
    mutated: list[int]
    output_paths: list[str]
    state_names: list[str]
    """The kernel's names for the last operands, which are its parameters and buffers."""
    positional_source: str
    """The tuple of arguments as Python source, with `arrays[i]` for operand i."""
    keyword_source: str
    mode: str | None = None
    """If set, the outputs are the kernel's derivatives with respect to `variable_indices`."""
    variable_indices: Sequence[int] = ()


@dataclass(frozen=True)
class CallResult:
    rejection: str = ""
    """Why the call is invalid: the reference raised, or its result is not defined."""
    violations: list[Violation] = field(default_factory=list)
    is_vacuous: bool = False
    detectable_error: float | None = None

    seconds: float = 0.0
    notes: list[str] = field(default_factory=list)
