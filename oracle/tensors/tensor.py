"""The operands and outputs of formulas. Both are dictionary-encoded, so equal elements are cheap.

They are separate types because an operand's elements are always scalars, which formulas compute
with, while an output's element may also be an integer or a set of alternatives.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opconform.oracle.scalar.bounded import Scalar
from opconform.oracle.tensors.array import Offsets, Shape


@dataclass(frozen=True)
class Tensor:
    """An array of scalars. Element i, in row-major order, is `scalars[codes[i]]`."""

    shape: Shape
    scalars: list[Scalar]
    codes: Offsets

    def to_list(self) -> list[Scalar]:
        """Return all elements in row-major order."""
        return self.decode(self.codes.tolist())

    def to_output(self) -> "OutputTensor":
        return OutputTensor(self.shape, self.scalars, self.codes)

    def decode(self, codes: list[int]) -> list[Scalar]:
        """Return the scalar for each code."""
        return list(map(self.scalars.__getitem__, codes))


class OneOf:
    """An output element with several correct values. `reference` returns the first."""

    def __init__(self, options: Iterable[Scalar | int], *, rigid: bool = False) -> None:
        """With `rigid`, each error is a range of correct values, and has no "inexact" margin."""
        # A range may span a whole plane for each window of a pooling, so it is not expanded.
        self.options: Sequence[Scalar | int] = (
            options if isinstance(options, range) else list(options)
        )
        self.rigid = rigid

    @cached_property
    def integers(self) -> Collection[int]:
        if isinstance(self.options, range):
            return self.options
        return frozenset(int(x.value if isinstance(x, Scalar) else x) for x in self.options)


OutputElement = Scalar | int | OneOf
"""The result of a formula for one element of an output."""


def one_of(options: Sequence[Scalar | int]) -> OutputElement:
    """Return an output element that accepts any of `options`."""
    return options[0] if len(options) == 1 else OneOf(options)


class IdentityEntries(tuple[OutputElement, ...]):
    """A virtual sequence in which entry i is i, so that the codes are the elements."""

    def __getitem__(self, index: Any) -> Any:
        return int(index)


@dataclass(frozen=True)
class OutputTensor:
    """One output of a formula. Element i, in row-major order, is `entries[codes[i]]`."""

    shape: Shape
    entries: Sequence[OutputElement]
    codes: Offsets | None = None
    """None if `entries` lists every element in order."""

    @staticmethod
    def from_integers(shape: Shape, integers: NDArray[Any]) -> "OutputTensor":
        """Return an output of exact indices or counts, without one Python object per element."""
        return OutputTensor(shape, IdentityEntries(), integers.astype(np.intp))

    def expand(self, per_entry: NDArray[Any]) -> NDArray[Any]:
        """Convert an array with one row per entry to an array with one row per element."""
        return per_entry if self.codes is None else per_entry.take(self.codes, axis=0)

    def get_element(self, flat_index: int) -> OutputElement:
        return self.entries[flat_index if self.codes is None else self.codes[flat_index]]
