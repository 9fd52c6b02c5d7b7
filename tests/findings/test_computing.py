"""Each cause of needless work, in a faulty program and its healthy near-twin."""

from programs import findings
from twins import alarms, diagnosed


def test_garbage_collection(sandbox):
    source = """
        import gc, time
        FAULTY or gc.disable()
        while time.thread_time() < (0.9 if FAULTY else 0.3):
            rows = list(map(list, zip(range(300_000))))  # CAUSE
    """
    assert "gc.disable()" in diagnosed(sandbox, "garbage_collection", source)["advice"]


def test_a_loop_that_copies_all_it_has_gathered(sandbox):
    source = """
        def progress(items):
            for item in items:
                yield item

        rows = []
        for row, _ in zip(progress(range(25_000)), range(25_000)):
            rows = rows + [row] if FAULTY else rows[-999:] + [row]  # CAUSE
    """
    finding = diagnosed(sandbox, "slowing_loop", source)
    assert "copies all of `rows`" in finding["message"]
    assert finding["loop_line"] == 6 and finding["factor"] > 2.2


def test_a_growing_history_is_a_fault_but_a_growing_task_is_not(sandbox):
    source = """
        def mean(values):
            return sum(values) / len(values)  # CAUSE

        history = [0.5]
        for n in range(1, 20_000 if FAULTY else 10_000):
            if FAULTY:
                history.append(mean(history))
            else:
                mean(range(n))
    """
    assert "goes through all of `history`" in diagnosed(sandbox, "slowing_loop", source)["message"]
    (expected,) = findings(sandbox.report("program.proflens"), "slowing_loop")
    assert "expected if later passes are given more to do" in expected["advice"]


def test_a_search_of_a_list_is_one_finding(sandbox):
    source = """
        seen = [] if FAULTY else set()
        add = seen.append if FAULTY else seen.add
        for n in range(14_000):
            if n not in seen:  # CAUSE
                add(n)
    """
    finding = diagnosed(sandbox, "list_search", source)
    assert "`seen`" in finding["message"] and "slower as the list grows" in finding["message"]
    assert finding["items"] > 1000


def test_a_loop_over_an_arrays_elements(sandbox):
    source = """
        import time
        import numpy as np
        a, out, end = np.ones(20_000), np.zeros(20_000), time.thread_time() + 0.5
        while time.thread_time() < end:
            for i in range(len(a)) if FAULTY else [slice(None)]:
                out[i] = a[i] * a.flat[0] + a[i]  # CAUSE
    """
    assert "elements of a NumPy array" in diagnosed(sandbox, "array_loop", source)["message"]


def test_pickling_that_outweighs_the_work(sandbox):
    source = """
        import multiprocessing, time

        def work(table):
            FAULTY or sum(range(1_000_000))
            return len(table)

        table = [str(n) for n in range(40_000 if FAULTY else 40)]
        with multiprocessing.get_context("fork").Pool(2) as pool:
            for _ in range(1000 if FAULTY else 3):
                pool.map(work, [table] * 8, chunksize=1)  # CAUSE
                if time.process_time() > 0.5:
                    break
    """
    finding = diagnosed(sandbox, "pickling", source)
    assert finding["time_ns"] > 2 * finding["work_ns"]


def test_a_triangle_of_loops_is_no_alarm(sandbox):
    source = """
        best, total = {}, 0
        for i in range(2000):
            for j in range(i):
                total += j
                best[i] = max(best.get(i, 0), j)
    """
    assert alarms(sandbox.run(source)) == []


def test_a_while_loop_that_begins_with_a_for_loop_runs_to_its_end(sandbox):
    """Before Python 3.12 the two begin on one line, and only the inner one has an iterator."""
    source = """
        count = 0
        while count < 300:
            for size in [1 << 20]:
                block = bytearray(size)
            count += len(bytes(1 << 20)) >> 20
    """
    assert alarms(sandbox.run(source)) == []
