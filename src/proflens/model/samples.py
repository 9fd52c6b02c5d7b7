"""What the sampler saw. Lines and calls are sums of these, so "what ran under this line" is a lookup."""

from dataclasses import dataclass
from typing import Literal, get_args

from proflens.model.rows import Row
from proflens.model.streams import Column, Stream

Category = Literal["thread", "user", "library", "import", "compile", "range"]
CATEGORIES: tuple[Category, ...] = get_args(Category)
ARENA_BYTES = 2**20  # a sampled recording counts Python's small objects in such steps


@dataclass(frozen=True, kw_only=True, eq=False)
class Stacks(Stream):
    """Each is its `parent` and one more frame. Its id is its position. Parents come first.

    A root stands for a thread, and bears its name. An import or a compilation is one frame, with nothing
    below it but the user's own code that it runs.
    """

    parent: Column  # -1 for a root
    function: Column  # an index into `functions`
    line: Column  # the line that was running; 0 for a thread, an import or a range
    call: Column  # the Call.id of its node, or ABSENT
    functions: tuple[tuple[Category, str, str, int], ...] = ()  # category, name, file and first line


@dataclass(frozen=True, kw_only=True, eq=False)
class Samples(Stream):
    """A row for each stack and state in each bucket of time. Old buckets merge, so their widths differ."""

    start_ns: Column
    end_ns: Column
    stack: Column
    state: Column  # an index into rows.STATES
    samples: Column
    time_ns: Column
    # The part that the run's length depends on: not parked, waiting for the GIL or for the job's own workers.
    critical_ns: Column


class NativeTime(Row, kw_only=True):
    """The part of a stack's `native` time that one compiled function took."""

    process: int
    stack: int
    library: str  # the path of the shared library
    function: str | None = None  # None where the library has no symbol
    time_ns: int
    with_gil_ns: int = 0  # the part for which it held the GIL
