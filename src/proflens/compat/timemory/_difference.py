"""`diff_output`: this run's figures less those of an earlier run's JSON file."""

import json
import math
import os
from collections.abc import Iterable, Iterator

from proflens.base.errors import ProflensError, cause_of
from proflens.compat.timemory._components import Component
from proflens.compat.timemory._settings import settings
from proflens.exporters.timemory_tree import Entry
from proflens.model.rows import Stats

_Path = tuple[tuple[str, int], ...]  # prefixes from the root, each numbered among its namesakes


def difference(component: Component, entries: list[Entry]) -> list[Entry] | None:
    """None without an earlier file. An entry that one run lacks counts as 0 there, and its label says so."""
    prefix = settings.input_prefix or settings.output_prefix
    path = os.path.join(settings.input_path or settings.output_path, f"{prefix}{component.label}.json")
    if not os.path.exists(path):
        return None
    earlier = _read(path, component)
    paths = _paths((entry.depth, entry.prefix) for entry in entries)
    current = dict(zip(paths, entries, strict=True))
    top = Entry("", -1)
    found: dict[_Path, Entry] = {(): top}
    for key in dict.fromkeys([*current, *earlier]):
        now, (laps, total) = current.get(key), earlier.get(key, (0, 0.0))
        if now:
            label, laps, total = now.label + " (added)" * (key not in earlier), now.laps, now.total - total
        else:
            label, total = key[-1][0].partition(">>> ")[2].lstrip().removeprefix("|_") + " (removed)", -total
        entry = found[key] = found[key[:-1]].child(label, now.thread if now else None, key[-1][1] or None)
        weight = 1.0 if now and now.spread and now.spread.weight else None
        entry.add(Stats(max(laps, 1), total, math.nan, math.nan, math.nan, "", weight))
    return list(top.descendants(len(found)))


def _read(path: str, component: Component) -> dict[_Path, tuple[int, float]]:
    try:
        with open(path, "rb") as file:
            graph = json.load(file)["timemory"][component.key]["ranks"][0]["graph"]
        paths = _paths((int(row["depth"]), str(row["prefix"])) for row in graph)
        figures = [(int(row["entry"]["laps"]), float(row["entry"]["accum"])) for row in graph]
        return dict(zip(paths, figures, strict=True))
    except OSError as error:
        raise ProflensError(f"no difference from {path}: {cause_of(error)}") from None
    except (ArithmeticError, LookupError, RecursionError, TypeError, ValueError):
        raise ProflensError(f"no difference from {path}: it is not a JSON file of {component.name}") from None


def _paths(rows: Iterable[tuple[int, str]]) -> Iterator[_Path]:
    path: _Path = ()
    seen: dict[tuple[_Path, str], int] = {}
    for depth, prefix in rows:
        key = path[:depth], prefix
        seen[key] = seen.get(key, -1) + 1
        yield (path := (*path[:depth], (prefix, seen[key])))
