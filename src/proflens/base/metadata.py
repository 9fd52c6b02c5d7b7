"""What the Python side of a recording puts into its log, declared once for the writer and the reader.

The recorder imports this only for mypy. Storage validates each log against it.
"""

from typing import Any, NotRequired, TypedDict

Shape = tuple[int, ...]
Stack = list[tuple[str, int]]  # file and line, the outermost first


class ProcessInfo(TypedDict):
    pid: int
    host: str
    role: str
    command: str
    python: str
    measures: list[str]
    started_ns: int
    memory_limit: NotRequired[int | None]


class Lineage(TypedDict):
    name: str
    parent: str | None
    rank: tuple[str, int, int] | None  # from its launcher: the variable, the rank, how many there are
    forked: bool


class ModuleRow(TypedDict):
    model: str
    path: str
    class_name: str
    compiled: bool
    parameters: int
    device: str | None


class ModuleDetails(TypedDict):
    """What the detailed passes found out about one node."""

    inputs: list[Shape]
    outputs: list[Shape]


class ModuleFacts(TypedDict):
    """What Python knows of the nodes, which are modules under one chain of callers each."""

    details: dict[int, ModuleDetails]
    saved: dict[int, int]  # bytes
    without_flops: list[int] | None  # None if none are counted


class ModelUse(TypedDict):
    """The fields of the model's class of that name, with a node and ids of lines for its places."""

    node: int
    line: int
    backward_line: int
    calls: int
    training: bool
    synchronises: bool
    graph_used: bool | None
    graph_bytes: int | None
    batch: int | None
    takes_slices: bool
    dtype: str | None
    dtype_is_default: bool


class Metadata(TypedDict, total=False):
    """Each field is one payload of JSON text, which replaces the one before."""

    process: ProcessInfo
    keep_private: bool
    components: list[tuple[str, str]]  # name and unit, by position
    wrap: list[str]
    without_gpu: str  # a notice, unless the log has a GPU after all
    gpu_peak_only: bool  # its allocator was read once, at the end, so no line or moment is known

    lineage: Lineage
    group: tuple[int, int]  # its rank in torch.distributed, and how many there are
    ending: tuple[str, int]  # the kind, and its status or signal; native code sets it too
    uncaught: tuple[str, Stack]  # an exception's type, and its traceback
    exited_in: Stack  # at `os._exit`

    window: tuple[int, int]  # of `--steps`, in a recording of it
    awaited_window: tuple[int, int]  # in one from before it

    module_rows: list[ModuleRow]
    module_facts: ModuleFacts
    model_uses: list[ModelUse]
    line_gpu: dict[int, int]  # nanoseconds, as are the next two
    module_gpu: dict[int, int]
    range_gpu: dict[int, int]
    operator_gpu: dict[str, tuple[int, int]]  # by name: of all that it launched, and without its callees

    # Here each entry is a payload of its own, whose key is `field/entry`.
    notices: dict[str, str]  # by topic
    rows: dict[str, list[dict[str, Any]]]  # by table of the model, whose class declares and validates them
