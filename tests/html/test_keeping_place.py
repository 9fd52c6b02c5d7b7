"""What a change of tab, the back button and a reload keep, and where links lead."""

import re
from dataclasses import replace

import pytest
from browsing import IS_FIREFOX, drag, expect, expect_cells, long_test, needs_browser, open_tab, row
from handmade import FILE, MIB, MS, SOURCE, built, call, job, line, together
from page_profiles import everything, operators, timeline
from sampled_job import FUNCTIONS, sampled

import proflens
from proflens.model import activity, rows
from proflens.wording import units

pytestmark = needs_browser


def leave_and_return(page):
    """By each way in turn."""
    here = page.locator("nav [aria-current]").inner_text()
    open_tab(page, "Stacks")
    open_tab(page, here)
    yield
    open_tab(page, "Stacks")
    page.go_back()
    yield
    page.reload()
    yield


@long_test
def test_a_zoom_and_a_moment_are_kept(show):
    page = show(timeline(), "view=memory")
    drag(page, ".u-over", 0.4, 0.8)
    page.locator(".u-over").click()
    heading = page.locator("h2", has_text="Alive at")
    expect(heading).to_have_text(re.compile(r"Alive at 1\.0\d+ s 448 MiB in all"))
    shown = heading.text_content()
    for _ in leave_and_return(page):
        expect(heading).to_have_text(shown)
        expect(page.get_by_role("button", name="Whole run")).to_be_enabled()


@long_test
def test_a_long_table_keeps_its_order_its_length_and_how_far_it_is_scrolled(show):
    page = show(built(*operators(*(f"aten::op{n}" for n in range(90)))), "view=operators")
    page.get_by_role("button", name="Calls").click()
    page.get_by_role("button", name="Show more").click()
    expect(page.locator("tbody tr")).to_have_count(90)
    page.evaluate("scrollTo(0, 1500)")
    page.wait_for_function("() => history.state?.top === 1500")
    for _ in leave_and_return(page):
        expect(page.locator("tbody tr").first).to_contain_text("aten::op89")
        page.wait_for_function("() => scrollY === 1500")


@long_test
def test_closed_branches_and_opened_source_are_kept(show):
    page = show(replace(job(), sources=(rows.Source(FILE, SOURCE + "x = 1\n" * 30),)), "view=calls")
    page.get_by_role("button", name="main", exact=True).click()
    for _ in leave_and_return(page):
        expect(page.locator("tbody .branch")).to_have_text(["main"])
    open_tab(page, "Source")
    page.get_by_role("button", name="Show lines").click()
    for _ in leave_and_return(page):
        expect(page.locator("[data-line]")).to_have_count(46)


def test_the_back_button_does_not_undo_the_theme(show):
    page = show(job())
    open_tab(page, "Calls")
    page.get_by_label("Dark theme").click()
    page.go_back()
    expect(page.locator("nav [aria-current]")).to_have_text("Summary")
    page.reload()
    expect(page.locator("html")).to_have_attribute("data-theme", "dark")


@pytest.mark.skipif(IS_FIREFOX, reason="Playwright gives Firefox two single clicks")
def test_a_double_click_resets_the_zoom_and_picks_no_moment(show):
    page = show(timeline(), f"view=memory&from={700 * MS}&to={1500 * MS}")
    page.locator(".u-over").dblclick()
    expect(page.get_by_role("button", name="Whole run")).to_be_disabled()
    expect(page.locator("h3").first).to_have_text("Alive at the peak")
    expect(page.locator(".moment")).to_have_count(0)


