"""Which failures a known-failure entry matches."""

import pytest


def format_entry(op="cumulative_sum", when="ndim == 1", kind="value", dtype="float32"):
    fields = f'op = "{op}"\nkind = "{kind}"\ndtypes = ["{dtype}"]\nwhen = "{when}"'
    return f'[[failure]]\n{fields}\nreason = "It is off by one."\n'


ENTRY = format_entry()


def test_entry_matches_only_the_fault_that_it_describes(write_backend, run_suite, read_entries):
    def run_faulty_backend(condition, text=ENTRY):
        source = f"def cumulative_sum(x, **k): return np.cumulative_sum(x, **k) + ({condition})"
        entries = read_entries(text)
        return run_suite(
            write_backend(source),
            ops=("cumulative_sum",),
            scenarios=("basic",),
            dtypes=("float32", "float64"),
            entries=entries,
        )

    matched = run_faulty_backend("x.ndim == 1 and x.dtype == np.float32")
    assert [cell.status for cell in matched.cells] == ["known"]
    assert [finding.reason for finding in matched.findings] == ["It is off by one."]
    broader = run_faulty_backend("x.dtype == np.float32")
    assert sorted(finding.known for finding in broader.findings) == [False, True]
    assert not run_faulty_backend("x.ndim == 1 and x.dtype == np.float64").conforms
    assert not run_faulty_backend(
        "x.ndim == 1 and x.dtype == np.float32", ENTRY + 'versions = "<1"'
    ).conforms
    assert not run_faulty_backend(
        "x.ndim == 1 and x.dtype == np.float32", ENTRY + 'scenario = "Empty"'
    ).conforms


def test_every_wrong_element_must_be_covered(write_backend, run_suite, read_entries):
    source = """
    def exp(x):
        result = np.exp(x)
        return np.where(x > 0, np.nan, result + (x.size > 1 and (x > 0).any())).astype(x.dtype)
    """
    text = format_entry("exp", "got == 'nan'")
    options = {"ops": ("exp",), "scenarios": ("basic",), "dtypes": ("float32",)}
    assert not run_suite(write_backend(source), entries=read_entries(text), **options).conforms


def test_unmatched_entry_is_reported(run_suite, read_entries):
    entries = read_entries(ENTRY + 'scenario = "size1"')
    results = run_suite("strict", ops=("cumulative_sum",), scenarios=("size1",), entries=entries)
    assert results.unmatched == ["known.toml, entry 1 (cumulative_sum: value)"]
    assert results.conforms


@pytest.mark.slow_except_every(3)
@pytest.mark.parametrize(
    ("condition", "covered", "uncovered"),
    [
        ("at_extreme", "np.where(np.isinf(x1), 7, y)", "np.where(np.isinf(x1).any(), 7, y)"),
        ("at_zero", "np.where(np.equal(x2, 0), 7, y)", "np.where(np.equal(x2, 0).any(), 7, y)"),
        ("error < 0.1", "y + (abs(y) < 9) / 20", "y + (abs(y) < 9) / 2"),
        ("peak > 50", "np.where(abs(y) > 200, -y, y)", "np.where(abs(y) > 2, -y, y)"),
        (
            "strides_of['x1'][-1] < 0",
            "-y if np.ndim(x1) and x1.strides[-1] < 0 else y",
            "-y if np.ndim(x1) and min(x1.strides) < 0 else y",
        ),
    ],
)
def test_condition_variable_distinguishes_similar_faults(
    condition, covered, uncovered, write_backend, run_suite, read_entries
):
    def get_statuses(result):
        source = f"""
    def add(x1, x2):
        y = np.add(x1, x2)
        return np.asarray({result}, y.dtype) if y.dtype == np.float64 and np.ndim(x1) else y
    """
        text = format_entry("add", condition, dtype="float64")
        scenarios = {"at_extreme": "special", "at_zero": "basic", "peak > 50": "basic"}
        scenario = scenarios.get(condition, "noncontiguous")
        entries = read_entries(text)
        options = {"ops": ("add",), "scenarios": (scenario,), "dtypes": ("float64",)}
        results = run_suite(write_backend(source), entries=entries, profile="standard", **options)
        return [cell.status for cell in results.cells]

    assert get_statuses(covered) == ["known"]
    assert get_statuses(uncovered) == ["fail"]


