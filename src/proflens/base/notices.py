"""Every notice: what was dropped, repaired, estimated or not seen, and what the user can do about it.

Call an entry with the values of its fields to get its sentence. `make docs` writes docs/reference/notices.md
from this file.
"""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NewType

    Sentence = NewType("Sentence", str)  # lets mypy refuse a text that is not from here
else:
    Sentence = str


class Notice:
    def __init__(self, section: Section, template: str, remedy: str) -> None:
        self.section, self.template, self.remedy = section, template, remedy

    def __call__(self, **values: object) -> Sentence:
        return Sentence(self.template.format(**values))


class Section:
    def __init__(self, title: str, introduction: str = "") -> None:
        self.title, self.introduction = title, introduction

    def add(self, template: str, remedy: str) -> Notice:
        """The remedy is Markdown, with links relative to docs/."""
        return Notice(self, template, remedy)


_TESTED_TORCH = "Use a [tested torch](limits.md#what-has-run)."

_SAMPLES = Section("Samples")
SAMPLER_NOT_STARTED = _SAMPLES.add(
    "There are no samples: the sampler's thread could not start.",
    "Raise the limit on threads (`ulimit -u`, or the container's `pids.max`), or record with `exact`, which "
    "needs no sampler.",
)
SAMPLER_CANNOT_READ = _SAMPLES.add(
    "There are no samples: this system refuses both process_vm_readv and /proc/self/mem. Record with "
    "`exact`.",
    "Or allow `process_vm_readv` in the container's seccomp profile. The sampler reads only its own process.",
)
THREAD_STATES_ESTIMATED = _SAMPLES.add(
    "The kinds of waiting are estimated: /proc/self/task/*/syscall cannot be read.",
    "Total times hold. Mount `/proc`. Sandboxes such as gVisor lack this file, and a process that has "
    "changed its user may not read it.",
)
NO_NATIVE_FRAMES = _SAMPLES.add(
    "Native time is only what ran without the GIL, and has no library names: there is no CPU-time signal, "
    "because the kernel is too old or the program uses SIGURG.",
    "Total times hold. Use a newer kernel, or leave SIGURG alone while you profile.",
)

_FREE_THREADED = Section("Free-threaded Python")
FREE_THREADED_NOT_TRACED = _FREE_THREADED.add(
    "Free-threaded Python cannot be traced, so it was sampled instead: lines and calls have no counts.",
    "Ranges are still counted. To trace, use a Python with a GIL.",
)
FREE_THREADED_MEMORY = _FREE_THREADED.add(
    "On free-threaded Python, objects under 64 KiB count only as resident memory, and variables are not "
    "read.",
    'Those objects have their lines under "library\'s allocator". For names, savings and leaks, use a Python '
    "with a GIL.",
)
FREE_THREADED_TORCH = _FREE_THREADED.add(
    "On free-threaded Python, torch's modules, operators, steps, collectives and GPUs are not measured.",
    "Lines still have their time. For the rest, use a Python with a GIL, or [open a trace](traces.md).",
)

