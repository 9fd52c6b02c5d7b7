"""From a file, through the command, to the page, whose figures must be those of the JSON report."""

import json
import pickle
import re
import shutil

import pytest
from browsing import expect, expect_cells, long_test, needs_browser, open_tab, row
from handmade import FILE, MIB, MS, built, line
from programs import TRACES, needs_shared
from tracing import annotation, launch, memory, span, text_of

import proflens
from proflens.analysis.time.ranks import ranks_of
from proflens.cli import main
from proflens.model import rows
from proflens.wording import units

pytestmark = needs_browser


@pytest.fixture
def opened(show, capsys):
    """The page of a file or folder, and its JSON report."""

    def opened(path, address=""):
        outputs = []
        for format in ("html", "json"):
            assert main(["report", str(path), "--format", format]) == 0
            outputs.append(capsys.readouterr().out)
        assert len(outputs[0]) < 1.5e6
        return show(outputs[0], address), json.loads(outputs[1])

    return opened


def shares_in(table):
    return [float(text.rstrip("%")) for text in table.locator("td:nth-child(2)").all_text_contents()]


@needs_shared
def test_a_real_snapshot(opened):
    page, expected = opened(TRACES / "training_snapshot.pickle.gz")
    (peak,) = expected["memory"].values()
    assert peak["peak"] == 7_013_335_044
    page.get_by_role("link", name="Show in Memory").first.click()
    expect(page.locator(".peak")).to_contain_text("Peak 6.53 GiB")
    assert sum(shares_in(page.locator("h3:has-text('Alive at the peak') + .table"))) == pytest.approx(
        100, abs=1
    )

    page.evaluate("at => location.hash = `view=memory&at=${at}`", peak["at_ns"] // 2)
    curve = proflens.load(TRACES / "training_snapshot.pickle.gz")._tables.memory_events[0]
    level = curve.allocated[curve.time_ns <= peak["at_ns"] // 2][-1]
    expect(page.locator("h2", has_text=re.compile("Alive at \\d"))).to_contain_text(
        f"{units.size(level)} in all"
    )


def test_two_gpus_each_have_their_curve_and_their_blocks(opened, tmp_path):
    events = [span("aten::mm", 100, 100), memory(110, 3 * MIB, 0xA, 3 * MIB, reserved=8 * MIB)]
    events += [span("aten::copy_", 300, 100), memory(310, 5 * MIB, 0xA, 7 * MIB, reserved=8 * MIB, device=1)]
    events += [span("aten::zero_", 500, 100), memory(510, -5 * MIB, 0xA, 2 * MIB, reserved=8 * MIB, device=1)]
    (tmp_path / "two.json").write_text(text_of(events))
    page, expected = opened(tmp_path / "two.json", "view=memory")
    for device, size, operator in (("cuda:0", 3, "aten::mm"), ("cuda:1", 7, "aten::copy_")):
        assert expected["memory"][device]["peak"] == size * MIB
        page.get_by_role("button", name=device).click()
        expect(page.locator(".peak")).to_have_text(f"Peak {size}.00 MiB {operator}")
        expect(page.locator("h3:has-text('Alive at the peak') + .table")).to_contain_text(operator)

    box = page.locator(".u-over").bounding_box()
    page.mouse.click(box["x"] + 0.1 * box["width"], box["y"] + 100)  # 2 MiB were alive before the first event
    expect(page.locator("main")).to_contain_text("what was alive then is not known")
    page.mouse.click(box["x"] + 0.6 * box["width"], box["y"] + 100)
    expect_cells(row(page, "earlier blocks"), "2.00 MiB")


def test_a_refused_request_is_on_the_memory_tab(opened, tmp_path):
    def entry(action, at, size, number, **more):
        frames = [{"filename": "/home/me/train.py", "line": number, "name": "step"}]
        return {"action": action, "time_us": 1000 + at, "size": size * MIB, "frames": frames, **more}

    kept = entry("alloc", 1, 600, 10, addr=0)
    block = kept | {"address": 0, "requested_size": 600 * MIB, "state": "active_allocated"}
    segment = {"address": 0, "total_size": 600 * MIB, "blocks": [block]}
    history = [
        entry("segment_alloc", 0, 600, 10, addr=0),
        kept,
        entry("oom", 9, 900, 12, device_free=50 * MIB),
    ]
    (tmp_path / "oom.pickle").write_bytes(pickle.dumps({"segments": [segment], "device_traces": [history]}))
    page, expected = opened(tmp_path / "oom.pickle", "view=memory")
    assert [failure["requested"] for failure in expected["out_of_memory"]] == [900 * MIB]
    card = page.locator(".card").first
    expect(card).to_contain_text(
        "A request for 900 MiB on cuda:0 failed (step, train.py:12), with 600 MiB allocated"
    )
    expect_cells(row(page, "train.py:10"), "600 MiB", "100%")
    expect(page.locator(".chart .failure")).to_have_count(1)


def test_the_peaks_table_ends_with_the_rest(opened, tmp_path):
    events = [span("aten::mm", 0, 5), memory(1, 50 * MIB, 1, 50 * MIB, reserved=None)]
    for n in range(1, 101):
        total = 50 * MIB + n * MIB // 2
        events += [span(f"aten::op{n}", 10 * n, 5), memory(10 * n + 1, MIB // 2, n + 1, total, reserved=None)]
    (tmp_path / "many.json").write_text(text_of(events))
    page, _ = opened(tmp_path / "many.json", "view=memory")
    expect_cells(row(page, "all the rest"), "50.0 MiB", "50.0%")


@needs_shared
@long_test
def test_a_warning_about_totals_stands_beside_them(opened):
    page, expected = opened(TRACES / "mosaic_synthetic_snapshot.pickle", "view=memory")
    assert any("totals may be off" in notice for notice in expected["notices"])
    expect(page.locator("main")).to_contain_text("totals may be off")


@needs_shared
def test_nccl_traces_of_two_ranks(opened, tmp_path):
    (tmp_path / "job").mkdir()
    for path in TRACES.glob("nccl128_rank*"):
        shutil.copy(path, tmp_path / "job")
    page, expected = opened(tmp_path / "job", "view=ranks")
    ranks = ranks_of(proflens.load(tmp_path / "job")._tables)
    assert [rank.rank for rank in ranks] == [0, 1]
    expect(page.locator(".rank-rows small")).to_have_text(
        [
            f"{units.duration(rank.working_ns)} working, {units.duration(rank.waiting_ns)} waiting"
            for rank in ranks
        ]
    )
    expect(page.locator("h2", has_text="A step takes")).to_be_visible()
    collectives = page.locator(".card", has=page.locator("h2", has_text="Communication"))
    assert expected["communication"]
    for found in expected["communication"]:
        time = units.duration(found["time_ns"])
        expect_cells(row(collectives, time), time, str(found["count"]), str(found["rank"]), found["name"])
    open_tab(page, "Calls")
    page.get_by_role("button", name="Rank 1").click()
    expect(page.locator(".flames g").first).to_be_visible()


@long_test
def test_the_straggler_among_hundreds_of_ranks(opened, tmp_path):
    (tmp_path / "job").mkdir()
    for rank in range(200):
        work, events = 80_000 if rank == 137 else 20_000, []
        for step in range(4):
            at = 100_000 * step
            events += [annotation(f"ProfilerStep#{step}", at, 100_000), span("aten::mm", at, work)]
            events += launch(
                "ncclKernel_AllReduce_RING_LL_Sum_float", at + work, at + work, 99_000 - work, step + 1
            )
        header = {"distributedInfo": {"backend": "nccl", "rank": rank, "world_size": 200}}
        (tmp_path / "job" / f"{rank}.json").write_text(text_of(events, **header))
    page, expected = opened(tmp_path / "job")
    (finding,) = (found for found in expected["findings"] if found["kind"] == "straggler")
    assert finding["rank"] == 137
    page.get_by_role("link", name="Show in Ranks").click()
    expect(page.locator(".message p").first).to_have_text(finding["message"].replace("`", ""))
    expect(page.locator(".legend")).to_contain_text("Rank 137 works most: 324 ms working, 76.0 ms waiting")
    expect(page.locator("h2", has_text="A step takes")).to_contain_text("100 ms")
    open_tab(page, "Calls")
    page.get_by_label("Rank").select_option(label="Rank 137")
    expect_cells(row(page, "aten::mm"), "320 ms")


def test_a_diff_has_its_base_the_old_text_and_every_row(show, tmp_path, capsys):
    for name, factor in (("before", 1), ("after", 3)):
        texts = [f"a{n} = make({n}, size={factor if n == 0 else 'size'})" for n in range(40)]
        memories = [{"cpu": rows.Memory(*[(factor * (50 - n) * MIB)] * 4)} for n in range(40)]
        lines = (
            line(n + 1, "<module>", 1, source=texts[n], time_ns=MS, memory=memories[n]) for n in range(40)
        )
        peak = rows.Peak(process=0, device="cpu", bytes=factor * 2**30)
        proflens.Profile(built(rows.Source(FILE, "\n".join(texts)), *lines, peak)).save(tmp_path / name)
    main(["diff", str(tmp_path / "before"), str(tmp_path / "after"), "--format=html"])
    page = show(capsys.readouterr().out)
    expect_cells(row(page, "peak"), "1.00 GiB", "3.00 GiB", "+200.0%", "1.00 GiB")
    expect_cells(row(page, "a0 = "), "a0 = make(0, size=3)", "a0 = make(0, size=1)")
    page.get_by_role("button", name="Show more").click()
    expect(row(page, "a39 = ")).to_be_visible()
