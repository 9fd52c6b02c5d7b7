"""The times of a sampled call tree, fitted around those that are exact: its ranges and native calls.

Every list and dict here goes by a node's id.
"""

from collections import Counter, defaultdict
from typing import NamedTuple

from proflens.storage.log_samples import NodeSamples, apportion

_ROUNDING_NS = 1000  # by which a sum of exact times may exceed the time that holds them


class ExactTimes(NamedTuple):
    wall_ns: int
    ranges: dict[int, int]  # from start to end
    # The ranges that were seen at an await. Only samples can say for how long they ran.
    awaiting: set[int]
    native: dict[int, int]  # of the native calls that a node made


def fit(parents: list[int], sampled: NodeSamples, exact: ExactTimes) -> tuple[list[int], list[int]]:
    """For how long each node ran, and its self time.

    A node gets at least the exact time below it. Where its samples claim more than is left beside that, its
    own time and that of its callees shrink in proportion.
    """
    running = {id: time for id, time in exact.ranges.items() if id not in exact.awaiting}
    fixed = running.keys() - _overlapping(parents, running, exact.wall_ns)
    children = defaultdict(list)
    for id, parent in enumerate(parents):
        children[parent].append(id)

    floors, times = [0] * len(parents), [0] * len(parents)
    for id in range(len(parents) - 1, 0, -1):
        floors[id] = running[id] if id in fixed else floors[id] + exact.native.get(id, 0)
        times[id] = max(sampled.time_ns[id], floors[id])
        if id in exact.ranges:
            floors[id], times[id] = min(floors[id], exact.ranges[id]), min(times[id], exact.ranges[id])
        floors[parents[id]] += floors[id]

    own = [0] * len(parents)
    for id in range(1, len(parents)):
        if not parents[id]:
            continue
        below, in_native = children.get(id, []), exact.native.get(id, 0)
        free = max(running.get(id, times[id]) - in_native - sum(floors[child] for child in below), 0)
        claims = [times[child] - floors[child] for child in below]
        claims.append(max(sum(sampled.states.get(id, {}).values()) - in_native, 0))
        if sum(claims) > free:
            claims = apportion(free, claims)
            for child, claim in zip(below, claims, strict=False):
                times[child] = floors[child] + claim
        own[id] = free - sum(claims[:-1])
    return times, own


def _overlapping(parents: list[int], ranges: dict[int, int], wall_ns: int) -> set[int]:
    """The ranges that cannot all have been running, as they add up to more than the range or run around them.

    Those of greenlets are such. Their callers get only what the samples say.
    """
    around = [0] * len(parents)  # the nearest range above, or else the root
    held: Counter[int] = Counter()
    for id, parent in enumerate(parents):
        around[id] = parent if parent in ranges or not parents[parent] else around[parent]
        held[around[id]] += ranges.get(id, 0)
    return {id for id in ranges if held[around[id]] > ranges.get(around[id], wall_ns) + _ROUNDING_NS}
