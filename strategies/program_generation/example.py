"""The programs that the public Hypothesis strategy generates."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from hypothesis import reject
from hypothesis import strategies as st

from opconform.oracle.dialects import DIALECTS, find_signature
from opconform.oracle.dtypes import DTYPES, float32
from opconform.oracle.errors import lookup_name
from opconform.oracle.interpreter.execution import Target
from opconform.oracle.traits import Traits
from opconform.strategies.generation.choice_source import HypothesisChoiceSource
from opconform.strategies.program_generation.generation import (
    ProgramCase,
    ProgramKind,
    draw_program,
)
from opconform.strategies.program_generation.op_selection import make_target

_LIBRARY_TRAITS = {
    "torch": Traits(default_floating=float32),
    "numpy": Traits(),
    "jax": Traits(flushes_subnormals=True, boolean_indexing=False, data_dependent_shapes=False),
}


@dataclass(frozen=True, repr=False)
class GeneratedProgram(ProgramCase):
    """A `program` of ops, with the `expectations` for its calls. `check_program` runs it."""

    target: Target

    def __repr__(self) -> str:
        return f"<{self.target.dialect} program: {', '.join(self.program.ops)}>"

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        """Hypothesis would otherwise print every field."""
        printer.text(repr(self))


@cache
def get_library_target(library: str, ops: Sequence[str]) -> Target:
    """Return the target for `ops`, or for all ops. Raises ValueError for an unknown name."""
    library = lookup_name("library", library, {name: name for name in _LIBRARY_TRAITS})
    signatures = [find_signature(op, library) for op in ops or DIALECTS[library]]
    dtypes = tuple(
        dtype
        for dtype in DTYPES.values()
        if any(dtype in signature.dtypes for signature in signatures)
        and (library == "torch" or not dtype.is_extension)
    )
    traits = _LIBRARY_TRAITS[library]
    target = make_target(library, signatures, dtypes, traits, allows_writes=library != "jax")
    if not target.signatures:
        raise ValueError(f"a {library} program cannot call any of ops={list(ops)}")
    return target


@st.composite
def _draw_generated_program(
    draw: st.DrawFn, library: str, ops: Sequence[str], kind: ProgramKind
) -> GeneratedProgram:
    target = get_library_target(library, ops)
    case = draw_program(HypothesisChoiceSource(draw), target, kind)
    if not case:
        reject()
    return GeneratedProgram(case.program, case.expectations, target)


def programs(
    library: str = "torch", *, ops: Sequence[str] = (), kind: str = "forward"
) -> st.SearchStrategy[GeneratedProgram]:
    """Generate programs of 2 to 12 ops with their expected results, for `check_program`.

    `library` is "torch", "numpy" or "jax", and `ops` restricts the ops. A "forward" program may
    have views and writes, a "resized" one is called again at another shape, and a "gradient" one
    has a backward pass.
    """
    ops = (ops,) if isinstance(ops, str) else tuple(ops)
    target = get_library_target(library, ops)
    program_kind = lookup_name("kind", kind, {member.value: member for member in ProgramKind})
    if program_kind is ProgramKind.GRADIENT and target.dialect == "numpy":
        raise ValueError("kind='gradient' needs another library: numpy has no gradients")
    return _draw_generated_program(library, ops, program_kind)
