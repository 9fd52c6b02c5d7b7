"""Plain Python of the kinds that are hardest on a profiler. Usage: python_work.py KIND

Prints the seconds that the work took, without start-up and imports.
"""

import argparse
import inspect
import json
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

if __name__ == "__main__":
    for module in _IMPORTS.get(sys.argv[1], ()):
        __import__(module)
    start = time.perf_counter()
    KINDS[sys.argv[1]]()
    print("seconds", time.perf_counter() - start)
