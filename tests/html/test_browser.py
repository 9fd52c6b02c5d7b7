"""The report in a real browser."""

import random
import re
from dataclasses import replace

import handmade
import pytest
from browsing import IS_FIREFOX, expect, expect_cells, needs_browser, open_tab, row
from handmade import FILE, MIB, MS, built, call, job, line, report, together
from page_profiles import everything, model, operators, timeline, with_events
from programs import TRACES, needs_shared
from sampled_job import sampled

import proflens
from proflens.analysis.torch.selectors import select
from proflens.model import rows
from proflens.wording import units

pytestmark = needs_browser
TABS = ("Summary", "Source", "Memory", "Calls", "Modules", "Operators", "Ranks")


def test_a_finding_links_to_its_line_which_has_the_terminals_figures(show):
    page = show(job())
    expect(page.locator("main h2")).to_contain_text(["No fault found", "Findings"])
    findings = proflens.Profile(job()).to_dict()["findings"]
    messages = [finding["message"].replace("`", "") for finding in findings]
    assert messages
    expect(page.locator(".findings .message p:first-child")).to_have_text(messages)

    page.locator(".findings a", has_text="job.py:7").first.click()
    expect_cells(page.locator(".target"), "10", "600 ms", "576 MiB")
    expect(page.locator(".target .hljs-string")).to_have_text('"same_kind"')
    expect_cells(page.locator("[data-line='6']"), "11", "~0 ns", "700 ms")  # all of its 700 ms was overhead

    page.reload()
    expect(page.locator(".target")).to_have_attribute("data-line", "7")
    page.go_back()
    expect(page.locator("nav [aria-current]")).to_have_text("Summary")


def test_sampled_source_has_states_marks_and_what_ran_inside_a_line(show):
    page = show(sampled(), "view=lines")
    expect(page.locator(".listing > .table > table > thead th")).to_contain_text(["Time", "State", "Source"])
    expect(page.locator("th", has_text="Hits")).to_have_count(0)
    bar = page.locator("[data-line='7']").get_by_role("img", name="24.7% Python, 75.3% native")
    widths = [part.bounding_box()["width"] / bar.bounding_box()["width"] for part in bar.locator("i").all()]
    assert widths == pytest.approx([148 / 598, 450 / 598], abs=0.01)
    expect_cells(page.locator("[data-line='8']"), "~2.00 ms")
    expect(page.locator(".listing")).to_contain_text("rests on fewer than 10 samples.")
    expect(page.locator(".legend .key")).to_have_text(["Python", "native", "I/O"])
    expect_cells(page.locator("[data-line='5'] ~ tr .inside tbody tr").first, "200 ms", "pad")
    expect(page.locator("[data-line='7'] ~ tr .inside")).to_contain_text(re.compile("umath.*DOUBLE_multiply"))


def test_sampled_calls_have_states_and_samples_and_no_count(show):
    page = show(sampled(), "view=calls")
    expect(page.locator("th", has_text="Count")).to_have_count(0)
    expect(row(page, "job.py:11").get_by_role("img")).to_have_attribute("title", "100% I/O")
    page.locator("g[name='smooth'] rect").click()
    expect(page.locator(".details")).to_have_text(
        re.compile("^smooth800 ms.*self 600 ms800 samplesjob.py:4Reset zoom$")
    )
    expect(page.locator(".details").get_by_role("img")).to_have_attribute(
        "title", "25.0% Python, 75.0% native"
    )


def test_a_killed_run_says_so_in_every_view(show):
    page = show(job(complete=False, ending="SIGKILL", last_file=FILE, last_line=5))
    page.locator(".findings li", has_text="SIGKILL").locator(".quote").click()
    expect(page.locator(".target")).to_have_attribute("data-line", "5")
    expect(page.locator("header")).to_contain_text("This profile is incomplete.")


def test_source_that_did_not_run_is_folded_and_a_string_may_span_lines(show):
    text = '"""\n' + "for words in a docstring\n" * 40 + '"""\nx = 1\n'
    tables = built(rows.Source(FILE, text), line(43, "<module>", 1, source="x = 1", time_ns=MS))
    page = show(report(tables, view="lines", format="html"))
    page.get_by_role("button", name="Show lines 1 to 39").click()
    expect(page.locator("[data-line]")).to_have_count(43)
    expect(page.locator("[data-line='20'] .hljs-string")).to_have_text("for words in a docstring")


