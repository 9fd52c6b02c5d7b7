"""What a thread was doing, in words."""

from collections.abc import Mapping

_NAMES = {"python": "Python", "gc": "GC", "gil": "GIL", "io": "I/O", "gpu": "GPU wait"}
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


def split(states: Mapping[str, int], *, rough: bool = False) -> str | None:
    """The state that has nearly all the time, or the two longest with their shares."""
    whole = sum(states.values())
    if not whole:
        return None
    shares = [(_NAMES.get(state, state), ns / whole) for state, ns in states.items()]
    shares.sort(key=lambda pair: -pair[1])
    if rough or shares[0][1] >= _NEARLY_ALL:
        return ("~" if rough else "") + shares[0][0]
    return " ".join(f"{share:.0%} {name}" for name, share in shares[:2] if share >= _WORTH_NAMING)
