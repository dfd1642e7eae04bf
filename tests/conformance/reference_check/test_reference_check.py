import ctypes
import json
import os
import pickle
import time

import pytest
import torch
from torch import nn

from opconform.conformance import KernelError, check
from opconform.conformance.reference_check import api, value_comparison
from opconform.strategies.kernels import plan

EXAMPLE = torch.linspace(-2, 3, 48).reshape(4, 12), torch.ones(12)
CALL_STATE = {}


def reference(x, weight):
    return torch.softmax(x, -1) * weight


def run_check(kernel, scenarios, **options):
    options = {"reference": reference, "example_inputs": EXAMPLE, "profile": "quick"} | options
    return check(kernel, scenarios=scenarios, verbose=False, **options)


def collect_findings(kernel, scenarios, **options):
    with pytest.raises(KernelError) as caught:
        run_check(kernel, scenarios, **options)
    return caught.value.findings


def run_script(finding, kernel):
    """Run the repro script in a fork, with `kernel` in place of the one that it imports."""
    source = finding.repro.replace("\nkernel = ", "\noriginal_kernel = lambda: ")
    if not (pid := os.fork()):
        try:
            torch.set_num_threads(1)
            exec(source, {"kernel": kernel})
            os._exit(0)
        except AssertionError:
            os._exit(1)
        finally:
            os._exit(2)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def sums_one_block(x, weight):
    terms = (x - x.amax(-1, keepdim=True)).exp()
    return terms / terms[:, :128].sum(-1, keepdim=True) * weight


def ignores_strides(x, weight):
    return reference(x, weight.as_strided(weight.shape, (min(weight.stride(0), 1),)))


def overflows(x, weight):
    return x.exp() / x.exp().sum(-1, keepdim=True) * weight


def skips_single_row(x, weight):
    return reference(x, weight) if len(x) != 1 else torch.empty_like(x)


def overwrites_input(x, weight):
    return reference(x.sub_(x.amax(-1, keepdim=True)), weight)


def writes_past_the_end(x, weight):
    if weight.storage_offset():
        weight.as_strided((1,), (1,), weight.storage_offset() + len(weight)).zero_()
    return reference(x, weight)


def reuses_output(x, weight):
    return CALL_STATE.setdefault(x.shape, torch.empty(x.shape)).copy_(reference(x, weight))


def caches_by_address(x, weight):
    if CALL_STATE.get("weight") is not weight:
        CALL_STATE.update(weight=weight, copy=weight.clone())
    return reference(x, CALL_STATE["copy"])


def autotunes_by_accumulating(x, weight):
    CALL_STATE[x.shape] = x.shape in CALL_STATE
    return reference(x, weight) * (1 if CALL_STATE[x.shape] else 2)


def adds_small_error(x, weight):
    return (reference(x.double(), weight.double()) * (1 + 1.6e-6)).float()


def returns_extra_output(x, weight):
    return reference(x, weight), x + 1


def fails_on_masked_block(x, weight):
    peak = x[:, :64].amax(-1, keepdim=True)
    return reference(x, weight) + (peak - peak)


@pytest.mark.parametrize(
    ("kernel", "scenario", "kind", "explanation"),
    [
        (sums_one_block, "large", "value", "fails from x.shape[1] = 129 on"),
        (ignores_strides, "noncontiguous", "value", "passes when weight is contiguous"),
        (overflows, "special", "value", "passes when x has ordinary values"),
        (skips_single_row, "size1", "value", "fails at x.shape[0] = 1, and passes at 2"),
        (overwrites_input, "basic", "mutated", "the kernel changes x"),
        (writes_past_the_end, "basic", "out-of-bounds", "storage of weight"),
        (reuses_output, "effects", "aliased", "out is overwritten by a later call"),
        (caches_by_address, "effects", "value", "after new values are written"),
        (autotunes_by_accumulating, "basic", "value", "passes when the same call is repeated"),
        (adds_small_error, "basic", "value", "the RMS error"),
        (returns_extra_output, "basic", "shape", "expected 1 output"),
        (fails_on_masked_block, "nonfinite", "value", "leading runs of -inf"),
    ],
)
def test_a_fault_is_explained_and_its_script_tells_it_from_the_fix(
    kernel, scenario, kind, explanation
):
    finding = collect_findings(kernel, scenario)[0]
    assert (finding.scenario, finding.kind) == (scenario, kind)
    assert explanation in "; ".join([finding.message, *finding.notes])
    assert (run_script(finding, kernel), run_script(finding, reference)) == (1, 0)
    assert finding.repro.count("\n") < 50


