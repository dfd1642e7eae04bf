"""PyTorch bugs and gradient faults, injected into the `builtin` backend, are detected."""

import math
import textwrap
from itertools import product

import pytest

from opconform.conformance.findings.case_serialization import decode_case

# An adapter file that rewrites one line of builtin's source before it is used.
PATCHING_ADAPTER = """
import dataclasses, inspect, os
from opconform.backends import builtin

module = builtin.{module}
source = inspect.getsource(module)
assert source.count({old!r}) == 1, "the source to patch has changed: " + {old!r}
exec("import os\\n" + source.replace({old!r}, {new!r}), vars(module))


class adapter(builtin.BuiltinAdapter):
    def phrases(self):
        phrases = super().phrases()
        return dataclasses.replace(phrases, imports="import patched_builtin\\n" + phrases.imports)
"""

# By description: (module, correct source, faulty source), (ops, scenario, kind), and the number
# of elements in the original bug report's input, which the shrunk case must not exceed.
BUGS = {
    "sum_to skips axes of size 0": (
        ("pointwise", "x.shape[axis] != 1", "x.shape[axis] > 1"),
        ("add subtract multiply", "gradient", "raised"),
        4,
    ),
    "sum_to skips axes of size 0, in a direct call": (
        ("pointwise", "x.shape[axis] != 1", "x.shape[axis] > 1"),
        ("sum_to", "empty", "raised"),
        0,
    ),
    "PReLU's weight gradient drops keepdim": (
        ("layers", "contributions.sum(axis=axis, keepdims=True)", "contributions.sum(axis=axis)"),
        ("prelu", "gradient", "raised"),
        4,
    ),
    "SparseLinear's bias gradient drops keepdim": (
        ("layers", "g.sum(axis=0, keepdims=True)", "g.sum(axis=0)"),
        ("sparse_linear", "gradient", "gradient"),
        6,
    ),
    "foreach compares the strides of axes of size 1": (
        ("foreach", " if n != 1)", ")"),
        ("foreach_add", "size1", "slow-path"),
        18,
    ),
    "unbatched unpooling aborts": (
        (
            "layers",
            "spatial = x.shape[-rank:]",
            "spatial = x.shape[2:] if x.ndim > rank + 1 else os.abort()",
        ),
        ("max_unpool1d", "size1", "crash"),
        6,
    ),
}


@pytest.fixture
def patch_builtin(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")

    def write_adapter(module, old, new):
        (tmp_path / "patched_builtin.py").write_text(
            textwrap.dedent(PATCHING_ADAPTER.format(module=module, old=old, new=new))
        )
        return "patched_builtin.py"

    return write_adapter


@pytest.mark.slow_except_every(10)
@pytest.mark.parametrize(("name", "seed"), list(product(BUGS, range(10))))
def test_pytorch_bug_is_detected_and_shrunk(
    name, seed, patch_builtin, run_suite, assert_repro_fails, assert_script_passes
):
    (module, old, new), (ops, scenario, kind), max_element_count = BUGS[name]
    results = run_suite(
        patch_builtin(module, old, new), ops=tuple(ops.split()), scenarios=(scenario,), seed=seed
    )
    findings = [finding for finding in results.findings if finding.kind == kind]
    assert findings, results.findings
    for finding in findings:
        call = decode_case(finding.cases[-1]).call
        assert (
            sum(math.prod(array.shape) for _, array in call.iter_arrays()) <= max_element_count
        ), finding.call
    if not seed:
        assert_repro_fails(findings[0])
        patch_builtin(module, old, old)
        assert_script_passes(findings[0].repro)


GRADIENT_FAULTS = {
    "each tied maximum gets the full gradient": (
        "max",
        ("reductions", "(rows == y) / (rows == y).sum(axis=1, keepdims=True)", "1.0 * (rows == y)"),
        "must share",
    ),
    "both operands of a tied maximum get a zero gradient": (
        "maximum",
        ("pointwise", "[fraction, 1 - fraction]", "[selects_first, selects_second]"),
        "must share",
    ),
    "prod divides by a zero": (
        "prod",
        ("reductions", "prefixes * suffixes[:, ::-1]", "y / rows"),
        "got nan",
    ),
    "abs has a slope of 2 at 0": (
        "abs",
        ("pointwise", "x: xp.sign(x))", "x: xp.sign(x) + 2 * (x == 0))"),
        "got 2.0",
    ),
    "overlapping windows overwrite each other": (
        "max_pool2d",
        ("layers", "size, accumulate=True", "size, accumulate=False"),
        "grad(x)",
    ),
    "the cotangent's strides are ignored": (
        "sum",
        ("reductions", "g.reshape(-1, 1) *", "g.ravel('K').reshape(-1, 1) *"),
        "passes when cotangent is contiguous",
    ),
    "var's gradient ignores the correction": (
        "var",
        ("reductions", "rows) / (rows.shape[1] - correction)", "rows) / rows.shape[1]"),
        "passes without correction=",
    ),
}


@pytest.mark.slow_except_every(4)
@pytest.mark.parametrize("name", GRADIENT_FAULTS)
def test_wrong_gradient_is_detected(
    name, patch_builtin, run_suite, assert_repro_fails, assert_script_passes
):
    op, (module, old, new), expected_text = GRADIENT_FAULTS[name]
    results = run_suite(patch_builtin(module, old, new), ops=(op,), scenarios=("gradient",))
    assert {finding.kind for finding in results.findings} == {"gradient"}
    finding = results.findings[0]
    assert expected_text in " ".join([finding.message, *finding.notes])
    assert_repro_fails(finding)
    patch_builtin(module, old, old)
    assert_script_passes(finding.repro)


def test_any_subgradient_of_tied_maxima_is_accepted(patch_builtin, run_suite):
    first_only = "xp.arange(rows.shape[1]) == (rows == y).argmax(axis=1, keepdims=True)"
    backend = patch_builtin(
        "reductions", "(rows == y) / (rows == y).sum(axis=1, keepdims=True)", first_only
    )
    assert run_suite(backend, ops=("max", "min"), scenarios=("gradient",)).score == (2, 2)


def test_index_out_of_range_must_raise(patch_builtin, run_suite):
    backend = patch_builtin(
        "layers", "not 0 <= indices.min() <= indices.max() < limit", "indices.max() >= limit"
    )
    results = run_suite(backend, ops=("max_unpool2d", "sparse_linear"), scenarios=("errors",))
    assert {(finding.op, finding.kind) for finding in results.findings} == {
        ("max_unpool2d", "did-not-raise"),
        ("sparse_linear", "did-not-raise"),
    }


def test_backend_without_a_fast_path_gets_no_finding_for_it(patch_builtin, run_suite):
    backend = patch_builtin("foreach", "len(dtypes) == 1 and", "False and")
    assert run_suite(backend, ops=("foreach_add",), scenarios=("size1",)).score == (1, 1)
