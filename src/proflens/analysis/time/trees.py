"""Call trees, merged over the processes of a role. Nothing here recurses, so a tree may be of any depth."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from operator import attrgetter

from msgspec import Struct, structs

from proflens.analysis.caching import once_per_profile
from proflens.analysis.merge import combined
from proflens.analysis.time.timeline import Event, Timeline
from proflens.model.figures import net, net_time
from proflens.model.rows import ROLES, Call, Role
from proflens.model.tables import Tables

Thread = tuple[Role, str]
OVERFLOW = "(more calls)"  # the node that takes the calls past the recorder's cap
_STAGE_SHARE = 0.05  # of the run without its imports, from which a library's inner frame is worth a row
_PASSES_ON = 0.9  # of its caller's time: such a frame only repeats the row above
_IMPORT_SHARE = 0.01
_identity = attrgetter("thread", "kind", "name", "file", "line", "flat", "timeline")


class Node(Struct, frozen=True, gc=False):
    """An item of a list in which every node is followed by its subtree."""

    parent: int | None  # an index into that list
    depth: int
    role: Role
    call: Call  # its `id` and `parent` are those of one process, and mean nothing here
    start_ns: int | None = None  # set for a single call of a timeline
    folded: int = 0  # how many nodes below were folded into this one


class _Branch(Struct, gc=False):
    role: Role
    calls: list[Call]
    parent: int | None = None
    order: tuple[int, ...] = ()
    start_ns: int | None = None
    folded: int = 0
    folded_self_ns: int = 0
    folded_states: Counter[str] | None = None


class _Forest:
    def __init__(self) -> None:
        self.branches: list[_Branch] = []
        self._by_path: dict[Hashable, int] = {}

    def add(self, branch: _Branch, *, merge: bool = True) -> int:
        if merge:
            call = branch.calls[0]
            index = self._by_path.setdefault(
                (branch.role, branch.parent, _identity(call)), len(self.branches)
            )
            if index < len(self.branches):
                self.branches[index].calls.append(call)
                return index
        self.branches.append(branch)
        return len(self.branches) - 1

    def nodes(self) -> list[Node]:
        branches = self.branches
        children: dict[int | None, list[int]] = defaultdict(list)
        for index in sorted(range(len(branches)), key=[branch.order for branch in branches].__getitem__):
            children[branches[index].parent].append(index)
        threads: dict[str, int] = {}
        for index in children[None]:
            threads.setdefault(branches[index].calls[0].thread, len(threads))
        children[None].sort(
            key=lambda n: (ROLES.index(branches[n].role), threads[branches[n].calls[0].thread])
        )
        nodes: list[Node] = []
        pending: list[tuple[int, int | None, int]] = [(index, None, 0) for index in reversed(children[None])]
        while pending:
            index, parent, depth = pending.pop()
            branch = branches[index]
            call = combined(branch.calls)
            if branch.folded_self_ns and call.self_ns is not None:
                states = dict(Counter(call.states) + (branch.folded_states or Counter()))
                call = structs.replace(call, self_ns=call.self_ns + branch.folded_self_ns, states=states)
            if index in children:
                pending += [(child, len(nodes), depth + 1) for child in reversed(children[index])]
            nodes.append(Node(parent, depth, branch.role, call, branch.start_ns, branch.folded))
        return nodes


def call_tree(tables: Tables, *, timeline: bool = True, limit: int | None = None) -> list[Node]:
    """Roles apart, then threads. With `timeline`, such nodes become one node per call, up to a `limit`."""
    by_process: dict[int, dict[int, Call]] = defaultdict(dict)
    for call in tables.calls:
        by_process[call.process][call.id] = call
    forest = _Forest()
    for process, calls in by_process.items():
        if timeline and any(call.timeline for call in calls.values()):
            found = Timeline(tables, process, calls)
            _add_timeline(forest, found, found.events(limit), tables.process(process).role, calls.values())
            continue
        placed: dict[int | None, int] = {}
        role, order = tables.process(process).role, (process,)
        for call in calls.values():
            placed[call.id] = forest.add(_Branch(role, [call], placed.get(call.parent), order))
    return forest.nodes()


@once_per_profile
def summed_tree(tables: Tables) -> Sequence[Node]:
    """A node for each path, also of a timeline's calls."""
    return call_tree(tables, timeline=False)


