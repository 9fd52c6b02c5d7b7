"""Rows of totals.

Times are integer nanoseconds and sizes are bytes. `None` means "not measured" and is never shown as 0.
Devices are `cpu`, `cuda:0`, ... A `process` field holds a `Process.id`.
Here and in the other rows, a comment that starts with `#:` describes a public key, for the JSON reference.
"""

from typing import Literal, dataclass_transform, get_args

from msgspec import Struct

Role = Literal["main", "worker", "launcher"]
ROLES: tuple[Role, ...] = get_args(Role)  # in the order of reports
CallKind = Literal["function", "range", "native"]
STATES = ("python", "native", "gc", "gil", "lock", "io", "sleep", "gpu", "descheduled")
ON_A_CORE = ("python", "native", "gc")
BLOCKED = ("lock", "io", "sleep")


@dataclass_transform(frozen_default=True)  # tells type checkers what msgspec does: subclasses stay frozen
class Row(Struct, frozen=True, gc=False):
    pass


class Process(Row, kw_only=True):
    id: int
    pid: int | None = None
    parent_pid: int | None = None  #: of the nearest recorded process above it
    forked: bool = False  #: it is a fork of that one, without an exec
    host: str | None = None
    rank: int | None = None
    world_size: int | None = None
    role: Role = "main"
    origin: str = "recording"  #: `recording`, `trace` or `snapshot`
    command: str | None = None
    python: str | None = None  #: its version
    measures: tuple[str, ...] = ()
    window: tuple[int, int] | None = None  #: the two numbers of `--steps`
    started_ns: int | None = None  #: since the Unix epoch
    clock_base_ns: int = 0  # started_ns, less this, is the start on the clock of an imported trace
    stretch_ns: tuple[int, int] | None = None  #: the part of the run that `--last` or `--between` kept
    wall_ns: int | None = None  #: how long the process was recorded
    overhead_ns: int | None = None  # the profiler's estimated part of wall_ns
    waiting_ns: int | None = None  #: the part of `wall_ns` in which it waited for other ranks
    cpu_ns: int | None = None  #: of all its threads
    cores: int | None = None  #: those that it may use
    samples: int | None = None  #: how often the sampler looked at its threads
    peak_rss: int | None = None  #: the kernel's high-water mark, which includes mapped files
    memory_limit: int | None = None  #: of its cgroup
    oom_killed: bool = False  #: it got SIGKILL, and its cgroup counted a kill for lack of memory
    # How often Python's arenas grew again after shrinking, if they were counted in place of its objects.
    arena_refills: int = 0
    #: false after a fatal signal or `os._exit` in the main program, or if its log has no end. Ctrl-C is no
    #: such signal, nor is a SIGTERM that is handled or ends a worker.
    complete: bool = True
    #: `exit`, `exec`, a signal's name, `running`, `outlived` (the recording), `unlogged` (its log's end could
    #: not be written) or `missing` (a rank without a log). Under `attach`, `detached` (it ran on) or `gone`.
    #: Null for a SIGKILL that no recorded parent saw.
    ending: str | None = None
    exit_status: int | None = None
    exception: str | None = None  #: the type of an uncaught one
    last_file: str | None = None  #: with `last_line`, where it was, unless it ran to its end
    last_line: int | None = None

    @property
    def is_running(self) -> bool:
        """When its recording was last written."""
        return self.ending in ("running", "detached")


class Memory(Row):
    """What a line, function or call did on one device, callees included."""

    allocated: int  # sum of requests
    net: int  # allocated minus freed
    peak: int  # highest live total of the process while it ran
    rise: int  # largest climb above the level at its start
    reserved_peak: int | None = None


class Resident(Row):
    """What a line did to the resident size, private plus shared, callees included."""

    net: int
    rise: int  # largest climb above the level at its start


class Source(Row):
    """A file's text as it ran. A file that was edited and run again keeps its last text here."""

    file: str
    text: str
    # The number and `trimming.shapes` of each line that was left out. In `text` it is blank, or `...`.
    omitted: tuple[tuple[int, int], ...] = ()


class Function(Row, kw_only=True):
    """A function whose lines were measured. Recursion counts once in all but `calls`."""

    process: int
    file: str
    name: str
    first_line: int
    last_line: int
    calls: int | None  #: 0 if it was already running when the recording began; null when sampled
    time_ns: int | None = None
    overhead_ns: int | None = None
    memory: dict[str, Memory] = {}


