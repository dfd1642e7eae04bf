"""Fixtures for comparing the results of one run that is made in several ways."""

from functools import partial

import pytest
from msgspec.structs import replace

from opconform.reports.results import read_results


@pytest.fixture(scope="session")
def clear_duration():
    """Return a function that zeroes the duration of results, which differs between equal runs."""
    return partial(replace, seconds=0)


@pytest.fixture
def read_comparable_results(clear_duration, tmp_path):
    """Return a function that reads a results file in `tmp_path`, without its duration."""
    return lambda name: clear_duration(read_results(tmp_path / name))


@pytest.fixture
def run_two_ops(run_cli):
    """Return a function that runs `exp` and `sum` on a backend, with further arguments."""
    selection = ("--ops", "exp,sum", "--profile", "quick", "--seed", "5")
    return partial(run_cli, "run", *selection, "--backend")