@once_per_profile
def summed_outline(tables: Tables) -> Sequence[Node]:
    return outline(summed_tree(tables))


def _add_timeline(
    forest: _Forest, timeline: Timeline, events: list[Event], role: Role, calls: Iterable[Call]
) -> None:
    of_node = defaultdict(list)
    for event in events:
        of_node[event.call.id].append(event)
    by_serial: dict[int, int] = {}
    placed: dict[int | None, int | None] = {}  # a node's merged branch; failing that, its last single call
    latest: dict[int | None, int] = defaultdict(int)  # the serial after which a parent's next child appeared
    for call in calls:
        process, singles = call.process, of_node[call.id]
        parent = placed[call.id] = placed.get(call.parent)
        for event in singles:
            caller = by_serial.get(event.parent, parent)
            branch = _Branch(role, [event.call], caller, (process, event.serial), event.start_ns)
            placed[call.id] = by_serial[event.serial] = forest.add(branch, merge=False)
        if singles:
            latest[call.parent] = max(latest[call.parent], singles[0].serial)
        if rest := timeline.remainder(call):
            after = events[-1].serial if call.timeline and events else latest[call.parent]
            placed[call.id] = forest.add(_Branch(role, [rest], parent, (process, after, 1)))


def folded(nodes: Sequence[Node], hidden: Callable[[Node], bool]) -> list[Node]:
    """Without the hidden nodes. Their self time and their children go to the nearest node that stays."""
    forest = _Forest()
    placed: dict[int | None, int | None] = {None: None}
    is_hidden = [hidden(node) for node in nodes]
    # Only below these can two nodes come to have one path, and looking for that is the dearest part.
    changed = {node.parent for node in itertools.compress(nodes, is_hidden)}
    for index, node in enumerate(nodes):
        parent = placed[index] = placed[node.parent]
        if may_merge := node.parent in changed:
            changed.add(index)
        if not is_hidden[index]:
            branch = _Branch(node.role, [node.call], parent, start_ns=node.start_ns)
            placed[index] = forest.add(branch, merge=may_merge and node.start_ns is None)
        elif parent is not None:
            branch = forest.branches[parent]
            branch.folded += 1
            branch.folded_self_ns += node.call.self_ns or 0
            if node.call.states:
                states = branch.folded_states = branch.folded_states or Counter()
                for state, ns in node.call.states.items():
                    states[state] += ns
    return forest.nodes()


def without_library_frames(nodes: Sequence[Node]) -> list[Node]:
    """Keeps the call into a library, and whatever of the user's it calls back."""
    return folded(nodes, lambda node: node.call.library and _is_in_library(nodes, node))


def outline(nodes: Sequence[Node]) -> list[Node]:
    """Also keeps the main stages of a long library call, or `trainer.train()` would be a single row."""
    times = [net(node.call.time_ns, node.call.overhead_ns) or 0 for node in nodes]
    wholes: dict[int, int] = {}
    first_threads: dict[Role, int] = {}
    for (role, _), members in by_thread(nodes).items():
        own = sum(times[n] for n in members if nodes[n].parent is None)
        own -= sum(times[n] for n in members if nodes[n].call.is_import and not _is_in_import(nodes, n))
        wholes |= dict.fromkeys(members, max(own, first_threads.setdefault(role, own)))
    hidden: set[int] = set()
    shown_ns = times[:]  # of each node, or else of its nearest caller that is shown
    for index, node in enumerate(nodes):
        if node.parent is None or not _is_in_library(nodes, node):
            continue
        call, whole, above = node.call, wholes[index], shown_ns[node.parent]
        if call.is_import or call.is_compilation:
            shown = times[index] >= _IMPORT_SHARE * whole
        else:
            is_stage = _STAGE_SHARE * whole <= times[index] < _PASSES_ON * above and is_public(call.name)
            shown = is_stage or not call.library
        if not shown:
            hidden.add(id(node))
            shown_ns[index] = above
    return folded(nodes, lambda node: id(node) in hidden) if hidden else list(nodes)


def _is_in_import(nodes: Sequence[Node], index: int) -> bool:
    parent = nodes[index].parent
    while parent is not None and not nodes[parent].call.is_import:
        parent = nodes[parent].parent
    return parent is not None


