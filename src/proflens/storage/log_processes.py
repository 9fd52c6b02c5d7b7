"""What only a job's logs together can tell: each process's role and rank, and how it ended."""

import dataclasses
import signal
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from msgspec import structs

from proflens.base.metadata import Lineage, Metadata
from proflens.model.rows import Process
from proflens.model.tables import Tables
from proflens.storage.log_waits import Waits, discounted

_MOST_RANKS = 1 << 20  # a larger size is no job's
_BRIEF_NS = 100_000_000  # longer than the way from a fork to its exec
_OUTSIDE_ANY_JOB = Lineage(name="", parent=None, rank=None, forked=False)


@dataclasses.dataclass
class Logged:
    """One log. Its tables hold one process."""

    tables: Tables
    metadata: Metadata
    libraries_called: dict[str, bool]  # for each name in `wrap`
    waits: Waits | None = None  # None without samples
    steps_done: int = 0  # since the process began

    @property
    def process(self) -> Process:
        return self.tables.processes[0]

    @property
    def lineage(self) -> Lineage:
        return self.metadata.get("lineage", _OUTSIDE_ANY_JOB)

    @property
    def group(self) -> tuple[int, int] | None:
        return self.metadata.get("group")

    def change(self, **fields: Any) -> None:
        self.tables = dataclasses.replace(self.tables, processes=(structs.replace(self.process, **fields),))

    @property
    def rank_and_size(self) -> tuple[int, int] | None:
        launched = (rank := self.lineage["rank"]) and rank[1:]
        # Independent tasks of one launcher may each open a group of one.
        return launched if launched and not (self.group and self.group[1] > 1) else self.group


def signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"


def settle_ending(log: Logged, status: int | None, is_running: bool) -> None:
    """`status` is what its parent saw: an exit status, or minus a signal."""
    kind, number = log.metadata.get("ending", ("", 0))
    exited_in = log.metadata.get("exited_in")
    finished = log.process.complete
    exception, traceback = log.metadata.get("uncaught") or (None, [])
    log.change(exception=exception)
    if kind == "shutdown":
        log.change(ending=signal_name(number), complete=True)
    elif kind == "signal":
        # This is how a pool ends its workers.
        dismissed = number == signal.SIGTERM and log.process.role == "worker"
        log.change(ending=signal_name(number), complete=finished or dismissed)
    elif kind in ("exec", "outlived", "detached", "gone"):
        log.change(ending=kind, complete=True)
    elif status is not None and status < 0:
        log.change(ending=signal_name(-status))
    elif exception == "KeyboardInterrupt":
        log.change(ending="SIGINT")
    elif kind == "exit" or finished:
        # Nothing is lost at `os._exit`, but the program did not run to its end.
        cut_short = exited_in is not None and log.process.role != "worker"
        log.change(ending="exit", exit_status=number if kind else status, complete=not cut_short)
    elif status is not None:
        log.change(ending="unlogged", exit_status=status)
    elif is_running:
        log.change(ending="running")
    measured = {(line.file, line.line) for line in log.tables.lines}
    # Only a traced line is sure to have a row.
    sampled = {line.file for line in log.tables.lines if line.hits is None}
    for place in exited_in or traceback:
        if place in measured or place[0] in sampled:
            log.change(last_file=place[0], last_line=place[1])
    if exited_in and not log.process.last_file:  # no line on the stack was measured
        log.change(last_file=exited_in[-1][0], last_line=exited_in[-1][1])


def _by_name(logs: list[Logged]) -> dict[str | None, Logged]:
    return {log.lineage["name"]: log for log in logs if log.lineage["name"]}


def _ancestors(by_name: dict[str | None, Logged], log: Logged) -> Iterator[Logged]:
    for _ in by_name:  # a bound, in case of a cycle
        if log.lineage["parent"] not in by_name:
            return
        log = by_name[log.lineage["parent"]]
        yield log


def settle_waits(logs: list[Logged]) -> None:
    """Takes the time that each process waited for its busy descendants out of its work."""
    by_name = _by_name(logs)
    descendants = defaultdict(list)
    for log in logs:
        for above in _ancestors(by_name, log):
            if log.waits and log.process.started_ns and above.process.started_ns:
                descendants[id(above)].append((log.process.started_ns - above.process.started_ns, log.waits))
    for log in logs:
        if log.waits and (id(log) in descendants or log.process.role == "worker"):
            log.tables = discounted(log.tables, log.waits, descendants[id(log)])


def settle_roles(logs: list[Logged]) -> None:
    """A rank is a main process; what started ranks is a launcher; a worker has the rank that it works for."""
    by_name = _by_name(logs)
    ancestors = partial(_ancestors, by_name)

    def is_rank(log: Logged) -> bool:
        """What a member of a process group starts with its own rank in the environment is its worker."""
        own = log.rank_and_size
        return own is not None and (bool(log.group) or all(above.group != own for above in ancestors(log)))

    ranks = [log for log in logs if is_rank(log)]
    launchers = {id(above) for log in ranks for above in ancestors(log) if not above.group}
    for log in ranks:
        rank, size = log.rank_and_size or (None, None)
        log.change(role="main", rank=rank, world_size=size)
    for log in logs:
        parent = next(ancestors(log), None)
        log.change(parent_pid=parent and parent.process.pid, forked=log.lineage["forked"])
        if id(log) in launchers:
            log.change(role="launcher", rank=None)
    ranked = {id(log) for log in ranks} | launchers
    for log in logs:
        if id(log) not in ranked and log.lineage["parent"] in by_name:
            rank = next((above.process.rank for above in ancestors(log) if id(above) in ranked), None)
            log.change(role="worker", rank=rank)


def missing_ranks(logs: list[Logged]) -> list[int]:
    known = [log.rank_and_size for log in logs if log.process.role == "main" and log.rank_and_size]
    size = max((size for _, size in known if size <= _MOST_RANKS), default=0)
    return sorted(set(range(size)) - {rank for rank, _ in known})


def is_clutter(log: Logged, has_successor: Callable[[Logged], bool]) -> bool:
    """A process that only served the others, and ran none of the user's code."""
    if any(line.hits for line in log.tables.lines):
        return False
    sampled = [line for line in log.tables.lines if line.hits is None]
    if log.lineage["forked"]:
        # Its stacks have the lines that forked it, whether or not it ever returned to them.
        return log.process.ending == "exec" and sum(line.self_ns or 0 for line in sampled) < _BRIEF_NS
    if sampled:
        return False
    if "multiprocessing.forkserver import main" in (log.process.command or ""):
        return True
    # A switch that adds measures starts afresh, usually before anything has been measured.
    return not log.tables.calls and has_successor(log)
