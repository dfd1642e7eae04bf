"""A grossly wrong result is detected in every registered op."""

from dataclasses import replace

import pytest

from opconform.conformance.diagnosis.confirmation import ConfirmedFailure
from opconform.conformance.execution import case_loop
from opconform.conformance.session import settings
from opconform.oracle.dialects import DIALECTS
from opconform.oracle.families.declaration import QUERY
from opconform.oracle.ops import OPS
from opconform.oracle.registry import Result
from opconform.strategies.generation.cell_sampling import PROFILE_STRENGTHS
from opconform.strategies.scenarios import SCENARIO_SPECS

SCALING_ADAPTER = """
import numpy as np
from opconform.backends.oracle import OracleAdapter
from opconform.oracle.dtypes import bool_, complex64, float8_e4m3fn, float32, int32

def scale_outputs(x):
    if isinstance(x, tuple | list):
        return x._make(map(scale_outputs, x)) if hasattr(x, "_make") else tuple(map(scale_outputs, x))
    if not isinstance(x, np.ndarray):
        return x if {factor} else 0
    if x.dtype.kind in "fc" or not {factor}:
        return np.multiply(x, {factor}, out=x if x.flags.writeable else None, casting="unsafe")
    return x

class adapter(OracleAdapter):
    def dtypes(self, function):
        accepts = self.signatures[function].accepts if function in self.signatures else ()
        if float8_e4m3fn in accepts:
            return float8_e4m3fn, float32
        dtypes = tuple(dtype for dtype in (float32, complex64, int32, bool_) if dtype in accepts)
        return dtypes if dtypes and self.signatures[function].op.family.name == "query" else dtypes[:1]
    def call(self, *args): return scale_outputs(super().call(*args))
    def vjp(self, *args): return scale_outputs(super().vjp(*args))
"""

UNINITIALIZED_OPS = {"empty", "empty_like"}
PROPERTY_CHECKED_OPS = {"empty_strided", "rand", "randn"}
ZERO_OPS = {"zeros", "zeros_like"}
PIECEWISE_CONSTANT_OPS = {
    prefix + op for prefix in ("", "foreach_") for op in ("ceil", "floor", "trunc", "round", "sign")
}
"""Ops whose gradient is 0, so that scaling it changes nothing."""


def returns_floats(op):
    exact = (Result.BOOL, Result.INDEX, Result.INTEGER)
    floating = any(dtype.is_floating for dtype in DIALECTS["reference"][op.name].accepts)
    return floating and op.results[0] not in exact and op.family is not QUERY


@pytest.mark.slow
@pytest.mark.parametrize(
    ("scenario", "factor"),
    [
        pytest.param("basic", 0, marks=pytest.mark.exhaustive),
        ("basic", 1.001),
        pytest.param("gradient", 0, marks=pytest.mark.exhaustive),
        pytest.param("gradient", 1.001, marks=pytest.mark.exhaustive),
    ],
)
def test_zeroed_and_scaled_results_are_detected_in_every_op(
    factor, scenario, run_suite, tmp_path, monkeypatch
):
    # Shrinking hundreds of findings would be most of the time.
    monkeypatch.setattr(
        case_loop, "confirm_failure", lambda _, group, like: ConfirmedFailure(group.failure)
    )
    (tmp_path / "scaling_adapter.py").write_text(SCALING_ADAPTER.format(factor=factor))

    def find_missed_ops(**options):
        backend = str(tmp_path / "scaling_adapter.py")
        results = run_suite(backend, dialect="reference", scenarios=(scenario,), **options)
        detected = {
            finding.op for finding in results.findings if finding.kind in ("value", "gradient")
        }
        applicable = {cell.op for cell in results.cells if cell.status != "inapplicable"}
        return results, applicable - detected

    # Start with very few calls. Only the ops that are still missed get the larger profiles.
    for name, spec in SCENARIO_SPECS.items():
        monkeypatch.setitem(SCENARIO_SPECS, name, replace(spec, min_call_count=0))
    monkeypatch.setitem(settings.PROFILES, "minimal", 0.015)
    monkeypatch.setitem(PROFILE_STRENGTHS, "minimal", 0)
    results, missed = find_missed_ops(profile="minimal")
    assert {cell.op for cell in results.cells} == set(OPS)
    exact = {name for name, op in OPS.items() if factor and not returns_floats(op)}
    for profile in ("quick", "standard"):
        missed = missed & exact | find_missed_ops(ops=tuple(missed - exact), profile=profile)[1]
    undetectable = (
        UNINITIALIZED_OPS | ZERO_OPS | exact | (PROPERTY_CHECKED_OPS if factor else set())
    )
    assert missed == (PIECEWISE_CONSTANT_OPS if scenario == "gradient" else undetectable)