def test_a_filter_leaves_a_sort_on_its_table_and_finds_a_pasted_kernel(show):
    name = "void at::native::(anonymous namespace)::fill_kernel<{}>(at::native::Fill)"
    kernels = (
        activity.Operator(process=0, name=name.format(n), kind="kernel", count=n, time_ns=MS // n, self_ns=0)
        for n in (1, 2, 3)
    )
    page = show(built(*operators("aten::mm", "aten::add", "aten::sum"), *kernels), "view=operators")
    page.get_by_role("button", name="Calls").first.click()
    page.get_by_label("Filter").fill("fill_kernel")
    expect(page.locator("tbody tr")).to_have_count(3)
    expect(page.locator("[aria-sort]")).to_have_count(0)
    page.get_by_label("Filter").fill(name.format(2))
    expect(page.locator("tbody tr")).to_have_text([re.compile("fill_kernel<2>")])
    page.get_by_label("Filter").fill("")
    expect(page.locator("table:has([aria-sort]) tbody tr").first).to_contain_text("aten::sum")


def test_a_deep_graph_keeps_its_details_and_its_zoom_in_sight(show):
    chain = (call(n + 1, n or None, f"f{n}", time_ns=(99 - n) * MS, self_ns=MS) for n in range(99))
    page = show(built(*chain), "view=calls")
    page.locator("g[name='f70'] rect").click()
    expect(page.locator(".details")).to_contain_text("f7029.0 ms")
    for selector in (".details", "g[name='f70'] rect"):
        expect(page.locator(selector)).to_be_in_viewport()
    expect_cells(page.locator("tbody tr").first, "29.0 ms", "1.00 ms", "f70")
    expect(page.locator(".details")).to_contain_text("self 1.00 ms")
    page.get_by_role("button", name="Reset zoom").click()
    expect(page.locator("tbody .branch").first).to_have_text("f0")


def test_generated_code_is_not_shown_as_the_users(show):
    functions = tuple(("user", "pad", "<string>", 1) if f[1] == "pad" else f for f in FUNCTIONS)
    page = show(sampled(functions), f"view=calls&from=0&to={500 * MS}")
    for _ in range(2):  # in a stretch, and then in the whole run
        expect(page.locator("g[name='pad']")).to_have_attribute("data-kind", "library")
        expect(page.locator("g[name='smooth']")).to_have_attribute("data-kind", "function")
        page.evaluate("location.hash = 'view=calls'")
        expect(page.locator(".stretch")).to_have_count(0)


def test_a_tab_that_a_stretch_does_not_limit_says_so(show):
    page = show(sampled(), f"view=summary&from=0&to={500 * MS}")
    expect(page.locator("main > p")).to_contain_text("shows the whole run")


def test_a_place_in_a_sentence_or_a_heading_opens_the_figure_that_is_quoted(show):
    slow = line(7, "smooth", 4, time_ns=900 * MS, self_ns=700 * MS)
    tables = together(job(), built(rows.Source(FILE, SOURCE), slow, role="worker", wall_ns=900 * MS))
    page = show(tables)
    findings = [
        found for found in proflens.Profile(tables).to_dict()["findings"] if found["kind"] == "hot_line"
    ]
    assert 700 * MS in [found["time_ns"] for found in findings]
    for found in findings:
        quoted = units.duration(found["time_ns"])
        message = page.locator(".message p", has_text=quoted).first
        message.get_by_role("link", name=f"job.py:{found['line']}").click()
        expect_cells(page.locator(".target"), quoted)
        page.go_back()
    page.locator("h2", has_text="RAM peaks").get_by_role("link").click()
    expect_cells(page.locator(".target"), "576 MiB")


def test_each_finding_leads_to_its_evidence(show):
    page = show(everything(), f"from={1300 * MS}&to={1500 * MS}&search=nothing")
    page.locator(".finding", has_text="Peak memory").get_by_role("link", name="Show in Memory").click()
    expect_cells(row(page, "job.py:7"), units.size(576 * MIB))
    page.go_back()
    page.locator(".finding", has_text="job.py:5").get_by_role("link", name="Show in Calls").click()
    expect(page.locator(".details b")).to_have_text("smooth")


def test_a_bare_name_leads_to_the_file_that_has_a_librarys_namesake(show):
    namesake = call(3, 2, "serve", file="/env/site-packages/web/job.py", line=90, library=True, time_ns=MS)
    page = show(replace(job(), calls=(*job().calls, namesake)))
    page.locator(".message").get_by_role("link", name="job.py:7", exact=True).first.click()
    expect(page.locator(".listing h2")).to_contain_text("project/job.py")
    expect(page.locator(".target")).to_have_attribute("data-line", "7")


def test_a_line_shows_the_figures_whose_columns_have_no_room(show):
    page = show(job(), "view=lines&line=7")
    page.set_viewport_size({"width": 420, "height": 700})
    expect(page.locator(".target + .note")).to_contain_text("RAM peak 1.00 GiB")
