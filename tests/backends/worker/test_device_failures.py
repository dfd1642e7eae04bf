"""Recovery from errors that invalidate a device context."""

import numpy as np
import pytest

from opconform.backends.worker.client import Backend
from opconform.backends.worker.protocol import Operand, Request, Slot
from opconform.oracle.tensors.array import Array
from opconform.strategies.scenarios import Scenario


def test_device_side_assertion_counts_as_raising_for_an_invalid_call(write_adapter, run_suite):
    body = """
    dialect = "numpy"  # requires an exception for an invalid axis, whatever the version
    context_lost = False
    def to_numpy(self, array):
        if self.context_lost: raise RuntimeError("CUDA error: device-side assert triggered")
        return np.asarray(array)
    def call(self, function, args, kwargs):
        self.context_lost = function == "sum"
        return args[0]
    """
    results = run_suite(
        write_adapter(body),
        ops=("sum",),
        scenarios=("basic", "errors"),
        dtypes=("int8",),
        profile="quick",
    )
    assert [cell.status for cell in results.cells] == ["fail", "pass"]


@pytest.mark.slow_except_every(3)
@pytest.mark.parametrize(
    ("statement", "kind"),
    [
        ("self.context_lost = True; raise RuntimeError('illegal memory access')", "crash"),
        ("buffers = [np.empty(2**30, 'u1') for _ in range(10**5)]", "raised"),
        ("print('noise'); warnings.warn('noise'); sys.exit(3)", "crash"),
    ],
    ids=["a sticky error", "exhausted memory", "an exit"],
)
def test_device_error_fails_only_the_case_that_triggers_it(
    statement, kind, write_adapter, run_suite
):
    body = f"""
    only_dtypes, context_lost = ["float32", "float64"], False
    def to_numpy(self, array):
        if self.context_lost: raise RuntimeError("illegal memory access")
        return np.asarray(array)
    def call(self, function, args, kwargs):
        if function == "exp" and args[0].shape == (3,) and args[0].dtype == "f4":
            {statement}
        return super().call(function, args, kwargs)
    """
    results = run_suite(write_adapter(body), ops=("exp",), scenarios=("basic",))
    assert [(finding.kind, finding.dtype) for finding in results.findings] == [(kind, "float32")]
    healthy_adapter = write_adapter('only_dtypes = ["float32", "float64"]')
    (healthy_cell,) = run_suite(healthy_adapter, ops=("exp",), scenarios=("basic",)).cells
    assert results.cells[0].dtypes["float64"] == healthy_cell.dtypes["float64"]


@pytest.mark.slow
@pytest.mark.parametrize(("faulty_op", "process_count"), [("", 1), ("exp", 2)])
def test_slow_start_backend_restarts_only_after_a_finding(
    faulty_op, process_count, write_adapter, run_suite, tmp_path
):
    body = f"""
    slow_start, corrupted = True, False
    def call(self, function, args, kwargs):
        print(function, os.getpid(), file=open({str(tmp_path / "log")!r}, "a"), flush=True)
        self.corrupted |= function == {faulty_op!r} and args[0].shape == (3,)
        return super().call("zeros_like" if self.corrupted else function, args, kwargs)
    """
    ops = ("abs", "exp", "sin", "tanh")
    results = run_suite(write_adapter(body), ops=ops, scenarios=("basic",), dtypes=("float32",))
    assert {finding.op for finding in results.findings} == {faulty_op} - {""}
    order = [cell.op for cell in results.cells]
    assert order.index("exp") not in (0, 3)
    calls = map(str.split, (tmp_path / "log").read_text().splitlines())
    assert len({pid for op, pid in calls if op in ops and op != faulty_op}) == process_count