_CODE = Section("Lines, calls and ranges")
NAME_NOT_IMPORTED = _CODE.add(
    "Nothing named {name!r} was imported, so {action} it had no effect.",
    "Check the spelling. Give the name that `import` takes, or a path.",
)
NAME_IS_ALIAS = _CODE.add(
    "{name!r} is another name for {own_name!r}, so {action} it had no effect.",
    "Give the second name, or the object itself: code goes by the module that defines it.",
)
HOOK_TAKEN = _CODE.add(
    "Another tool (a debugger, a profiler or torch.compile) held one of the interpreter's hooks, so some "
    "calls may be missing. Start the recording before that tool.",
    "Use `proflens run`, which starts first, or run without the other tool. On Python 3.11, `torch.compile` "
    "keeps the hook for good after some errors; a later recording then misses the threads that begin "
    "during it.",
)
TRACING_REFUSED_RESIZE = _CODE.add(
    "Tracing made `ndarray.resize` raise ValueError: on Python 3.11, any tracer adds a reference to the "
    "array. The default measure, `samples`, does not.",
    "Or pass `refcheck=False`, `exclude` that function, or use a later Python.",
)
TRACING_COPIED_STRING = _CODE.add(
    "Tracing slowed {place} down: on Python 3.11, any tracer makes `+=` copy the whole string each time. "
    "The default measure, `samples`, does not.",
    "Or `exclude` that function, or use a later Python.",
)
DEEP_RECURSION = _CODE.add(
    "Recursion took over half of a thread's stack; other threads were not fully recorded meanwhile.",
    "On Python 3.11, calls take C stack while recording, so that thread is then followed more slowly. Raise "
    "`ulimit -s` or `threading.stack_size`, or use a later Python.",
)
CALL_TREE_FULL = _CODE.add(
    'The call tree was full, so {calls:,} calls are counted under "(more calls)". Raise PROFLENS_MAX_NODES, '
    "or use max_depth or exclude.",
    "Totals are still right. `--flat` also needs fewer nodes.",
)
TIMELINE_FULL = _CODE.add(
    'The timeline was full, so {calls:,} calls are counted under "(more calls)". Raise PROFLENS_MAX_EVENTS, '
    "or record a shorter block.",
    "Totals are still right. `--measure ranges` gives far fewer events.",
)
RANGE_LEFT_OPEN = _CODE.add(
    "The range {name!r} was still open when the recording ended, and was closed there.",
    "Call its `stop()`, or use `with`.",
)
RANGE_POP_UNMATCHED = _CODE.add(
    "A RangePop found no open range, and did nothing. Put a RangePush before it.",
    "If a caching dataset runs only a part of the chain, use the "
    "[`Rand` forms](reference/api.md#transforms) for both.",
)
COMPONENT_UNAVAILABLE = _CODE.add(
    "The component {name} is missing: this system does not provide it.",
    "`proflens doctor` lists those that it does.",
)
COMPONENT_RAISED = _CODE.add(
    "The component {name} is missing from some calls: it raised {error_type}.",
    "Fix that callable. Its other readings are kept.",
)
MEASURES_ADDED = _CODE.add(
    "Switched on {seconds:.3f} s into the recording, and not measured before: {measures}.",
    "Name all measures in the first `enable()` or variable.",
)

_MEMORY = Section("Memory")
MALLOC_NOT_HOOKED = _MEMORY.add(
    "Only Python's small objects and tensors are counted: malloc could not be hooked.",
    "Use a Python that is linked dynamically against the C library.",
)
TENSOR_ALLOCATOR_NOT_HOOKED = _MEMORY.add(
    "Tensors are counted only where they come from malloc: torch's allocator was not found.",
    _TESTED_TORCH,
)
SMALL_OBJECTS_NOT_COUNTED = _MEMORY.add(
    "Small Python objects are not counted one by one, because tracemalloc or PYTHONMALLOC has replaced "
    "Python's allocator.",
    "They count by the 1 MiB arena. Stop `tracemalloc`, and unset `PYTHONMALLOC`.",
)
MEMORY_EVENTS_DROPPED = _MEMORY.add(
    "The last {events:,} memory events were not kept; totals and peaks include them. Raise "
    "PROFLENS_MAX_EVENTS, or record a shorter block.",
    "Needed only for the later part of `memory_events` and `memory_stats`.",
)
NO_TENSOR_SAVINGS = _MEMORY.add(
    "No savings are offered for tensors: this torch counts their users in an unknown way.",
    "Use a [tested torch](limits.md#what-has-run). The other findings hold.",
)
UNKNOWN_ARROW = _MEMORY.add(
    "Arrow's buffers have no names, and may count only as resident memory: this pyarrow is built in an "
    "unknown way.",
    "Use pyarrow's own wheels, from version 11. Resident memory is right as it is.",
)
NO_TENSOR_SHAPES = _MEMORY.add(
    "Temporary tensors have no shape: this torch makes them in an unknown way.",
    "Use a [tested torch](limits.md#what-has-run). The other findings hold.",
)
INSPECTION_FAILED = _MEMORY.add(
    "Names, savings and growth are incomplete: looking at the variables failed with {error_type}.",
    "Sizes and lines hold. Report it.",
)
OOM_KILLER = _MEMORY.add(
    "{host} or a container on it ran out of memory during the run, so the SIGKILL most likely came from the "
    "kernel's OOM killer.",
    "`--view memory` shows the peak at the last checkpoint.",
)

