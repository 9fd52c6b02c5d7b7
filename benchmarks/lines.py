"""The cost of importing, of timing lines and calls, and how true the shares are."""

import cProfile
import hashlib
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from harness import Row, added, beside, fastest
from line_profiler import LineProfiler

import proflens

PASSES = 50_000
_LOOP = """
    total = 0
    for step in range({passes}):
        doubled = step * 2
        total += doubled
        total ^= step
"""


def loop_after(padding: int, passes: int = PASSES) -> Callable[[], None]:
    """A function with a loop of four lines, that many lines into it."""
    namespace: dict[str, Callable[[], None]] = {}
    source = "def loop():\n" + "    pad = 0\n" * padding + _LOOP.format(passes=passes)
    exec(compile(source, f"<loop after {padding}>", "exec"), namespace)
    return namespace["loop"]


@contextmanager
def line_profiler_on(function: Callable[..., object]) -> Iterator[LineProfiler]:
    profiler = LineProfiler()
    original = function.__code__
    profiler.add_function(function)
    profiler.enable()
    try:
        yield profiler
    finally:
        profiler.disable()
        function.__code__ = original  # it puts a padded copy there


def import_cost() -> Row:
    program = """
import sys, time
before, start = set(sys.modules), time.perf_counter_ns()
from proflens import profile
def function(): pass
assert profile(function) is function
spent = time.perf_counter_ns() - start
loaded = {name.partition(".")[0] for name in set(sys.modules) - before}
print(spent, len(loaded - sys.stdlib_module_names - {"proflens"}))
"""
    runs = [subprocess.check_output([sys.executable, "-c", program]).split() for _ in range(7)]
    spent, foreign = min((int(spent), int(foreign)) for spent, foreign in runs)
    ours = f"{spent / 1e6:.1f} ms, {foreign} third-party imports"
    return Row(1, "`import proflens` and one `@profile`, off", ours, "", "10 ms", spent < 1e7 and not foreign)


def line_cost(padding: int, passes: int, work: str) -> Row:
    loop = loop_after(padding, passes)
    tools = {"ours": partial(proflens.record, "lines"), "peer": partial(line_profiler_on, loop)}
    cost = added(fastest(loop, tools, rounds=12), 4 * passes + padding)
    return beside(
        2, work, cost["ours"], "line_profiler", cost["peer"], 3.5 if sys.version_info < (3, 12) else 8
    )


def tiny(value: int) -> int:
    return value + 1


def many_tiny_calls() -> None:
    for value in range(40_000):
        tiny(value)


def two_halves(data: bytes) -> None:
    many_tiny_calls()
    hashlib.md5(data).digest()


def _plain_share(data: bytes) -> float:
    many_tiny_calls()  # so that it is specialised again
    start = time.perf_counter_ns()
    many_tiny_calls()
    middle = time.perf_counter_ns()
    hashlib.md5(data).digest()
    return 100 * (middle - start) / (time.perf_counter_ns() - start)


def share_of_first_half(how: str) -> Row:
    def best(work: Callable[[], object]) -> float:
        return fastest(work, {}, rounds=5)["plain"]

    sample = bytes(1_000_000)
    data = bytes(int(len(sample) * best(many_tiny_calls) / best(lambda: hashlib.md5(sample).digest())))
    first_line = two_halves.__code__.co_firstlineno + 1
    errors: dict[str, list[float]] = {"ours": [], "peer": []}
    for _ in range(400):
        # The machine's speed jumps, Python's more than md5's. A round counts if the truth held through it.
        before = _plain_share(data)
        rows = [row for row in _profile_of_halves(how, data)["lines"] if row["function"] == "two_halves"]
        after = _plain_share(data)
        if abs(before - after) > 2:
            continue
        truth = (before + after) / 2
        net = {row["line"]: row["time_ns"] - row["overhead_ns"] for row in rows}
        errors["ours"].append(100 * net[first_line] / sum(net.values()) - truth)
        with line_profiler_on(two_halves) as profiler:
            two_halves(data)
        times = {line: spent for rows in profiler.get_stats().timings.values() for line, _, spent in rows}
        errors["peer"].append(100 * times[first_line] / sum(times.values()) - truth)
        if len(errors["ours"]) == 61:
            break
    ours, peer = (statistics.median(errors[tool]) for tool in ("ours", "peer"))
    work = f"Error in the share of a line that makes tiny calls, under `{how}`"
    return Row(3, work, f"{ours:+.1f} points", f"line_profiler: {peer:+.1f}", "7 points", abs(ours) <= 7)


def _profile_of_halves(how: str, data: bytes) -> dict:
    if how == "record":  # the callees' lines are measured too
        with proflens.record("time") as run:
            two_halves(data)
        return run.profile.to_dict()
    proflens.profile(two_halves)
    proflens.enable("time")
    two_halves(data)
    return proflens.disable().to_dict()


def fib(n: int) -> int:
    return n if n < 2 else fib(n - 1) + fib(n - 2)


def call_cost() -> Row:
    tools = {"ours": partial(proflens.record, "calls"), "peer": cProfile.Profile}
    cost = added(fastest(lambda: fib(25), tools), 242_785)
    return beside(4, "Call tree, `fib(25)`", cost["ours"], "cProfile", cost["peer"], 3)


def rows() -> list[Row]:
    return [
        import_cost(),
        line_cost(0, PASSES, "Line time, tight loop"),
        line_cost(500, 5_000, "Line time, the same loop 500 lines into a function"),
        call_cost(),
        share_of_first_half("record"),
        share_of_first_half("@profile"),
    ]
