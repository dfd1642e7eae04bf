"""The `ops` command."""

import json

import pytest


@pytest.mark.slow
def test_ops_command_reports_core_aten_coverage(call_cli):
    assert "Core ATen: 159 of 164 names" in call_cli("ops", "--backend", "torch").stdout


def test_ops_lists_names_aliases_and_dialects(call_cli):
    rows = {row["name"]: row for row in json.loads(call_cli("ops", "--json").stdout)}
    assert rows["cumulative_sum"]["aliases"] == ["cumsum"]
    assert rows["mode"]["dialects"] == ["torch"]
    strict = json.loads(call_cli("ops", "--backend", "strict", "--json").stdout)
    assert all(row["supported"] and "array-api" in row["dialects"] for row in strict)
