"""What the sampler saw beside stacks, which tells why a line is slow."""

from dataclasses import dataclass

from proflens.model.rows import Row
from proflens.model.streams import Column, Stream


class LoopPasses(Row, kw_only=True):
    """A `for` loop whose iterator was seen to advance. Its figures are of the part that was seen."""

    process: int
    file: str
    line: int  # one that ran inside it
    depth: int  # how many loops of the same function are around it
    passes: int
    cpu_ns: int  # of its thread
    # The CPU time of each quarter of the passes, summed over the runs that were long enough to tell.
    quarters_ns: tuple[int, int, int, int] | None = None


class Operands(Row, kw_only=True):
    """How often a running line had a value of this type in hand."""

    process: int
    file: str
    line: int
    type: str  # a built-in container, or a type of an extension module such as numpy.float64
    readings: int
    of_readings: int  # all those of the line
    lengths: tuple[int, int] | None = None  # of a list: the usual one in the first and in the last third


class EventLoopHold(Row, kw_only=True):
    """A stack that blocked an event loop, or ran late in a long callback, while other tasks waited."""

    process: int
    stack: int
    state: str
    time_ns: int
    longest_ns: int  # that one callback had taken by then
    other_tasks: int  # the most


@dataclass(frozen=True, kw_only=True, eq=False)
class CoreDemand(Stream):
    """In each stretch of time, the threads that run no Python, such as a library's pool, and the quota."""

    start_ns: Column
    end_ns: Column
    threads: Column  # those with a real part in the work
    cpu_ns: Column
    delay_ns: Column  # ready, but without a core
    periods: Column  # of the control group's quota
    throttled: Column  # those in which it ran out
    quota: float | None = None  # in cores
