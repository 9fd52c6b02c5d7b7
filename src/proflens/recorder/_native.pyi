from collections.abc import Callable
from types import CodeType
from typing import Any, Self, TypedDict, TypeVar, TypeVarTuple, final

from proflens.recorder.settings import Settings

# A measured frame: its address, code, globals, and its variables with their values.
_Frame = tuple[int, CodeType, dict[str, Any], list[tuple[str, Any]]]
_Place = tuple[str, int] | tuple[None, None]
# Of a sampled loop: how often it began, the passes that it had left or -1, the nanoseconds from its first
# pass to its latest, and its passes per second if their count is not to be trusted, else 0.
_SampledLoop = tuple[int, int, int, float]
_Block = tuple[int, int, int, int, int]  # address, GPU index or -1, bytes, serial, and its line's id
_Rise = tuple[str, int, int, float]  # signal, GPU index or -1, allocating line's id, and bytes per pass

_T = TypeVar("_T")
_Arguments = TypeVarTuple("_Arguments")

@final
class Session:
    """Records from its creation on. In a forked child, every method does nothing and returns None."""

    def __new__(cls, settings: Settings, /) -> Self: ...
    def stop(self) -> None: ...
    def discard(self) -> None:
        """Frees it; from then on every method does nothing and returns None."""
    def choose(self, codes: list[CodeType], included: bool, /) -> None:
        """Overrides the rules for this code. Exclusion wins."""
    def adopt_calling_line(self) -> None:
        """Opens the line that started the recording, if it goes on."""
    def adopt_running_frames(self) -> None:
        """Begins to measure chosen code that is running already."""
    def set_metadata(self, key: str, value: str, /) -> None: ...
    def log_to(self, plan: object, /) -> None:
        """Starts the log that a `jobs.directory.LogPlan` describes."""
    def log_error(self) -> int:
        """The errno of the latest checkpoint, or 0. ECANCELED says that the job is over."""
    def finish_log(self) -> int:
        """Returns an errno, or 0."""
    def snapshot(self) -> bytearray:
        """A whole log of all that has been recorded so far."""
    def snapshot_without_texts(self) -> bytearray:
        """With only the checksums of source files, for a log that may be left beside the output."""
    def ranges_left_open(self) -> list[str]: ...
    def poll_with(self, poller: Callable[[], None] | None, /) -> None:
        """Calls it at every event of a measured line."""
    def look_with(self, probe: object, /) -> None:
        """Calls the methods of the memory inspector's probe; None ends that."""
    def finish_looks(self) -> list[tuple[int, int, _Place, list[dict[str, Any]]]]:
        """After `stop`. The highs: GPU index or -1, level, line, and the blocks that were owned."""
    def watch_lines(self, on: bool, /) -> bool: ...
    def running_frames(self) -> list[_Frame]:
        """Of the thread that waits for the probe, the outermost first."""
    def globals_of_other_threads(self) -> list[dict[str, Any]]:
        """Of the innermost frame of each thread but the probe's and the one that waits for it."""
    def sole_variables(self) -> list[tuple[int, dict[str, Any]]]:
        """Those of `running_frames` that are their value's only reference: its id, and a `Variable`."""
    def weigh(self, container: object, items: list[Any], others: list[Any], /) -> tuple[int, list[Any]]:
        """The bytes that `items` lead to and `others` do not, and the tensors and native objects there."""
    def start_object_samples(self) -> bool: ...
    def pause_object_samples(self) -> None: ...
    def take_object_samples(self) -> list[tuple[int, int]]:
        """A line's id, and the bytes of its small objects that are left."""
    def frame_variable(self, address: int, code: CodeType, name: str, /) -> Any:
        """None if it is unbound, or that frame is not running."""
    def blocks_born_after(self, serial: int, line: int, most: int, /) -> list[_Block]:
        """A line's live blocks, the newest first; for line 0, the large ones that have no name."""
    def name_blocks(self, rows: list[tuple[int, str, str, tuple[int, ...]]], /) -> None:
        """Address, name, dtype and shape. An empty dtype leaves the last two as they are."""
    def is_public_key(self, key: object, /) -> bool:
        """Whether this key of a dictionary is written in the user's source."""
    def loop_verdict(
        self, loop: int, /
    ) -> tuple[_Place, bool, int, int, list[_Rise], _SampledLoop | None, str]:
        """Its head, whether it is a function, its passes, and the serial where judging began.

        The last is the library's function whose loop it is, or "".
        """
    def place_of_line(self, line: int, /) -> _Place: ...
    def report_gpu(self, index: int, change: int, allocated: int, reserved: int, churn: int, /) -> None:
        """`churn` is what was also allocated and freed again, at unknown levels."""

