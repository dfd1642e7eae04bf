"""`opconform fuzz` on NumPy with injected faults, and on a simulated compiler."""

from pathlib import Path

import pytest

from opconform.backends.programs.compilers import COMPILERS, EAGER_BACKENDS, Compiler
from opconform.reports.results import read_results

FUZZ = ("fuzz", "--dialect", "numpy", "--results", "results.json")
OPS = ("--ops", "negative,add,flip,sum")
WRONG_ON_VIEWS = """
def negative(x, **keywords):
    is_reversed = builtins.any(stride < 0 for stride in x.strides)
    return np.negative(np.flip(x) if is_reversed else x, **keywords)
"""
COMPILER = """
def compile_program(function):
    import dis
    names = [item.argval for item in dis.get_instructions(function) if item.argval in ("negative", "sum")]
    is_fused = ("negative", "sum") in zip(names, names[1:])
    def run(*arguments):
        outputs = function(*arguments)
        if is_fused:
            {fault}
        return outputs
    return run
"""


def read_findings():
    return read_results(Path("results.json")).findings


def test_correct_library_conforms_and_resumes_to_the_same_results(call_cli):
    fuzz_numpy = (*FUZZ, *OPS, "--backend", "numpy")
    assert call_cli(*fuzz_numpy, "--programs", 20).returncode == 0
    assert call_cli(*fuzz_numpy, "--programs", 25, "--resume").returncode == 0
    resumed = read_results(Path("results.json"))
    assert (resumed.programs.checked, resumed.programs.batches) == (25, [0, 1])
    assert call_cli(*fuzz_numpy, "--programs", 25).returncode == 0
    assert read_results(Path("results.json")).cells == resumed.cells
    refusal = call_cli(*fuzz_numpy, "--seed", 5, "--resume")
    assert (refusal.returncode, "the seed differs" in refusal.stderr) == (2, True)


@pytest.mark.slow
def test_fault_between_ops_is_shrunk_replayed_and_matched(
    call_cli, write_backend, assert_repro_fails
):
    fuzz = (*FUZZ, "--ops", "negative,flip", "--programs", 10)
    fuzz += ("--backend", write_backend(WRONG_ON_VIEWS))
    assert call_cli(*fuzz, "--report", "report.html").returncode == 1
    (finding,) = read_findings()
    assert [statement["op"] for statement in finding.cases[0]["statements"]] == ["flip", "negative"]
    assert Path("report.html").is_file()
    assert_repro_fails(finding)
    assert call_cli("replay", "results.json").returncode == 1
    assert call_cli("replay", "results.json", "--backend", "numpy").returncode == 0

    entry = '[[failure]]\nops = "negative"\nkind = "value"\nscenarios = "program"\nreason = "r"\n'
    Path("other.toml").write_text(entry + "when = \"'view' not in ops\"")
    Path("known.toml").write_text(entry + "when = \"'view' in ops\"")
    assert call_cli(*fuzz, "--known", "other.toml").returncode == 1
    assert call_cli(*fuzz, "--known", "known.toml").returncode == 0
    assert call_cli(*fuzz, "--known", "known.toml", "--strict").returncode == 1


@pytest.mark.parametrize(
    ("source", "kind"),
    [
        ("def flip(x, **keywords): return np.flip(x, **keywords).copy()", "aliased"),
        ("def sum(x, **keywords):\n  y = np.sum(x, **keywords)\n  if x.ndim: x[...] = 0\n  return y", "mutated"),
    ],
)  # fmt: skip
def test_wrong_effect_on_memory_is_found(call_cli, write_backend, assert_repro_fails, source, kind):
    arguments = ("--ops", "flip,sum", "--programs", 10, "--backend", write_backend(source))
    assert call_cli(*FUZZ, *arguments).returncode == 1
    assert_repro_fails(next(finding for finding in read_findings() if finding.kind == kind))


