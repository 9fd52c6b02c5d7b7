"""Time by what the thread was doing."""

from collections.abc import Mapping

from proflens.model.rows import STATES


def scaled(states: Mapping[str, int], time_ns: int | None) -> dict[str, int] | None:
    """Every state, in the same proportions and adding up to `time_ns`; None where either is unknown.

    A merged row needs this when only some of its parts had a sample.
    """
    if not states or time_ns is None:
        return None
    whole = sum(states.values())
    found = {state: states.get(state, 0) * time_ns // (whole or 1) for state in STATES}
    found[dominant(states)] += time_ns - sum(found.values())
    return found


def dominant(states: Mapping[str, int]) -> str:
    return max(states, key=states.__getitem__)
