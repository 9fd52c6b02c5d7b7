"""A part of a run."""

from typing import NamedTuple


class Stretch(NamedTuple):
    """Nanoseconds from the start of the run's first process. A negative start counts back from its end."""

    start_ns: int
    end_ns: int | None = None  # None for the run's end
