"""Under every filter and link, the page states what its results file states."""

import re

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect

from opconform.conformance.known_failures.file import KnownFailure
from opconform.reports.results import ProgramCounts
from opconform.strategies import Scenario

pytestmark = pytest.mark.slow

FAULTY_LIBRARY = """
import numpy as np
from numpy import *
def sinh(x):  # overflows early in float32
    is_early = (x.dtype == np.float32) & (np.abs(x) > 0.25)
    return np.where(is_early, np.inf, np.sinh(x)).astype(x.dtype)
def log(x):  # inexact in float32
    return (np.log(x) * np.float64(1 + 1e-6 * (x.dtype == np.float32))).astype(x.dtype)
def negative(x):  # one fault in every dtype, and another one on empty input
    if not x.size:
        raise ValueError("no elements")
    return np.asarray(-x + x.dtype.type(x.itemsize))
def square(x):
    return np.square(x + x.dtype.type(not x.flags.c_contiguous))
"""
DTYPES = ("float32", "float64", "int8", "uint8")
SYMBOLS = {"pass": "✓", "inexact": "≈", "fail": "✗", "known": "!"}
READ_MATRIX = """() => [...document.querySelectorAll("#matrix td a")]
    .filter((link) => link.checkVisibility())
    .map((link) => [link.hash, link.textContent])"""


@pytest.fixture(scope="module")
def results(tmp_path_factory, run_suite):
    """Return a run with new, known and inexact cells, and with a fault that it met in one dtype."""
    directory = tmp_path_factory.mktemp("report_library")
    (directory / "report_library.py").write_text(FAULTY_LIBRARY)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        run = run_suite(
            "report_library",
            ops=("sinh", "log", "negative", "square", "abs"),
            scenarios=("basic", "empty", "noncontiguous"),
            dtypes=DTYPES,
            profile="quick",
            entries=(KnownFailure(("square",), "value", "It ignores strides."),),
        )
    known = next(f for f in run.findings if f.known and f.dtype == "float64")
    assert "float32" in known.other_dtypes
    return replace(run, findings=[f for f in run.findings if not f.known or f is known])


def get_expected_status(results, cell, dtype):
    findings = [
        finding
        for finding in results.findings
        if (finding.op, finding.scenario) == cell.key
        and dtype in (finding.dtype, *finding.other_dtypes)
    ]
    if findings:
        return "known" if all(finding.known for finding in findings) else "fail"
    if cell.inexact and dtype in cell.inexact.dtypes:
        return "inexact"
    return "pass" if dtype in cell.dtypes else None


def locate_cell(page, op, scenario):
    return page.locator(f'#matrix a[href="#op={op}&scenario={scenario}"]')


def test_matrix_shows_the_status_and_count_of_the_filtered_dtype(open_report, results):
    page, seen_statuses = open_report(results), set()
    for dtype in DTYPES:
        page.select_option("#dtype", dtype)
        for status, symbol in SYMBOLS.items():
            page.select_option("#status", status)
            expected = {
                f"#op={cell.op}&scenario={cell.scenario}": f"{symbol} {cell.dtypes.get(dtype, '')}"
                for cell in results.cells
                if get_expected_status(results, cell, dtype) == status
            }
            actual = dict(page.evaluate(READ_MATRIX))
            assert actual == {link: text.strip() for link, text in expected.items()}
            seen_statuses.update([status] * len(actual))
    assert seen_statuses == set(SYMBOLS)


def test_fault_that_was_met_in_another_dtype_is_listed_under_both(open_report, results):
    page = open_report(results, fragment="#status=known&dtype=float32")
    page.click("#known .cause > summary")
    page.click("#known .fault > summary")
    expect(page.locator(".finding")).to_contain_text("in float64. It also fails in float32")


def test_each_link_shows_the_heading_and_command_of_its_own_finding(open_report, results):
    page = open_report(results)
    for finding in results.findings:
        page.evaluate("(id) => { location.hash = id; }", finding.id)
        fault = page.locator(".fault", has_text=f"results.json' {finding.id}")
        expect(fault.locator("summary code")).to_have_text(finding.message)


