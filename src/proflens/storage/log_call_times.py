"""The times of a sampled call tree, fitted around those that are exact: its ranges and native calls."""

from collections import defaultdict

from proflens.storage.log_samples import NodeSamples, apportion


def fit(
    parents: list[int], sampled: NodeSamples, exact: dict[int, int], native: dict[int, int]
) -> tuple[list[int], list[int]]:
    """The total and the self time of each node. Every argument and result goes by a node's id.

    A node gets at least the exact time below it. Where its samples claim more than is left beside that, its
    own time and that of its callees shrink in proportion.
    """
    children = defaultdict(list)
    for id, parent in enumerate(parents):
        children[parent].append(id)
    floors = [0] * len(parents)
    for id in range(len(parents) - 1, 0, -1):
        floors[id] = exact.get(id, floors[id] + native.get(id, 0))
        floors[parents[id]] += floors[id]
    times = [exact.get(id, max(pair)) for id, pair in enumerate(zip(sampled.time_ns, floors, strict=True))]

    own = [0] * len(parents)
    for id in range(1, len(parents)):
        if not parents[id]:
            continue
        below, in_native = children.get(id, []), native.get(id, 0)
        free = max(times[id] - in_native - sum(floors[child] for child in below), 0)
        claims = [times[child] - floors[child] for child in below]
        claims.append(max(sum(sampled.states.get(id, {}).values()) - in_native, 0))
        if sum(claims) > free:
            claims = apportion(free, claims)
            for child, claim in zip(below, claims, strict=False):
                times[child] = floors[child] + claim
        own[id] = free - sum(claims[:-1])
    return times, own
