"""What a reader would take wrongly, or not find, if the page showed it otherwise."""

from dataclasses import replace

from browsing import expect, expect_cells, needs_browser, open_tab, row
from handmade import FILE, MIB, MS, built, job, line, together
from msgspec import structs
from page_profiles import model, timeline
from sampled_job import sampled

from proflens.model import activity, evidence, rows

pytestmark = needs_browser
PHONE = {"width": 420, "height": 800}


def test_a_followed_finding_stays_above_its_evidence(show):
    page = show(sampled())
    message = page.locator("li.finding:has(.evidence) .message p").first.inner_text()
    page.locator(".evidence").first.click()
    expect(page.locator(".followed")).to_contain_text(message)
    open_tab(page, "Source")
    expect(page.locator(".followed")).to_have_count(0)
    page.go_back()
    page.get_by_role("button", name="Hide").click()
    expect(page.locator(".followed")).to_have_count(0)


def test_source_has_the_finding_of_a_line_without_figures(show):
    leak = evidence.Growth(
        process=0,
        device="cpu",
        signal="blocks",
        verdict="leak",
        loop=(FILE, 1),
        loop_kind="loop",
        steps=50,
        bytes=MIB,
        allocations=((FILE, 1, MIB),),
        retained=(FILE, 30),
        variable="kept",
        holder="kept",
        path="kept[0]",
    )
    source = rows.Source(FILE, "x = make()\n" + "pass\n" * 28 + "kept.append(x)\n")
    peak = rows.Peak(process=0, device="cpu", bytes=50 * MIB)
    page = show(built(source, line(1, "<module>", 1, source="x = make()"), leak, peak), "view=lines")
    expect(page.locator("[data-line='30'] + .note .tag")).to_have_text("Growth")


def test_a_line_that_no_sample_fell_on_has_no_time(show):
    tables = sampled()
    unseen = line(6, "smooth", 4, hits=None, samples=0, time_ns=0, self_ns=0)
    generated = structs.replace(unseen, file="<string>")
    page = show(replace(tables, lines=(*tables.lines, unseen, generated)), "view=lines")
    expect(page.locator("[data-line='6'] td").first).to_have_text("")
    expect(page.locator("aside")).to_have_count(0)


def test_a_self_time_of_few_samples_is_marked_under_a_good_total(show):
    tables = sampled()
    calls = (structs.replace(c, self_ns=5 * MS) if c.name == "smooth" else c for c in tables.calls)
    page = show(replace(tables, calls=tuple(calls)), "view=calls")
    expect_cells(row(page, "smooth"), "800 ms", "~5.00 ms")
    expect(page.locator("main")).to_contain_text("~ marks a figure that rests on fewer than 10 samples.")
    expect(page.locator(".table .key")).to_contain_text(["Python", "native", "I/O"])


def test_threads_that_only_wait_come_after_the_workers(show):
    page = show(together(sampled(), sampled(role="worker")), "view=timeline")
    expect(page.locator(".lane .clip")).to_contain_text(["MainThread", "MainThread", "feeder", "feeder"])
    expect(page.locator(".parked .clip")).to_contain_text(["feeder", "feeder"])
    expect(page.locator(".parked")).to_have_count(2)


def test_a_stretch_marks_the_moment_that_it_describes(show):
    page = show(timeline(), f"view=memory&from={50 * MS}&to={350 * MS}")
    expect(page.locator("h2", has_text="Alive at")).to_contain_text("200.0 ms")
    assert page.locator(".highest").evaluate("mark => mark.style.left") == "50%"


def test_every_line_s_operators_can_be_reached(show):
    figures = {"process": 0, "name": "aten::mm", "count": 1, "time_ns": MS, "self_ns": MS}
    places = tuple(activity.OperatorPlace(file=FILE, line=n, backward=False, **figures) for n in range(1, 16))
    operators = (activity.Operator(kind="operator", **figures),)
    page = show(replace(job(), operators=operators, operator_places=places), "view=operators")
    expect(page.locator(".card", has_text="Operators by line").locator("tbody tr")).to_have_count(15)


def test_a_phone_keeps_both_passes_of_a_module(show):
    modules = tuple(structs.replace(module, backward_ns=100 * MS) for module in model())
    page = show(replace(job(), modules=modules), "view=modules")
    page.set_viewport_size(PHONE)
    expect(page.locator("thead th")).to_contain_text(["Module", "Forward", "Backward", "Share"])


def test_a_phone_has_a_key_to_the_states_that_it_cannot_name(show):
    page = show(sampled())
    keys = page.locator(".card", has_text="Hottest lines").locator(".key")
    expect(keys).to_have_count(0)
    page.set_viewport_size(PHONE)
    expect(keys).to_have_text(["Python", "native", "I/O"])


def test_an_imported_trace_claims_nothing_that_it_did_not_see(show):
    peaks = (rows.Peak(process=0, device=d, bytes=size) for d, size in (("cpu", 8), ("cuda:0", 2**30)))
    page = show(built(*peaks, origin="trace", rank=1, wall_ns=1000 * MS), "view=ranks")
    expect(page.locator("tbody tr", has_text="Peak")).to_contain_text(["Peak cuda:0"])
    expect(row(page, "Peak RAM")).to_have_count(0)
    open_tab(page, "Modules")
    expect(page.locator("main")).to_contain_text("An imported file has no times for modules.")
