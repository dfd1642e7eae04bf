"""The messages between the suite and the worker process."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np

from opconform.backends.adapter import Declaration
from opconform.oracle.dtypes import DTypes
from opconform.oracle.modes import Mode
from opconform.oracle.tensors.array import Array, Shape


class Slot(int):
    """A placeholder, in the arguments of a request, for the operand with this index."""

    def __repr__(self) -> str:
        return f"Slot({int(self)})"


class Operand(NamedTuple):
    """An array argument, as a flat storage and the view operations that lay it out."""

    storage: Array
    """A one-dimensional array."""
    steps: Sequence[tuple[str, Any]]
    """The name and the argument of each view operation, in order."""
    written: bool = False
    """Whether the op is expected to write to this operand."""
    rewritten: bool = False
    """Whether a warm-up call gets ones in this storage, which is then overwritten in place."""

    def get_warm_up_operand(self) -> "Operand":
        """Return the operand for the warm-up call."""
        if not self.rewritten:
            return self
        return self._replace(storage=replace(self.storage, flat=np.ones_like(self.storage.flat)))


class Request(NamedTuple):
    """One call for the backend to make."""

    function: str
    """If it is empty, the first operand is returned unchanged."""
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    operands: Sequence[Operand]
    inputs: Sequence[Slot] = ()
    """The operands whose gradients are returned in place of the result."""
    cotangents: Sequence[Slot] = ()
    contiguous_operands: Sequence[Operand] = ()
    """The operands with contiguous strides, for which the call must take the same code path."""
    call_twice: bool = False
    """Whether to repeat the call, to check that the two results do not share memory."""
    query: bool = False
    """Whether the result is a Python value, which is returned as its `repr`."""
    fields: Sequence[str] | None = None
    """The field names of the tuple that the result must be."""
    expects_view: bool = False
    """Whether the result must be a view of the operand, which may itself be a copy of its storage.
    """
    memory: int = 0
    """A memory limit in bytes, which lasts until the process exits. 0 means no change."""
    mode: Mode = Mode.REVERSE
    """How `inputs` are differentiated."""
    seeds: Sequence[Sequence[Slot]] = ()
    """In any mode but `Mode.REVERSE`, the tangents or cotangents of each pass, inner pass first."""


class Oversized(NamedTuple):
    """An output with too many elements to send."""

    shape: Shape


Output = Array | Oversized | str
"""A string is the result of a query, or describes a non-array or an array of unknown dtype."""


ResponseStatus = Literal["returned", "raised", "crash", "hang", "setup-failed"]


class Response(NamedTuple):
    """What the backend did for one request."""

    status: ResponseStatus
    """It is "setup-failed" if an operand could not be built, so the op was not called."""
    message: str = ""
    outputs: Sequence[Output] = ()
    written: Sequence[Output] = ()
    """The written operands, after the call."""
    changed: Sequence[tuple[int, Array]] = ()
    """The operand index and the new content of each storage that the call modified."""
    aliased: Sequence[tuple[int, int | None]] = ()
    """The (output, operand) indices that share memory. None is the result of the repeated call."""
    strides: Sequence[Sequence[int]] = ()
    """The actual strides of each operand."""
    seconds: float = 0
    subscripts: Sequence[str] = ()
    """The position of each output in the nested result, such as "[1][0]"."""
    paths: Sequence[str] = ()
    """The code path taken for `operands`, and the one for `contiguous_operands`."""
    tuple_error: str = ""
    """Why the result is not a tuple with the requested `fields`."""
    fell_back: bool = False
    is_unsupported: bool = False
    """The exception says that the backend lacks the kernel, or the mode of differentiation."""


class BackendCapabilities(NamedTuple):
    """What the adapter declares, and what probing the backend showed."""

    declaration: Declaration
    functions: Mapping[str, DTypes]
    """The dtypes that each available function takes."""
    views: bool
    """Whether views share memory with their base."""
    can_detect_aliasing: bool = False
    """Whether `to_numpy` preserves shared memory. On a GPU it does not."""
    adapter_checks: Sequence[tuple[str, str]] = ()
    """The name of each check of the adapter itself, and its error message or ""."""
    excluded_functions: Collection[str] = ()
    """The functions that the adapter excludes. Their absence does not violate the standard."""
