"""Greedy construction of a covering array whose rows must extend given candidates.

Covering-array libraries take independent factors and explicit constraints on them. Here the
constraints are implicit in each op's strategy, so a combination is feasible if some candidate has
it. They are also too slow for thousands of cells: covertable 3.2 takes 0.15 s for the pairs of nine
unconstrained factors, and a cell has about twenty.

Levels are numbered, and a set of levels, of candidates or of rows is an integer with one bit for
each member.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from itertools import combinations, product
from operator import and_
from random import Random
from typing import NamedTuple

from opconform.strategies.generation.levels import ANY_FACTOR, Level, Requirements

Combination = tuple[int, ...]
"""The numbers of levels of distinct factors."""

_MAX_SCORED_CANDIDATES = 16
_MERGE_WINDOW = 24
"""How many of the next required combinations a row tries to include besides its target."""
_MAX_ATTEMPTS = 3
_NEW_LEVEL_GAIN = 8
"""The gain from a level that no row has, where a new pair has a gain of 1."""
_TRIPLE_GAIN = 3
_OPEN_PAIR_GAIN = 0.25
"""The gain from a new pair that depends on a level which is yet to be selected."""


class Candidate(NamedTuple):
    """A partial row: `levels` are fixed, and one level of each factor in `open_levels` is free."""

    levels: Sequence[Level]
    open_levels: Sequence[Level]
    cost: float


class Row(NamedTuple):
    """The index of a candidate, and the levels that the row must have."""

    candidate_index: int
    levels: Sequence[Level]


def _to_mask(numbers: Iterable[int]) -> int:
    return sum(1 << number for number in set(numbers))


class LevelIndex:
    """Records which of a sequence of rows have each level."""

    def __init__(self) -> None:
        self.row_count = 0
        self.rows_by_level: dict[Level, int] = defaultdict(int)

    def add_row(self, levels: Iterable[Level]) -> None:
        bit, rows_by_level = 1 << self.row_count, self.rows_by_level
        self.row_count += 1
        for level in levels:
            rows_by_level[level] |= bit


class CoveringArray:
    """Plans rows until each required combination is covered.

    The first `reference_count` candidates define which combinations are feasible.
    """

    def __init__(
        self,
        candidates: Sequence[Candidate],
        reference_count: int,
        requirements: Requirements,
        random: Random,
    ) -> None:
        self._random = random
        index = LevelIndex()
        for candidate in candidates:
            index.add_row((*candidate.levels, *candidate.open_levels))
        self.levels = list(index.rows_by_level)
        self._numbers = {level: number for number, level in enumerate(self.levels)}
        self._candidates_by_level = list(index.rows_by_level.values())
        self._candidates = [
            (numbers := self._get_numbers(levels), _to_mask(numbers), self.get_mask(free), cost)
            for levels, free, cost in candidates
        ]
        self._use_counts = [0] * len(candidates)
        self._rows_by_level = [0] * len(self.levels)
        self._row_count = 0

        self.feasible, self.required = self._list_combinations(
            (1 << reference_count) - 1, requirements
        )
        self._missing_levels = (1 << len(self.levels)) - 1
        self._missing_partners = [0] * len(self.levels)
        for first, second in (pair for pair in self.feasible if len(pair) == 2):
            self._missing_partners[first] |= 1 << second
            self._missing_partners[second] |= 1 << first
        self._missing_thirds: list[dict[int, int]] = [defaultdict(int) for _ in self.levels]
        """For two levels, those that complete a missing triple with them."""
        for triple in (triple for triple in self.required if len(triple) == 3):
            for first, second, third in (triple, triple[1:] + triple[:1], triple[2:] + triple[:2]):
                self._missing_thirds[first][second] |= 1 << third
        # The last one is the next target: rare combinations leave the fewest choices.
        self._pending = random.sample(self.required, len(self.required))
        self._pending.sort(key=lambda target: -self._find_candidates(target).bit_count())
        self._failed_candidates: dict[Combination, int] = defaultdict(int)
        self.infeasible: set[Combination] = set()
        """Required combinations that their candidates did not have after all."""

    def _get_numbers(self, levels: Iterable[Level]) -> list[int]:
        return [number for number in map(self._numbers.get, levels) if number is not None]

    def get_mask(self, levels: Iterable[Level]) -> int:
        return _to_mask(self._get_numbers(levels))

    def _find_candidates(self, combination: Combination) -> int:
        return reduce(and_, map(self._candidates_by_level.__getitem__, combination))

    def is_covered(self, combination: Combination) -> bool:
        return bool(reduce(and_, map(self._rows_by_level.__getitem__, combination)))

    def _list_combinations(
        self, references: int, requirements: Requirements
    ) -> tuple[list[Combination], list[Combination]]:
        """Return the combinations whose coverage is reported, and those that are required."""
        masks = [mask & references for mask in self._candidates_by_level]
        factors: dict[tuple[str, str], list[int]] = defaultdict(list)
        for number, (kind, subject, _) in enumerate(self.levels):
            if masks[number]:
                factors[kind, subject].append(number)

        def combine(groups: Iterable[Sequence[tuple[str, str]]]) -> Iterator[Combination]:
            for group in groups:
                partial: list[tuple[Combination, int]] = [((), references)]
                for factor in sorted(group):
                    partial = [
                        ((*combination, number), shared)
                        for combination, mask in partial
                        for number in factors[factor]
                        if (shared := mask & masks[number])
                    ]
                yield from (combination for combination, _ in partial)

        strength, optional, unpaired, key_combinations, _ = requirements
        paired = [factor for factor in factors if factor[0] not in unpaired]
        pairs = list(combine(combinations(paired, 2)))
        required = list(combine([factor] for factor in factors if factor[0] not in optional))
        required += pairs if strength > 1 else ()
        required += combine(combinations(paired, 3) if strength > 2 else ())
        for kinds in key_combinations:
            factors_by_kind = (
                paired
                if kind == ANY_FACTOR
                else [factor for factor in factors if factor[0] == kind]
                for kind in kinds
            )
            required += combine(product(*factors_by_kind))
        return list(dict.fromkeys([*required, *pairs])), list(dict.fromkeys(required))

    def _find_target(self) -> Combination | None:
        pending = self._pending
        while pending:
            target = pending[-1]
            if not self.is_covered(target):
                failed = self._failed_candidates[target]
                if failed.bit_count() < _MAX_ATTEMPTS and self._find_candidates(target) & ~failed:
                    return target
                self.infeasible.add(target)
            pending.pop()
        return None

    def plan_required_row(self) -> Row | None:
        """Return a row for some of the missing required combinations, or None if none is left."""
        if not (target := self._find_target()):
            return None
        candidates = self._find_candidates(target) & ~self._failed_candidates[target]
        selected = {self.levels[number][:2]: number for number in target}
        if not self._failed_candidates[target]:
            window = [
                other for other in self._pending[-_MERGE_WINDOW:] if not self.is_covered(other)
            ]
            self._pending[-_MERGE_WINDOW:] = window
            for other in reversed(window):
                shared = candidates & self._find_candidates(other)
                factors = {self.levels[number][:2]: number for number in other} if shared else {}
                if shared and all(selected.get(key, n) == n for key, n in factors.items()):
                    candidates, selected = shared, selected | factors
        index = self._select_candidate(candidates, list(selected.values()))
        self._failed_candidates[target] |= 1 << index  # It is read only if the row fails.
        return Row(index, [self.levels[number] for number in selected.values()])

    def plan_extra_row(self) -> Row:
        """Return a row with many new pairs."""
        return Row(self._select_candidate((1 << len(self._candidates)) - 1, []), [])

    def _select_candidate(self, candidates: int, required_numbers: Sequence[int]) -> int:
        """Return the index of the candidate with the highest gain for its cost."""
        indices = [index for index, bit in enumerate(bin(candidates)[:1:-1]) if bit == "1"]
        indices = self._random.sample(indices, min(len(indices), _MAX_SCORED_CANDIDATES))
        required_mask, missing_partners = _to_mask(required_numbers), self._missing_partners

        def compute_score(index: int) -> float:
            numbers, mask, open_mask, cost = self._candidates[index]
            mask |= required_mask
            gain = 1.0 + 2 * _NEW_LEVEL_GAIN * (mask & self._missing_levels).bit_count()
            for number in numbers:  # Each pair is counted from both of its levels.
                partners = missing_partners[number]
                gain += (partners & mask).bit_count()
                gain += 2 * _OPEN_PAIR_GAIN * (partners & open_mask).bit_count()
            return gain / (cost * (1 + self._use_counts[index]))

        index = max(indices, key=compute_score)
        self._use_counts[index] += 1
        return index

    def select_level(self, options: Sequence[Level], row_mask: int, open_mask: int = 0) -> Level:
        """Return the first of `options` that adds the most to a row with the levels `row_mask`."""

        def compute_gain(level: Level) -> float:
            if (number := self._numbers.get(level)) is None:
                return 0
            partners = self._missing_partners[number]
            triple_count = sum(
                (thirds & row_mask).bit_count()
                for second, thirds in self._missing_thirds[number].items()
                if row_mask >> second & 1
            )
            return (
                _TRIPLE_GAIN * triple_count
                + _NEW_LEVEL_GAIN * (self._missing_levels >> number & 1)
                + (partners & row_mask).bit_count()
                + _OPEN_PAIR_GAIN * (partners & open_mask).bit_count()
            )

        return max(options, key=compute_gain)

    def reserve_pairs(self, levels: Sequence[Level], row_mask: int) -> None:
        """Stop counting the pairs of `levels` in `row_mask` as gain, before their row is added."""
        self._missing_levels &= ~row_mask
        for number in self._get_numbers(levels):
            self._missing_partners[number] &= ~row_mask

    def add_row(self, levels: Sequence[Level]) -> None:
        """Record the levels that a row really has."""
        numbers, bit = self._get_numbers(levels), 1 << self._row_count
        other_levels = ~_to_mask(numbers)
        self._row_count += 1
        self._missing_levels &= other_levels
        for number in numbers:
            self._rows_by_level[number] |= bit
            self._missing_partners[number] &= other_levels
            if thirds := self._missing_thirds[number]:
                for second in thirds.keys() & numbers:
                    thirds[second] &= other_levels
