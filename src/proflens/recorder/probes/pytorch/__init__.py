"""The `modules`, `operators` and `gpu_time` measures. They share a native watch, once torch is imported."""

from __future__ import annotations

from _thread import get_native_id

from proflens.base import notices
from proflens.recorder import _native, imports, interruptions
from proflens.recorder.probes import BaseProbe

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from proflens.recorder.context import Context
    from proflens.recorder.probes.pytorch.compiles import Compiles
    from proflens.recorder.probes.pytorch.gpu_events import EventTimer
    from proflens.recorder.probes.pytorch.gpu_input import InputTimer
    from proflens.recorder.probes.pytorch.gpu_kernels import KernelTracer
    from proflens.recorder.probes.pytorch.modules import Modules
    from proflens.recorder.probes.pytorch.training import Training

_DETAILED = 2  # as in modules.py, which is imported only with torch
_PUBLISH_EVERY = 0.5  # seconds
_PUBLISH_SHARE = 0.005  # of the run, at most


class Probe(BaseProbe):
    """The watch's listener. It hears of whole passes here, and hands the rest to its parts."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.modules: Modules | None = None
        self._training: Training | None = None
        self._compiles: Compiles | None = None
        self._events: EventTimer | None = None
        self._input: InputTimer | None = None
        self._kernels: KernelTracer | None = None
        self._watch: _native.TorchWatch | None = None
        self._torch: Any = None
        self._next_publication = 0.0
        self._prompt_publications = 16
        self._home_thread = get_native_id()
        imports.when_imported("torch", self._attach)

    def _attach(self, torch: Any) -> None:
        from proflens.recorder.probes.pytorch import operators
        from proflens.recorder.probes.pytorch.modules import Modules

        measures = self.context.request.measures
        try:
            compiler = getattr(getattr(torch._C, "_dynamo", None), "eval_frame", None)
            switch = getattr(compiler, "set_eval_frame", None)
            self._watch, self._torch = _native.TorchWatch(self.context.session, self, switch), torch
            sees_operators = operators.follow(torch, self._watch, self.context)
            if "modules" in measures:
                self.modules = Modules(torch, self._watch, self.context, counts_flops=sees_operators)
                self._follow_training(torch, self._watch, self.modules)
            if self._training and torch.backends.cuda.is_built():
                from proflens.recorder.probes.pytorch.gpu_input import InputTimer

                self._input = InputTimer(torch, self._watch)
            if "gpu_time" in measures and torch.backends.cuda.is_built():
                from proflens.recorder.probes.pytorch.gpu_kernels import KernelTracer

                self.use_gpu_events()
                self._kernels = KernelTracer(torch, self._watch, self.context, self._home_thread)
        except Exception as error:
            interruptions.pass_on(error)
            self.context.notice(notices.TORCH_UNSUPPORTED(error=error))

    def _follow_training(self, torch: Any, watch: _native.TorchWatch, modules: Modules) -> None:
        from proflens.recorder.probes.pytorch.compiles import Compiles
        from proflens.recorder.probes.pytorch.training import Training

        if not modules.follows_backward:  # that phase would read 0
            self.context.notice(notices.STEPS_UNSUPPORTED(reason="backward is not seen"))
            return
        try:
            self._training = Training(torch, watch)
            self._compiles = Compiles(watch, self.context)
            if window := self.context.request.window:
                window.steps_are_followed(self.context, watch)
        except (AttributeError, KeyError, TypeError) as error:
            self.context.notice(notices.STEPS_UNSUPPORTED(reason=repr(error)))

    def ignore_training(self) -> None:
        """For passes that are not a program's own loop."""
        for part in (self._training, self._compiles):
            if part:
                part.stop()
        self._training = self._compiles = None

    def use_gpu_events(self) -> None:
        """Times modules and ranges on the GPU."""
        from proflens.recorder.probes.pytorch.gpu_events import EventTimer

        if self._watch:
            self._events = EventTimer(self._torch)
            self._watch.time_gpu()

    def find_row(self, caller: int, module: Any) -> tuple[int, bool] | None:
        return self.modules.find_row(caller, module) if self.modules else None

    def root_begins(self, node: int, inputs: tuple[Any, ...], module: Any) -> int:
        treatment = self.modules.root_begins(node, inputs, module) if self.modules else 0
        if treatment == _DETAILED and self._training:
            self._training.note_model(module)
        return treatment

    def inspect_inputs(self, node: int, inputs: tuple[Any, ...], module: Any) -> None:
        if self.modules:
            self.modules.inspect_inputs(node, inputs)

    def inspect_output(self, node: int, output: Any) -> None:
        if self.modules:
            self.modules.inspect_output(node, output)

    def root_ends(self, node: int, output: Any) -> None:
        if self.modules:
            self.modules.root_ends(node, output)
            if self.modules.has_unpublished_rows and self._prompt_publications:
                self._prompt_publications -= 1
                self._next_publication = 0.0  # the log has figures only for modules that it has names for
        self._publish_when_due()

    def backward_begins(self) -> int:
        return self.modules.backward_begins() if self.modules else 0

    def inspect_graph(self, operations: list[tuple[Any, int]]) -> None:
        if self.modules:
            self.modules.inspect_graph(operations)

    def backward_ends(self) -> None:
        if self.modules and self.modules.backward_passes == 1:
            self._next_publication = 0.0  # so that a job killed early has one whole step
        self._publish_when_due()

    def fetch_begins(self) -> None:
        if self._input:
            self._input.fetch_begins()

    def batch_size(self, iterator: Any, batch: Any) -> int:
        if self._input:
            self._input.fetch_ends()
        return self._training.batch_size(iterator, batch) if self._training else 0

    def optimizer_stepped(self, optimizer: Any) -> None:
        if self._training:
            self._training.optimizer_stepped(optimizer)

    def step_ended(self, number: int, sign: int, optimizer: int) -> None:
        if self._training:
            self._training.step_ended(sign)
        self._publish_when_due()
        window = self.context.request.window
        if not (window and self._training and self._compiles) or number < window.next_change:
            return
        if self._training.is_final(sign) or self._compiles.has_optimizer():
            self._training.keep_hooks()
            window.step_reached(number, sign, optimizer)

    def loop_begins(self) -> None:
        if self._training and self.context.request.window:
            self._training.keep_hooks()
            self.context.request.window.step_reached(0, 0, 0)

    def compile_begins(self, frame: Any) -> None:
        if self._compiles:
            self._compiles.begins(frame)

    def compile_ends(self) -> None:
        if self._compiles:
            self._compiles.ends()

    def moved(self, thread: int, node: int) -> None:
        if self._events and self.modules:
            self._events.move(thread, node, self.modules.device_of(node))

    def range_changed(self, identity: int, node: int, opens: int) -> None:
        if self._events and opens:
            self._events.open_range(identity)
        elif self._events:
            self._events.close_range(identity, node)
            self._publish_when_due()

    def _publish_when_due(self) -> None:
        start = _native.monotonic()
        if start >= self._next_publication:
            self._publish()
            self._next_publication = start + max(
                _PUBLISH_EVERY, (_native.monotonic() - start) / _PUBLISH_SHARE
            )

    def _publish(self) -> None:
        if self.modules:
            self.modules.publish()
            if self._training:
                self._training.publish(self.context, self.modules.most_saved)
        for timer in (self._events, self._input):
            if timer:
                timer.publish(self.context)

    def stop(self) -> None:
        """Each part is tried, since after a fault on the GPU every call to CUDA raises."""
        try:
            for part in (self._finish_gpu_work, self._publish, self._explain):
                try:
                    part()
                except Exception as error:
                    interruptions.pass_on(error)
                    # Only CUDA's own messages are sure to hold none of the program's data.
                    told = repr(error) if part == self._finish_gpu_work else type(error).__name__
                    self.context.notice(notices.TORCH_PROBE_FAILED(error=told))
        finally:
            self.abandon()

    def _finish_gpu_work(self) -> None:
        waited_from = _native.time_ns()
        try:
            if self._events and not self._events.wait():
                self.context.notice(notices.GPU_STILL_BUSY())
        finally:
            if self._kernels:
                self._kernels.finish(waited_from)

    def _explain(self) -> None:
        failure, forgotten = self._watch.troubles() if self._watch else (None, 0)
        if failure:
            self.context.notice(notices.TORCH_PROBE_FAILED(error=failure))
        if forgotten:
            self.context.notice(notices.OPERATIONS_FORGOTTEN(operations=forgotten))
        if "gpu_time" not in self.context.request.asked or self.context.role != "main":
            return
        if not self._torch:
            self.context.notice(notices.NO_GPU_TIME(reason="the program did not import torch"))
        elif not self._events:
            self.context.notice(notices.NO_GPU_TIME(reason="this torch is built without CUDA"))
        elif not self._torch.cuda.is_initialized():
            self.context.notice(notices.NO_GPU_TIME(reason="the program used no CUDA device"))

    def abandon(self) -> None:
        imports.stop_waiting("torch", self._attach)
        self.ignore_training()
        for part in (self._watch, self.modules, self._events, self._input, self._kernels):
            if part:
                part.stop()
        self._watch = self.modules = self._events = self._input = self._kernels = None
