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


class Growth(Row, kw_only=True):
    """Memory that still rose with each pass of a loop when the loop was last seen."""

    process: int
    device: str
    signal: Literal["blocks", "resized", "small"]  # ever more blocks, one ever larger, or unlisted objects
    loop: tuple[str, int]
    loop_kind: Literal["loop", "generator", "call"]  # a call is a function that a library keeps calling
    steps: int
    bytes: int  # per step
    allocations: tuple[tuple[str, int, int], ...] = ()  # file, line and bytes per step; the largest first
    retained: tuple[str, int] | None = None
    variable: str | None = None
    holder: str | None = None  # an expression that starts with `variable`
    path: str | None = None  # from `variable` to one of the blocks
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
