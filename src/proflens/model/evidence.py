"""What the recorder saw of the program's variables. The `saving` and `growth` findings come from it."""

from typing import Literal

from proflens.model.rows import Row


class Variable(Row):
    file: str
    function_line: int
    function: str
    line: int  # the one that its frame was running
    name: str
    settled: bool = True  # else that line may have assigned it already


class Owned(Row):
    """Blocks that nothing but these variables kept alive."""

    bytes: int
    variables: tuple[Variable, ...]


class High(Row, kw_only=True):
    """The highest level of a device while these blocks were owned. The rows of a device cover its whole
    run, except for times that were too low to become the peak whatever is released."""

    process: int
    device: str
    bytes: int
    file: str | None = None
    line: int | None = None
    owned: tuple[Owned, ...] = ()


class Saving(Row, kw_only=True):
    """A new line of code that would lower a device's peak. Only the whole source can prove it safe."""

    process: int
    device: str
    file: str
    side: Literal["after", "before"]
    line: int
    variables: tuple[str, ...]
    deletable: bool  # otherwise a `del` could raise, and the variables are set to None
    bytes: int
    next_file: str | None = None  # where the peak would be then
    next_line: int | None = None
    is_proven: bool = True  # else `bytes` is what is released, unless something out of sight shares it


class Growth(Row, kw_only=True):
    """Memory that still rose with each pass of a loop when the loop was last seen."""

    process: int
    device: str
    # Ever more blocks, one ever larger, unlisted objects, or resident memory that no hook has seen.
    signal: Literal["blocks", "resized", "small", "hidden"]
    loop: tuple[str, int]
    loop_kind: Literal["loop", "generator", "call"]  # a call is a function that a library keeps calling
    steps: int
    bytes: int  # per step
    allocations: tuple[tuple[str, int, int], ...] = ()  # file, line and bytes per step; the largest first
    retained: tuple[str, int] | None = None
    variable: str | None = None
    holder: str | None = None  # an expression that starts with `variable`
    path: str | None = None  # from `variable` to one of the blocks
    library: str | None = None  # the module that `variable` belongs to, if that is not the user's
    function: str | None = None  # of that module, if it is a local one
    owner: str | None = None  # its class then
    driver: str | None = None  # the library's function whose loop it is, under the line `loop`
    native: bool = False  # no Python object holds it
    bound: int | None = None  # the most items that the holder takes
    graph: bool = False  # held through an autograd graph
    view: bool = False  # held by views of a small part
    searched: int | None = None  # the number of objects after which a fruitless search stopped
    # When sampled, a loop is seen only as memory grows, and `steps` counts from the first time to the last.
    span_ns: int | None = None  # the time between those two
    steps_left: int | None = None  # that its iterator still had then, if it says
    runs: int | None = None  # how often the loop was seen to begin
    bytes_per_second: int | None = None  # if set, passes were missed, and only `steps * bytes` is right
    # What the whole source said of it, before that was trimmed: a fault, something collected on purpose, or
    # nothing to report. None while the source is whole.
    verdict: Literal["leak", "result", "none"] | None = None


class Garbage(Row, kw_only=True):
    """One line's blocks that only reference cycles kept alive, at the look that found most."""

    process: int
    device: str
    file: str | None
    line: int | None
    bytes: int
    blocks: int
    cycle: tuple[str, ...]  # the classes on one of the cycles; each refers to the next


class Pin(Row, kw_only=True):
    """A block that only views of a small part kept alive."""

    process: int
    name: str  # as among the blocks
    bytes: int
    used: int


class Holding(Row, kw_only=True):
    """A data frame or a long container, as resident memory stood highest or just after."""

    process: int
    name: str
    type: str  # such as `polars.DataFrame` or `list`
    shape: tuple[int, ...]
    bytes: int  # a container's is scaled up from a few items
    spread: int = 0  # the bytes of heap over which a container's items are scattered, roughly
    # Of a polars frame, whose blocks no hook sees: its only variable, and what nothing in sight shares.
    variable: Variable | None = None
    own_bytes: int = 0


class HeapUse(Row, kw_only=True):
    """How full the heaps of small blocks were, in bytes, as resident memory stood highest."""

    process: int
    arenas: int  # Python's
    objects: int  # alive in those
    holes: int  # free, between glibc's blocks
