"""The messages that run a program, in the library's function names and arguments."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from opconform.backends.worker.protocol import Output, ResponseStatus
from opconform.oracle.tensors.array import Array


class Name(str):
    """The identifier of a variable, as a placeholder in the arguments of an instruction."""

    def __repr__(self) -> str:
        return str(self)


class Instruction(NamedTuple):
    """One call of a library function. `function` has the forms of `Request.function`."""

    function: str
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    results: Sequence[Name]
    """Empty for a call that writes to an operand."""
    returns_tuple: bool


class Function(NamedTuple):
    parameters: Sequence[Name]
    instructions: Sequence[Instruction]
    outputs: Sequence[Name]


class CallInputs(NamedTuple):
    arrays: Sequence[Array]
    cotangents: Sequence[Array]


class ProgramRequest(NamedTuple):
    setup: Function
    """Maps the inputs to the arguments of `body`. It is never compiled."""
    body: Function
    calls: Sequence[CallInputs]
    differentiable: Sequence[Name]
    """The inputs whose gradients are returned instead of the outputs."""


class CallResponse(NamedTuple):
    results: Sequence[Output]
    """The outputs or the gradients, and then the final contents of the inputs."""
    shared_pairs: Collection[tuple[int, int]]
    """The pairs of indices into `results` that have an element at the same address."""


class ProgramResponse(NamedTuple):
    status: ResponseStatus
    message: str = ""
    calls: Sequence[CallResponse] = ()
    """The calls that returned."""
    fell_back: bool = False
    instruction_index: int | None = None
    """The instruction of the body that a compiler's exception points to."""
