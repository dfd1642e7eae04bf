"""Sources of the choices that generators make.

Structure, such as shapes and options, is drawn choice by choice. Details, such as elements and
strides, are expanded from one drawn seed. `random` and `numpy_random` draw their seeds on first
access, so moving an access changes the cases of every seed.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from random import Random
from typing import TypeVar

import numpy as np
from hypothesis import strategies as st

T = TypeVar("T")

MAX_SEED = 2**63
_PACKED_RANGE = 2**126


@cache
def _get_index_strategy(count: int) -> st.SearchStrategy[int]:
    return st.integers(0, count - 1)


class ChoiceSource(ABC):
    """The interface through which every generator makes its choices."""

    is_outline = False
    """Only the shapes and arguments of the call will be read, so it needs no layouts."""
    skips_elements = False
    """An array that is drawn from this source may have any elements."""
    is_refilled = False
    """The call is drawn several times, and only the elements of its arrays may differ."""

    @abstractmethod
    def draw_index(self, count: int) -> int:
        """Return an integer in `range(count)`."""

    def _draw_seed(self) -> int:
        return self.draw_index(MAX_SEED + 1)

    def choose(self, options: Sequence[T]) -> T:
        """Return one of `options`, where repeats add weight. Hypothesis shrinks to the first."""
        return options[self.draw_index(len(options))]

    def draw_one_in(self, count: int) -> bool:
        """Return True with probability 1 / `count`. Hypothesis shrinks to False."""
        return self.draw_index(count) == count - 1

    def choose_variant(self, name: str, options: Sequence[T]) -> T:
        """Return one of `options`. A covering design includes each, as a level of `name`."""
        return self.choose(options)

    def select_value_class(self, kind: str, classes: Sequence[str]) -> str | None:
        """Return the one of `classes` that a covering design requires, or None for any."""
        return None

    def select_layouts(
        self, options: Mapping[str, Sequence[str]], drawn: Mapping[str, str]
    ) -> Mapping[str, str]:
        """Return one of each array's `options`: `drawn`, unless a covering design needs others."""
        return drawn

    @property
    def element_source(self) -> "ChoiceSource":
        """The source for the elements of arrays, as opposed to their shapes."""
        return self

    @cached_property
    def layout_random(self) -> Random:
        """A generator for the details of memory layouts."""
        return self.random

    @cached_property
    def random(self) -> Random:
        """A generator for details that are too many to draw one by one. They do not shrink."""
        return Random(self._draw_seed())

    @cached_property
    def numpy_random(self) -> np.random.Generator:
        """A generator for vectors of elements."""
        return np.random.Generator(np.random.SFC64(self.random.getrandbits(64)))


class HypothesisChoiceSource(ChoiceSource):
    """Draws each choice from Hypothesis, which can therefore shrink it."""

    def __init__(self, draw: st.DrawFn) -> None:
        self._draw = draw

    def draw_index(self, count: int) -> int:
        return self._draw(_get_index_strategy(count))


class PackedChoiceSource(ChoiceSource):
    """Reads many choices from the digits of one large integer: fast, but it shrinks poorly."""

    def __init__(self, random: Random) -> None:
        self._integer_generator = random
        self._digits = 0
        self._remaining_range = 1

    def draw_index(self, count: int) -> int:
        # Keep 16 spare bits, so that the remainder is almost uniform.
        if self._remaining_range < count << 16:
            self._digits = self._integer_generator.randrange(_PACKED_RANGE)
            self._remaining_range = _PACKED_RANGE
        self._remaining_range //= count
        self._digits, index = divmod(self._digits, count)
        return index

    def _draw_seed(self) -> int:
        return self._integer_generator.randint(0, MAX_SEED)


class SeededChoiceSource(ChoiceSource):
    """Sources with one `structure_seed` draw the same shapes and arguments.

    Their elements differ by `fill_index`, so a backend can reuse one compiled kernel for them all.
    """

    def __init__(self, structure_seed: int, fill_index: int | None = None) -> None:
        self._index_generator = Random(structure_seed)
        self.is_refilled = fill_index is not None
        self.random = Random(~structure_seed - 2**64)
        self._element_source = (
            self if fill_index is None else SeededChoiceSource(structure_seed + 1 + fill_index)
        )

    def draw_index(self, count: int) -> int:
        return self._index_generator.randrange(count)

    @property
    def element_source(self) -> ChoiceSource:
        return self._element_source
