"""What a thread was doing, in words."""

from collections.abc import Mapping

_NAMES = {
    "python": "Python",
    "gc": "GC",
    "gil": "GIL",
    "io": "I/O",
    "gpu": "GPU wait",
    "descheduled": "no core",
}
ACTIVITIES = {
    "python": "running Python",
    "native": "running native code",
    "gc": "collecting garbage",
    "gil": "waiting for the GIL",
    "lock": "waiting for a lock, a queue or a thread",
    "io": "waiting for I/O",
    "sleep": "sleeping",
    "gpu": "waiting for the GPU",
    "descheduled": "waiting for a core",
}
_NEARLY_ALL = 0.9
_WORTH_NAMING = 0.1


class Split(str):
    """Words for a table's cell. A format that can draw also has all the shares."""

    shares: dict[str, float]  # by state


def name(state: str) -> str:
    return _NAMES.get(state, state)


def split(states: Mapping[str, int], *, rough: bool = False) -> Split | None:
    """The state that has nearly all the time, or the two longest with their shares."""
    whole = sum(states.values())
    if not whole:
        return None
    shares = {state: ns / whole for state, ns in states.items() if ns}
    longest = sorted(shares, key=lambda state: -shares[state])[:2]
    if rough or shares[longest[0]] >= _NEARLY_ALL:
        found = Split(("~" if rough else "") + name(longest[0]))
    else:
        found = Split(", ".join(f"{shares[s]:.0%} {name(s)}" for s in longest if shares[s] >= _WORTH_NAMING))
    found.shares = shares
    return found
