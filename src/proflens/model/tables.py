"""Everything that a profile holds. Storage and the builder find the tables by reading these fields."""

from dataclasses import dataclass
from functools import cached_property

from proflens.model import activity, causes, evidence, rows, spans, streams
from proflens.model.modules import ModelUse, Module, ModuleRun
from proflens.model.positions import PendingTasks, Position
from proflens.model.resident import ResidentHolders, ResidentLevels
from proflens.model.samples import NativeTime, Samples, Stacks
from proflens.model.steps import Compile, Steps, StepSpan


@dataclass(frozen=True, kw_only=True, eq=False)
class Tables:
    notices: tuple[str, ...] = ()
    processes: tuple[rows.Process, ...] = ()
    sources: tuple[rows.Source, ...] = ()
    functions: tuple[rows.Function, ...] = ()
    lines: tuple[rows.Line, ...] = ()
    calls: tuple[rows.Call, ...] = ()
    modules: tuple[Module, ...] = ()
    module_runs: tuple[ModuleRun, ...] = ()
    model_uses: tuple[ModelUse, ...] = ()
    peaks: tuple[rows.Peak, ...] = ()
    blocks: tuple[rows.Block, ...] = ()
    highs: tuple[evidence.High, ...] = ()
    savings: tuple[evidence.Saving, ...] = ()
    growth: tuple[evidence.Growth, ...] = ()
    heap_use: tuple[evidence.HeapUse, ...] = ()
    garbage: tuple[evidence.Garbage, ...] = ()
    pins: tuple[evidence.Pin, ...] = ()
    holdings: tuple[evidence.Holding, ...] = ()
    devices: tuple[rows.Device, ...] = ()
    allocator_stats: tuple[rows.AllocatorStat, ...] = ()
    operators: tuple[activity.Operator, ...] = ()
    operator_places: tuple[activity.OperatorPlace, ...] = ()
    operator_shapes: tuple[activity.OperatorShapes, ...] = ()
    steps: tuple[Steps, ...] = ()
    step_spans: tuple[StepSpan, ...] = ()
    compiles: tuple[Compile, ...] = ()
    memory_splits: tuple[activity.MemorySplit, ...] = ()
    communication: tuple[activity.Collective, ...] = ()
    gpu_use: tuple[activity.GpuUse, ...] = ()
    gpu_input_waits: tuple[activity.GpuInputWait, ...] = ()
    gpu_idle: tuple[activity.GpuIdle, ...] = ()
    out_of_memory: tuple[activity.OutOfMemory, ...] = ()
    stacks: tuple[Stacks, ...] = ()
    samples: tuple[Samples, ...] = ()
    native_times: tuple[NativeTime, ...] = ()
    positions: tuple[Position, ...] = ()
    pending_tasks: tuple[PendingTasks, ...] = ()
    resident_levels: tuple[ResidentLevels, ...] = ()
    resident_holders: tuple[ResidentHolders, ...] = ()
    loop_passes: tuple[causes.LoopPasses, ...] = ()
    operands: tuple[causes.Operands, ...] = ()
    event_loop_holds: tuple[causes.EventLoopHold, ...] = ()
    core_demand: tuple[causes.CoreDemand, ...] = ()
    call_events: tuple[streams.CallEvents, ...] = ()
    call_memory: tuple[streams.CallMemory, ...] = ()
    call_metrics: tuple[streams.CallMetric, ...] = ()
    memory_buckets: tuple[streams.MemoryBuckets, ...] = ()
    memory_events: tuple[streams.MemoryEvents, ...] = ()
    operator_spans: tuple[spans.Spans, ...] = ()
    kernels: tuple[spans.Kernels, ...] = ()

    @property
    def complete(self) -> bool:
        return all(process.complete for process in self.processes)

    def process(self, id: int) -> rows.Process:
        return self._processes[id]

    def device(self, process: int, name: str) -> rows.Device | None:
        return self._devices.get((process, name))

    @cached_property
    def _processes(self) -> dict[int, rows.Process]:
        return {process.id: process for process in self.processes}

    @cached_property
    def _devices(self) -> dict[tuple[int, str], rows.Device]:
        return {(row.process, row.device): row for row in self.devices}
