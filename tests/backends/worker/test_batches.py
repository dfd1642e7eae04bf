"""Backends that compile many calls as one program."""

from collections import Counter

import pytest

from opconform.backends.catalog import BackendError

BATCHING_BODY = """
    dialect, compile_seconds, batched_compile_seconds = "numpy", 3, 0.1
    is_in_batch = False

    def log(self, line):
        with open({log_path!r}, "a") as log:
            print(line, file=log)

    def compile_batch(self, calls):
        self.log("batch")
        get_forms = lambda calls: [(c.args[0].shape, c.args[0].dtype, c.kwargs.keys()) for c in calls]
        forms = get_forms(calls)

        def run_calls(calls):
            assert get_forms(calls) == forms
            self.is_in_batch = True
            try:
                return [call.run(self) for call in calls]
            finally:
                self.is_in_batch = False

        return run_calls

    def call(self, function, args, kwargs):
        if function != "negative":
            return super().call(function, args, kwargs)
        x, y = args[0], super().call(function, args, kwargs)
        if not self.is_in_batch:
            self.log("alone")
        {fault}
        return y
"""


@pytest.fixture
def run_batched(write_adapter, run_suite, tmp_path):
    """Return a function that checks `negative` with a fault, and also counts the compilations."""

    def run(fault="", scenario="basic"):
        log_path = tmp_path / "log"
        log_path.write_text("")
        adapter = write_adapter(BATCHING_BODY.format(log_path=str(log_path), fault=fault))
        results = run_suite(adapter, ops=("negative",), scenarios=(scenario,), profile="quick")
        return results, Counter(log_path.read_text().split())

    return run


@pytest.mark.parametrize("scenario", ["basic", "noncontiguous", "out"])
def test_one_batch_checks_a_whole_cell(scenario, run_batched):
    results, counts = run_batched(scenario=scenario)
    (cell,) = results.cells
    assert (cell.status, cell.reason) == ("pass", "")
    assert len(cell.dtypes) >= 5
    if scenario != "out":  # which has invalid calls
        assert counts == {"batch": 1}


@pytest.mark.parametrize(
    ("statement", "kind"),
    [
        ("y = y + 1", "value"),
        ("y = y.astype('f8')", "dtype"),
        ("raise ValueError('no kernel')", "raised"),
        ("os._exit(3)", "crash"),
    ],
)
def test_a_failure_is_traced_to_one_call(statement, kind, run_batched, assert_repro_fails):
    results, _ = run_batched(f"if x.dtype == 'f4': {statement}")
    (finding,), (cell,) = results.findings, results.cells
    assert (finding.kind, finding.dtype, len(finding.cases)) == (kind, "float32", 1)
    assert len(cell.dtypes) >= 5
    assert_repro_fails(finding)


def test_a_result_buffer_that_a_batch_reuses_is_found(run_batched):
    fault = "y = self.__dict__.setdefault(repr((x.dtype, x.shape, x.tobytes())), y)"
    results, _ = run_batched(fault, "size1")
    assert {finding.kind for finding in results.findings} == {"aliased"}


def test_a_failure_that_needs_the_batch_is_stated_but_is_no_finding(run_batched):
    results, _ = run_batched("if self.is_in_batch and x.dtype == 'f4': y = y + 1")
    assert not results.findings
    assert "failed in a batch, and passed alone" in results.cells[0].reason


def test_declaring_batches_without_their_method_is_an_error(write_adapter, run_suite):
    with pytest.raises(BackendError, match="also define `compile_batch`"):
        run_suite(write_adapter("compile_seconds, batched_compile_seconds = 3, 0.1"))
