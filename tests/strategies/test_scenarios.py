import pytest

from opconform.strategies.scenarios import SCENARIO_SPECS, Scenario


def test_every_scenario_has_a_record():
    assert set(SCENARIO_SPECS) == set(Scenario)


@pytest.mark.parametrize(
    ("scenario", "layout_count"), [("basic", 1), ("size1", 4), ("noncontiguous", 6)]
)
def test_a_call_is_run_in_the_layouts_of_its_scenario(scenario, layout_count, sample_cell):
    calls = sample_cell("exp", "array-api", scenario, count=20)
    assert max(map(len, calls)) == layout_count