def test_the_curve_zooms_and_shows_what_was_alive(show):
    page = show(timeline(), "view=memory")
    plot = page.locator(".u-over").bounding_box()

    def at(ms):
        return plot["x"] + plot["width"] * ms / 1700, plot["y"] + plot["height"] - 10

    page.mouse.click(*at(900))
    expect(page.locator("h2", has_text="Alive at")).to_contain_text("448 MiB in all")
    expect_cells(row(page, "job.py:5"), "320 MiB", "71.4%", "1")
    expect_cells(row(page, "job.py:12"), "128 MiB", "28.6%", "1")
    expect(row(page, "job.py:7")).to_have_count(0)

    page.get_by_role("button", name="Peak 1.00 GiB job.py:7").click()
    expect_cells(row(page, "job.py:7"), "576 MiB", "56.2%")

    page.mouse.move(*at(1000))
    page.mouse.down()
    page.mouse.move(*at(1500), steps=3)
    page.mouse.up()
    expect(page.locator(".peak, .moment")).to_have_count(0)
    expect(page).to_have_url(re.compile(r"from=(99\d|100\d)\d{6}&to=(149\d|150\d)\d{6}"))

    page.get_by_role("button", name="Whole run").click()
    page.get_by_role("button", name="epoch").click()
    expect(page).to_have_url(re.compile("from=380000000&to=820000000"))