def make_function(compute_gradient):
    class Scale(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, weight):
            ctx.save_for_backward(x, weight)
            return x * weight

        @staticmethod
        def backward(ctx, cotangent):
            return compute_gradient(cotangent, *ctx.saved_tensors)

    return Scale.apply


@pytest.mark.parametrize(
    ("compute_gradient", "scenario", "explanation"),
    [
        (lambda g, x, w: (g * w, None), "basic", "grad(weight): the kernel returns None"),
        (lambda g, x, w: ((g * x).sum(0), g.mul_(w))[::-1], "basic", "changes cotangent"),
        (
            lambda g, x, w: (g * w, (g * x).sum(0) if g.stride(0) else g[0] * x[0]),
            "noncontiguous",
            "passes when the cotangent is contiguous",
        ),
    ],
)
def test_faults_of_the_backward_pass_are_found(compute_gradient, scenario, explanation):
    kernel = make_function(compute_gradient)
    findings = collect_findings(kernel, scenario, reference=torch.mul, gradients=True)
    assert (run_script(findings[0], kernel), run_script(findings[0], torch.mul)) == (1, 0)
    assert explanation.replace("weight", "input1") in "; ".join(
        [findings[0].message, *findings[0].notes]
    )


def test_every_cause_is_listed_with_wrong_values_first(tmp_path):
    def kernel(x, weight):
        assert len(x), "no rows"
        return ignores_strides(x, weight)

    with pytest.raises(KernelError) as caught:
        run_check(
            kernel,
            ("empty", "noncontiguous"),
            report=tmp_path / "report.html",
            results=tmp_path / "results.json",
        )
    assert [finding.kind for finding in caught.value.findings] == ["value", "raised"]
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
    assert "AssertionError: no rows" in (tmp_path / "report.html").read_text()
    assert json.loads((tmp_path / "results.json").read_text())["findings"][0]["comparison"][
        "error_map"
    ]
    assert caught.value.arguments["weight"].strides == (8,)


@pytest.mark.parametrize(
    ("end_process", "kind"),
    [(lambda: ctypes.string_at(0), "crash"), (lambda: time.sleep(60), "hang")],
)
def test_a_crash_or_a_hang_is_a_finding(end_process, kind):
    def kernel(x, weight):
        return reference(x, weight) if len(x) else end_process()

    (finding,) = collect_findings(kernel, "empty", timeout=0.5)
    assert (finding.kind, finding.scenario) == (kind, "empty")


@pytest.mark.slow
def test_an_example_that_is_as_slow_as_smaller_inputs_predict_is_no_hang():
    def kernel(x, weight):
        time.sleep(0.002 * len(x))
        return reference(x, weight)

    example = torch.randn(600, 12), torch.ones(12)
    results = run_check(kernel, ("basic", "example"), example_inputs=example, timeout=0.2)
    assert {cell.scenario: cell.checks for cell in results.cells}["example"] == 1


def test_lack_of_memory_for_a_small_input_ends_the_check_at_once(monkeypatch, tmp_path):
    def compute_expectation(*arguments, **options):
        with open(tmp_path / "attempts", "a") as file:
            file.write("x")
        raise MemoryError

    monkeypatch.setattr(value_comparison, "compute_expectation", compute_expectation)
    monkeypatch.setattr(api, "_is_fork_safe", lambda library: True)
    with pytest.raises(ValueError, match="too little memory for the reference's parameters"):
        run_check(reference, ("basic", "large"))
    assert (tmp_path / "attempts").read_text() == "x"


def test_nested_and_mixed_inputs_reach_the_kernel():
    def gather_rows(tables, indices, *, scale):
        return {"rows": tables["a"][indices] * scale, "counts": (indices + 1, None)}

    example = {"tables": {"a": torch.randn(9, 4)}, "indices": torch.tensor([8, 0, 8]), "scale": 0.5}
    results = run_check(
        gather_rows,
        ("basic", "example", "size1"),
        reference=gather_rows,
        example_inputs=example,
        gradients=True,
    )
    assert results.checks >= 6


