"""The content, the links and the layout of the report."""

from pathlib import Path

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect

from opconform.reports.results import Comparison, ErrorMap, read_results

pytestmark = pytest.mark.slow


def locate_visible_ops(page):
    return page.locator("#matrix [data-op]:visible th")


def test_first_screen_has_the_verdict_the_score_and_the_command(open_report, sample_results):
    page = open_report(sample_results[0])
    for expected_text in (
        "does not conform",
        "6 / 10",
        "cpu",
        "max_rank = 64",
        sample_results[0].command,
    ):
        expect(page.locator("header").get_by_text(expected_text)).to_be_in_viewport()
    expect(page.locator(".cause h3").first).to_have_text(
        "2 ops give wrong values only on stride-0 input"
    )
    total = page.locator("#exercised .total td")
    expect(total.nth(3)).to_have_text(f"{sum(cell.strided for cell in sample_results[0].cells):,}")


def test_filters_narrow_the_matrix_and_the_findings(open_report, sample_results):
    page = open_report(sample_results[0])
    page.keyboard.press("/")
    page.keyboard.type("STRIDE-0")
    expect(locate_visible_ops(page)).to_have_text(["exp", "sin"])
    expect(page.locator(".cause:visible")).to_have_count(1)
    page.fill("#search", "reduction")
    expect(locate_visible_ops(page)).to_have_text(["max"])
    expect(page.locator("#new .none")).to_be_visible()
    page.fill("#search", "")
    page.get_by_role("button", name="4 fail").click()
    expect(locate_visible_ops(page)).to_have_text(["exp", "sin", "tan"])
    page.select_option("#scenario", "basic")
    expect(locate_visible_ops(page)).to_have_text(["tan"])
    page.select_option("#dtype", "float32")
    expect(page.locator("#shown")).to_have_text("0 of 5 ops, 0 cells in float32")


def test_finding_opens_by_keyboard_and_shows_its_evidence(open_report, sample_results):
    page, finding = open_report(sample_results[0]), sample_results[0].findings[0]
    page.locator(".cause > summary").first.focus()
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    panel = page.locator(".finding")
    expect(panel).to_contain_text("passes when x is contiguous")
    # The expected value is exp(1), and the backend returned exp(1 + 1).
    expect(panel.locator(".elements .fail").first).to_contain_text("2.718")
    expect(panel.locator(".elements .fail").first).to_contain_text("7.389")
    expect(panel.locator(".storage li")).to_contain_text(["×2"])
    expect(panel).to_contain_text(f"opconform replay 'my results.json' {finding.id}")
    panel.get_by_label("Copy the script").press("Enter")
    expect(panel.get_by_label("Copy the script")).to_have_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()") == finding.repro.rstrip()


def test_links_navigate_from_a_cell_to_a_finding_with_a_stable_url(open_report, sample_results):
    page = open_report(sample_results[0])
    page.locator("[data-op=sin] td").nth(1).click()
    page.locator("dialog tr", has_text="float64").get_by_role("link").click()
    expect(page.locator("dialog")).to_be_hidden()
    (finding,) = (
        finding
        for finding in sample_results[0].findings
        if (finding.op, finding.dtype) == ("sin", "float64")
    )
    assert page.url.endswith(f"#{finding.id}")
    for tab in (page, open_report(sample_results[0], fragment=f"#{finding.id}")):
        expect(tab.locator(".finding [aria-current]")).to_have_text("float64")
        expect(tab.get_by_text(finding.id)).to_be_in_viewport()


def test_plot_puts_an_inexact_error_past_its_bound(open_report, sample_results):
    page = open_report(sample_results[0])
    page.get_by_role("link", name="log", exact=True).press("Enter")
    rows = page.locator(".plot svg[role=img]")
    expect(rows).to_have_count(2)
    exceeds_bound = [
        row.locator(".error").bounding_box()["x"]
        > (bar := row.locator(".bound").bounding_box())["x"] + bar["width"]
        for row in rows.all()
    ]
    assert exceeds_bound == [True, False]
    page.keyboard.press("Escape")
    expect(page.get_by_role("link", name="log", exact=True)).to_be_focused()


def test_script_escapes_markup_in_dynamic_content(open_report, sample_results):
    name = "<img src=x> &#'\"=+%"
    cells = [
        replace(cell, op=name) if cell.op == "tan" else cell for cell in sample_results[0].cells
    ]
    findings = [
        replace(finding, op=name, id=name) if finding.op == "tan" else finding
        for finding in sample_results[0].findings
    ]
    page = open_report(replace(sample_results[0], cells=cells, findings=findings))
    page.locator("#matrix").get_by_role("link", name=name, exact=True).click()
    expect(page.locator("#op-title")).to_have_text(name)
    page.locator("dialog").get_by_role("link").first.click()
    expect(page.locator(".finding")).to_contain_text("<img src=x onerror=alert(1)></script>")
    expect(page.locator("img")).to_have_count(0)


def test_multiple_runs_are_shown_side_by_side(open_report, sample_results):
    page = open_report(*sample_results)
    expect(page.locator(".runs h2")).to_contain_text(["faulty_library", "strict"])
    expect(page.locator("[data-op=exp] td")).to_have_text(["✓✓", "✗✓"])
    page.select_option("#status", "differs")
    expect(locate_visible_ops(page)).to_have_text(["exp", "log", "sin", "tan"])
    page.locator("[data-op=exp] th a").click()
    expect(page.locator("dialog .plot")).to_have_count(2)


def test_older_file_shows_its_findings(open_report):
    results = read_results(Path(__file__).parents[1] / "old" / "results.json")
    page = open_report(results, fragment=f"#{results.findings[1].id}")
    expect(page.locator("#known .finding")).to_contain_text(results.findings[1].message)
    page.get_by_role("link", name="All of sum").click()
    expect(page.locator("dialog")).to_contain_text("float32")


@pytest.mark.parametrize("run_count", [1, 2])
def test_narrow_viewport_has_no_horizontal_scroll_and_follows_the_color_scheme(
    run_count, open_report, sample_results
):
    page = open_report(*sample_results[:run_count])
    page.set_viewport_size({"width": 360, "height": 740})
    page.locator(".fault > summary").first.click()
    expect(page.locator(".finding")).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(20, 23, 27)")
    page.click("#theme")
    expect(page.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")


def test_the_error_map_marks_the_blocks_that_exceed_the_tolerance(open_report, sample_results):
    error_map = ErrorMap((2, 64), [[0.1, 0.2, 900.0], [0.3, 0.0, 40.0]], [4, 130])
    comparison = Comparison("out", [4, 130], 8, [], error_map)
    finding = replace(sample_results[0].findings[0], comparison=comparison)
    page = open_report(replace(sample_results[0], findings=[finding]), fragment=f"#{finding.id}")
    expect(page.locator(".error-map rect")).to_have_count(6)
    expect(page.locator(".error-map rect.fail title")).to_have_text(
        [
            "row 0 to 1, column 128 to 129: 900 times the tolerance",
            "row 2 to 3, column 128 to 129: 40 times the tolerance",
        ]
    )
