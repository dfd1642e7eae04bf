"""The base class of violations.

A violation is one way in which a response differs from the expected result. Each kind of finding
has a subclass, which provides its message and the assertion of its reproduction script. To add a
kind, add a member to `FindingKind`, write the subclass, and return it from `ResultComparator`.
"""

import copy
import re
from dataclasses import dataclass
from typing import Protocol, Self

from opconform.backends.worker.protocol import Response
from opconform.conformance.execution.prepared_case import PreparedRequest
from opconform.oracle.acceptance import Acceptance
from opconform.oracle.acceptance.constraints import ResidualConstraint
from opconform.oracle.dtypes import DType
from opconform.oracle.tensors.array import Array, Offsets

MAX_SYMPTOM_CHARACTERS = 100
_VARYING_TEXT = re.compile(r"[-+]?[\w.]*\d[\w.]*(?:[-+]\d+)?")
"""A number, an address, or a name with a digit."""
_VARYING_LIST = re.compile(r"[(\[](?:#[#, ]*)?[)\]](?<!\w\(\))|#(?:, ?#)+")


@dataclass(frozen=True)
class Mismatch:
    """The wrong elements of one output."""

    acceptance: Acceptance
    actual: Array
    indices: Offsets
    """Into the flattened output."""


class ScriptWriter(Protocol):
    """Source code for one request in the backend's own API, on which an assertion builds.

    A script defines `elements(array)`, which returns a flat list. It has a variable for each of
    `operand_names`, and `<name>_storage` for the vector of which that operand is a view.
    """

    prepared: PreparedRequest
    response: Response
    timeout: float
    namespace: str
    """The name under which the script imports the library."""
    operand_names: list[str]

    def format_call(self, *, force_evaluation: bool = False) -> str:
        """Return the call's expression. `force_evaluation` makes a lazy library compute it."""

    def format_path_query(self) -> str:
        """Return an expression for the code path that the library takes for the call."""

    def format_dtype(self, dtype: DType) -> str: ...

    def write_call(self, *, force_evaluation: bool = False, needs_result: bool = True) -> list[str]:
        """Return statements that assign the call's result to `actual`.

        If the call may raise and does, the script exits with 0, unless `needs_result` is false.
        """

    def write_output(self, violation: "Violation") -> list[str]:
        """Return statements that make the call, and assign the wrong output to `actual`."""

    def write_row_major_operands(self) -> list[str]:
        """Return statements that rebuild the operands with row-major strides."""


class Violation:
    kind: str
    """A `FindingKind`, except in the subclasses that never become a finding."""
    mismatch: Mismatch | None = None
    residual: ResidualConstraint | None = None
    """The invariant that the outputs fail to satisfy."""
    in_destination = False
    """The returned result is correct, and the one written to `out` is not."""

    def __init__(self, message: str = "", output_index: int | None = None) -> None:
        self._message = message
        self.output_index = output_index

    @property
    def message(self) -> str:
        """The text of the finding. Known failures match it, so its wording is stable."""
        return self._message

    def get_symptom(self) -> str:
        """Return the message without the numbers that differ from call to call."""
        text = _VARYING_LIST.sub("#", _VARYING_TEXT.sub("#", self.get_first_line()))
        return text[:MAX_SYMPTOM_CHARACTERS]

    def get_first_line(self) -> str:
        return self.message.encode(errors="replace").decode().partition("\n")[0]

    def write_assertion(self, script: ScriptWriter) -> list[str]:
        """Return statements that make the call, and fail for as long as this violation occurs."""
        raise NotImplementedError

    def move_to_destination(self) -> Self:
        """Return a copy that refers to the `out` operand instead of the returned result."""
        violation = copy.copy(self)
        violation.in_destination = True
        return violation


class HypotheticalViolation(Violation):
    """A violation that has not occurred, for finding the known failure that would match it."""

    def __init__(self, kind: str, message: str = "", output_index: int | None = None) -> None:
        super().__init__(message, output_index)
        self.kind = kind


def wrap_in_try(statement: str, handler: str) -> list[str]:
    """Return source lines that run `statement`, and then `handler` if it raises."""
    return ["try:", f"    {statement}", "except Exception:", f"    {handler}"]
