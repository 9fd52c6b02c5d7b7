"""Resident memory, against the kernel's own figures."""

import mmap
import os
import re
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from programs import MIB, findings, line

import proflens
from proflens.analysis.memory.resident import histories_of
from proflens.views.memory.resident import layers

SLACK = 8 * MIB


def held():
    fields = dict(text.split(":") for text in Path("/proc/self/status").read_text().splitlines())
    return sum(int(fields[name].split()[0]) << 10 for name in ("RssAnon", "RssShmem"))


def holding(report, text, kind=None):
    number = line(report, text)["line"]
    rows = (row for row in report["resident"]["holders"] if row["line"] == number)
    return sum(row["bytes"] for row in rows if kind in (None, row["kind"]))


def near(size):
    return pytest.approx(size, abs=SLACK)


@pytest.mark.parametrize("measure", ["samples", "exact"])
def test_the_peak_is_the_kernels_and_its_holders_add_up(measure):
    with proflens.record(measure) as run:
        untouched = np.zeros(512 * MIB, np.uint8)
        filled = np.ones(64 * MIB, np.uint8)
        later = np.empty(96 * MIB, np.uint8)
        time.sleep(0.02)
        later[: 48 * MIB] = 1
        time.sleep(0.02)
        truth = held()
        del untouched, filled, later
    report = run.profile.to_dict()
    resident = report["resident"]
    assert resident["peak"] == resident["job_peak"] == pytest.approx(truth, abs=2 * MIB)
    assert resident["peak"] == resident["private"] + resident["shared"]
    assert resident["peak"] == sum(row["bytes"] for row in resident["holders"])
    assert holding(report, "np.zeros") == near(0)
    assert holding(report, "np.ones", "blocks") == near(64 * MIB)
    # The line that allocates holds a block, and the line that writes to it makes it resident.
    assert holding(report, "np.empty", "blocks") == near(48 * MIB)
    assert line(report, "later[")["resident"] == {"rise": near(48 * MIB), "net": near(48 * MIB)}
    assert line(report, "del untouched")["resident"] == {"rise": near(0), "net": near(-112 * MIB)}
    (finding,) = findings(report, "peak")
    assert (finding["bytes"], finding["line"]) == (resident["peak"], line(report, "np.ones")["line"])
    assert "takes no RAM until it is written" in finding["message"]


def test_pages_that_were_only_read_take_nothing():
    with proflens.record() as run:
        table = np.zeros(256 * MIB, np.uint8)
        time.sleep(0.02)
        assert not table[::4096].any()
        real = np.ones(64 * MIB, np.uint8)
        del real, table
    report = run.profile.to_dict()
    assert holding(report, "np.zeros") == near(0)
    assert holding(report, "np.ones") == near(64 * MIB)


def test_shared_memory_counts_and_a_mapped_file_stands_apart():
    with open(np._core._multiarray_umath.__file__, "rb") as file:
        if os.fstatvfs(file.fileno()).f_fsid == os.statvfs("/dev/shm").f_fsid:
            pytest.skip("files are in memory here")
        with proflens.record("time") as run, mmap.mmap(-1, 64 * MIB) as shared:
            mapped = mmap.mmap(file.fileno(), 0, mmap.MAP_PRIVATE | mmap.MAP_POPULATE, mmap.PROT_READ)
            time.sleep(0.02)
            np.frombuffer(shared, np.uint8).fill(1)
            time.sleep(0.02)
            truth = held()
    report = run.profile.to_dict()
    assert holding(report, "fill(1)", "shared") == near(64 * MIB)
    assert report["resident"]["peak"] == pytest.approx(truth, abs=2 * MIB)
    assert report["resident"]["mapped"] >= len(mapped)


def test_every_hump_has_its_holder():
    with proflens.record() as run:
        for _ in range(2):
            np.ones(200 * MIB, np.uint8).sum()
            time.sleep(0.05)
            np.full(160 * MIB, 1, np.uint8).sum()
            time.sleep(0.05)
    report, tables = run.profile.to_dict(), run.profile._tables
    history = histories_of(tables)[0]
    lines = [line(report, text)["line"] for text in ("np.ones", "np.full")]
    assert [history.moment(row).place[1] for row in history.humps(100 * MIB)] == 2 * lines
    stacked = layers(tables, 0)
    assert (sum(layer.bytes for layer in stacked) == history.levels.high).all()
    assert {layer.line: layer.bytes.max() for layer in stacked}[lines[1]] == near(160 * MIB)


FORKS = """
    import multiprocessing, mmap, os, time
    import numpy as np

    def work():
        inherited[: 32 << 20] = 2
        own = np.ones(40 << 20, np.uint8)
        shared[::4096].sum()
        barrier.wait()
        barrier.wait()

    def divided(pid):
        fields = dict(text.split(":") for text in open(f"/proc/{pid}/smaps_rollup").readlines()[1:])
        return sum(int(fields[name].split()[0]) << 10 for name in ("Pss_Anon", "Pss_Shmem"))

    inherited = np.ones(96 << 20, np.uint8)
    shared = np.frombuffer(mmap.mmap(-1, 64 << 20), np.uint8)
    shared.fill(1)
    context = multiprocessing.get_context("fork")
    barrier = context.Barrier(4)
    workers = [context.Process(target=work) for _ in range(3)]
    for worker in workers:
        worker.start()
    barrier.wait()
    time.sleep(1)
    print(sum(map(divided, [os.getpid(), *(worker.pid for worker in workers)])))
    barrier.wait()
"""


def test_the_job_counts_common_pages_once_and_copies_for_each(sandbox):
    sandbox.write("program.py", FORKS)
    truth = int(sandbox.proflens("run", "-q", "program.py").stdout)
    report = sandbox.report("program.proflens")
    resident = report["resident"]
    assert resident["job_peak"] == pytest.approx(truth, rel=0.08)
    copies = [row for row in resident["holders"] if row["kind"] == "copied"]
    # They are counted only now and then, so on a busy machine the last of them go to a later line.
    assert copies[0]["line"] == 5 and sum(row["bytes"] for row in copies) == near(32 * MIB)
    assert "3 workers" in findings(report, "peak")[0]["message"]
    view = sandbox.proflens("report", "program.proflens", "--view", "memory").stdout
    assert "The job peaks at" in view and len(re.findall(r"^worker pid \d+ ", view, re.MULTILINE)) == 3


def test_growth_goes_to_the_thread_that_causes_it():
    def fill(memory):
        np.frombuffer(memory, np.uint8).fill(1), time.sleep(0.1)  # so that a late sample still sees the line

    private = mmap.mmap(-1, 96 * MIB, mmap.MAP_PRIVATE)
    with proflens.record() as run, ThreadPoolExecutor(1) as pool:
        filling = pool.submit(fill, private)
        while not filling.done():
            time.sleep(0.001 + 0 * sum(range(2000)))
    report = run.profile.to_dict()
    assert holding(report, "fill(1)", "untracked") == pytest.approx(96 * MIB, abs=2 * SLACK)
