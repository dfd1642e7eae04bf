"""The sweeps of the special functions meet every narrow band, whatever the seed."""

from random import Random

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from opconform.oracle.dialects import find_signature
from opconform.strategies.enumerated import enumerate_calls
from opconform.strategies.generation.sampling import sample_calls
from opconform.strategies.ops.special import MIN_OFFSET
from opconform.strategies.scenarios import Scenario


@settings(max_examples=10, derandomize=True, deadline=None, database=None)
@given(seed=st.integers(0, 2**32), sign=st.sampled_from((1, -1)))
def test_no_gap_of_a_float64_sweep_is_wider_than_its_step(seed, sign):
    calls = enumerate_calls(find_signature("erfcx"), Scenario.SPECIAL, 1, Random(seed))
    arrays = [call.args["x"].flat for call in calls]
    points = np.unique(sign * np.concatenate([x for x in arrays if x.dtype == np.float64]))
    points = points[(points > 0.07) & (points < 1000)]
    assert points[0] < 0.075
    assert points[-1] > 970
    # Where two lattices meet, the gap may be one step of each.
    assert np.diff(np.log(points)).max() < 0.041
    assert np.diff(points[(points > 3.2) & (points < 39.9)]).max() <= 1 / 16 + 1e-12


def test_zeta_gets_no_offset_on_which_cephes_loops_for_long():
    calls = sample_calls(find_signature("zeta", "scipy"), Scenario.SPECIAL, 0, 100, 1)
    # With one array as both operands, a negative offset has s < 1, for which Cephes returns at once.
    cases = [variants[0] for variants in calls if not variants[0].passes_x1_twice]
    offsets = np.concatenate([case.call.args["x2"].flat for case in cases])
    non_integers = offsets[offsets != np.floor(offsets)]
    assert MIN_OFFSET <= np.nanmin(non_integers) < -20