_MODULES = Section("Modules")
TORCH_UNSUPPORTED = _MODULES.add(
    "Modules and GPU time are not measured with this torch: {error!r}.",
    _TESTED_TORCH,
)
STEPS_UNSUPPORTED = _MODULES.add(
    "Steps and the memory split are not measured with this torch: {reason}.",
    _TESTED_TORCH,
)
WINDOW_ONLY = _MODULES.add(
    "Only steps {first} to {last} were recorded. Bytes asked for count from their start.",
    "Leave out `--steps` to record the whole job.",
)
WINDOW_NOT_FINISHED = _MODULES.add(
    "The job has done only {done} of the steps {first}:{end}. The profile runs from step {first} to its end.",
    "Choose an earlier window.",
)
WINDOW_NOT_REACHED = _MODULES.add(
    "The job has not reached step {first}, but done only {done}. The profile has all of it, by samples.",
    "Choose an earlier window. [Steps](measures.md#steps) count from 0 in each run, also in a resumed one.",
)
COMPILES_UNSUPPORTED = _MODULES.add(
    "Compiling is not told from the steps with this torch: {error!r}.",
    _TESTED_TORCH,
)
BACKWARD_UNSUPPORTED = _MODULES.add(
    "Backward time is not measured: torch {version} has no hook for it.",
    _TESTED_TORCH,
)
OPERATORS_UNSUPPORTED = _MODULES.add(
    "Operators and FLOPs are not measured with this torch: {reason}.",
    _TESTED_TORCH,
)
SAVED_TENSORS_UNSUPPORTED = _MODULES.add(
    "What modules save for backward is not measured: it needs a newer torch.",
    _TESTED_TORCH,
)
COMPILED_AUTOGRAD = _MODULES.add(
    "Backward time is not measured under compiled autograd.",
    "Turn compiled autograd off while you profile.",
)
OPERATIONS_FORGOTTEN = _MODULES.add(
    "{operations:,} operations were differentiated too long after they were made to be traced back; their "
    "time counts as outside modules.",
    "Call `backward()` more often, or record a shorter stretch.",
)
NO_FLOP_FORMULA = _MODULES.add(
    "{class_name} and the modules around it have no FLOPs: the shapes of its packed or fused kernel do not "
    "tell them.",
    "For a quantized model, profile its float original. For a recurrent layer on the CPU, set "
    "`torch.backends.mkldnn.enabled = False`.",
)
FLOPS_ON_OTHER_THREAD = _MODULES.add(
    "Another thread multiplied matrices during a module's call; FLOPs leave out what a module hands to "
    "another thread.",
    "Modules that ran there have rows of their own; other products are not counted.",
)
TOO_MANY_MODULES = _MODULES.add(
    "There were too many modules; the time of further ones counts as their callers'.",
    "Record a shorter block, or do not build new modules in a loop.",
)
TORCH_PROBE_FAILED = _MODULES.add(
    "Some module costs or GPU times are missing: {error}.",
    "Report it.",
)
FORWARD_ONLY = _MODULES.add(
    "{what} a gradient, so only the forward pass was measured.",
    "Give `profile_model` a `loss` that needs a gradient, call it outside `no_grad`, or pass "
    "`backward=False`.",
)
MODEL_CHANGED_PARAMETERS = _MODULES.add(
    "The model changes its own parameters as it runs ({parameter}); that was not undone.",
    "Give `profile_model` a copy of the model.",
)
NO_MODULE_MATCHES = _MODULES.add(
    "No module matches {selector}.",
    "Another alternative of the [selector](reference/api.md#profilecss) did match. Correct this one.",
)

