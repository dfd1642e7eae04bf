"""Faults in float8 casts, data movement and products are found, and correct code passes."""

import numpy as np
import pytest
import torch

from opconform.backends import Traits
from opconform.conformance import KernelError, check
from opconform.conformance.known_failures.file import parse_known_failures
from opconform.conformance.session.replay import replay_findings
from opconform.conformance.session.run import Run
from opconform.conformance.session.settings import Settings
from opconform.oracle.acceptance.interval import INEXACT_FACTOR
from opconform.oracle.dialects import DIALECTS
from opconform.oracle.dialects.signature import restrict_dtypes
from opconform.oracle.dtypes import FLOAT8, float32
from opconform.oracle.evaluation.expectation import compute_expectation
from opconform.strategies.generation.sampling import sample_calls
from opconform.strategies.scenarios import Scenario

FORMATS = tuple(dtype.name for dtype in FLOAT8)
E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2
QUICK_OPTIONS = {"backend": "torch", "profile": "quick", "verbose": False}

FAULTY_CASTS = """
import numpy as np
from opconform.backends.oracle import OracleAdapter

class adapter(OracleAdapter):
    def call(self, function, args, kwargs):
        outputs = super().call(function, args, kwargs)
        if function != "astype" or not isinstance(outputs, tuple):
            return outputs
        (y,), x, dtype = outputs, args[0], outputs[0].dtype
        with np.errstate(all="ignore"):
            return np.array({result}).astype(dtype) if {condition} else y
"""


def add_smallest_error(x):
    """Change one element by 1 ULP if it is a float8 or a bool, and otherwise all by 0.1%."""
    if x.itemsize > 1:
        return (x * 1.001).astype(x.dtype)
    changed = x.copy()
    changed.view(np.uint8)[-1:] ^= 1
    return changed


def is_detected(corrupt, op, dtype):
    signature = restrict_dtypes(DIALECTS["reference"][op], (dtype, float32))
    scenario = Scenario.BASIC if dtype in signature.accepts else Scenario.FLOAT8
    expectations = (
        compute_expectation(signature, cases[0].call, Traits())
        for cases in sample_calls(signature, scenario, 0, 7)
    )
    return any(
        output.find_mismatch_indices(corrupt(output.nominal), INEXACT_FACTOR).size
        for expectation in expectations
        for output in expectation.outputs
    )


@pytest.mark.slow_except_every(4)
@pytest.mark.parametrize("dtype", FLOAT8, ids=str)
def test_zeros_and_small_errors_are_detected_in_every_op(dtype):
    ops = [name for name, signature in DIALECTS["reference"].items() if signature.float8_dtypes]
    assert len(ops) > 40
    with np.errstate(all="ignore"):
        assert [op for op in ops if not is_detected(add_smallest_error, op, dtype)] == []
        missed = {op for op in ops if not is_detected(np.zeros_like, op, dtype)}
    assert missed == ({"zeros"} if dtype.has_infinity else {"zeros", "isinf"})


@pytest.mark.slow_except_every(6)
@pytest.mark.parametrize(
    ("condition", "result", "dtype"),
    [
        ("x.dtype == 'f4' and dtype.itemsize == 1", "x.astype('f2')", "float32"),
        ("x.dtype == 'f8' and dtype.itemsize == 1", "x.astype('f4')", "float64"),
        ("x.dtype == 'f4' and dtype.itemsize == 1", "x * np.float32(1.0000002)", "float32"),
        ("x.dtype == 'f4' and dtype.itemsize == 1", "x.clip(-448, 448)", "float32"),
        ("x.dtype == 'f2' and dtype.itemsize == 1", "np.where(abs(x) < 2**-6, 0, x)", "float16"),
        (
            "x.itemsize == 1 and dtype == 'f4'",
            "np.where(x.view('u1') == 0x7E, np.nan, y)",
            FORMATS[0],
        ),
    ],
    ids=["via float16", "via float32", "ties away", "saturates", "flushes", "one code"],
)
def test_faulty_cast_is_shrunk_and_replayed(condition, result, dtype, run_suite, tmp_path):
    (path := tmp_path / "casts.py").write_text(
        FAULTY_CASTS.format(condition=condition, result=result)
    )
    options = {"ops": ("astype",), "dtypes": FORMATS[:1], "profile": "quick"}
    results = run_suite(str(path), dialect="reference", **options)
    (finding,) = results.findings
    assert (finding.kind, finding.dtype) == ("value", dtype)
    assert "elements wrong" not in finding.message
    assert [bool(r.failure) for r in replay_findings(results, [finding], "oracle")] == [False]


@pytest.mark.slow
def test_condition_of_a_known_failure_reads_float8_results(run_suite, tmp_path):
    source = FAULTY_CASTS.format(condition="x.dtype == 'f4'", result="x.clip(-448, 448)")
    (path := tmp_path / "casts.py").write_text(source)
    when = "result == 'float8_e4m3fn' and expected == 'nan' and got_max <= 448"
    entry = f'[[failure]]\nop = "astype"\nkind = "value"\nreason = "r"\nwhen = "{when}"'
    options = {"ops": ("astype",), "dtypes": FORMATS[:1], "profile": "quick"}
    entries = tuple(parse_known_failures(entry, "known.toml"))
    results = run_suite(str(path), dialect="reference", entries=entries, **options)
    assert [finding.known for finding in results.findings] == [True]


def test_backend_without_float8_gets_no_float8_cell():
    with Run(Settings("numpy", "torch")) as run:
        assert not [cell for cell in run.cells if {"float8", "scaled_mm"} & set(cell)]


def multiply(a, b, a_scale, b_scale, bias, out_dtype, fault=""):
    y = a.float() @ b.float()
    if fault == "accumulator":
        y = (y.view(torch.int32) & -(1 << 10)).view(torch.float32)
    y = y * a_scale * (b_scale.flatten()[:1] if fault == "scale" else b_scale)
    return (y if bias is None else y + bias).to(out_dtype)


@pytest.mark.slow
def test_scaled_product_kernel_is_checked_against_the_op():
    def check_product(fault, **options):
        def kernel(a, b, a_scale, b_scale, bias=None, *, out_dtype):
            return multiply(a, b, a_scale, b_scale, bias, out_dtype, fault)

        options |= {"dtypes": E4M3, "scenarios": "basic"}
        return check(kernel, op="scaled_mm", **QUICK_OPTIONS | options)

    results = check_product("accumulator", traits=Traits(float8_accumulator_bits=14))
    assert results.backend.traits["float8_accumulator_bits"] == "14"
    for fault in ("accumulator", "scale"):
        with pytest.raises(KernelError) as raised:
            check_product(fault)
        assert raised.value.finding.kind == "value"


@pytest.mark.slow
def test_cast_kernel_must_saturate_if_it_declares_that():
    options = {"op": "astype", "fixed": {"dtype": E5M2}, "dtypes": "float32", **QUICK_OPTIONS}
    options |= {"traits": Traits(saturates_float8=True), "scenarios": "float8"}
    results = check(lambda x: x.clamp(-57344, 57344).to(E5M2), **options)
    assert [cell.status for cell in results.cells if cell.scenario == "float8"] == ["pass"]
    with pytest.raises(KernelError, match=r"expected -?57344"):
        check(lambda x: x.to(E5M2), **options)
