"""A lone recording takes short cuts through line and call events. Beside a second one it takes none."""

import gc
import random
import sys
from contextlib import nullcontext

import pytest

import proflens

clear_caches = getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache


def make(size, advance):
    advance(3)
    return bytes(size)


def count_down(depth, size, advance):
    for _ in (0, 1, 2):
        scratch = bytes(size + depth)
        advance(depth)
    return len(scratch) if depth == 0 else count_down(depth - 1, size, advance)


def program(plan, advance):
    kept, region = [None] * 4, proflens.Range("region")
    for slot, size, choice in plan:
        kept[slot] = bytes(size)
        advance(slot + 1)
        if choice == 0:
            # The range must not inherit the high that its line reached before it opened.
            len(bytes(3 * size)), region.start()
            for _ in (0, 1, 2):
                small = bytes(size // 4)
                del small
            region.stop()
        elif choice == 1:
            kept[slot] = make(size // 2, advance)
        elif choice == 2:
            count_down(2, size, advance)


def figures(measure, plan, advance, company):
    gc.collect()
    with company, proflens.record(measure, exclude=[figures]) as run:
        clear_caches()  # or a look-up could free a name that the cache of type attributes kept
        program(plan, advance)
    report = run.profile.to_dict()
    rows = [row for row in report["lines"] if not row["function"].startswith("test_")]
    nodes = [row for row in report["calls"] if not row["name"].startswith("test_")]
    if "memory" in measure:  # the start of a recording leaves a few objects, not always the same ones
        start = next(row for row in rows if "kept, region" in row["source"])["memory"]["cpu"]["peak"]
        for row in rows + nodes:
            row["memory"]["cpu"]["peak"] -= start
    lines = {row["line"]: (row["hits"], row["time_ns"], row.get("memory")) for row in rows}
    calls = [(row["name"], row["count"], row["self_ns"], row.get("memory")) for row in nodes]
    return lines, calls


@pytest.mark.parametrize("measure", ["memory", "time,memory", "time", "calls"])
@pytest.mark.parametrize("seed", range(5))
def test_short_cuts_change_no_figure(measure, seed, advance):
    draw = random.Random(seed)
    plan = [(draw.randrange(4), draw.randrange(16, 150), draw.randrange(5)) for _ in range(300)]
    figures(measure, plan, advance, nullcontext())  # fills the interpreter's caches
    alone = figures(measure, plan, advance, nullcontext())
    assert {"program", "make", "count_down", "region"} <= {name for name, *_ in alone[1]}
    lines, calls = figures(measure, plan, advance, proflens.record("ranges"))
    assert alone[0] == lines
    assert alone[1] == calls