def test_two_entries_jointly_cover_the_mismatches_of_one_output(
    write_backend, run_suite, read_entries
):
    source = "def abs(x): return np.abs(x) * np.where((np.abs(x) < 1) | (np.abs(x) > 20), 2, 1).astype(x.dtype)"
    small, large = (format_entry("abs", condition) for condition in ("most < 1", "least > 20"))
    options = {"ops": ("abs",), "scenarios": ("basic",), "dtypes": ("float32",)}
    assert run_suite(write_backend(source), entries=read_entries(small + large), **options).conforms
    assert not run_suite(write_backend(source), entries=read_entries(small * 2), **options).conforms


@pytest.mark.parametrize(
    ("devices", "device", "applies"),
    [
        ([], "mps:0", True),
        (["cpu"], "cpu", True),
        (["CPU"], "TFRT_CPU_0", True),
        (["cpu"], "array_api_strict.Device('CPU_DEVICE')", True),
        (["cpu"], "cuda:0", False),
        (["cpu", "cuda"], "cuda:1", True),
        (["cuda:1"], "cuda:1", True),
        (["cuda:1"], "cuda:10", False),
        (["pu"], "xpu:0", False),
    ],
)
def test_entry_applies_only_on_its_devices(devices, device, applies, read_entries):
    (entry,) = read_entries(f"{ENTRY}devices = {devices}")
    assert entry.applies_to_backend("1.0", "numpy", device) == applies


@pytest.mark.parametrize(("corrupts_memory", "conforms"), [("true", True), ("false", False)])
def test_worker_restarts_after_a_call_that_corrupts_memory(
    corrupts_memory, conforms, write_backend, run_suite, read_entries
):
    source = """
    corrupted = False
    def exp(x):
        global corrupted
        if corrupted and x.ndim != 1:
            os.abort()
        corrupted = x.ndim == 1
        return np.exp(x)
    """
    text = format_entry("exp", kind="crash")
    entries = read_entries(f"{text}corrupts_memory = {corrupts_memory}")
    options = {"ops": ("exp",), "scenarios": ("basic",), "dtypes": ("float32",)}
    assert run_suite(write_backend(source), entries=entries, **options).conforms == conforms


@pytest.mark.parametrize(
    ("conditions", "conforms"),
    [
        (
            ["element['x1'] > 1 and got == 'zero'", "element['x2'] < -1 and working == 'float32'"],
            True,
        ),
        (["element['x1'] > 1 or element['x2'] < -1"], True),
        (["element['x1'] > 1"], False),
        (["element['x1'] > 1", "element['x2'] < -2"], False),
    ],
)
def test_each_wrong_element_needs_an_entry_for_its_operands(
    conditions, conforms, write_backend, run_suite, read_entries
):
    backend = write_backend(
        "def add(x1, x2, **k):\n"
        "    y = np.add(x1, x2)\n"
        "    return y * ~(np.greater(x1, 1) | np.less(x2, -1)) if y.dtype == np.float32 else y"
    )
    text = "".join(
        f'[[failure]]\nops = "add"\nkind = "value"\nwhen = "{condition}"\nreason = "zeroed"\n'
        for condition in conditions
    )
    selection = {"ops": ("add",), "scenarios": ("noncontiguous",), "dtypes": ("float32",)}
    results = run_suite(backend, entries=read_entries(text), **selection)
    assert results.findings
    new_findings = [item.call + item.message for item in results.findings if not item.known]
    assert (not new_findings) == conforms, new_findings
