"""Rows on what PyTorch and the GPU did, whether imported or recorded. Units are those of `rows`."""

from typing import Literal

from proflens.model.modules import Shapes
from proflens.model.rows import Row

OperatorKind = Literal["operator", "kernel", "memcpy", "memset", "runtime"]
IdleCause = Literal["input", "synchronising", "host", "launching", "queued", "communication"]


class Operator(Row, kw_only=True):
    """All calls of one operator, runtime function, kernel or copy."""

    process: int
    name: str
    kind: OperatorKind  #: `operator`, `runtime`, `kernel`, `memcpy` or `memset`
    count: int
    time_ns: int
    self_ns: int
    gpu_time_ns: int | None = None  # of all that it and its callees launched
    self_gpu_time_ns: int | None = None
    launched_by: str | None = None  #: for GPU work, the operator that launched most of it
    # The rest is known only in our own recordings.
    timed_count: int | None = None  #: the calls that were timed; the others are estimated
    backward_self_ns: int | None = None  #: the part of `self_ns` in backward passes
    bytes: int | None = None  #: of the tensors that it and its callees allocated
    file: str | None = None
    line: int | None = None
    #: where it spends most of its time; likewise the place, `input_shapes` and `input_dtypes`
    module: str | None = None
    input_shapes: Shapes | None = None
    input_dtypes: tuple[str, ...] | None = None


class OperatorPlace(Row, kw_only=True):
    """An operator's calls for one line and module. Those of a backward pass go to who made the operation."""

    process: int
    name: str
    file: str | None = None
    line: int | None = None
    model: str | None = None
    module: str | None = None  # its path; None outside modules
    backward: bool
    count: int
    time_ns: int
    self_ns: int
    bytes: int | None = None


class OperatorShapes(Row, kw_only=True):
    """An operator's calls with the same first few tensors."""

    process: int
    name: str
    input_shapes: Shapes
    input_dtypes: tuple[str, ...]
    count: int
    time_ns: int
    self_ns: int


class MemorySplit(Row, kw_only=True):
    """A device's bytes of `parameters`, `gradients`, `optimizer` state and `activations`."""

    process: int
    device: str
    peak: int  # as it was when the split was taken; a killed process may have gone higher
    at_peak: dict[str, int]
    maxima: dict[str, int]  # each at its own moment
    uncounted: dict[str, int] | None = None  # not in the total: mapped, or older than the recording


class Collective(Row, kw_only=True):
    process: int
    name: str  # all_reduce, broadcast, ...
    backend: str | None = None
    count: int
    bytes: int | None = None  #: of the inputs
    time_ns: int | None = None


class GpuUse(Row, kw_only=True):
    """A GPU's busy and idle time. Busy means that a kernel, copy or fill ran on at least one stream."""

    process: int
    device: str
    busy_ns: int
    idle_ns: int


class GpuInputWait(Row, kw_only=True):
    """A sample of a process's waits for a DataLoader, timed on the host and on its GPU's stream."""

    process: int
    waited_ns: int
    idle_ns: int  # the part of that in which the stream had no work


class GpuIdle(Row, kw_only=True):
    """The time that a GPU did not compute for one reason. All but `communication` is idle time."""

    process: int
    device: str
    cause: IdleCause
    time_ns: int
    window_ns: int  #: what was looked at: the steps, or else from the GPU's first work to its last
    count: int  #: of gaps
    operator: str | None = None  # with the line, where most of the time is
    file: str | None = None
    line: int | None = None
    culprit_ns: int = 0  #: the part at the `operator` and line that have most of it

    @property
    def share(self) -> float:
        return self.time_ns / max(self.window_ns, self.time_ns, 1)


class Alive(Row):
    """A block, and the line that allocated it."""

    bytes: int
    file: str | None
    line: int | None


class OutOfMemory(Row, kw_only=True):
    """A request that failed, with the allocator's totals at that moment.

    A recording keeps the last three, each with the 200 largest blocks.
    """

    process: int
    device: str
    requested: int
    live: int | None = None
    reserved: int | None = None
    free: int | None = None  #: what the driver had left
    at_ns: int | None = None
    operator: str | None = None
    file: str | None = None
    line: int | None = None
    blocks: tuple[Alive, ...] = ()  #: the largest that were alive, with their `bytes`
