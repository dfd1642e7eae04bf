"""Results of real runs, shared by the report tests."""

import pytest

FAULTY_LIBRARY = """
import numpy as np
from numpy import *
__version__ = "0.3"
def _add_one_if_broadcast(f):
    return lambda x: f(x + (0 in x.strides and x.size > 1))
exp, sin = _add_one_if_broadcast(np.exp), _add_one_if_broadcast(np.sin)
def log(x):
    return (np.log(x) * np.float64(1 + 1e-6 * (x.dtype == np.float32))).astype(x.dtype)
def tan(x):
    if x.dtype == np.float64:
        raise TypeError("<img src=x onerror=alert(1)></script> is no kernel")
    return np.tan(x)
"""


@pytest.fixture(scope="session")
def sample_results(tmp_path_factory, run_suite):
    """Return the results of a faulty library and of a correct one."""
    directory = tmp_path_factory.mktemp("faulty_library")
    (directory / "faulty_library.py").write_text(FAULTY_LIBRARY)
    options = {
        "ops": ("exp", "sin", "log", "tan", "max"),
        "scenarios": ("basic", "noncontiguous"),
        "dtypes": ("float32", "float64"),
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        return run_suite("faulty_library", **options), run_suite("strict", **options)


@pytest.fixture
def assert_contains():
    """Return an assertion that two JSON values are equal, except for extra keys in the first."""

    def assert_superset(actual, expected):
        if isinstance(expected, dict):
            for key, value in expected.items():
                assert_superset(actual[key], value)
        elif isinstance(expected, list):
            for pair in zip(actual, expected, strict=True):
                assert_superset(*pair)
        else:
            assert actual == expected

    return assert_superset
