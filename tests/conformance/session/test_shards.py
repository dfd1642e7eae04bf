"""Splitting a run into shards, and merging their results."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from opconform.conformance.known_failures import file
from opconform.reports.merging import merge_shards

FAULTS = """
def sum(x, **k): return np.sum(x, **k) + (x.dtype == np.float32)
def flip(x, axis=None): return x
"""


@pytest.mark.slow
def test_serial_parallel_and_sharded_runs_give_equal_results(
    write_backend, call_cli, run_two_ops, read_comparable_results
):
    write_backend(FAULTS)
    assert run_two_ops("patched_numpy", "--results", "one.json").returncode == 1
    assert run_two_ops("patched_numpy", "-n", 2, "--results", "two.json").returncode == 1
    for index in (1, 2, 3):
        run_two_ops("patched_numpy", "--shard", f"{index}/3", "--results", f"{index}.json")
    assert call_cli("merge", "3.json", "1.json", "2.json", "-o", "all.json").returncode == 0
    serial, parallel, merged = (read_comparable_results(f"{n}.json") for n in ("one", "two", "all"))
    assert {finding.op for finding in serial.findings} == {"sum", "flip"}
    assert serial == parallel == merged
    process = call_cli("merge", "3.json", "1.json", "-o", "all.json")
    assert process.returncode == 2
    assert "shard 2/3 is missing" in process.stderr
    assert read_comparable_results("all.json") == serial


@pytest.fixture(scope="module")
def shards(run_suite):
    entries = [
        f"[[failure]]\nop = '{op}'\nkind = 'value'\nscenario = 'basic'\nreason = 'r'\n"
        for op in ("var", "max")
    ]
    options = {"ops": ("var", "max"), "scenarios": ("basic", "errors")}
    options["entries"] = tuple(file.parse_known_failures("".join(entries), "k.toml"))
    named_shards = [(f"{n}.json", run_suite("strict", shard=(n, 3), **options)) for n in (1, 2, 3)]
    return run_suite("strict", **options), named_shards


@given(order=st.permutations(range(3)))
def test_shards_merge_in_any_order_and_keep_unmatched_entries(order, shards, clear_duration):
    unsharded, named_shards = shards
    assert unsharded.unmatched == ["k.toml, entry 2 (max: value)"]
    assert clear_duration(merge_shards([named_shards[index] for index in order])) == clear_duration(
        unsharded
    )


@pytest.mark.parametrize(
    ("change", "expected_text"),
    [
        (lambda r: {"seed": 7}, "the seed differs: 1.json has 0, and 3.json has 7"),
        (lambda r: {"backend": replace(r.backend, name="torch")}, "backend differs.*'torch'"),
        (lambda r: {"backend": replace(r.backend, version="9")}, "backend version differs.*'9'"),
        (lambda r: {"backend": replace(r.backend, device="gpu")}, "device differs"),
        (lambda r: {"environment": {"opconform": "9"}}, "opconform version differs"),
        (lambda r: {"profile": "quick"}, "profile differs"),
        (lambda r: {"selection": replace(r.selection, ops=["var"])}, "--ops: only one has 'max'"),
        (lambda r: {"selection": replace(r.selection, known="")}, "different known failures"),
        (lambda r: {"shard": replace(r.shard, count=4)}, "number of shards differs"),
        (lambda r: {"shard": None}, "3.json is not a shard"),
        (lambda r: {"partial": True}, "shard 3/3 in 3.json was cut short"),
        (lambda r: {"cells": []}, "shard 3/3 in 3.json has 0 of its 1 cells"),
        (
            lambda r: {"shard": replace(r.shard, index=1)},
            "shard 3/3 is missing; shard 1/3 is repeated, in 1.json and 3.json",
        ),
    ],
)
def test_merge_error_names_the_incompatible_setting(change, expected_text, shards):
    *others, (name, last) = shards[1]
    with pytest.raises(ValueError, match=expected_text):
        merge_shards([*others, (name, replace(last, **change(last)))])
