"""Probes on arrays with more than 2**31 elements."""

from types import SimpleNamespace

import numpy as np
import psutil
import pytest

from opconform.backends.worker.protocol import Response
from opconform.conformance.comparison.violation import HypotheticalViolation
from opconform.conformance.execution import huge
from opconform.conformance.known_failures.file import parse_known_failures
from opconform.conformance.session.run import Run
from opconform.conformance.session.settings import Settings
from opconform.strategies import Scenario

needs_memory = pytest.mark.skipif(
    psutil.virtual_memory().available < 2 * huge.MEMORY_LIMIT_BYTES,
    reason="needs 11 GB of free memory",
)


def test_only_the_thorough_profile_selects_the_huge_scenario_by_default():
    assert Settings(profile="thorough").selects_cell("argmax", Scenario.HUGE)
    assert not Settings(profile="thorough").selects_cell("exp", Scenario.HUGE)
    assert not Settings().selects_cell("argmax", Scenario.HUGE)


@pytest.mark.parametrize("op", huge.PROBES)
def test_expected_output_of_each_probe_matches_numpy_on_a_shortened_input(op):
    def shorten(number):
        """Map an extent or index near the end of a huge axis to that of an axis of length 10."""
        return next(
            (
                number - n + 10
                for n in (huge.VECTOR_LENGTH, huge.MATRIX_SHAPE[1])
                if abs(number - n) < 5
            ),
            number,
        )

    for probe in huge.PROBES[op]:
        x = np.full(
            [shorten(extent) for extent in probe.shape], probe.fill_value, probe.dtype.numpy
        )
        assert np.prod(probe.shape, dtype=object) > 2**31
        for index, value in probe.outliers.items():
            x[tuple(map(shorten, index))] = value
        actual = getattr(np, op)(x, axis=probe.arguments.get("axis"))
        assert np.ravel(actual).tolist() == [
            shorten(int(n)) for n in np.ravel(probe.expected_outputs[0])
        ]


@pytest.mark.slow
@needs_memory
def test_32_bit_index_overflow_is_detected(
    write_backend, run_suite, assert_repro_fails, assert_script_passes
):
    backend = write_backend(
        "def argmax(x, **k): return np.argmax(x, **k).astype(np.int32).astype(np.int64)"
    )
    (finding,) = run_suite(backend, ops=("argmax",), scenarios=("huge",)).findings
    assert finding.message == "out: expected 2147483651 exactly, got -2147483645"
    assert_repro_fails(finding)
    write_backend()
    assert_script_passes(finding.repro)


@pytest.mark.slow
@needs_memory
def test_backend_that_needs_too_much_memory_is_untested(write_backend, run_suite):
    backend = write_backend("def any(x, **k): return np.any(x.astype(np.int64), **k)")
    (cell,) = run_suite(backend, ops=("any",), scenarios=("huge",)).cells
    assert cell.status == "untested"
    assert "needs more than 5.4 GB" in cell.reason


def test_with_too_little_free_memory_the_cell_is_untested(run_suite, monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=10**9))
    (cell,) = run_suite("numpy", ops=("sum",), scenarios=("huge",)).cells
    assert (cell.status, cell.reason) == (
        "untested",
        "it needs 5.4 GB of free memory, and there is 1.0 GB",
    )


def test_known_failure_conditions_read_the_real_size_of_a_huge_input():
    conditions = ["size <= 4", "peak >= 0", "size > 2**31 and length < 2**31 and axis == 1"]
    text = "".join(
        f"[[failure]]\nop = 'argmax'\nkind = 'crash'\nreason = 'r'\nwhen = '{condition}'\n"
        for condition in conditions
    )
    settings = Settings("numpy", entries=tuple(parse_known_failures(text, "known.toml")))
    with Run(settings) as run:
        checker = run.make_checker("argmax", Scenario.HUGE)
        vector_match, matrix_match = (
            checker.matcher.find_match(
                huge.prepare_probe(checker, probe),
                Response("crash"),
                HypotheticalViolation("crash"),
            )
            for probe in huge.PROBES["argmax"]
        )
    assert vector_match is None
    assert matrix_match.when == conditions[-1]
