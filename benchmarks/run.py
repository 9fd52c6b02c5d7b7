"""Prints the figures of docs/performance.md and their goals. Usage: python benchmarks/run.py [TOPIC ...]

A topic is a module here with a function `rows`. Each runs in a fresh process.
"""

import importlib
import multiprocessing
import platform
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from harness import Row


def topics() -> list[str]:
    return sorted(
        path.stem for path in Path(__file__).parent.glob("*.py") if "\ndef rows(" in path.read_text()
    )


def measure(topic: str) -> list[Row]:
    return importlib.import_module(topic).rows()


def main(chosen: list[str]) -> None:
    rows: list[Row] = []
    for topic in chosen or topics():
        print(f"measuring {topic}", file=sys.stderr)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            rows += process.submit(measure, topic).result()
    print(f"Python {platform.python_version()}, {platform.machine()}\n")
    print("| # | Work | proflens | Peer | Goal | Met |\n|---|---|---|---|---|---|")
    for row in sorted(rows, key=lambda row: row.target):
        met = {True: "yes", False: "**no**", None: ""}[row.met]
        print("|", " | ".join([str(row.target), row.work, row.ours, row.peer, row.goal, met]), "|")


if __name__ == "__main__":
    main(sys.argv[1:])
