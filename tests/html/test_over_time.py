"""The timeline, a stretch of it in the other tabs, and what the address keeps."""

import re
from dataclasses import replace

import numpy as np
from browsing import drag, expect, expect_cells, needs_browser, open_tab, row
from handmade import MS, built, call, job, together
from page_profiles import timeline
from pytest import approx
from sampled_job import sampled

import proflens
from proflens.analysis.time import lanes
from proflens.api.stretches import stretch_of
from proflens.model.rows import STATES
from proflens.model.stretch import Stretch
from proflens.wording import units

pytestmark = needs_browser


def test_a_dragged_stretch_has_the_figures_of_between(show):
    page = show(sampled(), "view=timeline")
    expect(page.locator(".lane small")).to_have_text(["65% native, 25% Python, 10% I/O", "100% lock"])
    drag(page, ".lane svg", 0.55, 0.95)
    expect(page.locator(".lane small").first).to_have_text("70% native, 30% Python")

    open_tab(page, "Source")
    expect(page.locator(".stretch")).to_contain_text("From 500 ms to 1.000 s.")
    expected = proflens.Profile(stretch_of(sampled(), Stretch(500 * MS, 1000 * MS))).to_dict()["lines"]
    assert len(expected) == 4
    for line in expected:
        expect(page.locator(f"[data-line='{line['line']}'] td").first).to_contain_text(
            units.duration(line["time_ns"])
        )
    expect(page.locator("[data-line='5'] td").first).to_have_text("")

    open_tab(page, "Calls")
    expect_cells(row(page, "smooth"), "500 ms", "100%", "500 ms")
    page.get_by_role("button", name="Whole run").click()
    expect_cells(row(page, "smooth"), "800 ms", "80.0%", "600 ms")


def test_alike_ranks_share_a_lane_and_the_odd_one_keeps_its_own():
    def rank(number):
        tables = sampled(rank=number)
        (samples,) = tables.samples
        if number == 617:
            samples = replace(samples, state=np.full_like(samples.state, STATES.index("sleep")))
        return replace(tables, samples=(samples,))

    tables = together(*map(rank, range(600, 640)))
    found = lanes.lanes(tables, lanes.column_edges(tables))
    assert [len(lane.threads) for lane in found] == [39, 1, 39, 1]
    assert [(process.rank, name) for process, name in found[1].threads] == [(617, "MainThread")]
    assert found[0].shares[:, STATES.index("native")].tolist() == approx([0.6, 0.7])


def test_calls_by_cpu_time_inverted_and_for_one_rank(show):
    page = show(together(sampled(rank=0), sampled(rank=1)), "view=calls")
    page.get_by_role("button", name="CPU time").click()
    expect(page.locator(".details")).to_contain_text("All1.80 s")
    page.get_by_role("button", name="Rank 1").click()
    expect(page.locator(".details")).to_contain_text("All900 ms")
    page.get_by_label("Inverted").check()
    expect(page.locator("tbody .branch").first).to_have_text("smooth")
    expect_cells(row(page, "smooth"), "600 ms", "66.7%")


def test_a_search_reaches_other_threads_and_folded_frames(show):
    page = show(sampled(), "view=calls")
    page.get_by_label("Search frames").fill("queue.get ")
    expect(page.get_by_role("status")).to_have_text("Found 1 frame: 1.00 s (100%)")

    inside = (
        call(3, 2, "pad", library=True, time_ns=200 * MS, self_ns=50 * MS),
        call(4, 3, "_pad_simple", library=True, time_ns=150 * MS, self_ns=150 * MS),
    )
    page = show(replace(job(), calls=(*job().calls, *inside)), "view=calls&search=simple")
    expect(page.get_by_role("status")).to_contain_text("Found 1 frame: 150 ms")
    expect(page.locator("tbody .branch")).to_have_text(["main", "smooth", "pad", "_pad_simple"])


def test_a_flat_profile_adds_up_to_the_run(show):
    nested = [
        call(n + 1, None, f"f{n}", flat=True, time_ns=(9 - 3 * n) * MS, self_ns=3 * MS) for n in range(3)
    ]
    expect(show(built(*nested), "view=calls").locator(".details")).to_contain_text("All9.00 ms")


def test_a_workers_link_opens_the_workers_figures(show):
    page = show(together(job(), sampled(role="worker")))
    page.locator(".card", has=page.locator("h2", has_text=re.compile("Hottest.*worker"))).get_by_role(
        "link", name="job.py:7"
    ).first.click()
    expect(page.locator(".listing h2")).to_contain_text("worker process")
    expect_cells(page.locator(".target"), "598 ms")


def test_the_address_keeps_every_tab_s_state(show):
    page = show(sampled(), "view=calls")
    page.get_by_label("Dark theme").click()
    page.get_by_role("button", name="feeder").click()
    open_tab(page, "Timeline")
    open_tab(page, "Calls")
    page.reload()
    expect(page.get_by_role("button", name="feeder")).to_have_attribute("aria-pressed", "true")
    expect(page.locator("html")).to_have_attribute("data-theme", "dark")
    page.locator("nav a:text-is('Source')").click()
    page.go_back()
    expect(page.locator("nav a:text-is('Source')")).to_be_focused()


def test_any_moment_of_a_default_recording_has_its_holders(show, sandbox):
    sandbox.run(
        """
        import time
        import numpy as np
        early = np.ones(2**23)
        time.sleep(0.5)
        del early
        late = np.ones(2**24)
        time.sleep(0.1)
        """
    )
    tables = proflens.load(sandbox.folder / "program.proflens")._tables
    (levels,) = tables.resident_levels
    first_hump = int(levels.at_ns[np.flatnonzero(levels.high > levels.high.max() - 66 * 2**20)[0]])
    page = show(tables, "view=memory")
    box = page.locator(".u-over").bounding_box()
    x = box["x"] + box["width"] * (first_hump + 250 * MS) / tables.processes[0].wall_ns
    page.mouse.move(x, box["y"] + 100)
    page.mouse.down()
    page.mouse.move(x + 2, box["y"] + 101)  # still a click
    page.mouse.up()
    expect(page.locator("h2", has_text="Alive at")).to_contain_text("resident")
    expect(page.locator("tbody tr").first).to_contain_text("early = np.ones")
    expect(row(page, "late = ")).to_have_count(0)


def test_a_curve_ends_with_its_process(show):
    tables = together(
        replace(timeline(), processes=job(wall_ns=600 * MS).processes), sampled(role="launcher")
    )
    (samples,) = tables.samples
    longer = replace(samples, start_ns=4 * samples.start_ns, end_ns=4 * samples.end_ns)
    page = show(replace(tables, samples=(longer,)), "view=timeline")
    box = page.locator(".u-over").bounding_box()
    for part, shown in ((0.2, "Allocated 448 MiB"), (0.9, "Allocated")):
        page.mouse.move(box["x"] + part * box["width"], box["y"] + 50)
        expect(page.locator(".chart .legend span").first).to_have_text(shown)