def test_open_finding_follows_the_dtype_filter(open_report, results):
    findings = {
        finding.dtype: finding
        for finding in results.findings
        if (finding.op, finding.scenario) == ("negative", "basic")
    }
    page = open_report(results, fragment=f"#{findings['float32'].id}")
    page.select_option("#dtype", "int8")
    expect(page.locator(".fault[open] summary code")).to_have_text(findings["int8"].message)
    page.get_by_label("Copy the replay command").click()
    assert page.evaluate("navigator.clipboard.readText()").endswith(findings["int8"].id)
    assert page.url.endswith(f"#{findings['int8'].id}&dtype=int8")


def test_first_link_of_each_cell_is_a_finding_of_that_cell(open_report, results):
    page = open_report(results)
    cells_by_id = {finding.id: (finding.op, finding.scenario) for finding in results.findings}
    for key in set(cells_by_id.values()):
        locate_cell(page, *key).click()
        assert cells_by_id[page.locator("dialog a").first.get_attribute("href")[1:]] == key
        page.keyboard.press("Escape")
        page.wait_for_function("() => !location.hash")


def test_plot_marks_a_dtype_that_returns_infinity_as_failing(open_report, results):
    page = open_report(results, fragment="#op=sinh&scenario=basic")
    expect(page.locator(".plot .reading")).to_contain_text(["✗ value finding", "✓"])
    expect(page.locator(".plot .error")).to_have_count(1)


def test_inexact_cell_has_one_figure(open_report, results):
    cell = next(cell for cell in results.cells if cell.key == ("log", "basic"))
    page = open_report(results, fragment="#op=log&scenario=basic")
    reading = page.locator(".plot .reading.inexact").text_content()
    error, bound = map(float, re.search(r"(\S+) of (\S+) ULP", reading).groups())
    assert error / bound == pytest.approx(cell.inexact.excess)
    expect(page.locator("dialog")).not_to_contain_text("times the bound")


def test_first_screen_of_a_strict_run_lists_what_fails(open_report, results):
    cells = [cell for cell in results.cells if cell.status != "fail" and cell.scenario != "basic"]
    findings = [finding for finding in results.findings if finding.known]
    page = open_report(replace(results, cells=cells, findings=findings, strict=True))
    expect(page.locator(".figures > a.fail")).to_have_text(["1 known cause", "1 inexact cell"])
    expect(page.locator("#known .cause")).to_be_in_viewport()
    expect(page.locator("#inexact").get_by_text("log · noncontiguous")).to_be_in_viewport()
    expect(page.locator("body")).not_to_contain_text("new cause")


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_search_for_a_dtype_lists_each_op_that_fails_in_it(dtype, open_report, results):
    page = open_report(results)
    page.fill("#search", dtype)
    expected = {f.op for f in results.findings if dtype in (f.dtype, *f.other_dtypes)}
    assert set(page.locator(".fault:not([hidden]) > summary b").all_text_contents()) == expected


def test_comparison_lists_only_what_got_worse(open_report, results):
    changed_key = "sinh", "basic"
    old = replace(
        results,
        cells=[replace(c, status="pass") if c.key == changed_key else c for c in results.cells],
        findings=[f for f in results.findings if (f.op, f.scenario) != changed_key],
    )
    new = replace(results, cells=[cell for cell in results.cells if cell.op != "abs"])
    page = open_report(old, new, names=["old.json", "new.json"])
    expect(page.locator(".runs h2")).to_contain_text(["old.json", "new.json"])
    expect(page.locator("header .banner.fail")).to_contain_text("Regression: 1 new")
    expect(page.locator("#changes a:visible")).to_have_text(["sinh · basic · float32 · value"])
    for status in ("worse", "differs"):
        page.select_option("#status", status)
        assert page.evaluate(READ_MATRIX) == [["#op=sinh&scenario=basic", "✓✗"]]
    page.click("#changes a:visible")
    expect(page.locator(".finding")).to_contain_text("opconform replay new.json sinh-")


