"""Adopting the suite with a baseline, and detecting later regressions."""

from pathlib import Path

import pytest
from msgspec.structs import replace

from opconform.conformance.known_failures import baseline, file
from opconform.reports.diff import compare_results
from opconform.reports.results import read_results

OLD_FILES_DIRECTORY = Path(__file__).parents[2] / "reports/old"
SCENARIOS = ("basic", "empty", "noncontiguous")
BROADCAST_CONDITION = "0 in x.strides and x.size > 1"


def make_faulty_exp(condition):
    return f"def exp(x): return np.exp(x) + np.asarray({condition}, x.dtype)"


@pytest.fixture
def run_exp_suite(write_backend, run_suite):
    def run_source(source, entries=(), scenarios=SCENARIOS):
        options = {"ops": ("exp",), "scenarios": scenarios, "dtypes": ("float32", "float64")}
        return run_suite(write_backend(source), entries=tuple(entries), **options)

    return run_source


@pytest.fixture
def create_baseline(tmp_path):
    def extend_and_read(results):
        baseline.extend_baseline(tmp_path / "known.toml", results)
        return file.read_known_failures(tmp_path / "known.toml", "known.toml")

    return extend_and_read


@pytest.mark.slow_except_every(4)
@pytest.mark.parametrize(
    ("first", "second"),
    [
        (BROADCAST_CONDITION, "x.flags.c_contiguous and x.ndim == 2"),
        ("x.size >= 16", "x.size == 2"),
        ("x.size <= 4", "x.size > 20"),
        ("x.dtype == np.float32", "x.ndim == 3"),
    ],
)
def test_baseline_covers_its_run_but_not_a_second_fault(
    first, second, run_exp_suite, create_baseline
):
    before = run_exp_suite(make_faulty_exp(first))
    entries = create_baseline(before)
    after = run_exp_suite(make_faulty_exp(first), entries)
    assert (before.conforms, after.conforms) == (False, True)
    assert not compare_results(before, after).regressed
    assert not run_exp_suite(make_faulty_exp(f"({first}) or ({second})"), entries).conforms


def test_diff_detects_a_second_fault_under_a_broad_known_failure(run_exp_suite):
    entries = file.parse_known_failures(
        "[[failure]]\nop = 'exp'\nkind = 'value'\nreason = 'any'", "wide"
    )
    old = run_exp_suite(make_faulty_exp("x.ndim == 2"), entries, ("basic",))
    new = run_exp_suite(make_faulty_exp("x.ndim == 3"), entries, ("basic",))
    assert new.conforms
    assert compare_results(old, new).worse
    flaky = [replace(entry, flaky=True) for entry in entries]
    assert not compare_results(
        old, run_exp_suite(make_faulty_exp("x.ndim == 3"), flaky, ("basic",))
    ).regressed


@pytest.mark.slow_except_every(3)
@pytest.mark.parametrize(
    "source",
    [
        "def exp(x): return os.abort() if x.size > 3 and x.dtype == np.float32 else np.exp(x)",
        "def exp(x): raise ValueError('a \"quote\", a \\\\ and \\x1b\\n[[failure]]')",
        "def flip(x, axis=None): return x",
    ],
    ids=["crash", "exception", "view"],
)
def test_baseline_covers_crashes_exceptions_and_view_faults(source, run_exp_suite, create_baseline):
    before = run_exp_suite(source, scenarios=("noncontiguous",))
    assert not before.conforms
    assert run_exp_suite(source, create_baseline(before), scenarios=("noncontiguous",)).conforms


def test_baseline_preserves_existing_content_and_is_idempotent(call_cli, tmp_path):
    old_content = (OLD_FILES_DIRECTORY / "known.toml").read_bytes()
    original = b"\xef\xbb\xbf# mine\r\n" + old_content.replace(b"\n", b"\r\n")
    (tmp_path / "k.toml").write_bytes(original)
    for expected_text in ("added 1 entry", "added 0 entries"):
        process = call_cli("baseline", OLD_FILES_DIRECTORY / "results.json", "-o", "k.toml")
        assert process.returncode == 0
        assert expected_text in process.stdout
    assert (tmp_path / "k.toml").read_bytes().startswith(original)
    existing, added = file.read_known_failures(tmp_path / "k.toml", "k.toml")
    assert (existing.when, added.scenarios, added.dtypes) == ("size == 0", ("basic",), ("float32",))


@pytest.mark.parametrize("content", ["[failure]\nop = 'sum'\nkind = 'hang'\nreason = 'r'", "notes"])
def test_baseline_does_not_modify_a_file_that_it_cannot_extend(content, call_cli, tmp_path):
    (tmp_path / "k.toml").write_text(content)
    process = call_cli("baseline", OLD_FILES_DIRECTORY / "results.json", "-o", "k.toml")
    assert process.returncode == 2
    assert "k.toml" in process.stderr
    assert (tmp_path / "k.toml").read_text() == content


INACCURATE = "np.exp(x) * (1 + 100 * np.finfo(x.dtype).eps)"


@pytest.mark.slow_except_every(5)
@pytest.mark.parametrize(
    ("accepted", "worse"),
    [
        (INACCURATE, "np.full_like(x, 12345)"),
        (INACCURATE, "np.exp(x) * (1 + 10_000 * np.finfo(x.dtype).eps)"),
        (INACCURATE, "np.zeros_like(x)"),
        (INACCURATE, "np.full_like(x, np.nan)"),
        ("np.where(x < 0, np.exp(x) + 1, np.exp(x))", "np.where(x < 0, 12345, np.exp(x))"),
        ("int('one')", "float('one')"),
        ("np.exp(x).astype(complex)", "np.exp(x).astype(bool)"),
        ("np.exp(x)[None]", "np.stack([np.exp(x)] * 2)"),
        ("os.abort()", "os._exit(3)"),
    ],
)
def test_run_and_diff_reject_a_worse_symptom_than_the_accepted_one(
    accepted, worse, write_backend, run_suite, create_baseline
):
    def run_exp(expression, entries=()):
        options = {"ops": ("exp",), "scenarios": ("basic",), "dtypes": ("float32",)}
        backend = write_backend(f"def exp(x): return {expression}")
        return run_suite(backend, profile="quick", entries=tuple(entries), **options)

    first = run_exp(accepted)
    entries = create_baseline(first)
    assert run_exp(accepted, entries).conforms
    assert not run_exp(worse, entries).conforms
    # With an entry that accepts any symptom, only `diff` can see the change.
    broad_entries = [replace(entry, when="") for entry in entries]
    old, new = run_exp(accepted, broad_entries), run_exp(worse, broad_entries)
    assert new.conforms
    assert compare_results(old, new).worse
    assert not compare_results(old, old).regressed


def test_baseline_applies_only_on_the_device_type_of_its_run(create_baseline):
    results = read_results(OLD_FILES_DIRECTORY / "results.json")
    (entry,) = create_baseline(replace(results, backend=replace(results.backend, device="cuda:0")))
    applies = [
        entry.applies_to_backend("99", "array-api", device)
        for device in ("cuda:0", "cuda:1", "cpu")
    ]
    assert applies == [True, True, False]
