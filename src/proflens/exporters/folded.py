"""Folded stacks, for flamegraph.pl: on each line the frames of a stack, and its nanoseconds."""

import os
from collections import Counter
from typing import BinaryIO

from proflens.exporters.stacks import Site, stack_times
from proflens.model.tables import Tables


def write(tables: Tables, stream: BinaryIO) -> None:
    """A stack has one weight, so parked threads are left out: they would be most of the graph."""
    rows = stack_times(tables, "folded")
    weights = [row.time_ns if row.critical_ns is None else row.critical_ns for row in rows]
    if not any(weights):  # a program that hung: where it waited is all that there is to see
        weights = [row.time_ns for row in rows]
    has_roles = len({row.role for row in rows}) > 1
    sums: Counter[str] = Counter()
    for row, ns in zip(rows, weights, strict=True):
        names = [f"{row.thread} ({row.role})" if has_roles else row.thread, *map(_name, row.sites)]
        sums[";".join(name.replace(";", r"\x3b") for name in names)] += ns
    for stack, ns in sorted(sums.items()):
        if ns:
            stream.write(f"{_unambiguous(stack)} {ns}\n".encode())


def _name(site: Site) -> str:
    name, _, file, _ = site.frame
    if not file or name == f"[{os.path.basename(file)}]":
        return name
    return f"{name} ({file}:{site.line})" if site.line else f"{name} ({os.path.basename(file)})"


def _unambiguous(stack: str) -> str:
    """flamegraph.pl takes a line that ends in two numbers for a comparison of two profiles."""
    start, space, last = stack.rpartition(" ")
    return f"{start}_{last}" if space and last.replace(".", "", 1).isdigit() else stack
