"""The verdict states when a backend supports only part of the selection."""

import re

import pytest

from opconform.reports import badge, html, markdown
from opconform.reports.results import BackendInfo, Cell, Finding, Results
from opconform.reports.text import format_summary, format_verdict

ADAPTER = """
import numpy
from opconform.backends import Library
from opconform.oracle.dtypes import int8

class adapter(Library):
    module = numpy
    {body}
"""
SELECTION = {
    "ops": ("add", "subtract", "multiply", "negative"),
    "dtypes": ("int8", "int32", "float32"),
    "scenarios": ("basic",),
    "profile": "quick",
}


@pytest.fixture
def run_adapter(run_suite, tmp_path):
    def run(body):
        (path := tmp_path / "limited.py").write_text(ADAPTER.format(body=body))
        return run_suite(str(path), **SELECTION)

    return run


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("only_ops, only_dtypes = ['add'], ['int8']", "1 of 4 ops and 1 of 3 dtypes"),
        ("only_ops = ['add']", "1 of 4 ops"),
        ("only_dtypes = ['int8']", "1 of 3 dtypes"),
        (
            "def dtypes(self, name): return (int8,) if name == 'add' else super().dtypes(name)",
            "only some dtypes of 1 of 4 ops",
        ),
    ],
)
def test_every_output_states_the_supported_fraction(body, expected, run_adapter):
    results = run_adapter(body)
    assert results.conforms  # an unsupported op does not fail the run
    svg, page = badge.render_badge(results), html.render_html_report(results)
    assert ">incomplete, score " in svg
    assert 'class="verdict untested"' in page
    page_verdict = re.search('class="verdict.*', page)[0]
    for output in (
        svg,
        page_verdict,
        markdown.render_summary(results),
        format_summary(results)[-2],
    ):
        assert f"is incomplete: it supports {expected}, with no new finding" in output
        assert "conforms" not in output


def test_backend_that_supports_all_selected_ops_conforms(run_adapter):
    results = run_adapter("")
    assert format_verdict(results) == "conforms"
    assert ">passes, score 4/4<" in badge.render_badge(results)


def test_hang_that_did_not_repeat_is_shown_in_every_report():
    hang = Finding("add", "basic", "hang", "int8", False, "no result within 5 s", "")
    cell = Cell("add", "basic", "pass", 9, unreproduced_hangs=[hang])
    results = Results(1, BackendInfo("stalling", "1", "cpu"), 0, [cell], [])
    for output in (markdown.render_summary(results), html.render_html_report(results)):
        assert "one hang that did not repeat, in add · basic · int8" in output


def test_op_without_forward_mode_lowers_the_score_and_still_conforms():
    cells = [Cell("cdist", "basic", "pass", 9), Cell("cdist", "jvp", "unsupported", 0)]
    results = Results(1, BackendInfo("torch", "2", "cpu"), 0, cells, [])
    assert (format_verdict(results), results.score) == ("conforms", (1, 2))