_GPUS = Section("GPUs")
HOST_TIMES = _GPUS.add(
    "This program uses a GPU, and these times are the host's: queued work is charged to whatever waits for "
    "it later. Add the `gpu_time` measure for the GPU's own times.",
    "See [GPU time](measures.md#gpu-time).",
)
GPU_TIMES = _GPUS.add(
    "GPU time is that of the kernels that a line launched, and the stream's time during a module or range. "
    "All other times are the host's.",
    "None is needed.",
)
NO_GPU_MEMORY = _GPUS.add(
    "GPU memory was not measured: {reason}.",
    "The program used no CUDA device through torch. Check `torch.cuda.is_available()`, or drop the measure.",
)
NO_GPU_TIME = _GPUS.add(
    "GPU time was not measured: {reason}.",
    "The program used no CUDA device through torch. Check `torch.cuda.is_available()`, or drop the measure.",
)
GPU_MEMORY_POLLED = _GPUS.add(
    "GPU memory was polled between lines, because this allocator reports no events: a peak inside a line is "
    "seen only when it is the highest so far.",
    "Remove `backend:cudaMallocAsync` from torch's allocator settings while you profile.",
)
GPU_MEMORY_WITHOUT_LINES = _GPUS.add(
    "GPU memory has no lines, because this allocator reports no events. Its peak is torch's own, read at the "
    "end: it is too low if torch's was higher before the recording, or was reset.",
    "Record with `exact`, or remove `backend:cudaMallocAsync` from torch's allocator settings.",
)
GPU_STATISTICS_UNREADABLE = _GPUS.add(
    "torch's GPU memory statistics could not be read: {error!r}.",
    "After a CUDA error, fix that first. A custom allocator may have no statistics.",
)
GPU_ALLOCATOR_SILENT = _GPUS.add(
    "GPU memory is missing from lines and calls: torch's allocator reported none of its events.",
    "Use a [tested torch](limits.md#what-has-run), with its own allocator. The allocator's summary holds.",
)
KINETO_TAKEN = _GPUS.add(
    "Lines have no GPU time: another torch.profiler was running, and has priority.",
    "Run without it, or [open its trace](traces.md). Modules and ranges keep their GPU time.",
)
KINETO_HANDED_OVER = _GPUS.add(
    "Lines have GPU time only until the program started its own torch.profiler, which has priority.",
    "Run without it, or [open its trace](traces.md). Modules and ranges keep their GPU time.",
)
KINETO_SAW_NO_KERNEL = _GPUS.add(
    "Lines have no GPU time: Kineto saw no kernel. Is another tool using CUPTI?",
    "Run without Nsight or a similar tool.",
)
KINETO_DID_NOT_START = _GPUS.add(
    "Lines have no GPU time: Kineto did not start ({error!r}).",
    "Check that `torch.profiler` works by itself on this machine.",
)
KINETO_UNREADABLE = _GPUS.add(
    "Lines have no GPU time: Kineto's trace could not be read ({error!r}).",
    "Check that `torch.profiler` works by itself on this machine.",
)
CUPTI_TAKEN = _GPUS.add(
    "Lines have no GPU time: Nsight or a similar tool is attached, and has priority.",
    "Read that tool's report, or run without it. Modules and ranges keep their GPU time.",
)
RANGE_BEFORE_GPU = _GPUS.add(
    "Ranges that opened before the program first used its GPU have no GPU time.",
    "Use the GPU once before the first range.",
)
LINE_SPANS_FULL = _GPUS.add(
    "Lines have GPU time only for the first part of the run: record a shorter block.",
    "The cap is 2 million line executions of 1 µs or more. Kineto's own buffers may fill sooner.",
)
OPERATOR_SPANS_FULL = _GPUS.add(
    "The run was too long to find the operator of every kernel; later ones count for none.",
    "Record a few steps, with `--steps`.",
)
GPU_TIME_OUTSIDE_LINES = _GPUS.add(
    "{milliseconds:,.1f} ms of GPU time was launched outside the measured lines.",
    "`--include` the code that launches it.",
)
GPU_EVENTS_SKIPPED = _GPUS.add(
    "Some modules or ranges have too little GPU time: they ran while a CUDA graph was captured, or too far "
    "ahead of the GPU.",
    "Start the recording after the capture, or record fewer steps.",
)
GPU_STILL_BUSY = _GPUS.add(
    "The GPU was still busy at the end, so its last work is not counted.",
    "Call `torch.cuda.synchronize()` before the recording ends.",
)

