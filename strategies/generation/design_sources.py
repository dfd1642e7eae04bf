"""The sources of choices with which a covering design draws outlines, rows and their refills."""

from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from hashlib import blake2b
from random import Random
from typing import NamedTuple, TypeVar

from opconform.strategies.generation.choice_source import ChoiceSource
from opconform.strategies.generation.covering_array import Candidate, CoveringArray
from opconform.strategies.generation.levels import Factor, Level

T = TypeVar("T")

_MAX_STRATIFIED_COUNT = 64


class Structure(NamedTuple):
    """Determines the choices of a call, other than its elements and layouts."""

    seed: int
    ignores_weights: bool
    """Rare options are as likely as common ones, so that few outlines suffice to find them."""
    stratum: int | None = None
    """If set, any n structures with successive strata differ in each choice among n options."""


@cache
def _get_permutation(count: int, occurrence: int, block: int) -> list[int]:
    return Random(f"{count} {occurrence} {block}").sample(range(count), count)


class OutlineSource(ChoiceSource):
    """Makes the choices of a `Structure`, and records the levels that they leave open."""

    is_outline = True

    def __init__(self, structure: Structure, element_seed: int = 0) -> None:
        self._structure, self._element_source = structure, _ElementSource(self, element_seed)
        self._occurrences: dict[int, int] = {}
        self.levels: list[Level] = []
        """The levels that cannot be measured from the call."""
        self.open_levels: list[Level] = []
        self.is_follow_up = False
        self._array_count = 0

    def _draw_seed(self) -> int:
        return self._structure.seed

    def draw_index(self, count: int) -> int:
        # A choice is identified by its number of options, so that it has the same outcome in a
        # call that another dtype gives other choices besides.
        seed, _, stratum = self._structure
        occurrence = self._occurrences[count] = self._occurrences.get(count, 0) + 1
        if stratum is None or count > _MAX_STRATIFIED_COUNT:
            digest = blake2b(b"%d %d %d" % (seed, count, occurrence), digest_size=12).digest()
            return int.from_bytes(digest) % count
        block, position = divmod(stratum, count)
        return _get_permutation(count, occurrence, block)[position]

    def choose(self, options: Sequence[T]) -> T:
        if self._structure.ignores_weights and not isinstance(options, range):
            options = [*dict(zip(map(id, options), options, strict=True)).values()]
        return options[self.draw_index(len(options))]

    def draw_one_in(self, count: int) -> bool:
        return not self.draw_index(min(count, 3) if self._structure.ignores_weights else count)

    def choose_variant(self, name: str, options: Sequence[T]) -> T:
        option = self.choose(options)
        self.levels.append((Factor.VARIANT, name, str(options.index(option))))
        return option

    @property
    def element_source(self) -> ChoiceSource:
        return self._element_source

    def _get_value_levels(self, kind: str, classes: Sequence[str]) -> list[Level]:
        """Return the levels for the values of the next array. Only two arrays have such levels."""
        self._array_count += 1
        if self._array_count == 2:
            kind = Factor.SECOND_VALUES
        is_factor = self._array_count <= 2 and not self.is_follow_up
        return [(kind, "", name) for name in classes if is_factor]

    def select_array_values(self, kind: str, classes: Sequence[str]) -> str | None:
        self.open_levels += self._get_value_levels(kind, classes)
        return None

    def select_layouts(
        self, options: Mapping[str, Sequence[str]], drawn: Mapping[str, str]
    ) -> Mapping[str, str]:
        self.open_levels += [
            (Factor.LAYOUT, name, value) for name, values in options.items() for value in values
        ]
        return drawn


class _ElementSource(ChoiceSource):
    """Draws elements from `seed`, in the class of values that `parent` selects."""

    def __init__(self, parent: OutlineSource, seed: int) -> None:
        self._parent, self._seed = parent, seed
        self.skips_elements = parent.is_outline

    def _draw_seed(self) -> int:
        return self._seed

    def draw_index(self, count: int) -> int:
        return self.random.randrange(count)

    def select_value_class(self, kind: str, classes: Sequence[str]) -> str | None:
        return self._parent.select_array_values(kind, classes)


class RowSource(OutlineSource):
    """Repeats the choices of an outline, and selects its open levels."""

    is_outline = False

    def __init__(
        self,
        array: CoveringArray,
        structure: Structure,
        candidate: Candidate,
        levels: Sequence[Level],
        random: Random,
    ) -> None:
        super().__init__(structure, random.getrandbits(63))
        self._array, self._selection_random = array, random
        self._required_levels = {level[:2]: level for level in levels}
        self._mask = array.get_mask(
            [*candidate.levels, *(level for level in levels if level[0] != Factor.LAYOUT)]
        )
        self.layout_seed = random.getrandbits(63)
        self.selected_layouts: list[Mapping[str, str]] = []

    @cached_property
    def layout_random(self) -> Random:
        return Random(self.layout_seed)

    def _select_level(self, options: list[Level], preferred: Level | None, mask: int) -> Level:
        if (required := self._required_levels.pop(options[0][:2], None)) in options:
            return required
        start = int(self._selection_random.random() * len(options))
        rotated = options[start:] + options[:start]
        return self._array.select_level([preferred, *rotated] if preferred else rotated, mask)

    def select_array_values(self, kind: str, classes: Sequence[str]) -> str | None:
        if not (options := self._get_value_levels(kind, classes)):
            return None
        level = self._select_level(options, None, self._mask)
        self._mask |= self._array.get_mask([level])
        self.levels.append(level)
        return level[2]

    def select_layouts(
        self, options: Mapping[str, Sequence[str]], drawn: Mapping[str, str]
    ) -> Mapping[str, str]:
        if self.is_refilled and self.selected_layouts:  # Only the first layout is used.
            return drawn
        mask, levels = self._mask, []
        for name, values in options.items():
            choices = [(Factor.LAYOUT, name, value) for value in values]
            levels.append(self._select_level(choices, (Factor.LAYOUT, name, drawn[name]), mask))
            mask |= self._array.get_mask(levels[-1:])
        self._array.reserve_pairs(levels, mask)
        self.selected_layouts.append({name: value for _, name, value in levels})
        return self.selected_layouts[-1]


class RefillSource(OutlineSource):
    """Repeats the choices and the layouts of a row, with other elements."""

    is_outline, is_refilled = False, True

    def __init__(self, structure: Structure, row_source: RowSource, element_seed: int) -> None:
        super().__init__(structure, element_seed)
        self._selected_layouts = row_source.selected_layouts[:1]
        self.layout_random = Random(row_source.layout_seed)

    def select_layouts(
        self, options: Mapping[str, Sequence[str]], drawn: Mapping[str, str]
    ) -> Mapping[str, str]:
        return self._selected_layouts.pop() if self._selected_layouts else drawn