@pytest.mark.parametrize(
    ("fragment", "message"),
    [
        ("#sum-000000", "no finding sum-000000"),
        ("#op=sum", "no op sum"),
        ("#op=log&scenario=huge", "no cell log · huge"),
    ],
)
def test_broken_link_gets_a_message(fragment, message, open_report, results):
    page = open_report(results, fragment=fragment)
    expect(page.get_by_role("alert")).to_contain_text(message)
    expect(page.get_by_role("alert")).to_be_in_viewport()


def test_each_cell_opens_by_keyboard_and_leaves_no_history_entry(open_report, results):
    page = open_report(results)
    page.locator("[data-op=log] th a").focus()
    for key, title in [("Tab", "log · basic"), ("ArrowRight", "log · empty")]:
        page.keyboard.press(key)
        page.keyboard.press("Enter")
        expect(page.locator("#op-title")).to_have_text(title)
        page.keyboard.press("Escape")
        page.wait_for_function("() => !location.hash")
    page.go_back()
    assert page.url == "about:blank"


def test_filters_and_theme_survive_a_reload_and_can_be_cleared(open_report, results):
    page = open_report(results)
    unfiltered = page.evaluate(READ_MATRIX)
    page.fill("#search", "neg")
    for control, value in {"#status": "fail", "#scenario": "empty", "#dtype": "int8"}.items():
        page.select_option(control, value)
    page.click("#theme")
    filtered = page.evaluate(READ_MATRIX)
    page.reload()
    expect(page.locator("#shown")).to_have_text("1 of 5 ops, 1 cell in int8")
    expect(page.locator("body")).to_have_css("background-color", "rgb(20, 23, 27)")
    assert page.evaluate(READ_MATRIX) == filtered
    page.click("#clear")
    assert page.evaluate(READ_MATRIX) == unfiltered
    assert page.url.endswith("#theme=dark")


def test_typing_in_the_search_does_not_scroll(open_report, results):
    page = open_report(results)
    page.evaluate("scrollTo(0, document.querySelector('nav').offsetTop)")
    scroll_offset = page.evaluate("scrollY")
    page.keyboard.press("/")
    page.keyboard.type("no such op")
    assert page.evaluate("scrollY") == scroll_offset > 0


def test_phone_shows_the_first_cause_and_the_tapped_column(open_report, results):
    cell = results.cells[0]
    extra_indices = range(len(Scenario) - len({cell.scenario for cell in results.cells}))
    cells = [*results.cells, *(replace(cell, scenario=f"scenario{i}") for i in extra_indices)]
    page = open_report(replace(results, cells=cells), viewport=(390, 720))
    expect(page.locator(".cause h3").first).to_be_in_viewport(ratio=1)
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    locate_cell(page, cell.op, cells[-1].scenario).click()
    expect(page.locator("dialog th.selected")).to_be_in_viewport(ratio=0.95)
    for width in (390, 1200):
        page.set_viewport_size({"width": width, "height": 720})
        assert page.locator("[data-op=negative] th a").bounding_box()["height"] < 25  # one line


def test_coverage_matches_the_cells(open_report, results):
    pairs = [cell.coverage.pairs for cell in results.cells if cell.coverage]
    total = f"{sum(p.run for p in pairs):,} of {sum(p.feasible for p in pairs):,}"
    page = open_report(results, fragment=f"#op={results.cells[0].op}&scenario=basic")
    expect(page.locator(".design .total td").nth(1)).to_contain_text(total)
    expect(page.locator("dialog")).to_contain_text(f"{pairs[0].run} of {pairs[0].feasible} pairs")


def test_fuzz_run_is_described_in_programs_and_never_conforms(open_report, results):
    cells = [cell for cell in results.cells if cell.op == "abs"]
    programs = ProgramCounts(checked=1200, discarded=34)
    page = open_report(replace(results, cells=cells, findings=[], programs=programs))
    expect(page.locator(".verdict")).to_contain_text("has no new finding in 1,200 programs")
    expect(page.locator("#exercised dd")).to_have_text(["1,200", "0", "34", "0", "0"])
