"""The results of all ranks: gathered over MPI for `get()`, and through the output folder for `finalize`.

`collapse_processes` sums equal paths; off, each rank stays apart. With `node_count` above 1, ranks are summed
into that many groups.
"""

import hashlib
import itertools
import json
import os
import shutil
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec

from proflens.base.errors import ProflensError
from proflens.base.files import replace_whole
from proflens.compat.timemory._components import WALL_CLOCK, catalogue
from proflens.compat.timemory._graphs import Graphs
from proflens.compat.timemory._settings import settings
from proflens.compat.timemory._warn import warn_once
from proflens.exporters.timemory_tree import Entry
from proflens.jobs import launchers
from proflens.model.rows import Stats

Plain = dict[str, list[Any]]  # one rank's entries, by component

_PATIENCE = 5.0  # seconds that rank 0 waits for the results of the others
_START_SKEW = 2.0
_outputs = itertools.count()


def own_place() -> tuple[int, int]:
    """The rank, and how many there are. A worker inherits its rank's variables, but is no rank."""
    processes = sys.modules.get("multiprocessing.process")
    launched = launchers.rank_in(os.environ)
    return launched[1:] if launched and not (processes and processes.parent_process()) else (0, 1)


def gathered(graphs: Graphs) -> Graphs:
    """While MPI runs, every rank must call this, and rank 0 gets them all. Any other gets its own."""
    rank, size = own_place()
    if size == 1:
        return graphs
    mpi = sys.modules.get("mpi4py.MPI")
    is_running = mpi and mpi.Is_initialized() and not mpi.Is_finalized()
    everyones = mpi.COMM_WORLD.gather(_plain(graphs)) if mpi and is_running else None
    return _combined(dict(enumerate(everyones)) if everyones else {rank: _plain(graphs)}, size)


def for_output(graphs: Graphs) -> Iterator[Graphs]:
    """Yields on the rank that is to write: rank 0, and the last rank if rank 0 did not wait for it."""
    rank, size = own_place()
    identity = launchers.identity_of_rank(os.environ)
    if size == 1 or not identity or not settings.auto_output:
        yield graphs
        return
    job = hashlib.blake2b(ascii([identity.key, size, next(_outputs)]).encode(), digest_size=8).hexdigest()
    folder = os.path.join(settings.output_path, f".ranks-{job}")
    try:
        _leave(folder, str(rank), _plain(graphs))
        began = changed_at(os.path.join(folder, str(rank))) - _own_age() - _START_SKEW

        def is_there(name: int | str) -> bool:  # and not from an earlier job with the same key
            return changed_at(os.path.join(folder, str(name))) >= max(began, 1)  # a missing file reads 0

        deadline = time.monotonic() + _PATIENCE
        while rank == 0 and not all(map(is_there, range(size))) and time.monotonic() < deadline:
            time.sleep(0.02)
        if rank != 0 and not (is_there("written") and all(map(is_there, range(size)))):
            return
        while True:
            present = list(filter(is_there, range(size)))
            results = {}
            with suppress(FileNotFoundError):
                results = {other: _take(folder, other) for other in present}
            if not results:  # another rank has written them all, and taken the folder away
                return
            yield _combined(results, size)
            if len(present) == size:
                break
            _leave(folder, "written", {})
            if not all(map(is_there, range(size))):  # else the last came meanwhile
                missing = ", ".join(map(str, sorted(set(range(size)) - set(present))))
                if is_there(rank):  # else it has come and gone
                    warn_once(f"the output lacks the ranks that have not finished: {missing}")
                return
    except (OSError, ProflensError, ValueError) as error:
        warn_once(f"the ranks' results could not be joined: {error}")
        yield _combined({rank: _plain(graphs)}, size)
        return
    taken = f"{folder}-{os.urandom(4).hex()}"
    with suppress(OSError):
        os.rename(folder, taken)  # at once, so that no rank finds only some of the results
    shutil.rmtree(taken, ignore_errors=True)
    with suppress(OSError):  # without file output, it was made only for this
        os.rmdir(settings.output_path)


def changed_at(path: str) -> float:
    try:
        return os.stat(path).st_mtime
    except OSError:
        return 0.0


def _own_age() -> float:
    with open("/proc/self/stat", "rb") as status:
        started = int(status.read().rpartition(b")")[2].split()[19]) / os.sysconf("SC_CLK_TCK")
    return time.clock_gettime(time.CLOCK_BOOTTIME) - started


def _leave(folder: str, name: str, content: Plain) -> None:
    os.makedirs(folder, exist_ok=True)
    with replace_whole(os.path.join(folder, name)) as stream:
        stream.write(json.dumps(content).encode())


def _take(folder: str, rank: int) -> Plain:
    with open(os.path.join(folder, str(rank)), "rb") as file:
        return dict(json.load(file))


def _plain(graphs: Graphs) -> Plain:
    return {
        component.name: [
            (
                e.label,
                e.depth,
                e.hash,
                e.rolling_hash,
                e.thread,
                e.spread and msgspec.structs.astuple(e.spread),
            )
            for e in entries
        ]
        for component, entries in graphs.items()
    }


def _combined(by_rank: dict[int, Plain], size: int) -> Graphs:
    """Equal paths are summed within each group of ranks."""
    count = settings.node_count if settings.node_count > 1 else 1 if settings.collapse_processes else size
    groups = defaultdict(list)
    for rank in sorted(by_rank):
        groups[rank * min(count, size) // size].append(rank)
    graphs: Graphs = {}
    for name, component in catalogue().items():
        entries: list[Entry] = []
        for ranks in groups.values():
            root = Entry("", -1)
            for rank in ranks:
                _add(root, by_rank[rank].get(name, []))
            label = "" if count == 1 else f"|{ranks[0]}" + f":{ranks[-1]}" * (len(ranks) > 1)
            for entry in root.descendants(settings.max_depth):
                entry.rank, entry.rank_label = ranks[0], label
                entries.append(entry)
        if entries or name == WALL_CLOCK:
            graphs[component] = entries
    return graphs


def _add(root: Entry, rows: list[Any]) -> None:
    path = [root]
    for label, depth, own, rolling, thread, spread in rows:
        entry = path[depth].children.setdefault(own, Entry(label, depth, own, rolling, thread))
        entry.add(spread and Stats(*spread))
        path[depth + 1 :] = [entry]
