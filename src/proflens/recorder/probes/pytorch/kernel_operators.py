"""GPU work by name, and under the operators that launched it, as for an imported trace."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from proflens.recorder.context import Context


def chains(paths: Sequence[tuple[int, str]]) -> list[tuple[str, ...]]:
    """For each path, from 1, its operators with the innermost last. A path comes after its caller."""
    found: list[tuple[str, ...]] = [()]
    for caller, name in paths:
        found.append((*found[caller], name))
    return found


def report(context: Context, work: Iterable[tuple[str, int, tuple[str, ...]]]) -> None:
    """Each piece of work has its name, its nanoseconds, and the operators that were running at its launch."""
    counts: Counter[str] = Counter()
    times: dict[str, Counter[tuple[str, ...]]] = defaultdict(Counter)
    for name, duration, chain in work:
        counts[name] += 1
        times[name][chain] += duration
    launched: Counter[str] = Counter()
    launched_itself: Counter[str] = Counter()
    rows = []
    for name, by_chain in times.items():
        launchers: Counter[str] = Counter()
        for chain, duration in by_chain.items():
            launched.update(dict.fromkeys(chain, duration))
            launchers.update(dict.fromkeys(chain[-1:], duration))
        launched_itself.update(launchers)
        rows.append(_row(name, counts[name], by_chain.total(), launchers))
    context.add_rows("operators", rows)
    context.set_metadata(operator_gpu={name: (ns, launched_itself[name]) for name, ns in launched.items()})


def _row(name: str, count: int, time_ns: int, launchers: Counter[str]) -> dict[str, Any]:
    return {
        "name": name,
        "kind": {"Memcpy": "memcpy", "Memset": "memset"}.get(name.partition(" ")[0], "kernel"),
        "count": count,
        "time_ns": time_ns,
        "self_ns": time_ns,
        "launched_by": launchers.most_common(1)[0][0] if launchers else None,
    }
