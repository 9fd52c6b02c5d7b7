"""Time by whole stack, for the formats that are lists of stacks."""

import os
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from proflens.analysis.time.span_trees import with_span_trees
from proflens.analysis.time.trees import call_tree, self_times
from proflens.exporters.names import Frame, frame_of, sampled_frames, text
from proflens.exporters.totals import no_calls, rests_on_samples
from proflens.model.rows import STATES, Role
from proflens.model.samples import NativeTime, Samples, Stacks
from proflens.model.tables import Tables


class Site(NamedTuple):
    frame: Frame
    line: int | None  # the one that was running or, in a traced call, its first


class StackTime(NamedTuple):
    role: Role
    thread: str
    sites: tuple[Site, ...]  # the outermost first
    time_ns: int
    # The rest is known only from samples.
    critical_ns: int | None = None
    samples: int | None = None
    state: str | None = None
    rank: int | None = None


def stack_times(tables: Tables, format: str) -> list[StackTime]:
    """Without launchers, which only wait for the program."""
    sampled = rests_on_samples(tables)
    stacks = {stacks.process: stacks for stacks in tables.stacks}
    found = list(_of_calls(tables, sampled))
    for samples in tables.samples:
        if samples.process in sampled:
            found += _of_samples(tables, stacks[samples.process], samples)
    found = [row for row in found if row.role != "launcher" and row.time_ns]
    if not found:
        raise no_calls(format)
    return found


def _of_calls(tables: Tables, sampled: set[int]) -> Iterator[StackTime]:
    traced = tuple(call for call in with_span_trees(tables).calls if call.process not in sampled)
    nodes = call_tree(Tables(processes=tables.processes, calls=traced), timeline=False)
    paths: dict[int | None, tuple[Site, ...]] = {None: ()}
    for index, (node, self_ns) in enumerate(zip(nodes, self_times(nodes), strict=True)):
        frame = frame_of(node.call)
        paths[index] = (*paths[node.parent], Site(frame, frame.line))
        yield StackTime(node.role, text(node.call.thread), paths[index], self_ns or 0)


def _of_samples(tables: Tables, stacks: Stacks, samples: Samples) -> Iterator[StackTime]:
    process, frames = tables.process(samples.process), sampled_frames(stacks)
    paths: list[tuple[Site, ...]] = []
    for parent, function, line in zip(stacks.parent, stacks.function, stacks.line.tolist(), strict=True):
        paths.append((*(paths[parent] if parent >= 0 else ()), Site(frames[function], line or None)))
    natives = defaultdict(list)
    for row in tables.native_times:
        if row.process == process.id:
            natives[row.stack].append(row)
    for (stack, state), (time_ns, critical_ns, count) in _summed(samples).items():
        thread, sites = paths[stack][0].frame.name, paths[stack][1:]
        whole = StackTime(process.role, thread, sites, time_ns, critical_ns, count, state, process.rank)
        yield from _by_native_function(whole, natives[stack]) if state == "native" else [whole]


def _summed(samples: Samples) -> dict[tuple[int, str], list[int]]:
    sums: dict[tuple[int, str], list[int]] = defaultdict(lambda: [0, 0, 0])
    columns = samples.stack, samples.state, samples.time_ns, samples.critical_ns, samples.samples
    for stack, state, time_ns, critical_ns, count in zip(*(c.tolist() for c in columns), strict=True):
        found = sums[stack, STATES[state]]
        found[0] += time_ns
        found[1] += critical_ns
        found[2] += count
    return sums


def _by_native_function(rest: StackTime, natives: list[NativeTime]) -> Iterator[StackTime]:
    """Each compiled function becomes a leaf, and takes its share of the other figures."""
    for row in natives:
        if time_ns := min(row.time_ns, rest.time_ns):
            critical_ns, count = rest.critical_ns or 0, rest.samples or 0
            taken_ns, taken = critical_ns * time_ns // rest.time_ns, count * time_ns // rest.time_ns
            name = row.function or f"[{os.path.basename(row.library)}]"
            sites = (*rest.sites, Site(Frame(text(name), "native", text(row.library)), None))
            yield rest._replace(sites=sites, time_ns=time_ns, critical_ns=taken_ns, samples=taken)
            rest = rest._replace(
                time_ns=rest.time_ns - time_ns, critical_ns=critical_ns - taken_ns, samples=count - taken
            )
    yield rest
