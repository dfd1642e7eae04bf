"""One call of a user's reference, as the tracers receive it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from opconform.oracle.programs.errors import (
    ReferenceRaisedError,
    UntraceableReferenceError,
    UnusableReferenceError,
)
from opconform.oracle.programs.graph import ArrayLibrary
from opconform.oracle.programs.trees import flatten_tree


@dataclass(frozen=True)
class ReferenceCall:
    reference: Callable[..., Any]
    inputs: tuple[Any, ...]
    differentiable: Sequence[Any] = ()
    cotangents: Sequence[Any] = ()
    mutated: Sequence[Any] = ()

    @contextmanager
    def convert_exceptions(self) -> Iterator[None]:
        try:
            yield
        except (UnusableReferenceError, MemoryError):
            raise
        except Exception as error:
            message = f"the reference raised {type(error).__name__}: {error}"
            raise ReferenceRaisedError(message) from error

    def list_arrays(self, library: ArrayLibrary) -> list[Any]:
        """Return the distinct arrays of `inputs`. `Program.inputs` starts with these, in order."""
        leaves = [leaf for leaf in flatten_tree(self.inputs) if not isinstance(leaf, np.generic)]
        return list({id(leaf): leaf for leaf in leaves if library.get_dtype(leaf)}.values())

    def run(self, inputs: Sequence[Any]) -> Any:
        """Call the reference on `inputs`. Its exceptions become `ReferenceRaisedError`."""
        with self.convert_exceptions():
            return self.reference(*inputs)

    def pair_cotangents(self, outputs: Sequence[Any]) -> list[tuple[Any, Any]]:
        """Return each of the flattened `outputs` that has a cotangent, with that cotangent."""
        if len(self.cotangents) != len(outputs):
            raise ValueError(
                f"cotangents needs an array or None for each of the {len(outputs)} outputs, "
                f"but has {len(self.cotangents)} entries"
            )
        pairs = [pair for pair in zip(outputs, self.cotangents, strict=True) if pair[1] is not None]
        for output, cotangent in pairs:
            shape = getattr(output, "shape", None)
            if shape != cotangent.shape:
                raise ValueError(
                    f"a cotangent has shape {tuple(cotangent.shape)}, "
                    f"but its output has {'no shape' if shape is None else tuple(shape)}"
                )
        return pairs


def raise_untraceable(op: str, *reason: str) -> NoReturn:
    raise UntraceableReferenceError(op, *reason)
