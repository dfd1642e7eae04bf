"""Reading and writing results files, and their score."""

import json
from pathlib import Path

import jsonschema
import pytest
from msgspec.structs import replace

from opconform.reports import atomic_write, badge, markdown
from opconform.reports.html import render_html_report
from opconform.reports.results import (
    Cell,
    ResultsError,
    build_json_schema,
    encode_results,
    read_results,
)

OLD_RESULTS_PATH = Path(__file__).with_name("old") / "results.json"
"""Written before results had accuracy, operands, extents or a selection."""


def test_results_round_trip_through_a_file(sample_results, tmp_path):
    atomic_write.write_file(tmp_path / "r.json", encode_results(sample_results[0]))
    assert encode_results(read_results(tmp_path / "r.json")) == encode_results(sample_results[0])
    assert [path.name for path in tmp_path.iterdir()] == ["r.json"]


def test_file_saved_on_windows_reads_the_same(tmp_path):
    (tmp_path / "r.json").write_bytes(
        b"\xef\xbb\xbf" + OLD_RESULTS_PATH.read_bytes().replace(b"\n", b"\r\n")
    )
    assert read_results(tmp_path / "r.json") == read_results(OLD_RESULTS_PATH)


def test_unknown_kind_is_kept_and_ranks_last(tmp_path):
    content = json.loads(OLD_RESULTS_PATH.read_text())
    finding = content["findings"][0]
    content["findings"] = [{**finding, "kind": kind} for kind in ("data-race", "slow-path")]
    (tmp_path / "r.json").write_text(json.dumps(content))
    results = read_results(tmp_path / "r.json")
    ranked = sorted(results.findings, key=lambda finding: finding.severity_rank)
    assert [finding.kind for finding in ranked] == ["slow-path", "data-race"]
    assert f"{finding['op']} fails" in markdown.render_summary(results)


def test_older_file_is_read_without_loss(assert_contains):
    results = read_results(OLD_RESULTS_PATH)
    assert_contains(json.loads(encode_results(results)), json.loads(OLD_RESULTS_PATH.read_text()))
    assert "sum gives wrong values only in float32" in render_html_report(results)
    assert "sum gives wrong values only in float32" in markdown.render_summary(results)


@pytest.mark.parametrize(
    ("content", "expected_text"),
    [
        (OLD_RESULTS_PATH.read_bytes()[:900], "not a valid results file: Input data was truncated"),
        (b"", "not a valid results file"),
        (b'{"schema": 99, "cells": {}}', "schema 99, which needs a newer opconform"),
        (b'{"schema": 1}', "missing required field `backend`"),
        (OLD_RESULTS_PATH.read_bytes().replace(b'"fail"', b'"failed"'), r"'failed'.*cells\[0\]"),
        (OLD_RESULTS_PATH.read_text().encode("utf-16"), "not UTF-8"),
    ],
    ids=["truncated", "empty", "newer", "missing-field", "misspelt", "utf-16"],
)
def test_invalid_file_raises_an_error_that_names_the_file_and_cause(
    content, expected_text, tmp_path
):
    (tmp_path / "bad.json").write_bytes(content)
    with pytest.raises(ResultsError, match=rf"bad\.json.*{expected_text}"):
        read_results(tmp_path / "bad.json")


def test_schema_accepts_real_files_and_rejects_an_unknown_status(sample_results):
    schema = build_json_schema()
    jsonschema.Draft202012Validator.check_schema(schema)
    validator = jsonschema.Draft202012Validator(schema)
    for content in (encode_results(sample_results[0]), OLD_RESULTS_PATH.read_bytes()):
        validator.validate(json.loads(content))
        assert not validator.is_valid(json.loads(content.replace(b'"fail"', b'"failed"')))


def test_declaring_an_op_unsupported_does_not_raise_the_score(sample_results):
    faulty = sample_results[0]
    declared = [
        Cell(*cell.key, "unsupported", 0) if cell.status == "fail" else cell
        for cell in faulty.cells
    ]
    assert faulty.score == replace(faulty, cells=declared).score == (6, 10)


def test_badge_text_has_the_verdict_and_score(sample_results):
    faulty, correct = sample_results
    assert ">fails, score 6/10<" in badge.render_badge(faulty)
    assert ">passes, score 10/10<" in badge.render_badge(correct)
    assert ">partial, score 10/10<" in badge.render_badge(replace(correct, partial=True))


def test_markdown_summary_fits_the_github_comment_limit(sample_results):
    template = replace(sample_results[0].findings[0], message="`" * 9000, call="x" * 9000)
    findings = [
        replace(template, op=f"op{index}", kind=f"kind{index % 90}") for index in range(2000)
    ]
    text = markdown.render_summary(replace(sample_results[0], findings=findings))
    assert len(text) < 65_536
    assert "and 78 more" in text
