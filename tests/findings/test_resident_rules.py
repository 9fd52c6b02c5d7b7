"""The job's peak, its limit, and gates, on profiles with known figures."""

import numpy as np
import pytest
from handmade import FILE, MIB, MS

from proflens.analysis.memory.job import fullest_job
from proflens.analysis.memory.resident import fullest, share_of_real_peak
from proflens.findings import ranked
from proflens.integrations import budgets
from proflens.jobs import cgroups
from proflens.model.builder import Builder
from proflens.model.resident import KINDS, ResidentHolders, ResidentLevels, Specimen
from proflens.model.rows import Peak
from proflens.model.samples import Stacks
from proflens.model.streams import ABSENT
from proflens.views import diff


def add(builder, *moments, requested=1, inherited=0, sharers=1, one_line=False, **process):
    """A moment lasts 10 ms, and gives the MiB of each kind. Each kind has a line of its own."""
    id = builder.add_process(**{"started_ns": 0, "wall_ns": 10 * MS * len(moments)} | process)
    start_ns, none = np.arange(len(moments)) * 10 * MS, np.zeros(len(moments), np.int64)
    high, shared = np.array([[sum(one.values()), one.get("shared", 0)] for one in moments]).T * MIB
    levels = {"low": high, "high": high, "last": high, "shared": shared, "own_shared": shared // sharers}
    times = {"start_ns": start_ns, "end_ns": start_ns + 10 * MS, "at_ns": start_ns}
    others = {"stack": none + ABSENT, "mapped": none, "inherited": none + inherited * MIB}
    builder.add(ResidentLevels(process=id, **times, **levels, **others))
    at_ns, kind, size = np.array(
        [
            (10 * MS * n, KINDS.index(kind), mib * MIB)
            for n, one in enumerate(moments)
            for kind, mib in one.items()
        ]
    ).T
    blocks = (kind == KINDS.index("blocks")).astype(np.int64)
    columns = {
        "at_ns": at_ns,
        "kind": kind,
        "stack": kind,
        "bytes": size,
        "blocks": blocks,
        "unsure": 0 * kind,
    }
    specimen = np.where(blocks, 0, ABSENT)
    builder.add(ResidentHolders(process=id, **columns, specimen=specimen, specimens=(Specimen(1, "grid"),)))
    each = np.arange(len(KINDS))
    frames = {
        "parent": 0 * each - 1,
        "function": 0 * each,
        "line": 1 + each * (not one_line),
        "call": 0 * each + ABSENT,
    }
    builder.add(Stacks(process=id, **frames, functions=(("user", "main", FILE, 1),)))
    builder.add(Peak(process=id, device="cpu", bytes=requested * MIB))
    return builder


def profile(*moments, **fields):
    return add(Builder(), *moments, **fields).build()


def finding(tables, kind):
    return next(found for found in ranked(tables) if found.kind == kind)


def test_a_later_page_on_top_of_kept_memory_does_not_move_the_peak():
    peak = fullest(profile({"blocks": 500}, {"free": 500, "objects": 1}))
    assert (peak.bytes, peak.at_ns, peak.of_kind("blocks")) == (501 * MIB, 0, 500 * MIB)


def test_processes_add_up_only_while_they_overlap_on_one_host():
    builder = add(Builder(), {"blocks": 100}, {"blocks": 100}, {"blocks": 100}, host="a")
    add(builder, {"blocks": 50}, host="a", role="worker")
    add(builder, {"blocks": 70}, host="a", role="worker", started_ns=15 * MS)
    add(builder, {"blocks": 160}, host="b")
    job = fullest_job(builder.build())
    assert (job.peak, job.at_ns) == (170 * MIB, 15 * MS)


def test_inherited_and_shared_pages_count_once():
    builder = add(Builder(), {"blocks": 100, "shared": 300}, sharers=3)
    for _ in range(2):
        add(builder, {"earlier": 80, "copied": 20, "shared": 300}, inherited=80, sharers=3, role="worker")
    assert fullest_job(builder.build()).peak == 440 * MIB


@pytest.mark.parametrize(("limit", "share", "alarm"), [(1000, "50%", False), (520, "96%", True)])
def test_the_peak_is_an_alarm_close_to_the_limit(limit, share, alarm):
    peak = finding(profile({"untracked": 500}, memory_limit=limit * MIB), "peak")
    assert f"reached {share} of its cgroup's limit" in peak.message and peak.alarm == alarm


def test_a_kill_by_the_kernel_is_told_with_the_limit():
    fields = {"complete": False, "ending": "SIGKILL", "oom_killed": True, "memory_limit": 512 * MIB}
    killed = finding(profile({"untracked": 500}, **fields), "killed")
    assert "killed by the kernel for lack of memory" in killed.message and "98% of" in killed.message
    assert killed.bytes == 500 * MIB


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/pod/app", {"pod/memory.max": "4096", "pod/app/memory.max": "max"}, (4096, None)),
        ("0::/pod/app", {"pod/app/memory.events": "oom 3\noom_kill 2\noom_group_kill 0"}, (None, 2)),
        ("0::/", {"memory.max": "8192\n"}, (8192, None)),
        (
            "4:memory:/docker/a:b\n0::/",  # a container sees its own folder as the top
            {
                "memory/memory.limit_in_bytes": "4096",
                "memory/memory.oom_control": "oom_kill_disable 0\noom_kill 1",
            },
            (4096, 1),
        ),
        ("4:memory:/", {"memory/memory.limit_in_bytes": "9223372036854771712"}, (None, None)),
        ("", {}, (None, None)),
    ],
)
def test_a_cgroups_limit_and_kills(sandbox, membership, files, expected):
    sandbox.write("proc/self/cgroup", membership)
    for name, text in files.items():
        sandbox.write(f"sys/fs/cgroup/{name}", text)
    assert (cgroups.memory_limit(str(sandbox.folder)), cgroups.oom_kills(str(sandbox.folder))) == expected


