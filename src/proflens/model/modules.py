"""Rows of what the modules of a torch model cost. Figures include children unless named `self`."""

from msgspec import field

from proflens.model.rows import Memory, Row

Shapes = tuple[tuple[int, ...], ...]


class Module(Row, kw_only=True):
    """One path of one model. In a process, parents come first."""

    process: int
    # The root's class, numbered from the second model of that class.
    model: str  #: tells the roots apart; the largest comes first
    path: str  #: as in `named_modules()`, or `<Class>` for a module that is called but not registered
    class_name: str
    compiled: bool = False  #: it is one block, whose inside is not seen
    device: str | None = None
    calls: int  #: 0 for a container, which shows the sum of its children
    forward_ns: int | None = None
    backward_ns: int | None = None  # with the recomputation of checkpoints
    forward_self_ns: int | None = None
    backward_self_ns: int | None = None
    forward_outlier_ns: int | None = None  # the longest stretch of that self time: warm-up, or a hiccup
    backward_outlier_ns: int | None = None
    #: with `evaluation_ns`, the part of `calls` and `forward_ns` with gradients off
    evaluation_calls: int | None = None
    evaluation_ns: int | None = None  # their part of `forward_ns`
    gpu_time_ns: int | None = None  # forward and backward
    parameters: int  #: tied ones count once
    #: forward, by the formulas of `torch.utils.flop_counter`, which leave out attention's fused CPU kernel. A
    #: multiply-add is 2. Null in and around a layer that has no formula.
    flops: int | None = None
    input_shapes: Shapes | None = None  #: with `output_shapes`, up to 8 tensors of the first call
    output_shapes: Shapes | None = None
    memory: dict[str, Memory] = field(default_factory=dict)  # forward
    #: like `memory`, which is the forward pass's. Its `rise`, like a container's, is that of its largest
    #: part.
    backward_memory: dict[str, Memory] = field(default_factory=dict)
    #: held for one backward pass, without parameters; it counts for the first module that saves it
    saved_bytes: int | None = None
    selected: bool = False  #: it matches the selector


class ModuleRun(Row, kw_only=True):
    """What one process's modules have in common."""

    process: int
    backward_passes: int
    outside_backward_ns: int | None = None  # of no module, such as a loss function's
    outside_saved_bytes: int | None = None
    passes: int | None = None  # calls of roots, and backward passes
    timed_passes: int | None = None  # module by module; the time of the others is split as theirs was
    averaged_passes: int | None = None  # from `profile_model`: all figures are the mean of so many passes


class ModelUse(Row, kw_only=True):
    """The calls of a model in one way: training or not, and with a graph from one line, or without one.

    All but `calls` comes from a few of them.
    """

    process: int
    model: str
    path: str
    file: str | None = None
    line: int | None = None
    backward_file: str | None = None  # where the process mostly starts its backward passes
    backward_line: int | None = None
    calls: int
    training: bool
    synchronises: bool  # it is wrapped in DDP, which all-reduces the gradients of these calls
    graph_used: bool | None = None  # by a backward pass; None if the calls make no graph
    graph_bytes: int | None = None  # that one call's graph saves
    batch: int | None = None  # the most samples in a call
    takes_slices: bool  # its inputs move through larger tensors that do not change
    dtype: str | None = None  # of most of its parameters
    dtype_is_default: bool
