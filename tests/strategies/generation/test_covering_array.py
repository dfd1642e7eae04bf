"""The greedy covering array, on candidates whose feasible combinations are known."""

from itertools import combinations, product
from random import Random

from hypothesis import given, settings
from hypothesis import strategies as st

from opconform.strategies.generation.covering_array import Candidate, CoveringArray
from opconform.strategies.generation.levels import Requirements

OPEN_LEVELS = [("open", "", value) for value in "xyz"]


def make_levels(values):
    return [(f"factor {index}", "", str(value)) for index, value in enumerate(values)]


def build_rows(candidate_values, strength, seed, redraw=lambda levels: levels):
    """Return the array and its rows. `redraw` gives the levels that a planned row really has."""
    candidates = [Candidate(make_levels(values), OPEN_LEVELS, 1) for values in candidate_values]
    requirements = Requirements(strength, (), (), (), 0)
    array, rows = CoveringArray(candidates, len(candidates), requirements, Random(seed)), []
    while row := array.plan_required_row():
        levels = candidates[row.candidate_index].levels
        required = [level for level in row.levels if level in OPEN_LEVELS]
        open_level = array.select_level(required or OPEN_LEVELS, array.get_mask(levels))
        rows.append(redraw([*levels, open_level]))
        array.add_row(rows[-1])
    return array, rows


def find_combinations(rows, size):
    return {combination for row in rows for combination in combinations(row, size)}


@given(
    st.lists(st.tuples(*[st.integers(0, 2)] * 4), min_size=1, max_size=20),
    st.integers(1, 3),
    st.integers(0, 99),
)
@settings(max_examples=30)
def test_rows_have_exactly_the_feasible_combinations(candidate_values, strength, seed):
    array, rows = build_rows(candidate_values, strength, seed)
    all_rows = [
        [*make_levels(values), level] for values in candidate_values for level in OPEN_LEVELS
    ]
    assert find_combinations(rows, strength) == find_combinations(all_rows, strength)
    assert not array.infeasible


def test_pairs_of_five_factors_need_few_of_the_243_rows():
    _, rows = build_rows(list(product(range(3), repeat=4)), strength=2, seed=0)
    assert 9 <= len(rows) <= 18


def test_a_combination_that_no_row_attains_is_given_up():
    def drop_z(levels):
        return [level for level in levels if level[2] != "z"]

    array, _ = build_rows([(0,), (1,)], strength=1, seed=0, redraw=drop_z)
    assert [array.levels[number] for (number,) in array.infeasible] == [("open", "", "z")]
