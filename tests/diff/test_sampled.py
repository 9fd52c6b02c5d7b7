"""Sampled runs against each other and against traced ones, with known figures."""

import dataclasses

import pytest
from handmade import FILE, MIB, MS, SOURCE, built, call, job, line, ram
from msgspec import structs
from sampled_job import sampled

import proflens
from proflens import ProflensError
from proflens.model import rows
from proflens.views import diff

SAMPLED = {"measures": ("ranges", "samples"), "wall_ns": 1000 * MS, "samples": 1000}


def compared(before, after, **limits):
    return diff.compare(diff.Side("old", [before]), diff.Side("new", [after]), limits)


def changes(before, after):
    return {(c.item.name, c.quantity, c.status) for c in compared(before, after).changes}


def with_peak(tables, more, small=0):
    """One large block is the whole peak, but for `small`."""
    peak = structs.replace(tables.peaks[0], bytes=2**30 + more + small)
    block = structs.replace(tables.blocks[0], bytes=2**30 + more)
    return dataclasses.replace(tables, peaks=(peak,), blocks=(block,))


def run(*found, source=SOURCE, **process):
    function = rows.Function(process=0, file=FILE, name="smooth", first_line=4, last_line=8, calls=None)
    return built(rows.Source(FILE, source), function, *found, **SAMPLED | process)


def seen(number, ms=0, **fields):
    return line(number, "smooth", 4, hits=None, time_ns=ms * MS, self_ns=ms * MS, **fields)


def test_a_sampled_run_equals_itself():
    found = compared(sampled(), sampled(), peak=0, allocated=0, time=0)
    assert ({total.outcome for total in found.totals}, found.changes, found.notices) == ({"passed"}, [], [])


@pytest.mark.parametrize("order", [1, -1])
def test_against_a_traced_run_only_the_peak_is_compared(order):
    found = compared(*[job(), sampled()][::order], peak=0)
    assert {t.quantity: t.outcome for t in found.totals if t.estimate} == {"peak": "passed"}
    assert found.changes == []
    names = "new was sampled and old" if order == 1 else "old was sampled and new"
    (notice,) = found.notices
    assert notice.startswith(f"Left out, since {names} was traced: allocated, time, the times and RAM of")
    assert "No line" not in str(list(diff.parts(found)))


def test_a_traced_baseline_still_gates_the_peak_and_refuses_other_gates():
    assert compared(job(), with_peak(sampled(), 100 * MIB), peak=0.05).failed
    for gate in ("allocated", "time"):
        with pytest.raises(ProflensError, match=f"cannot gate on {gate}: new was sampled .* same --measure"):
            compared(job(), sampled(), **{gate: 0.05})


def test_half_empty_arenas_fail_no_gate_against_a_traced_baseline():
    found = compared(job(), with_peak(sampled(), 0, small=100 * MIB), peak=0.05)
    assert found.totals[0].outcome == "cannot tell"
    assert compared(sampled(), with_peak(sampled(), 0, small=100 * MIB), peak=0.05).failed


@pytest.mark.parametrize(("refills", "outcome"), [(0, "failed"), (20, "failed"), (60, "cannot tell")])
def test_each_refill_of_the_arenas_may_differ_by_one(refills, outcome):
    def allocating(mib):
        return run(call(1, None, "main", count=None, memory=ram(mib // 2)), arena_refills=refills)

    assert compared(allocating(200), allocating(250), allocated=0.05).totals[0].outcome == outcome


def test_a_recording_counts_the_refills(sandbox):
    sandbox.run("for _ in range(5):\n    numbers = [n / 2 for n in range(400_000)]\n    del numbers")
    (process,) = proflens.load(sandbox.folder / "program.proflens")._tables.processes
    assert 4 <= process.arena_refills <= 6  # each pass but the first; start-up and exit may add their own


def test_a_folder_of_unlike_runs_is_named():
    with pytest.raises(ProflensError, match="only some runs in old were sampled"):
        diff.compare(diff.Side("old", [job(), sampled()]), diff.Side("new", [sampled()]), {"time": 0.1})


def test_an_arena_or_two_fail_no_gate_unless_bytes_were_traced():
    assert not compared(sampled(), with_peak(sampled(), 2 * MIB), peak=0).failed
    assert compared(sampled(), with_peak(sampled(), 4 * MIB), peak=0).failed
    assert compared(job(), with_peak(job(), 2 * MIB), peak=0).failed


def test_the_same_times_decide_only_with_enough_samples():
    def sides(samples):
        return [run(seen(8, ms), samples=samples) for ms in (100, 600)]

    assert changes(*sides(1000)) == {("return grid", "time", "changed")}
    assert changes(*sides(10)) == set()


def test_an_arena_that_falls_to_another_line_is_no_change():
    assert changes(run(seen(5, memory=ram(1))), run(seen(8, memory=ram(1)))) == set()


@pytest.mark.parametrize(("refills", "found"), [(0, {"allocated"}), (100, set())])
def test_a_tenth_more_bytes_is_a_change_unless_they_may_be_arenas(refills, found):
    sides = (run(seen(8, memory=ram(mib)), arena_refills=refills) for mib in (100, 110))
    assert {change[1] for change in changes(*sides)} - {"rise"} == found


def test_a_rise_counts_only_with_other_evidence():
    def rising(allocated, rise, **fields):
        return seen(8, memory={"cpu": rows.Memory(allocated * MIB, 0, 0, rise * MIB)}, **fields)

    before = run(rising(100, 10))
    assert changes(before, run(rising(100, 50))) == set()
    assert {change[1] for change in changes(before, run(rising(200, 50)))} == {"allocated", "rise"}
    edited = run(rising(100, 50, source="return grid + 0"), source=SOURCE.replace("n grid", "n grid + 0"))
    assert changes(before, edited) == {("return grid + 0", "rise", "edited")}


def test_code_without_a_sample_was_neither_added_nor_edited():
    def node(id, name):
        return call(id, None, name, count=None, time_ns=500 * MS, self_ns=500 * MS)

    before = run(seen(5, 500), node(1, "main"))
    after = run(seen(8, 500), node(1, "smooth"), node(2, "sharpen"))
    assert changes(before, after) == {
        ("padded = np.pad(grid, 1)", "time", "changed"),
        ("return grid", "time", "changed"),
        ("main", "time", "changed"),
        ("smooth", "time", "changed"),
        ("sharpen", "time", "added"),
    }
