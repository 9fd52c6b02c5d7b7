"""The default recording of threads that run at once."""

import ctypes
import threading

import pytest
from programs import MIB, calls, line
from sampling import states

import proflens

# Each thread stays in a function that the others do not run, and then all share one. They keep a copy of
# its bytecode each.
THREE_AT_ONCE = """
    import sys, threading, time
    def first(end):
        while time.thread_time() < end:
            for number in range(50_000): total = number * number % 7  # first
    def second(end):
        while time.thread_time() < end:
            text = [str(number) for number in range(20_000)]  # second
    def shared(which, end):
        while time.thread_time() < end:
            if which == 0:
                for number in range(50_000): total = number + 1  # way 0
            elif which == -1:
                for number in range(50_000): total = number + 4  # never
            elif which == 1:
                for number in range(50_000): total = number + 2  # way 1
            else:
                for number in range(50_000): total = number + 3  # way 2
    def work(which):
        (first, second, time.sleep)[which](0.3)
        together.wait()
        shared(which, time.thread_time() + 0.3)
    together = threading.Barrier(3)
    threads = [threading.Thread(target=work, args=[which], name=f"worker {which}") for which in range(3)]
    for thread in threads: thread.start()
    for thread in threads: thread.join()
    print(sys._is_gil_enabled())
"""
MARKS = ["# first", "# second", "# way 0", "# way 1", "# way 2"]


def run_three(sandbox, env=None):
    sandbox.write("program.py", THREE_AT_ONCE)
    result = sandbox.proflens("run", "-q", "program.py", env=env)
    return result.stdout, sandbox.report("program.proflens")


@pytest.mark.parametrize("own_bytecode", ["1", "0"])
def test_threads_that_run_at_once_have_their_own_lines(sandbox, own_bytecode):
    output, report = run_three(sandbox, {"PYTHON_TLBC": own_bytecode})
    assert output == "False\n"
    for mark in MARKS:
        seen = states(line(report, mark))
        assert seen["python"] > seen.get("lock", 0), mark
    assert not any("gil" in states(row) or "# never" in row["source"] for row in report["lines"])
    assert {row["thread"] for row in calls(report, "first")} == {"worker 0"}
    assert {row["thread"] for row in calls(report, "shared")} == {"worker 0", "worker 1", "worker 2"}


def test_a_gil_that_is_switched_on_is_seen(sandbox):
    output, report = run_three(sandbox, {"PYTHON_GIL": "1"})
    assert output == "True\n"
    assert all({"gil", "python"} <= states(line(report, mark)).keys() for mark in MARKS[2:])


def test_new_threads_whose_bytecode_lies_elsewhere(sandbox):
    report = sandbox.run("""
        import sys, threading, time
        def spin(is_odd):
            end = time.thread_time() + 0.02
            if is_odd:
                while time.thread_time() < end: sum(range(5000))  # odd
            else:
                while time.thread_time() < end: sum(range(5000))  # even
        for turn in range(20):
            thread = threading.Thread(target=spin, args=[turn % 2])
            thread.start(), thread.join()
            sys._clear_internal_caches()  # frees the copy
            filler = [bytes(size) for size in range(100, 600)]
    """)
    odd, even = (line(report, mark)["self_ns"] for mark in ("# odd", "# even"))
    assert min(odd, even) > sum(row["time_ns"] for row in calls(report, "spin")) / 8


def test_a_thread_that_a_collection_stops_waits_for_no_lock(sandbox):
    report = sandbox.run("""
        import gc, threading, time
        kept, done = [[] for _ in range(500_000)], []
        def spin():
            while not done: sum(range(1000))  # stopped
        def wait():
            never.wait()  # waits
        never = threading.Event()
        threading.Thread(target=wait, daemon=True).start()
        (thread := threading.Thread(target=spin)).start()
        end = time.thread_time() + 0.5
        while time.thread_time() < end: gc.collect()  # collects
        done.append(True), thread.join()
    """)
    stopped, waits, collects = (
        states(line(report, f"# {mark}")) for mark in ("stopped", "waits", "collects")
    )
    assert stopped["gc"] > 3 * stopped.get("lock", 0)
    assert waits["lock"] > 10 * waits.get("gc", 0)
    assert collects["gc"] > collects.get("lock", 0)


def test_short_work_of_one_among_many_idle_threads_is_seen(sandbox):
    report = sandbox.run("""
        import threading, time
        def work(wake):
            wake.wait()
            end = time.thread_time() + 0.02
            while time.thread_time() < end: sum(range(5000))  # woken
            never.wait()
        wakes, never = [threading.Event() for _ in range(200)], threading.Event()
        for wake in wakes: threading.Thread(target=work, args=[wake], daemon=True).start()
        time.sleep(1.5)
        for wake in wakes[::10]: wake.set(), time.sleep(0.05)
    """)
    assert line(report, "# woken")["self_ns"] > 0.2e9


def test_large_objects_have_their_lines_on_any_thread():
    def allocate(kept):
        kept.append(bytes(8 * MIB))  # bytes
        kept.append([None] * (MIB // 4))  # list
        bytearray(16 * MIB)  # temporary
        grown = bytearray()
        for _ in range(1024):
            grown += b"x" * 4096  # grown
        kept.append(grown)

    kept = []
    threads = [threading.Thread(target=allocate, args=[kept]) for _ in range(4)]
    with proflens.record() as run:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        kept.clear()  # cleared
    report = run.profile.to_dict()

    def memory(mark):
        return line(report, mark)["memory"]["cpu"]

    assert memory("# bytes")["net"] == pytest.approx(32 * MIB, rel=0.01)
    assert memory("# list")["net"] == pytest.approx(8 * MIB, rel=0.02)
    assert memory("# temporary")["allocated"] == pytest.approx(64 * MIB, rel=0.01)
    assert abs(memory("# temporary")["net"]) < MIB
    assert 16 * MIB <= memory("# grown")["net"] < 20 * MIB


def test_large_objects_are_seen_again_after_tracemalloc(sandbox):
    program = """
import proflens, sys, tracemalloc
def rise():
    with proflens.record() as run:
        bytes(8 << 20)
    return round(run.profile.to_dict()["memory"]["cpu"]["peak"] / 2**20)
tracemalloc.start()
seen = [rise()]
tracemalloc.stop()
seen.append(rise())
tracemalloc.start()
print(*seen, rise(), tracemalloc.get_traced_memory()[1] > 8 << 20, sys.getallocatedblocks() > 1000)
"""
    assert sandbox.python(sandbox.write("program.py", program)).stdout == "8 8 8 True True\n"


def test_small_objects_have_their_line_in_resident_memory(sandbox):
    report = sandbox.run("""
        import time
        chain = None
        for number in range(1_000_000): chain = (chain, bytes(100))  # small
        time.sleep(0.1)
    """)
    assert 150 * MIB < line(report, "# small")["resident"]["rise"] < 300 * MIB


def test_libraries_that_a_thread_loads_are_hooked(sandbox):
    try:
        ctypes.CDLL("libsqlite3.so.0")
    except OSError:
        pytest.skip("there is no SQLite to load")
    report = sandbox.run("""
        import ctypes, threading
        def work():
            sqlite = ctypes.CDLL("libsqlite3.so.0")
            sqlite.sqlite3_malloc(8 << 20)  # loaded
            import numpy
            kept.append(numpy.empty(1 << 20))  # imported
        kept = []
        (thread := threading.Thread(target=work)).start(), thread.join()
    """)
    for mark in ("# loaded", "# imported"):
        assert line(report, mark)["memory"]["cpu"]["net"] == pytest.approx(8 * MIB, rel=0.05)