@final
class Attachment:
    """The recording of another process, which has a Python of this minor version."""

    def __new__(
        cls, pid: int, random_bytes: int, find_symbol: Callable[[str], int], native_calls: bytes, /
    ) -> Self:
        """`random_bytes` is its AT_RANDOM, and `native_calls` are the opcodes that may call compiled code.

        Raises ValueError if its interpreter has not started, or is laid out otherwise than ours.
        """
    def read_path(self, module: str, name: str, /) -> str:
        """A global of one of its modules, or an empty text. Only before `start`."""
    def start(self, settings: Settings, /) -> None: ...
    def stop(self) -> None: ...
    def has_stopped(self) -> bool:
        """It stops by itself when the process exits or execs."""
    def reads_states(self) -> bool: ...
    def set_metadata(self, key: str, value: str, /) -> None: ...
    def snapshot(self) -> bytearray: ...

@final
class Adapter:
    """How another tool's API steers one session. Where that does nothing, so does this."""

    def __new__(cls, session: Session, /) -> Self: ...
    def follow(
        self, calls: bool, c_calls: bool, flat: bool, timeline: bool, metrics: int, wrapped: int, /
    ) -> tuple[int, int]:
        """Changes what is recorded. Returns the id of the newest node and the serial of the newest event."""
    def open_range(self, name: str, metrics: int, /) -> int:
        """A range in this session only, with just these built-in metrics. `close_range` takes the result."""
    def close_range(self, identity: int, /) -> None: ...
    @staticmethod
    def start_stopwatch(metrics: int, /) -> Callable[[], list[tuple[str, float, float]]]:
        """Needs no session. The result gives each metric's name, value and weight (0 where values add up)."""
    @staticmethod
    def count_children(on: bool, /) -> None:
        """Whether the metrics from getrusage describe waited-for child processes."""

_OperatorSpans = tuple[int, int, bytes, list[tuple[int, str]]]

@final
class TorchWatch:
    """Follows torch for one session, which has at most one. A node is a module under one chain of callers.

    The listener's methods run unrecorded, with torch.compile paused by `set_eval_frame`:

    - `find_row(caller's row, module)` gives its row and whether it hides its inside, or None to ignore it.
    - `root_begins(node, inputs, module)` and `backward_begins()` give 0 to ignore, 1 to measure, and 2 for a
      detailed pass. `root_ends(node, output)` and `backward_ends()` follow unless ignored, even on errors.
    - `inspect_inputs(node, inputs, module)` and `inspect_output(node, output)` surround each call in it.
    - `inspect_graph([(autograd node, node that made it)])`.
    - After `time_gpu`: `moved(thread, node or -1)` and `range_changed(identity, call's id, opens)`.
    """

    def __new__(cls, session: Session, listener: object, set_eval_frame: object, /) -> Self: ...
    def follow_modules(
        self, outer_call: object, inner_call: object, engine: object, is_paced: bool, /
    ) -> bool:
        """False if autograd's count of operations cannot be read."""
    def follow_operators(self, timing: int, /) -> None:
        """Only after `try_operators` has found no fault."""
    def take_operator_spans(self) -> tuple[list[_OperatorSpans], bool]:
        """As for lines, with paths in their place; and each thread's paths, as a caller and a name."""
    def products(self) -> tuple[list[int | None], bool]:
        """Each node's own FLOPs, and whether a thread outside modules multiplied while one ran."""
    def time_gpu(self) -> None: ...
    def announce_next_fetch(self) -> None:
        """The listener's `fetch_begins()` comes before a loader is next asked for a batch."""

    def keep_line_spans(self, limit: int, shortest_ns: int, /) -> None: ...
    def take_line_spans(self) -> tuple[list[tuple[int, int, bytes]], bool]:
        """Each thread's system id, POSIX id and spans; and whether the limit was reached."""
    def parents(self) -> list[int]:
        """Of each node."""
    def troubles(self) -> tuple[str | None, int]:
        """The type of the listener's first error, and how many operations had outlived their marks."""
    def thread_number(self) -> int: ...
    def running_line(self) -> int:
        """The id of this thread's innermost measured line, or 0."""
    def row_of(self, node: int, /) -> int: ...
    def run_untracked(self, function: Callable[..., object], argument: object = ..., /) -> None:
        """Runs it as the listener's methods are run."""
    def follow_steps(
        self, starts: tuple[object, ...], advance: object, savers: tuple[tuple[str, str], ...], /
    ) -> None:
        """Times the phases of steps, given a loader's functions and those that save checkpoints.

        The listener then gets `batch_size(iterator, batch)`, `optimizer_stepped(optimizer)` and
        `step_ended(steps so far, sign, the optimizer's id or 0)`.
        """
    def ignore_steps(self) -> None: ...
    def await_loop(self) -> None:
        """Calls `loop_begins()` once, before the next phase."""
    def go_on_from(self, steps: int, sign: int, optimizer: int, /) -> None:
        """This thread's loop is in mid-run, as `step_ended` described it."""
    def follow_compiler(self, compile: object, /) -> None:
        """Calls `compile_begins(frame)` and `compile_ends()` around this method."""
    def set_compiling(self, compiling: bool, /) -> None: ...
    def elapsed_ns(self) -> int:
        """Since the recording began."""
    @staticmethod
    def optimizer_begins() -> None: ...
    @staticmethod
    def optimizer_ends(optimizer: object, /) -> None: ...
    def label_blocks(self, addresses: list[int], use: int, /) -> tuple[int, list[int]]:
        """How many had no such label yet, and the addresses that the tracker does not list."""
    def memory_splits(self) -> list[tuple[int, int, tuple[int, ...], int]]:
        """For each device: its card or -1, its peak, its bytes then by use, and the most activations."""
    def stop(self) -> None:
        """Must come before the session's `discard`."""
    @staticmethod
    def wrap_backward(function: object, /) -> object: ...
    @staticmethod
    def try_operators(
        copy: Callable[[], object], target: int, source: int, keys: int, python_key: int, /
    ) -> str | None:
        """Calls `copy`, and returns what is not as native/hooks/torch_operators.h expects."""