def _is_in_library(nodes: Sequence[Node], node: Node) -> bool:
    inside = node.parent is not None and nodes[node.parent].call.library
    return inside and node.call.kind != "range" and node.call.name != OVERFLOW


def is_public(qualified: str) -> bool:
    """Helpers and decorators' wrappers have names that mean nothing to a library's user."""
    name = qualified.rpartition(".")[2]
    return "<" not in qualified and (name.endswith("__") or not name.startswith("_"))


def by_thread(nodes: Sequence[Node]) -> dict[Thread, list[int]]:
    """The indices of each thread's nodes. A node belongs to the thread of its root."""
    threads: dict[Thread, list[int]] = defaultdict(list)
    roots = [index for index, node in enumerate(nodes) if node.parent is None]
    for root, end in itertools.pairwise([*roots, len(nodes)]):
        threads[nodes[root].role, nodes[root].call.thread] += range(root, end)
    return threads


def with_callers(nodes: Sequence[Node], wanted: Iterable[int], limit: int | None) -> set[int]:
    """The wanted nodes and all above them, taken in order until there are `limit`."""
    kept: set[int] = set()
    for first in wanted:
        if limit is not None and len(kept) >= limit:
            break
        index: int | None = first
        while index is not None and index not in kept:
            kept.add(index)
            index = nodes[index].parent
    return kept


def self_overheads(nodes: Sequence[Node]) -> list[int]:
    """The profiler's part of each node's self time."""
    return [_self_overhead(node.call, ns) for node, ns in zip(nodes, _overheads_below(nodes), strict=True)]


def _overheads_below(nodes: Sequence[Node]) -> list[int]:
    below = [0] * len(nodes)
    for node in nodes:
        if (ns := node.call.overhead_ns) and node.parent is not None:
            below[node.parent] += ns
    return below


def _self_overhead(call: Call, below_ns: int) -> int:
    ns = (call.overhead_ns or 0) - below_ns
    # A flat node's callees are not below it, so its overhead can only be shared out by time.
    return ns * (call.self_ns or 0) // call.time_ns if call.flat and call.time_ns else max(ns, 0)


def self_times(nodes: Sequence[Node]) -> list[int | None]:
    """Net of overhead, and never above the node's own net total."""
    return list(map(self_time_by_index(nodes), range(len(nodes))))


def self_time_by_index(nodes: Sequence[Node]) -> Callable[[int], int | None]:
    """For a view that shows few nodes of a large tree."""
    below = _overheads_below(nodes)

    def self_time(index: int) -> int | None:
        call = nodes[index].call
        own = net(call.self_ns, _self_overhead(call, below[index]))
        return own and min(own, net_time(call) or 0)

    return self_time


def total_times(nodes: Sequence[Node]) -> list[int | None]:
    """Net of overhead, and never below the children's: too high an estimate must not eat their time."""
    totals = [net(node.call.time_ns, node.call.overhead_ns) for node in nodes]
    below = [0] * len(nodes)
    for index in reversed(range(len(nodes))):
        if (ns := totals[index]) is not None:
            node = nodes[index]
            if below[index] > ns:
                totals[index] = ns = max(ns, min(below[index], node.call.time_ns or 0))
            if node.parent is not None:
                below[node.parent] += ns
    return totals


def time_weights(nodes: Sequence[Node]) -> list[int]:
    """Net times. Flat nodes overlap, so only their self times can stand side by side."""
    return [
        (own if node.call.flat else net_time(node.call)) or 0
        for node, own in zip(nodes, self_times(nodes), strict=True)
    ]


def side_by_side(nodes: Sequence[Node], weights: Sequence[int]) -> dict[Thread, list[tuple[int, int, int]]]:
    """Each thread's tree as a flame graph: a node's index, start and end. Parents span their children."""
    widths, inside = list(weights), [0] * len(nodes)
    for index in reversed(range(len(nodes))):
        widths[index] = max(widths[index], inside[index])
        if (parent := nodes[index].parent) is not None:
            inside[parent] += widths[index]
    threads = defaultdict(list)
    free: dict[Hashable, int] = defaultdict(int)  # where the next child of a node or thread begins
    for index, node in enumerate(nodes):
        if node.parent is None:
            thread = node.role, node.call.thread
        if widths[index]:
            above = thread if node.parent is None else node.parent
            start = free[index] = free[above]
            free[above] += widths[index]
            threads[thread].append((index, start, free[above]))
    return threads
