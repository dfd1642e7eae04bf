"""The pytest hooks that add opconform's options and generate one test for each cell.

The plugin is not loaded automatically, since `--backend` would clash with other projects' options.

PYTEST_DONT_REWRITE: it has no assertions, and conftest.py imports it before pytest does.
"""

from collections.abc import Generator
from typing import Any

import msgspec
import pytest

from opconform.backends.catalog import BackendError
from opconform.conformance.exit_status import print_internal_error
from opconform.conformance.session.collector import COLLECTOR_PLUGIN_NAME, ResultCollector
from opconform.conformance.session.options import OPTIONS
from opconform.conformance.session.suite import CELL_REPORT_KEY, RUN_KEY, SUITE_PATH
from opconform.conformance.session.workers import WorkerPlugin


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup(
        "opconform", "opconform (pytest's own --strict also fails known and inexact cells)"
    )
    for name, declaration in OPTIONS.items():
        group.addoption(name, **declaration)


def _selects_suite(config: pytest.Config) -> bool:
    """Return whether pytest's path arguments include the conformance suite."""
    paths = (config.invocation_params.dir / arg.partition("::")[0] for arg in config.args)
    return any(SUITE_PATH.resolve().is_relative_to(path.resolve()) for path in paths)


def pytest_configure(config: pytest.Config) -> None:
    """Start the run, unless this is an xdist worker or `opconform run` has already started it."""
    worker_input = getattr(config, "workerinput", None)
    if worker_input is not None:
        if "opconform" in worker_input:
            config.pluginmanager.register(
                WorkerPlugin(worker_input["opconform"], worker_input["opconform-remote"])
            )
    elif collector := config.pluginmanager.get_plugin(COLLECTOR_PLUGIN_NAME):
        config.stash[RUN_KEY] = collector.run
    elif _selects_suite(config) and not (config.option.help or config.option.version):
        try:
            collector = ResultCollector.from_options(config.option, strict=config.getini("strict"))
        except (ValueError, BackendError) as error:
            raise pytest.UsageError(str(error)) from None
        config.stash[RUN_KEY] = collector.run
        config.pluginmanager.register(collector, COLLECTOR_PLUGIN_NAME)


def pytest_unconfigure(config: pytest.Config) -> None:
    if RUN_KEY in config.stash:
        config.stash[RUN_KEY].close()


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_sessionfinish(session: pytest.Session) -> Generator[None, object, object]:
    """Turn an exception into an internal error. pytest would let Python exit with status 1."""
    try:
        return (yield)
    except Exception:
        if RUN_KEY not in session.config.stash:
            raise
        print_internal_error()
        session.exitstatus = pytest.ExitCode.INTERNAL_ERROR
        return []


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if metafunc.definition.path.resolve() == SUITE_PATH.resolve():
        cells = metafunc.config.stash[RUN_KEY].cells
        metafunc.parametrize(
            ("op", "scenario"), cells, ids=[f"{op}-{scenario}" for op, scenario in cells]
        )


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, Any, Any]:
    """Attach the cell's results to pytest's report, so that remote workers need no shared disk."""
    report = yield
    if report.when == "call" and CELL_REPORT_KEY in item.stash:
        report.opconform = msgspec.json.encode(item.stash[CELL_REPORT_KEY]).decode()
        report.is_verdict = not call.excinfo or call.excinfo.errisinstance(pytest.fail.Exception)
    return report