def test_figures_that_the_page_works_out_are_written_as_in_the_terminal(show):
    draw = random.Random(0)
    sizes = [999, 1000, 1152, 1408, 10_496, 102_912, 1_023_487, 1_023_488, 9 * MIB // 8]
    sizes += [draw.randrange(2**bits) + 1 for bits in range(10, 50, 5)]
    page = show(
        with_events(job(), *((1, n, size, n) for n, size in enumerate(sizes))), f"view=memory&at={MS}"
    )
    sizes.sort(reverse=True)
    expect(page.locator("tbody td:nth-child(1)")).to_have_text([units.size(size) for size in sizes])
    expect(page.locator("tbody td:nth-child(2)")).to_have_text([units.share(n / sum(sizes)) for n in sizes])


def test_the_flame_graph_folds_searches_and_zooms(show):
    inside = (
        call(3, 2, "pad", library=True, time_ns=200 * MS, self_ns=50 * MS),
        call(4, 3, "_pad_simple", library=True, time_ns=150 * MS, self_ns=150 * MS),
    )
    page = show(replace(job(), calls=(*job().calls, *inside)), "view=calls")
    labels = page.locator(".d3-flame-graph-label")
    expect(labels).to_have_text(["All", "main", "smooth", "pad [+1]"])
    page.get_by_label("Fold library frames").uncheck()
    expect(labels).to_have_text(["All", "main", "smooth", "pad", "_pad_simple"])

    def expect_share_of_width(name, share):
        width = float(page.locator(".flames svg").get_attribute("width"))
        assert float(page.locator(f"g[name='{name}']").get_attribute("width")) == pytest.approx(width * share)

    expect_share_of_width("pad", 2 / 9)
    page.get_by_label("Search frames").fill("PAD")
    expect(page.get_by_role("status")).to_have_text("Found 2 frames: 200 ms (22.2%)")  # nested: counted once
    page.locator("g[name='pad'] rect").click()
    expect(page).to_have_url(re.compile("frame=3"))
    page.reload()
    expect_share_of_width("_pad_simple", 3 / 4)


def test_the_selector_box_agrees_with_css(show):
    tables = replace(job(), modules=model())
    page = show(tables, "view=modules")
    expect_cells(row(page, "Block x4"), "4", "80.0 ms")
    page.get_by_label("Fold like siblings").uncheck()
    expect(page.locator("tbody tr")).to_have_count(20)
    box, status = page.get_by_label("Selector"), page.get_by_role("status")

    box.fill("Block, Linear")
    expect(status).to_have_text("Selected: 13 modules. Total: 90.0 ms, 90.0% of all. Slowest: 20.0 ms.")
    selectors = ["*", "Block > Linear, #head", "#root > *", "blocks.*.fc*", "#2 #fc1; #embed;", "Linear#head"]
    selectors += [":first-child", "Block:nth-child(2n+1) :not(Linear)", "ReLU + *", "#embed ~ :last-child"]
    selectors += ["Block > :not(ReLU, #fc1)", "Linear:not(#2 > *, :not(blocks.*.*))"]
    for selector in selectors:
        chosen = [module for module in select(tables, selector).modules if module.selected]
        box.fill(selector)
        ends = [re.compile(rf"{m.path.rpartition('.')[2]}(: )?{m.class_name}$") for m in chosen]
        expect(page.locator(".selected .branch")).to_have_text(ends)

    box.fill("Conv2d")
    expect(status).to_contain_text("No module matches 'Conv2d' (the classes are Block, Embedding, Linear")
    for unfinished in ("Block >", "[x]", "Linear:hover"):
        box.fill(unfinished)
        expect(box).to_have_attribute("aria-invalid", "true")


def test_operators_sort_and_filter(show):
    page = show(built(*operators(*(f"aten::op{n}" for n in range(60)))), "view=operators")
    expect_cells(page.locator("tbody tr").first, "100 ms", "1", "aten::op0")
    page.get_by_role("button", name="Calls").click()
    expect_cells(page.locator("tbody tr").first, "41.0 ms", "60", "aten::op59")
    page.get_by_role("button", name="Show more (40 left)").click()
    expect(page.locator("tbody tr")).to_have_count(60)
    page.get_by_label("Filter").fill("op4")
    expect(page.locator("tbody tr")).to_have_count(11)
    page.get_by_label("Filter").fill("op4.")
    expect(page.locator("main")).to_have_text("No row matches.")


def test_a_straggler_shows_among_two_ranks_and_among_a_thousand(show):
    page = show(everything(), "view=ranks")
    figures = ["1.00 s working, 0 ns waiting", "600 ms working, 400 ms waiting"]
    expect(page.locator(".rank-rows small")).to_have_text(figures)

    ranks = together(*(job(rank=n, waiting_ns=(20 if n == 617 else 400) * MS) for n in range(1000)))
    text = report(ranks, view="ranks", format="html")
    assert len(text) < 10**6
    page = show(text)
    expect(page.locator(".legend")).to_contain_text("Rank 617 works most: 980 ms working, 20.0 ms waiting")
    page.get_by_role("button", name="Working").click()
    expect_cells(page.locator("table:has([aria-sort]) tbody tr").first, "617", "980 ms")
    assert page.locator("*").count() < 2000


@needs_shared
def test_a_real_trace(show):
    profile = proflens.load(TRACES / "v100_ddp_rank1_memory.pt.trace.json.gz")
    text, expected = report(profile._tables, format="html"), profile.to_dict()
    assert len(text) < 10**6
    page = show(text)
    expect(page.locator("main")).not_to_contain_text("RAM peaks at 8 B")
    page.get_by_role("button", name=f"Peak {units.size(expected['memory']['cuda:1']['peak'])}").click()
    expect(page.locator("h3").first).to_contain_text("Alive at the peak")
    page.get_by_role("button", name="ProfilerStep#3").click()
    page.locator(".u-over").click()
    expect(row(page, "aten::addmm")).to_be_visible()
    open_tab(page, "Calls")
    page.locator("g[name='ProfilerStep'] rect").hover()
    expect(page.locator(".details")).to_contain_text(
        f"ProfilerStep{units.duration(expected['steps']['time_ns'])}"
    )
    open_tab(page, "Operators")
    launch = next(operator for operator in expected["operators"] if operator["name"] == "cudaLaunchKernel")
    expect_cells(row(page, "cudaLaunchKernel"), units.duration(launch["self_ns"]), f"{launch['count']:,}")


def test_a_view_without_data_says_how_to_record_it(show):
    page = show(built())
    hints = ["proflens run", "@profile", "--measure memory", "--measure calls", "profile_model"]
    for name, hint in zip(TABS, [*hints, "export_chrome_trace", "torchrun"], strict=True):
        open_tab(page, name)
        expect(page.locator(".absent")).to_contain_text(hint)


@pytest.mark.skipif(IS_FIREFOX, reason="Playwright cannot change the system's theme there")
def test_the_theme_follows_the_system_until_it_is_chosen(show):
    page = show(timeline())
    expect(page.locator("html")).to_have_css("background-color", "rgb(245, 246, 248)")
    page.emulate_media(color_scheme="dark")
    expect(page.locator("html")).to_have_css("background-color", "rgb(15, 18, 22)")
    page.get_by_label("Dark theme").click()
    expect(page.locator("html")).to_have_css("background-color", "rgb(245, 246, 248)")


def test_users_text_stays_text(show):
    text = "<script><b id=bold>&amp;\"'<!--é😀</script>"
    file = f"/project/{text[:-9]}.py"
    source = f"x = '''{text}\x1b\udc80'''"
    tables = built(
        rows.Source(file, f"\ufeff{source}\r\n"),
        line(1, text, 1, file=file, source=source, time_ns=MS),
        call(1, None, text, kind="range", time_ns=MS, self_ns=MS),
        rows.Peak(process=0, device="cpu", bytes=MIB, file=file, line=1, operator=text),
        *model(text),
        *operators(text),
        command=f"</title>{text}",
        host=text,
        rank=0,
        wall_ns=MS,
    )
    page = show(tables)
    expect(page).to_have_title(f"Profile of </title>{text}")
    for name in TABS:
        open_tab(page, name)
        expect(page.locator("main")).to_contain_text(text)
        assert page.locator("#bold").count() == 0
    open_tab(page, "Summary")
    page.locator("td a").first.click()
    expect(page.locator(".target .source")).to_have_text(f"x = '''{text}\\x1b\\udc80'''")


def test_a_stale_address_still_shows_the_view(show):
    page = show(everything())
    stale = "&file=gone.py&line=-9&curve=99&from=9e99&to=-1&at=x&thread=7&frame=1.5&measure=9"
    for view, shown in {"lines": ".listing", "memory": ".peak", "calls": "g", "gone": ".findings"}.items():
        page.evaluate("address => location.hash = address", f"view={view}{stale}")
        expect(page.locator(shown).first).to_be_visible()


def test_a_notebook_holds_reports_that_work_apart(show):
    first, second = (proflens.Profile(tables)._repr_html_() for tables in (job(), built(*model())))
    page = show(f"<!doctype html><link rel=icon href=data:,><h1>Notebook</h1>{first}{second}")
    frame, other = (page.frame_locator(f"iframe:nth-of-type({n})") for n in (1, 2))
    frame.locator(".findings a", has_text="job.py:7").first.click()
    expect_cells(frame.locator(".target"), "600 ms")
    expect(other.locator("nav [aria-current]")).to_have_text("Summary")
    expect(page.locator("h1")).to_have_css("font-size", "32px")


def test_a_diff(show, sandbox):
    grown = rows.Peak(process=0, device="cpu", bytes=2**31)
    for name, tables in {"before": job(), "after": replace(job(), peaks=(grown,))}.items():
        proflens.Profile(tables).save(sandbox.folder / name)
    page = show(
        sandbox.proflens("diff", "before", "after", "--format=html", "--fail-over=peak=5%", status=1).stdout
    )
    expect(page.locator("h2").first).to_contain_text("Failed: peak rose over the limit")
    expect_cells(row(page, "peak"), "1.00 GiB", "2.00 GiB", "worse")


def test_run_writes_the_page_of_a_real_program(show, sandbox):
    sandbox.write("program.py", "for _ in range(3):\n    kept = bytearray(64 * 2**20)\n")
    sandbox.proflens("run", "--timeline", "--html", "page", "program.py")
    assert sandbox.report("program.proflens")["complete"]
    page = show((sandbox.folder / "page").read_text())
    page.get_by_role("button", name="Peak 128 MiB program.py:2").click()
    page.locator(".u-over").click()
    expect(page.locator(".card:has(h2:has-text('By variable')) tbody tr").first).to_be_visible()
    page.get_by_role("button", name="Show the peak").click()
    row(page, "program.py:2").get_by_role("link").click()
    expect_cells(page.locator(".target"), "3", "64.0 MiB")


def test_a_users_backticks_quote_nothing(show):
    page = show(handmade.leak_with_backticks())
    expect(page.locator(".finding .message code")).to_have_text(["kept['a`b']", "kept['a`b'][0]"])
    expect(page.locator(".finding .message").first).to_contain_text("`job.py:1 keeps it in kept")
