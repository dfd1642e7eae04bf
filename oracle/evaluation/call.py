"""One call of an op, with the oracle's argument names."""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from opconform.oracle.dtypes import DType
from opconform.oracle.modes import Mode
from opconform.oracle.tensors.array import Array

Arguments = Mapping[str, Any]


class ArrayPath(NamedTuple):
    """The location of an array in a call."""

    argument: str
    indices: tuple[int, ...] = ()
    """Its indices in the argument's (nested) tuples. Empty if the argument is the array."""

    @property
    def name(self) -> str:
        """The name of the array in layouts, gradients and reports, such as `x` or `bins[1]`."""
        return self.argument + "".join(f"[{index}]" for index in self.indices)


def iter_leaves(values: Iterable[Any]) -> Iterator[Any]:
    """Yield the items of nested tuples, skipping None."""
    for value in values:
        if isinstance(value, tuple):
            yield from iter_leaves(value)
        elif value is not None:
            yield value


def _iter_array_paths(argument: str, indices: tuple[int, ...], value: Any) -> Iterator[ArrayPath]:
    if isinstance(value, Array):
        yield ArrayPath(argument, indices)
    elif isinstance(value, tuple):
        for index, item in enumerate(value):
            yield from _iter_array_paths(argument, (*indices, index), item)


def _map_nested_arrays(function: Callable[[str, Array], Any], name: str, value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(
            _map_nested_arrays(function, f"{name}[{index}]", item)
            for index, item in enumerate(value)
        )
    return function(name, value) if isinstance(value, Array) else value


@dataclass(frozen=True)
class Out:
    """Requests that the result be written to a destination passed as `out=`."""

    dtype: DType | None = None
    """The dtype of one destination, if it differs from the result's."""
    output: int = 0
    """The index of the output that `dtype` and `fit` apply to."""
    fit: str = "exact"
    """The destination's shape: "exact"; "longer" by 2 along the last axis; or "empty", (0,)."""
    overlap: str = ""
    """One of `OVERLAPS`, if the destination shares memory with an operand of the result's dtype."""
    overlapped: int = 0
    """Selects that operand, if there are several."""


@dataclass(frozen=True)
class Gradient:
    """Requests a derivative instead of the result."""

    inputs: tuple[str, ...]
    """The names of the arrays that need a gradient."""
    values: tuple[float, ...] = (1.0,)
    """Each cotangent or tangent cycles through these values, so they fit any shape."""
    repeated: tuple[int, ...] = ()
    """The axes, as negative indices, along which these arrays are constant."""
    given: tuple[Array, ...] = ()
    """Explicit cotangents or tangents, inner pass first, which take precedence over `values`."""
    mode: Mode = Mode.REVERSE
    varies_seeds: bool = False
    """An outer forward pass also has tangents for the cotangents or tangents of the inner pass."""


@dataclass(frozen=True)
class Call:
    """The name of an op, its arguments, and how the result is requested."""

    op: str
    args: Arguments
    """Only the arguments that the caller passes. Arrays may be nested in tuples."""
    out: Out | None = None
    inplace: bool = False
    """The result overwrites the first operand."""
    gradient: Gradient | None = None
    statistical: bool = False
    """The result is held to the statistical bound of `oracle.dense`, not to the worst-case one."""

    def iter_arrays(self, arguments: Container[str] | None = None) -> Iterator[tuple[str, Array]]:
        """Yield each array of `arguments` (default: all) with its name, such as `bins[1]`."""
        for name, value in self.args.items():
            if arguments is not None and name not in arguments:
                continue
            if isinstance(value, Array):
                yield name, value
            elif isinstance(value, tuple):
                for index, item in enumerate(value):
                    if isinstance(item, Array):
                        yield f"{name}[{index}]", item

    def get_array_paths(self) -> dict[str, ArrayPath]:
        """Return the location of each array, by the array's name."""
        return {
            path.name: path
            for argument, value in self.args.items()
            for path in _iter_array_paths(argument, (), value)
        }

    def map_arrays(self, function: Callable[[str, Array], Any]) -> "Call":
        """Return a copy in which each array is replaced by `function(name, array)`."""
        args = {n: _map_nested_arrays(function, n, value) for n, value in self.args.items()}
        return Call(self.op, args, self.out, self.inplace, self.gradient, self.statistical)

    def with_arguments(self, **args: Any) -> "Call":
        return replace(self, args={**self.args, **args})

    def without_argument(self, name: str) -> "Call":
        return replace(self, args={key: value for key, value in self.args.items() if key != name})
