"""Shrinking a failure and attributing it to its cause."""

from opconform.conformance.findings.case_serialization import decode_case


def test_finding_is_shrunk_and_explained(write_backend, run_suite):
    source = "def sum(x, **k): return np.sum(x, **k) + (x.ndim > 0 and x.shape[-1] >= 16)"
    results = run_suite(
        write_backend(source), ops=("sum",), scenarios=("large",), dtypes=("float32",)
    )
    (finding,) = results.findings
    assert finding.call == "x = float32[16] all 1.0"
    assert finding.message == "out: expected 16.0 exactly, got 17.0"
    assert "fails from length 16 on" in finding.notes


def test_layout_finding_notes_that_contiguous_input_passes(write_backend, run_suite):
    source = "def sum(x, **k): return np.sum(x, **k) + (0 in x.strides and x.size > 1)"
    results = run_suite(write_backend(source), ops=("sum",), scenarios=("noncontiguous",))
    assert len({finding.dtype for finding in results.findings}) > 8
    for finding in results.findings:
        assert finding.call.endswith(("strides (0,)", "strides (1, 0)", "strides (0, 1)"))
        assert "passes when x is contiguous" in finding.notes


def test_stateful_fault_keeps_its_preceding_call(
    write_backend, run_suite, assert_repro_fails, assert_script_passes
):
    source = """
    primed = False
    def sum(x, **k):
        global primed
        result = np.sum(x, **k) + (primed and x.dtype == np.float64)
        primed = primed or x.dtype == np.int16
        return result
    """
    results = run_suite(write_backend(source), ops=("sum",), scenarios=("basic",), profile="quick")
    (finding,) = results.findings
    assert len(finding.cases) == 2
    assert "passes alone, and fails after the call before it" in finding.notes
    assert_repro_fails(finding)
    write_backend()
    assert_script_passes(finding.repro)


def test_cache_keyed_by_operand_identity_is_detected(
    write_backend, run_suite, assert_repro_fails, assert_script_passes
):
    source = """
    cache = {}
    def matmul(x1, x2, **k):
        return np.matmul(x1, cache.setdefault(id(x2), (x2, x2.copy()))[1], **k)
    """
    results = run_suite(write_backend(source), ops=("matmul",), scenarios=("basic",))
    finding = results.findings[0]
    assert "passes when x2 is new" in finding.notes
    assert decode_case(finding.cases[0]).layouts["x2"].rewritten
    assert_repro_fails(finding)
    write_backend()
    assert_script_passes(finding.repro)


def test_setitem_fault_is_attributed_to_setitem(write_backend, run_suite):
    source = """
    class DropsLargeWrites(np.ndarray):
        def __setitem__(self, key, value):
            if self.size <= 4: super().__setitem__(key, value)
    def asarray(x, **k): return np.asarray(x, **k).view(DropsLargeWrites)
    """
    results = run_suite(write_backend(source), ops=("negative",), scenarios=("basic",))
    assert {finding.op for finding in results.findings} == {"setitem"}


def test_view_fault_is_reported_once_for_all_ops(
    write_backend, run_suite, assert_repro_fails, assert_script_passes
):
    backend = write_backend("def flip(x, axis=None): return x")
    results = run_suite(
        backend, ops=("sum", "argmax", "exp"), scenarios=("noncontiguous",), profile="quick"
    )
    assert [(finding.op, finding.kind) for finding in results.findings] == [("flip", "value")]
    assert not results.conforms
    assert_repro_fails(results.findings[0])
    write_backend()
    assert_script_passes(results.findings[0].repro)