@pytest.mark.parametrize(
    ("before", "after", "fails"),
    [(0, 400, True), (400, 520, True), (400, 440, False), (7, 9, False), (0, 7, False)],
)
def test_a_gate_sees_untracked_memory_but_not_its_noise(before, after, fails):
    sides = (diff.Side("", [profile({"blocks": 20, "untracked": n}, requested=20)]) for n in (before, after))
    assert bool(diff.compare(*sides, {"peak": 0.01}).failed) == fails


def test_a_budget_counts_only_what_the_test_took():
    old = {"earlier": 900, "shared": 200}
    tables = profile(old, old | {"untracked": 150, "blocks": 10, "free": 80, "profiler": 30}, requested=10)
    assert budgets.excess(tables, {"peak": 160 * MIB}) == ""
    assert "150 MiB  job.py:3" in budgets.excess(tables, {"peak": 159 * MIB})


@pytest.mark.parametrize(
    ("held", "requested", "share"),
    [
        ({"blocks": 40, "objects": 40, "free": 100}, 80, 0.5),
        ({"blocks": 40, "untracked": 760}, 80, 0),  # trivial beside the real peak
        ({"blocks": 40, "untracked": 160}, 80, 0.2),
        ({"objects": 40}, 4000, 0),  # never written
    ],
)
def test_a_saving_is_weighed_against_the_resident_peak(held, requested, share):
    tables = profile(held, requested=requested)
    assert share_of_real_peak(tables, tables.peaks[0], ["grid"], 40 * MIB) == share


def test_a_name_is_given_only_the_bytes_that_it_holds():
    whole, part = (profile({"blocks": 400, "untracked": mib}, one_line=True) for mib in (1, 100))
    assert "401 MiB is `grid` from job.py:1" in finding(whole, "peak").message
    assert "500 MiB comes from job.py:1 (400 MiB of it in `grid`)" in finding(part, "peak").message
