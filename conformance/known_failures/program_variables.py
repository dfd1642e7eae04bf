"""The variables that the `when` expression of an entry for generated programs can read."""

from collections.abc import Sequence
from typing import NamedTuple


class ProgramVariables(NamedTuple):
    """The properties of a shrunk program. The names are part of the file format.

    The defaults are typical values, for estimating the cost of a condition.
    """

    ops: Sequence[str] = ("add",)
    """The ops in order. An operator has the name of its function, and a view op is `view`."""
    writes: Sequence[str] = ("add",)
    """Those of `ops` that overwrite an operand."""
    writes_input: bool = False
    aliased_inputs: bool = False
    """Whether the program receives two arguments that are views of one array."""
    dtypes: Sequence[str] = ("float32",)
    """The distinct dtypes of its inputs and results, sorted."""
    shapes: Sequence[tuple[int, ...]] = ((64, 64),)
    """The shapes of its inputs."""
    ndim: int = 2
    """The largest rank of an input or result."""
    empty: bool = False
    """Whether an input or result has no elements."""
    has_nan: bool = False
    has_inf: bool = False
    gradient: bool = False
    resized: bool = False
    """Whether the failure needs an earlier call at another shape."""
    stage: str = "inductor"
    """The first that fails of `eager` and the compiler's stages."""
    source: str = "y0 = x0 + x1"
    """The statements, as in the script."""
    message: str = "raised TypeError"