class Range:
    """A named part of the program. Its count and time are exact, also when the rest is sampled.

    ```python
    import json
    from proflens import Range

    with Range("load"):  # or start() and stop()
        ...

    @Range()  # a function, generator, coroutine or class
    def step(batch): ...

    encoder = Range("json", methods="encode")(json.JSONEncoder())
    ```

    - `name`: by default that of the function or class. Objects and blocks are numbered, as in `Linear_2`.
    - `methods`: those to annotate. The default fits the target: a module's `forward`, an optimizer's `step`,
      a dataset's fetches, and both passes of an `autograd.Function`. Others get `forward`, `__call__`,
      `__next__` and `__getitem__`; a class with none of these gets its public methods.
    - `append_method_name`: names each range `name.method`, which is the default for several methods
    - `recursive`: also annotates a list's items, a chain's `transforms` and a module's children
    - `metrics`: more components, for this range alone

    An object is changed in place, and a function is not, so use the value that comes back. Inside
    `torch.compile` a range breaks no graph, but records nothing, so write `Range("net")(torch.compile(net))`.
    Ranges and marks also go to an attached NVTX tool, such as Nsight, even when proflens is not recording.
    """

    def __init__(
        self,
        name: str | None = None,
        methods: str | tuple[str, ...] | list[str] | None = None,
        append_method_name: bool | None = None,
        recursive: bool = False,
        *,
        metrics: Any = (),
    ) -> None: ...
    @property
    def name(self) -> str | None: ...
    @property
    def _settings(self) -> tuple[Any, ...] | None: ...
    def start(self) -> None: ...
    def stop(self) -> None: ...
    def __enter__(self) -> None: ...
    def __exit__(self, *exception: object) -> None: ...
    def __call__(self, obj: _T) -> _T: ...
    def _fresh(self, *ignored: object) -> Self:
        """A copy that is not open."""
    def _resumed(self) -> Self:
        """A copy that adds time, but no count."""

class _Status(TypedDict):
    engine: str
    clock: str
    ns_per_tick: float
    small_objects: bool  # whether Python's small objects are counted one by one
    malloc_slots: int
    cpu_tensor_slots: int
    tensor_shape_slots: int
    gpu_allocator_slots: int
    gpu_allocator_events: int
    deep_stacks: int
    foreign_hooks: int
    refused_resizes: int
    sessions: int
    sampler_reads: bool  # whether the system lets it copy this process's memory
    sampler_thread: bool
    thread_states: bool
    native_frames: bool

def status() -> _Status: ...
def mark(name: str, /) -> None: ...
def set_range_listener(listener: Callable[[int, str, bool], None] | None, /) -> None:
    """It gets the identity and name of every Range, and whether it opens, with or without a session."""

def list_metrics() -> list[tuple[str, str, str, bool]]:
    """Name, unit, description and whether it can be read here. The position is the bit in a set."""

def set_custom_metric_reader(reader: Callable[[int], float] | None, /) -> None: ...
def call_unrecorded(function: Callable[[*_Arguments], _T], /, *arguments: *_Arguments) -> _T:
    """No session sees its lines, calls or allocations, and its time counts as overhead."""

