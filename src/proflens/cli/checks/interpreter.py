"""What is assumed of CPython."""

import asyncio
import sys
import threading
import time
import weakref
from typing import Any

from proflens.annotations import Range
from proflens.base.measures import FREE_THREADED
from proflens.cli.checks import SIZE, Absent, call_names, check, expect, expect_rise, report_of, require_gil
from proflens.recorder import _native


def _free_threading() -> str:
    if getattr(sys, "_is_gil_enabled", bool)():
        raise Absent("the GIL is on, by PYTHON_GIL, `-X gil` or the import of an extension that needs it")

    def on_a_thread() -> None:
        def spin() -> None:
            end = time.thread_time() + 0.1
            while time.thread_time() < end:
                sum(range(100_000))

        thread = threading.Thread(target=spin)
        thread.start()
        thread.join()

    report = report_of(on_a_thread, "samples")
    rows = [row for row in report["lines"] if "sum(range(" in (row["source"] or "") and row["states"]]
    expect(rows and rows[0]["states"]["python"], "a second thread's busy line has no samples", report)
    expect_rise(lambda: bytes(SIZE), is_large=True)
    return "the GIL stays off; threads have their lines, and large objects are seen"


if FREE_THREADED:
    check("free threading")(_free_threading)


@check("lines and calls")
def _lines_and_calls() -> str:
    def count() -> None:
        for _ in range(1000):
            pass

    report = report_of(count, "time")
    lines = [row for row in report["lines"] if row["function"].endswith(".count")]
    expect([row["hits"] for row in lines] == [1001, 1000], "a loop's hits are wrong", report)
    counts = [row["count"] for row in report["calls"] if row["name"].endswith(".count")]
    expect(counts == [1], "calls are missed", report)
    return f"{_native.status()['engine']}, about {lines[1]['overhead_ns'] / 1000:.0f} ns for each line"


@check("code objects")
def _code_objects() -> str:
    freed = []

    def run_and_drop() -> None:
        names: dict[str, Any] = {}
        exec(compile("def passing(): pass\npassing()", "passing.py", "exec"), names)
        watched = weakref.ref(names.pop("passing").__code__)
        freed.append(watched() is None)

    report = report_of(run_and_drop, "time")
    expect("passing" in call_names(report, "function"), "new code is not seen", report)
    expect(freed == [True], "code that has run is kept alive")
    return "tracked in their extra slot, and not kept alive"


@check("arguments")
def _arguments() -> str:
    def drops(argument: set[int]) -> bool:
        watched = weakref.ref(argument)
        del argument
        return watched() is None

    freed = []
    report_of(lambda: freed.append(drops(set())), "time")
    expect(freed == [True], "an argument outlives its `del` while recording")
    return "freed when they are in a plain run"


@check("threads, imports")
def _threads_and_imports() -> str:
    def import_on_a_thread() -> None:
        sys.modules.pop("colorsys", None)
        thread = threading.Thread(target=lambda: __import__("colorsys"), name="helper")
        thread.start()
        thread.join()

    report = report_of(import_on_a_thread, "calls")
    threads = [row["thread"] for row in report["calls"] if row["name"] == "import colorsys"]
    expect(threads, "an import is not a node of the call tree", report)
    expect(threads == ["helper"], "a thread's name is not found", report)
    return "named in the call tree"


@check("asyncio tasks")
def _tasks() -> str:
    async def task(name: str) -> None:
        with Range(name):
            await asyncio.sleep(0)

    async def both() -> None:
        await asyncio.gather(task("first"), task("second"))

    report = report_of(lambda: asyncio.run(both()), "ranges")
    parents = [row["parent"] for row in report["calls"] if row["kind"] == "range"]
    expect(parents == [None, None], "one task's range is filed under another's", report)
    return "each has its own ranges"


@check("Python objects")
def _python_objects() -> str:
    expect_rise(lambda: [bytes(215) for _ in range(SIZE // 264)])
    return "counted one by one" if _native.status()["small_objects"] else "counted by the arena"


@check("variables")
def _variables() -> str:
    require_gil()

    def grow() -> bytes:
        table, kept = bytearray(SIZE), []
        for _ in range(20):
            kept.append(bytes(SIZE // 8))
        return bytes(table)

    for measure in ("samples", "memory"):
        report = report_of(grow, measure)
        names = [block["name"] for block in report["memory"]["cpu"]["blocks"]]
        expect("table" in names, "a block at the peak lacks its variable's name", report)
        growth = [(row["holder"], row["steps"]) for row in report["findings"] if row["kind"] == "growth"]
        expect(
            [holder for holder, _ in growth] == ["kept"], "a list that grows in a loop is not found", report
        )
        expect(growth[0][1] == 20, "the passes of a loop are counted wrongly", report)
    return "read in place, to name blocks and trace growth"
