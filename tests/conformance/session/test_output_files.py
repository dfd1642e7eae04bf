"""The JUnit XML output."""

from xml.etree import ElementTree

from opconform.reports.results import read_results


def test_junit_xml_lists_each_failure_and_escapes_markup(
    write_backend, run_cli, tmp_path, assert_repro_fails
):
    markup = "]]></failure> <b>&amp; ''' \\\"\\\"\\\""
    write_backend(
        f'def exp(x): raise TypeError("{markup}\\x00\\udcff\\nimport absent")\ndef flip(x, axis): return x'
    )
    args = ("--ops", "exp,max", "--scenarios", "basic,noncontiguous,out", "--dtypes", "float32")
    process = run_cli(
        "run", "--backend", "patched_numpy", *args, "--junitxml", "j.xml", "--results", "r"
    )
    assert process.returncode == 1
    cases = {
        case.get("name"): case for case in ElementTree.parse(tmp_path / "j.xml").iter("testcase")
    }
    failed = {name for name, case in cases.items() if case.find("failure") is not None}
    assert failed == {"test_op[exp-basic]", "test_op[exp-noncontiguous]", "test_view[flip-value]"}
    assert cases["test_op[exp-out]"].find("skipped") is not None
    assert markup.replace("\\", "") in cases["test_op[exp-basic]"].find("failure").text
    finding = read_results(tmp_path / "r").findings[0]
    assert "absent" not in finding.repro
    assert_repro_fails(finding)