ASSERTING_ADAPTER = """
import numpy as np
from opconform.backends import Library

class adapter(Library):
    module, only_dtypes, context_lost = np, ["float32", "int64"], False
    def to_numpy(self, array):
        if self.context_lost:
            raise RuntimeError("CUDA error: device-side assert triggered")
        return np.asarray(array)
    def call(self, function, args, kwargs):
        try:
            return super().call(function, args, kwargs)
        except (IndexError, ValueError):
            self.context_lost = True
            return args[0]
"""


@pytest.mark.slow
def test_device_side_assertion_is_accepted_for_an_unspecified_call(run_suite, tmp_path):
    (path := tmp_path / "asserting.py").write_text(ASSERTING_ADAPTER)
    results = run_suite(str(path), dialect="array-api", ops=("take", "max"), scenarios=("empty",))
    assert results.findings == []
    assert sum(cell.unspecified for cell in results.cells) > 0


DEVICE_ADAPTER = """
import os
import numpy as np
from opconform.backends import Library

class adapter(Library):
    module, slow_start, is_context_lost = np, {slow_start}, False
    def check_context(self):
        if self.is_context_lost:
            raise RuntimeError("CUDA error: device-side assert triggered")
    def to_numpy(self, array):
        if {is_detected_on_read}:
            self.check_context()
        return np.asarray(array)
    def call(self, function, args, kwargs):
        self.check_context()
        try:
            return super().call(function, args, kwargs)
        except Exception:
            print(file=open("assertions", "a"), flush=True)
            self.is_context_lost = True
            self.check_context()
"""


@pytest.mark.slow_except_every(3)
@pytest.mark.parametrize(
    ("slow_start", "is_detected_on_read"), [(True, True), (True, False), (False, True)]
)
def test_allowed_device_assertions_are_limited_only_for_slow_start_backends(
    slow_start, is_detected_on_read, tmp_path, monkeypatch, run_suite
):
    monkeypatch.chdir(tmp_path)
    source = DEVICE_ADAPTER.format(slow_start=slow_start, is_detected_on_read=is_detected_on_read)
    (tmp_path / "device.py").write_text(source)
    options = {"ops": ("add",), "scenarios": (Scenario.ERRORS,), "profile": "standard"}
    results = run_suite("device.py", **options)
    (cell,) = results.cells
    assertion_count = (tmp_path / "assertions").read_text().count("\n")
    assert (cell.status, results.findings) == ("pass", [])
    if slow_start:
        assert 0 < assertion_count <= 8
        assert "skipped after device-side assertions" in cell.reason
    else:
        assert assertion_count > 8
        assert "skipped" not in cell.reason


def test_call_without_a_kernel_on_the_device_is_skipped_and_named(write_adapter, run_quick_suite):
    body = """
    def declare(self):
        from dataclasses import replace
        return replace(super().declare(), missing_kernel_pattern="^NotImplementedError: no kernel")
    def call(self, function, args, kwargs):
        if function == "square" or (function == "abs" and args[0].dtype == "int8"):
            raise NotImplementedError("no kernel")
        if function == "negative":
            raise NotImplementedError("another fault")
        return super().call(function, args, kwargs)
    """
    ops = ("abs", "negative", "square")
    results = run_quick_suite(write_adapter(body), ops=ops, dtypes=("int8", "float32"))
    cells = {cell.op: cell for cell in results.cells}
    assert [cells[op].status for op in ops] == ["pass", "fail", "unsupported"]
    assert list(cells["abs"].dtypes) == ["float32"]
    assert "in int8, which the backend says it lacks" in cells["abs"].reason


def test_responses_of_an_interrupted_batch_never_reach_a_later_request():
    def make_request(size):
        operand = Operand(Array.from_numpy(np.ones(size, "float32")), ())
        return Request("", [Slot(0)], {}, [operand])

    with Backend("numpy") as backend:
        with pytest.raises(ZeroDivisionError):
            next(backend.stream_responses([make_request(2)], 60, while_waiting=lambda: 1 / 0))
        (response,) = backend.run([make_request(8)], 60)
    assert response.outputs[0].shape == (8,)