_PROCESSES = Section("Processes and libraries")
INTERPRETER_NOT_RECORDED = _PROCESSES.add(
    "An interpreter ({executable}) was not recorded: {error}.",
    "Install proflens for that Python too. A subinterpreter cannot be recorded.",
)
PYTHON_HIDDEN = _PROCESSES.add(
    "A Python child (pid {pids}) was not recorded: it was started with -I, -E or -S, or with an environment "
    "of its own.",
    "Drop `-I`, `-E` or `-S`, pass on the variables that start with `PROFLENS_`, and add to `PYTHONPATH` "
    "rather than replace it.",
)
LOG_FOLDER_REMOVED = _PROCESSES.add(
    "{folder} was removed during the run. A process that had ended by then may be missing, if it was killed "
    "or had no room in this host's temporary folder.",
    "Give `-o` a folder that the program does not empty.",
)
NO_TEMPORARY_FOLDER = _PROCESSES.add(
    "Child processes are not recorded: no temporary folder can be written. Set TMPDIR.",
    "Or use `proflens run`, whose logs lie beside its output.",
)
WORKERS_LACK_MEASURE = _PROCESSES.add(
    "Workers that started before a measure was added do not measure it.",
    "Name all measures before you start workers.",
)
LOG_SKIPPED = _PROCESSES.add(
    "The log {name} was skipped: {error}.",
    "That process is missing. Check the disk, and read logs with the version of proflens that wrote them.",
)
SOURCE_CHANGED = _PROCESSES.add(
    "Some lines are shown without their text: {files} changed after the job read it.",
    "Logs name source files but [do not hold them](sharing.md#logs). Read them where the job's files are.",
)
CHILD_LOGS_LOST = _PROCESSES.add(
    "Logs of child processes were lost: {error}.",
    "Something removed the temporary folder during the run. Set `TMPDIR` to one that stays.",
)
LOGS_NEWER_THAN_FILE = _PROCESSES.add(
    "These are the logs in {folder}, which are newer than {path}. To read that file, give it another name.",
    "A later job was killed or is running. Once it has ended, removing the `.parts` folder also works.",
)
WRAPPED_NOTHING = _PROCESSES.add(
    "Wrapping {name} recorded nothing: no such library was loaded and called, or it is linked statically or "
    "called through ctypes.",
    "Use a dynamically linked build, or drop it from `--wrap`.",
)
MPI_ABI_UNKNOWN = _PROCESSES.add(
    "MPI calls have no bytes: this library's ABI is not MPICH's, Open MPI's or the standard one.",
    "Counts and times hold. For bytes, use MPICH, Open MPI or the standard ABI.",
)
COLLECTIVES_FAILED = _PROCESSES.add(
    "torch.distributed's collectives were not recorded: {error!r}.",
    _TESTED_TORCH,
)
COLLECTIVE_FAILED = _PROCESSES.add(
    "Some calls of torch.distributed's {name} were not recorded: {error_type}.",
    _TESTED_TORCH,
)
PROCESS_GROUP_UNSEEN = _PROCESSES.add(
    "torch.distributed's ranks and collectives are not seen: this torch starts its process group in an "
    "unknown way.",
    _TESTED_TORCH,
)
GLOO_NOT_HOOKED = _PROCESSES.add(
    "gloo's collectives have no time: this torch ends them in an unknown way.",
    _TESTED_TORCH,
)
WAITS_NOT_HOOKED = _PROCESSES.add(
    "Waiting for other ranks is not seen: this torch waits in an unknown way.",
    _TESTED_TORCH,
)

_FILES = Section("Imported files", "Those of a trace or snapshot begin with its name.")
FILE_SKIPPED = _FILES.add(
    "A file was skipped: {error}.",
    "The folder's other files were read. Move that one away, or copy it again.",
)
TRACE_DAMAGED = _FILES.add(
    "{damage}; its {events:,} whole events were read.",
    "The trace is cut or damaged. Copy it again, or let the profiler finish writing it.",
)
TRACE_REPAIRED = _FILES.add(
    "{events} had invalid JSON and {were} repaired.",
    "None is needed, though the names in those events may be off.",
)
TRACE_HEADER_UNREADABLE = _FILES.add(
    "its {member} could not be read, and is left out.",
    "That member of the trace's header is malformed, so the rank, the devices or the time base may be "
    "missing. The events are whole.",
)
TRACE_EVENTS_SKIPPED = _FILES.add(
    "{events} could not be read and {were} skipped.",
    "Totals lack those events. Record again with a newer torch.",
)
TRACE_EVENTS_OVERLAP = _FILES.add(
    "{events} overlapped another without nesting, and {were} kept beside it.",
    "None is needed. No self time is negative.",
)
TRACE_GPUS_RENUMBERED = _FILES.add(
    "its GPUs have ROCm's numbers, which count CPU sockets first: with two, cuda:2 is torch's cuda:0.",
    "None is needed. A trace with memory events, or one that uses every GPU, shows torch's numbers.",
)
TRACE_MEMORY_RELATIVE = _FILES.add(
    "it has no memory totals, so they are relative to its start.",
    "Record with a newer torch.",
)
TRACE_ANALYSIS_FAILED = _FILES.add(
    "its {what} could not be worked out ({error}).",
    "The other analyses hold. Report it.",
)
SNAPSHOT_WITHOUT_HISTORY = _FILES.add(
    "it has no history, so its peak is the moment at which it was taken; call "
    "torch.cuda.memory._record_memory_history() before the work.",
    "Then take the snapshot again.",
)
SNAPSHOT_WITHOUT_TIMES = _FILES.add(
    "its events have no times, so they are shown one microsecond apart.",
    "Order and sizes hold. A newer torch records times.",
)
SNAPSHOT_INCONSISTENT = _FILES.add(
    "the history of {device} does not agree with its segments, so totals may be off.",
    "Start the history earlier, and take the snapshot while no other thread allocates.",
)