def call_recorded(function: Callable[[*_Arguments], _T], /, *arguments: *_Arguments) -> _T: ...
def is_users_module(name: str, file: str, /) -> bool:
    """By the rules of any running session."""

def instances_of(kind: type[_T], /) -> list[_T]:
    """Among the objects that the garbage collector tracks. No other thread runs meanwhile."""

def gpu_is_capturing() -> bool:
    """Whether any thread is capturing a CUDA graph."""

def own_cupti_buffers(on: bool, /) -> None:
    """While on, the buffers that Kineto gives to CUPTI are not counted as the program's."""

def wait_for_gpus(devices: list[int], seconds: float, /) -> bool:
    """Whether all their streams have finished in time."""

def let_forks_exit() -> None:
    """Once Kineto has started: a forked child would hang in its destructor."""

def keep_for_ever(value: object, /) -> None:
    """It is not destroyed even when the interpreter ends."""

def hook_wrappers(family: int, /) -> int:
    """Patches its functions, in libraries loaded later too. Returns how many slots that has taken so far."""

def mpi_is_unknown() -> bool:
    """Whether an MPI library is loaded whose ABI is not known, so that its calls have no bytes."""

def run_collective(
    describe: Callable[..., Any], launch: Callable[..., _T], below: Any, keys: Any, /, *rest: object
) -> _T:
    """Calls both with `below & keys` and the rest.

    `describe` runs unseen. It returns a name and bytes (negative if unknown), or None to record nothing.
    """

def ticks() -> int: ...
def monotonic() -> float:
    """This and the next are as in `time`, whose functions the program may have replaced with mocks."""

def time_ns() -> int: ...
def payload_address(value: object, /) -> int:
    """Where a string, a buffer or a built-in container keeps its contents, or 0."""

def read_word(address: int, /) -> int: ...
def set_tensor_layout(fields: tuple[Any, ...] | None, /) -> None:
    """Those of a TensorLayout. Without one, no tensor is read in place."""

def examine_tensors(tensors: list[Any], /) -> tuple[int, str, list[int], bool]:
    """The first one's block, dtype and shape, and whether the list is all that keeps the block alive."""

def all_frames() -> list[_Frame]:
    """Of every other thread, a library's too."""

def measure_containers() -> bytes: ...
def slice_of(sequence: list[Any] | tuple[Any, ...], start: int, stop: int, /) -> list[Any]:
    """With None for each item that C code has yet to fill in, on which Python's own slicing would crash."""

def grown_containers(measured: bytes, /) -> list[tuple[Any, int]]:
    """The few that have gained most items since then."""

def trace_back(objects: list[Any], blocks: list[int], /) -> tuple[list[Any], tuple[set[int], list[type]]]:
    """What refers to these, up to variables and classes; the blocks that are garbage; and a cycle of that."""

def are_sole_users(views: list[Any], /) -> bool:
    """Whether nothing but these arrays or tensors keeps their block alive."""

def exported_buffers(stream: object, /) -> list[int]:
    """The addresses in a capsule of Arrow's C stream interface."""

def heap_use() -> tuple[int, int, int]:
    """The bytes of Python's arenas, of the objects in them, and of the holes in glibc's heap."""

def arrow_blocks(value: object, /) -> list[int] | tuple[()]: ...
def hook_arrow_pools() -> bool: ...
def set_arrow_layout(batch_cache: int, /) -> None: ...
def examine_data_frame(alone: list[Any], batch_cache: int, /) -> dict[int, bool]:
    """The blocks of the one frame or table in the list, and whether the list is all that keeps each alive."""

def use_manual_clock(on: bool, /) -> None: ...
def advance_clock(nanoseconds: int, /) -> None: ...
def tick(state: int = 0, /) -> None:
    """Takes one sample now, as nothing else does under the manual clock. `state` is the calling thread's."""

def watch_endings(
    at_exit: Callable[[int], None], at_job_over: Callable[[], None], kills: str, starts: str, /
) -> None:
    """Calls `at_exit(status)` at `os._exit`, and `at_job_over` in the main thread soon after a job ends.

    A signal that is about to end the process first has the logs written. native/hooks/children.h describes
    `kills` and `starts`.
    """

def when_file_changes(path: str, exists: bool, callback: Callable[[], None], /) -> None:
    """Calls it once, on the main thread, when the file has come or gone. It replaces any earlier wish."""

def checkpoint_soon() -> None:
    """For tests: brings the next checkpoint forward, as a sharp growth of memory does."""

def before_fork() -> None: ...
def after_fork_in_parent() -> None: ...
def after_fork_in_child() -> None: ...
