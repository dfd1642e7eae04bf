"""Fixtures for backends that misbehave on particular calls."""

import textwrap
from functools import partial

import pytest

COUNT_CALL = """
def count_call(name):
    with open(f"{name}.calls", "ab") as file:
        file.write(b".")
        return file.tell()
"""


@pytest.fixture
def write_counting_backend(write_backend):
    """Write a module in which `count_call(name)` numbers calls across processes, from 1."""
    return lambda source="": write_backend(COUNT_CALL + textwrap.dedent(source))


@pytest.fixture
def run_quick_suite(run_suite):
    """As `run_suite`, for the basic scenario in the quick profile."""
    return partial(run_suite, scenarios=("basic",), profile="quick")
