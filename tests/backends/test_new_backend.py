"""The adapter template that `new-backend` writes."""

import json

import pytest

QUICK_OPTIONS = {"scenarios": ("basic",), "profile": "quick"}


@pytest.mark.slow
def test_template_runs_unmodified_and_never_overwrites_a_file(run_cli, call_cli, tmp_path):
    assert call_cli("new-backend", "numpy").returncode == 0  # a name that could hide a module
    (tmp_path / "numpy.py").rename(tmp_path / "mine.py")
    assert call_cli("check-backend", "mine.py").stdout.endswith("The adapter works.\n")
    selection = ("--scenarios", "basic,noncontiguous,errors", "--profile", "quick")
    process = run_cli("run", "--backend", "mine.py", *selection, "--results", "r.json")
    assert process.returncode == 0, process.stdout
    cells = json.loads((tmp_path / "r.json").read_text())["cells"]
    checked = {cell["op"] for cell in cells if cell["checks"]}
    assert checked == {"add", "exp", "mean", "concat", "matmul", "linalg.inv"}
    original = (tmp_path / "mine.py").read_text()
    for name, cause in (("mine.py", "exists already"), ("../up", "not a Python identifier")):
        process = call_cli("new-backend", name)
        assert process.returncode == 2
        assert cause in process.stderr
    assert (tmp_path / "mine.py").read_text() == original


@pytest.mark.slow
def test_template_keeps_library_defaults_and_may_have_the_library_name(
    call_cli, run_suite, assert_repro_fails, assert_script_passes, tmp_path, monkeypatch
):
    (site := tmp_path / "site").mkdir()
    (site / "mylib.py").write_text(
        "from numpy import *\nfrom numpy import __array_namespace_info__ as Info\n"
        "class __array_namespace_info__(Info):\n"
        "    def default_dtypes(self): return super().default_dtypes() | {'real floating': float32}\n"
        "exp = expm1\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(site))
    monkeypatch.syspath_prepend(site)
    monkeypatch.chdir(tmp_path)
    call_cli("new-backend", "mylib")
    path = tmp_path / "mylib.py"
    path.write_text(path.read_text().replace("numpy as library", "mylib as library"))
    results = run_suite(str(path), ops=("exp",), **QUICK_OPTIONS)
    assert results.backend.traits["default_floating"] == "float32"
    assert_repro_fails(results.findings[0])
    (site / "mylib.py").write_text("from numpy import *")
    assert_script_passes(results.findings[0].repro)


@pytest.mark.slow
def test_template_runs_on_a_library_with_only_the_standard_names(run_cli, call_cli, tmp_path):
    assert call_cli("new-backend", "mylib").returncode == 0
    path = tmp_path / "mylib.py"
    source = path.read_text().replace("numpy as library", "array_api_strict as library")
    path.write_text(source)
    assert call_cli("check-backend", "mylib.py").returncode == 0
    path.write_text(source.replace("only_ops = [", "only_ops = ['var', "))
    selection = ("--ops", "concat,var", "--scenarios", "basic", "--profile", "quick")
    process = run_cli("run", "--backend", "mylib.py", *selection, "--results", "results.json")
    results = json.loads((tmp_path / "results.json").read_text())
    assert [bool(cell["checks"]) for cell in results["cells"]] == [True, True]
    assert "raised" not in {finding["kind"] for finding in results["findings"]}, process.stdout
