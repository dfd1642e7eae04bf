"""The autodiff tape: a record of a formula's steps, from which its gradient is derived.

Each primitive defines its pullback on the same scalars as its value, so a gradient gets an error
bound in the same way as a value does.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NamedTuple

from opconform.oracle.modes import Mode

Node = Any
"""A `Scalar`."""

Pullback = Callable[..., Sequence[Node]]
"""Maps the result's cotangent, the result and the operands to each operand's cotangent.

A second derivative records it on the tape, so it must be composed of primitives.
"""

Pushforward = Callable[[Sequence[Node | None]], Node]
"""Maps the operands' tangents to the result's. None is the tangent of a constant."""


class SubgradientMode(IntEnum):
    """Which subgradients a backward pass takes as an interval instead of one default value."""

    NONE = 0
    KINKS = 1
    KINKS_AND_TIES = 2


class Step(NamedTuple):
    result: Node
    pullback: Pullback
    operands: Sequence[Node]
    pushforward: Pushforward | None = None
    """If None, it is derived from `pullback`, which needs a real result or a holomorphic step."""


@dataclass
class Tape:
    mode: Mode = Mode.REVERSE
    leaves: set[Node] = field(default_factory=set)
    """The elements of the inputs that need a gradient."""
    steps: dict[Node, Step] = field(default_factory=dict)
    """The steps that depend on a leaf, by result, in execution order."""
    ties: list[list[tuple[Node, int]]] = field(default_factory=list)
    """Groups of leaves that split one cotangent, each leaf with its sign."""
    subgradient_mode: SubgradientMode | None = None
    """The mode of the running pass. None while recording."""
    modes_seen: set[SubgradientMode] = field(default_factory=set)
    """The modes that would change the result of a backward pass."""
    has_hermitian_input: bool = False
    """The formula is defined only for Hermitian matrices, so tangents must be Hermitian too."""
    normwise_ulps: float = 0
    """A further error of a tangent, relative to the largest element of its array."""
    may_raise: bool = False
    """A matrix is so near to one without a derivative that a backend may reject it."""

    def is_tracked(self, node: Node) -> bool:
        """Return whether `node` is a leaf or depends on one."""
        return node in self.steps or node in self.leaves


_tape: ContextVar[Tape | None] = ContextVar("tape", default=None)
get_current_tape = _tape.get


@contextmanager
def record_tape(mode: Mode = Mode.REVERSE) -> Iterator[Tape]:
    """Record the steps of the block on a new tape."""
    tape = Tape(mode)
    token = _tape.set(tape)
    try:
        yield tape
    finally:
        _tape.reset(token)


def is_second_order() -> bool:
    """Return whether the current tape, if any, is for a second derivative."""
    tape = _tape.get()
    return bool(tape and tape.mode.is_second_order)


def get_recording_tape() -> Tape | None:
    """Return the current tape during a forward pass, and otherwise None."""
    tape = _tape.get()
    return tape if tape and tape.subgradient_mode is None else None
