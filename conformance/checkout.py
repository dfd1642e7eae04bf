"""Lets `pytest --results /elsewhere/results.json` work in a checkout of opconform.

Before it has loaded any plugin, pytest takes an existing path after an unknown option for a test
path, and looks for its configuration there. This module is loaded automatically, adds no option,
and does nothing unless pytest was started in the checkout that it belongs to.
"""

from collections.abc import Generator
from pathlib import Path

import pytest

_PATH_OPTIONS = ("--backend", "--known", "--results", "--report")


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None, object, object]:
    """Restart pytest with `--option=path` for `--option path`, if it chose the wrong rootdir."""
    checkout, invocation = Path(__file__).resolve().parents[1], early_config.invocation_params
    if invocation.dir.resolve() == checkout != early_config.rootpath.resolve():
        arguments = iter(invocation.args)
        joined = [
            f"{argument}={next(arguments, '')}" if argument in _PATH_OPTIONS else argument
            for argument in arguments
        ]
        if len(joined) < len(invocation.args):
            raise SystemExit(pytest.main(joined))
    return (yield)