class Line(Row, kw_only=True):
    """A source line, with its comprehensions and lambdas. Callees are included; recursion counts once."""

    process: int
    file: str
    line: int
    function: str  #: with `function_line`, the `name` and `first_line` of its function
    function_line: int
    source: str | None = None  #: its text, or `...` if that is private
    hits: int | None  #: null when sampled
    samples: int | None = None  # those behind time_ns
    time_ns: int | None = None
    overhead_ns: int | None = None
    self_ns: int | None = None  # the part of time_ns outside other measured lines
    self_overhead_ns: int | None = None
    states: dict[str, int] = {}  # by STATES; they add up to self_ns. Empty without a sample of its own.
    # The next three are None without a sample of its own.
    #: its work. This, `import_ns` and `compile_ns` are separate parts of `self_ns`, net of overhead.
    work_ns: int | None = None
    import_ns: int | None = None
    compile_ns: int | None = None
    wait_ns: int | None = None  # suspended at an await; not part of time_ns
    backward_ns: int | None = None  #: the backward time of the operations that it made
    gpu_time_ns: int | None = None
    memory: dict[str, Memory] = {}
    resident: Resident | None = None  #: its `rise` and `net` of resident memory


class Stats(Row):
    """Enough to give the mean and deviation of some samples, and to pool them with others."""

    samples: int
    sum: float
    min: float
    max: float
    squares: float
    unit: str
    # Set for a rate or a level, which is averaged rather than added: `sum` and `squares` are then weighted.
    weight: float | None = None


class Call(Row, kw_only=True):
    """A node of a call tree. In a process, parents come first and siblings in order of first appearance."""

    process: int
    id: int  # unique in its process
    parent: int | None
    thread: str
    kind: CallKind  #: `function`, `range` or `native`
    name: str
    file: str | None = None
    line: int | None = None
    library: bool = False  #: neither your own code nor included
    flat: bool = False  # recorded at depth 0 whatever called it, so it may overlap its siblings
    timeline: bool = False  # its single calls are in CallEvents
    count: int | None  # a generator or coroutine counts once, however often it resumes; None when sampled
    samples: int | None = None  # those in it and its callees
    time_ns: int | None = None  # a function's running time; a range's time from start to end
    self_ns: int | None = None
    overhead_ns: int | None = None
    states: dict[str, int] = {}  # as for a line
    wait_ns: int | None = None  # suspended at an await: outside a function's time_ns, inside a range's
    laps: Stats | None = None  # of the stretches that make up time_ns: one per call or resumption
    gpu_time_ns: int | None = None
    memory: dict[str, Memory] = {}
    metrics: dict[str, Stats] = {}

    @property
    def is_import(self) -> bool:
        """The recorder makes each import one node."""
        return self.kind == "function" and self.name.startswith("import ")

    @property
    def is_compilation(self) -> bool:
        """Dynamo enters here for each frame that is new to it. The recorder makes it one node."""
        return self.name == "CatchErrorsWrapper.__call__" and "/torch/_dynamo/" in (self.file or "")


class Peak(Row, kw_only=True):
    """The highest live total of one device in one process."""

    process: int
    device: str
    bytes: int
    reserved_peak: int | None = None  #: the highest reserved total, at whatever moment
    at_ns: int | None = None
    file: str | None = None
    line: int | None = None
    operator: str | None = None
    range: str | None = None
    relative: bool = False  #: the trace has no totals, so the peak counts from the level at its start
    earlier: int | None = None  #: the part of the peak that was allocated before a trace began


class Block(Row, kw_only=True):
    """A large block that was alive at its device's peak; `file` and `line` allocated it.

    A pandas object is named as a whole. A copy inside an operator has the operator's text as its expression.
    """

    process: int
    device: str
    bytes: int
    file: str | None = None
    line: int | None = None
    #: the variable, a path such as `model.body[0].weight`, or `temporary` if one run of a line made and freed
    #: it. Null if only autograd or a library holds it.
    name: str | None = None
    expression: str | None = None  #: the source text that allocated it
    shape: tuple[int, ...] | None = None  #: with `dtype`; numpy's temporaries have neither
    dtype: str | None = None
    operator: str | None = None
    range: str | None = None


class Device(Row, kw_only=True):
    """A GPU, with its name and capacity."""

    process: int
    device: str
    name: str | None = None
    capacity: int | None = None


class AllocatorStat(Row, kw_only=True):
    """A row of `torch.cuda.memory_summary()`, read when the recording ended."""

    process: int
    device: str
    name: str  #: a key of `torch.cuda.memory_stats()`, without the pool
    current: int
    peak: int | None = None
    allocated: int | None = None
    freed: int | None = None