def test_exception_is_attributed_to_the_earlier_result_with_a_wrong_dtype(call_cli, write_backend):
    source = "def flip(x, **keywords): return np.flip(x, **keywords).astype(np.float64)"
    arguments = ("--ops", "flip,bitwise_invert", "--backend", write_backend(source))
    assert call_cli(*FUZZ, *arguments, "--programs", 10).returncode == 1
    kinds = {finding.kind for finding in read_findings()}
    assert ("dtype" in kinds, "raised" in kinds) == (True, False)


@pytest.mark.parametrize(
    ("fault", "kind"), [("raise RuntimeError('bad fusion')", "raised"), ("os._exit(7)", "crash")]
)
def test_failing_batch_is_bisected_to_the_fused_ops(
    call_cli, write_backend, monkeypatch, fault, kind
):
    name = write_backend(COMPILER.format(fault=fault))
    compiler = Compiler("xp.compile_program(program)", "pass", stages=("simulated",))
    monkeypatch.setitem(COMPILERS, name, compiler)
    arguments = ("--ops", "negative,sum", "--programs", 6, "--backend", name)
    assert call_cli(*FUZZ, *arguments).returncode == 1
    (finding,) = read_findings()
    assert (finding.kind, finding.notes) == (kind, ["passes eagerly"])
    assert [statement["op"] for statement in finding.cases[0]["statements"]] == ["negative", "sum"]


def test_eager_failure_matches_an_entry_although_the_compiled_op_passes(
    call_cli, write_backend, monkeypatch
):
    """The compiling backend's `negative` is wrong only in programs, where it runs eagerly."""
    eager = write_backend("def negative(x, **keywords): return np.negative(x, **keywords) + 1")
    source = f"""from numpy import *
import inspect, numpy as np, {eager}
def negative(x, **keywords):
    is_program = inspect.stack(0)[1].function == "program"
    return ({eager} if is_program else np).negative(x, **keywords)
"""
    Path("compiling.py").write_text(source)
    monkeypatch.setitem(COMPILERS, "compiling", Compiler("program", "pass", stages=("identity",)))
    Path("known.toml").write_text('[[failure]]\nops = "negative"\nkind = "value"\nreason = "r"')
    fuzz = (*FUZZ, "--ops", "negative", "--programs", 2, "--backend", "compiling")
    fuzz += ("--known", "known.toml")
    call_cli(*fuzz)
    assert {finding.known for finding in read_findings() if finding.kind == "value"} == {False}
    monkeypatch.setitem(EAGER_BACKENDS, "compiling", eager)
    call_cli(*fuzz)
    assert {finding.known for finding in read_findings() if finding.kind == "value"} == {True}


def test_correct_programs_share_one_compilation(call_cli, monkeypatch):
    monkeypatch.setitem(COMPILERS, "numpy", Compiler("program", "pass", stages=("identity",)))
    assert call_cli(*FUZZ, *OPS, "--backend", "numpy", "--programs", 12).returncode == 0
    counts = read_results(Path("results.json")).programs
    assert (counts.checked, counts.compilations) == (12, 1)


@pytest.mark.slow
def test_workers_check_the_same_programs_as_one_process(call_cli, run_cli):
    fuzz = (*FUZZ, *OPS, "--backend", "numpy", "--programs", 25)
    assert run_cli(*fuzz, "-n", 2).returncode == 0
    parallel = read_results(Path("results.json"))
    assert call_cli(*fuzz).returncode == 0
    assert read_results(Path("results.json")).cells == parallel.cells


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--time-limit", "nan"), "--time-limit takes"),
        (("--programs", 0), "--programs takes"),
        (("--compiler", "inductor"), "needs --backend torch-compile"),
        (("--ops", "finfo"), "cannot call any of the selected ops"),
    ],
)
def test_bad_option_is_refused(call_cli, arguments, message):
    process = call_cli(*FUZZ, "--backend", "numpy", *arguments)
    assert (process.returncode, message in process.stderr) == (2, True), process.stderr
