"""Plain Python of the kinds that are hardest on a profiler. Usage: python_work.py KIND PIPE MODE [thread]

Two of these run at once on one core, so that both meet the same speed of the machine. They start together by
opening the named pipe, one with mode `r` and one with `w`. Each prints the seconds that its work took,
without start-up, imports and waiting for the core. `thread` adds an idle one.
"""

import argparse
import inspect
import json
import os
import random
import sys
import threading
import time
from collections.abc import Callable


def add(left: int, right: int) -> int:
    return left + right


def calls() -> None:
    total = 0
    for number in range(12_000_000):
        total = add(total, number & 7)


def objects() -> None:
    for _ in range(25):
        _rows = [(str(number), number * 0.5, [number]) for number in range(100_000)]


def buffers() -> None:
    for number in range(4_000_000):
        bytes(600 + number % 8000)


def strings() -> None:
    for _ in range(1500):
        text = ""
        for _ in range(5_000):
            text += "some text of a line, forty bytes long..\n"


def parsing() -> None:
    text = json.dumps(
        [{"id": number, "name": f"row-{number}", "tags": ["a", "b"]} for number in range(2_000)]
    )
    for _ in range(600):
        json.loads(text)


def threads() -> None:
    never = threading.Event()
    for _ in range(200):
        threading.Thread(target=never.wait, daemon=True).start()
    calls()


def symbols() -> None:
    sympy = sys.modules["sympy"]
    x = sympy.symbols("x")
    for power in range(1, 5):
        sympy.integrate(x**power * sympy.sin(x) * sympy.exp(x), x)


def lexing() -> None:
    pygments, source = sys.modules["pygments"], inspect.getsource(argparse)
    for _ in range(6):
        pygments.highlight(source, pygments.lexers.PythonLexer(), pygments.formatters.HtmlFormatter())


KINDS: dict[str, Callable[[], None]] = {
    work.__name__: work for work in (calls, objects, buffers, strings, parsing, threads, symbols, lexing)
}
_IMPORTS = {"symbols": ["sympy"], "lexing": ["pygments.lexers", "pygments.formatters"]}


def _clutter() -> list[object]:
    """Where the heap's holes lie is worth up to a tenth of these loops' time, so each run gets its own."""
    sizes = [random.randrange(2 ** random.randrange(1, 15)) for _ in range(random.randrange(2000, 4000))]
    numbers = [1000 + size for size in sizes]
    return [kept for kept in (*map(bytes, sizes), *numbers) if random.random() < 0.7]


def _clock() -> float:
    with open("/proc/thread-self/schedstat") as figures:
        return time.perf_counter() - int(figures.read().split()[1]) / 1e9


if __name__ == "__main__":
    for module in _IMPORTS.get(sys.argv[1], ()):
        __import__(module)
    if sys.argv[4:]:
        threading.Thread(target=threading.Event().wait, daemon=True).start()
    clutter = _clutter()
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])  # this thread only, so not a profiler's own
    open(sys.argv[2], sys.argv[3]).close()
    start = _clock()
    KINDS[sys.argv[1]]()
    print("seconds", _clock() - start)
