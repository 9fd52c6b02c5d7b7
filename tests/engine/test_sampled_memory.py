"""Memory with no tracer: large blocks to the byte, and small ones to a batch or an arena."""

import ctypes
import subprocess
import threading

import numpy as np
from programs import MIB, calls, line, needs_gil
from pytest import approx

import proflens
from proflens.recorder.probes import memory_inspector

BATCH = 2 * 64 * 1024  # what one thread may have left unreported, at either end of a line


def ram(row):
    return row["memory"]["cpu"]


def near(size):
    return approx(size, abs=BATCH)


def test_large_blocks_have_their_line_call_and_expression(advance):
    def spike():
        return np.ones(16 * MIB, np.uint8).sum()

    def step():
        kept = np.ones(8 * MIB, np.uint8)
        spike()
        return kept

    with proflens.record() as run:
        result = step()
    report = run.profile.to_dict()
    figures = {text: ram(line(report, text)) for text in ("np.ones(16", "kept = ", "result = ")}
    assert [(row["rise"], row["net"]) for row in figures.values()] == [
        (near(16 * MIB), near(0)),
        (near(8 * MIB), near(8 * MIB)),
        (near(24 * MIB), near(8 * MIB)),
    ]
    assert (ram(calls(report, "step")[0])["allocated"], figures["np.ones(16"]["peak"]) == (
        near(24 * MIB),
    ) * 2
    blocks = run.profile._tables.blocks
    assert [(block.bytes, block.expression) for block in blocks[:2]] == [
        (16 * MIB, "np.ones(16 * MIB, np.uint8)"),
        (result.nbytes, "np.ones(8 * MIB, np.uint8)"),
    ]
    assert blocks[0].name == "temporary"


def test_a_block_made_under_generators_and_coroutines_counts_for_each_of_them(advance):
    def made():
        yield bytes(4 * MIB)

    def passed_on():
        try:
            raise KeyError
        except KeyError:
            yield from made()

    def collected():
        return list(passed_on())

    async def inner():
        return collected()

    async def outer(kept):
        kept += await inner()

    kept = []
    with proflens.record() as run:
        next(outer(kept).__await__(), None)
    report = run.profile.to_dict()
    texts = ("yield bytes(4", "yield from made", "list(passed_on", "return collected", "await inner")
    assert [ram(line(report, text))["net"] for text in texts] == [near(4 * MIB)] * len(texts)


def test_a_sample_or_an_allocation_elsewhere_ends_a_run_of_a_line(advance, tick):
    kept = []
    with proflens.record() as run:
        for _ in range(4):
            kept.append(bytes(MIB)), "unbroken"
        for _ in range(4):
            kept.append(bytes(MIB)), "sampled between"
            advance(1), tick()
        for _ in range(4):
            kept.append(bytes(MIB)), "allocated between"
            bytes(MIB // 2 + len(kept))
    report = run.profile.to_dict()
    found = [ram(line(report, text)) for text in ("unbroken", "sampled between", "allocated between")]
    assert [row["net"] for row in found] == [near(4 * MIB)] * 3
    assert [row["rise"] for row in found] == [near(4 * MIB), near(MIB), near(MIB)]


@needs_gil
def test_small_blocks_and_objects_count_where_they_pile_up(sandbox):
    """In a new process, since the pools that earlier tests have left free would be filled first."""
    report = sandbox.run(
        """
        blocks = [bytes(4000 + number % 2) for number in range(4000)]
        for number in range(4000):
            bytes(4000 + number % 2), "come and go"
        objects = [bytes(300 + number % 2) for number in range(100_000)]
        """
    )
    assert ram(line(report, "blocks = "))["net"] == approx(4000 * bytes(4000).__sizeof__(), rel=0.03)
    assert ram(line(report, "objects = "))["net"] == approx(100_000 * bytes(300).__sizeof__(), rel=0.1)
    assert all(abs(ram(row)["net"]) <= BATCH for row in report["lines"] if "come and go" in row["source"])


def test_a_string_that_creeps_up_allocates_only_its_growth(advance):
    def build():
        text = ""
        for _ in range(100_000):
            text += "some text of a line, forty bytes long..\n"
        return text

    with proflens.record() as run:
        text = build()
    figures = ram(calls(run.profile.to_dict(), "build")[0])
    assert (figures["net"], figures["allocated"]) == (near(len(text)), approx(len(text), rel=0.3))


def test_threads_that_end_leave_no_small_blocks_behind(advance):
    with proflens.record() as run:
        for _ in range(200):
            handed = [bytes(40_000 + len(__name__))]
            thread = threading.Thread(target=handed.clear)
            thread.start(), thread.join()
    assert run.profile._tables.peaks[0].bytes < 200 * 40_000 / 3


HELPER = """
#include <pthread.h>
#include <stdlib.h>
void* volatile kept;
static void* keep(void* size) { return kept = malloc((size_t)size); }
void keep_in_thread(size_t size) {
  pthread_t thread;
  pthread_create(&thread, 0, keep, (void*)size), pthread_join(thread, 0);
}
"""


def test_a_new_library_s_own_thread_is_charged_to_the_waiting_line(sandbox):
    sandbox.write("helper.c", HELPER)
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-pthread", "helper.c", "-o", "helper.so"], cwd=sandbox.folder, check=True
    )
    with proflens.record() as run:
        library = ctypes.CDLL(str(sandbox.folder / "helper.so"))
        library.keep_in_thread(ctypes.c_size_t(4 * MIB))
    assert ram(line(run.profile.to_dict(), "library.keep_in_thread"))["net"] == near(4 * MIB)


@needs_gil
def test_the_wait_for_a_search_is_not_the_time_of_a_line(advance, tick, monkeypatch):
    searches, kept = [], []
    monkeypatch.setattr(memory_inspector.Probe, "suspect", lambda *_: searches.append((advance(100), tick())))
    with proflens.record() as run:
        for _ in range(20):
            kept.append(bytes(MIB)), advance(5), tick()
    assert searches
    assert line(run.profile.to_dict(), "kept.append")["time_ns"] == 20 * 5