_ATTACHED = Section("Attached processes")
SEEN_FROM_OUTSIDE = _ATTACHED.add(
    "Sampled from outside: native time is estimated, and allocations, modules, steps and GPUs are not seen.",
    "For allocations, modules, steps and GPUs, start the job with `proflens run`.",
)
PROCESS_UNREADABLE = _ATTACHED.add(
    "Process {pid} is left out: {reason}.",
    "Attach to that process by itself, as the notice says.",
)
PROCESS_STOPPED = _ATTACHED.add(
    "Process {pid} was stopped, by a signal or a debugger, when proflens attached to it.",
    "`kill -CONT PID` lets it go on.",
)
PROCESSES_FORGOTTEN = _ATTACHED.add(
    "Only the first {kept:,} workers that ended are in the profile; {count:,} more are left out.",
    "Attach for a shorter time.",
)
RANKS_ELSEWHERE = _ATTACHED.add(
    "Only {seen:,} of the job's {size:,} ranks are below this process.",
    "Attach to the launcher on each host, and give all the profiles to one `proflens report`.",
)
SOURCE_EDITED = _ATTACHED.add(
    "The source may not be what runs, since it was changed after the process started: {files}.",
    "The names of functions and the numbers of lines are those that run. Look them up in the older version.",
)

_STRETCHES = Section("Stretches", "Of `--last` and `--between`.")
STRETCH_IS_COARSE = _STRETCHES.add(
    "The resolution here is {width}: the figures are those of whole buckets of time that wide.",
    "Buckets merge as a run grows, the oldest first. Ask for a longer stretch, or for a more recent one.",
)
STRETCH_LEAVES_OUT = _STRETCHES.add(
    "Left out, since they were kept only for the whole run: {what}.",
    "Leave out `--last` or `--between` to see them. `run --steps` records just a window of training steps.",
)
STRETCH_OF_TRACED_RUN = _STRETCHES.add(
    "The run was traced. These times come from its samples, and include the cost of tracing.",
    "Record without `--measure` for undisturbed times.",
)

_COMPARISONS = Section("Comparisons")
FLAWED_SIDE = _COMPARISONS.add(
    "Take care with {side}: {flaw}.",
    "That run was killed or failed, so its figures are too low. Record it again.",
)
SIDES_UNLIKE = _COMPARISONS.add(
    "Left out, since {cause}: {figures}. Record both sides with the same --measure.",
    "Record the baseline again, or the new side with `exact`: see [sampled runs](comparing.md#sampled-runs).",
)
SIDES_DIFFER = _COMPARISONS.add(
    "The sides have different {what}: {before} before, and {after} after.",
    "Record both sides in the same way.",
)

_WARNINGS = Section("Warnings", "These go to stderr, after `proflens:`, while the program runs.")
LOG_NOT_FINISHED = _WARNINGS.add(
    "the end of the recording was lost: {cause} in {folder}",
    "Free some space there or in `TMPDIR`, or raise `ulimit -f`. The profile goes up to the last checkpoint.",
)
RECORDING_CUT_SHORT = _WARNINGS.add(
    "the process is ending during a recording; `proflens report {path}` reads its log",
    "Add `-o FILE.proflens` to that command to keep the profile, and then remove the folder of logs.",
)
SWITCH_IGNORED = _WARNINGS.add(
    "{error}; {consequence}",
    "A variable such as `PROFLENS` has a bad value: correct it. The program runs on.",
)
NVTX_MISSING = _WARNINGS.add(
    "ranges do not reach NVTX ({error}); pip install nvtx",
    "proflens itself still records them.",
)
RANGE_BREAKS_GRAPHS = _WARNINGS.add(
    "a Range may break graphs of this torch.compile: {error!r}",
    "Keep ranges outside compiled code, or use a [tested torch](limits.md#what-has-run).",
)
NO_EXTENSION = _WARNINGS.add(
    "{user} measures nothing: {reason}",
    "Install proflens with the Python that runs the program. The program runs on.",
)
