import numpy as np
import pytest

from opconform.oracle.dialects import find_signature
from opconform.strategies import Scenario
from opconform.strategies.generation.sampling import sample_calls


@pytest.fixture(scope="session")
def sample_cell():
    """Return a function that samples the calls of one cell, each as its list of cases."""

    def sample(op, dialect, scenario, count=80, seed=0, **options):
        signature = find_signature(op, dialect)
        with np.errstate(all="ignore"):
            return sample_calls(signature, Scenario(scenario), seed, count, **options)

    return sample