def test_a_kernel_may_be_written_for_the_size_of_a_small_filter():
    def filter_rows(x, taps):
        return torch.conv1d(x[:, None], taps[None, None], padding=1)[:, 0]

    def apply_three_taps(x, taps):
        padded = nn.functional.pad(x, (1, 1))
        return padded[:, :-2] * taps[0] + padded[:, 1:-1] * taps[1] + padded[:, 2:] * taps[2]

    def drops_fourth_tap(x, taps):
        return filter_rows(x, taps * (torch.arange(len(taps)) != 3))

    options = {"reference": filter_rows, "example_inputs": (EXAMPLE[0], EXAMPLE[0][0, :3])}
    results = run_check(apply_three_taps, "basic", **options)
    assert any("fails unless taps.shape[0] = 3" in note for note in results.notes)
    assert collect_findings(apply_three_taps, "basic", shapes=("m n", "k"), **options)
    (finding,) = collect_findings(drops_fourth_tap, "basic", **options)
    assert "fails from taps.shape[0] = 4 on" in finding.notes


def test_an_in_place_kernel_needs_mutates():
    def scale_in_place(x, weight):
        return x.mul_(weight)

    options = {"reference": torch.mul, "gradients": True}
    assert run_check(scale_in_place, ("basic", "effects"), mutates=[0], **options).checks


@pytest.mark.slow
def test_the_state_of_a_module_is_varied_and_compared():
    class IgnoresBias(nn.BatchNorm1d):
        def forward(self, x):
            return super().forward(x) - self.bias

    options = {"reference": nn.BatchNorm1d(12), "example_inputs": EXAMPLE[:1], "gradients": True}
    assert run_check(nn.BatchNorm1d(12), "basic", **options).checks
    assert collect_findings(IgnoresBias(12), "basic", **options)[0].kind == "value"
    (finding,) = collect_findings(nn.BatchNorm1d(12, momentum=0.2), "basic", **options)
    assert "self.running_mean after the call" in finding.message


def test_an_offset_that_wraps_is_found_in_a_batch_of_repeated_rows(monkeypatch):
    def wraps_offsets(x, weight):
        return reference(x[torch.arange(len(x)) % 1000], weight)

    monkeypatch.setattr(plan, "HUGE_ELEMENTS", 1 << 20)
    assert run_check(reference, "huge", profile="thorough").checks == 1
    (finding,) = collect_findings(wraps_offsets, "huge", profile="thorough")
    assert (run_script(finding, wraps_offsets), run_script(finding, reference)) == (1, 0)


def test_the_time_limit_does_not_end_a_run_before_values_are_checked():
    """For a positive example, returning the input passes each of the first cases."""
    options = {"reference": torch.relu, "example_inputs": EXAMPLE[1:], "time_limit": 0.001}
    assert collect_findings(torch.abs, None, **options)[0].kind == "value"


def test_a_run_that_the_time_limit_cuts_short_says_what_it_did_not_reach():
    with pytest.warns(UserWarning, match=r"noncontiguous \(\d+ of .*not reached within time_limit"):
        results = run_check(reference, None, time_limit=0.001)
    assert (results.partial, results.checks) == (True, 1)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        (
            {"reference": lambda x, w: x @ x},
            ValueError,
            "fails on the example inputs: RuntimeError",
        ),
        ({"reference": lambda x, w: x + torch.rand_like(x)}, ValueError, "the reference is random"),
        ({"reference": lambda x, w: x * 0}, ValueError, "would pass for every generated input"),
        ({"reference": lambda x, w: None}, ValueError, "returns no array"),
        ({"reference": nn.ReLU}, TypeError, "module instance"),
        ({"example_inputs": (1.0, 2)}, TypeError, "got no array"),
        ({"mutates": [2]}, ValueError, r"mutates has 2.*\(x, weight\)"),
        ({"shapes": ("m n", "m")}, ValueError, "contradicts the example"),
        ({"time_limit": 0}, ValueError, "time_limit must be a positive number"),
        ({"op": "softmax"}, TypeError, "either op or reference, got both"),
        ({"ranks": 2}, TypeError, "unexpected keyword argument 'ranks'"),
    ],
)
def test_bad_input_gets_an_error_that_names_its_cause(options, error, message):
    kernel = options["reference"] if "would pass" in message else reference
    with pytest.raises(error, match=message):
        run_check(kernel, "basic", **options)


def test_infinity_is_required_to_pass_through_a_mask_but_not_through_arithmetic():
    def interpolate(x, weight):
        return x + 0.1 * (weight - x)  # NaN for x = -inf

    def blend(x, weight):
        return 0.9 * x + 0.1 * weight

    def log_softmax(x, weight):
        return torch.log_softmax(x, -1)

    assert run_check(interpolate, ["basic", "nonfinite"], reference=blend).conforms
    findings = collect_findings(
        lambda x, weight: log_softmax(x, weight) + 0 * x,
        ["basic", "nonfinite"],
        reference=log_softmax,
    )
    assert {finding.scenario for finding in findings} == {"nonfinite"}
