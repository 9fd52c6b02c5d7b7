"""`profile_model`: what each module of one model costs in one pass."""

import dataclasses
import sys
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from typing import Any, TypeVar

from msgspec import structs

from proflens.api.model_state import Gradients, fresh_copy, preserved
from proflens.api.profile import Profile
from proflens.errors import ProflensError
from proflens.model.modules import Module
from proflens.model.rows import Function, Line
from proflens.model.tables import Tables
from proflens.recorder import code_objects, recorder, self_checks
from proflens.recorder.probes import pytorch
from proflens.recorder.probes.pytorch import gpu_events
from proflens.recorder.probes.pytorch.tensors import tensors_in
from proflens.recorder.request import Request
from proflens.storage.job_logs import read_job_files

Totals = TypeVar("Totals", Module, Line, Function)

_SURVEYED = (
    "flops",
    "input_shapes",
    "output_shapes",
    "memory",
    "backward_memory",
    "saved_bytes",
    "parameters",
)


def profile_model(
    model: Any,
    *args: Any,
    kwargs: Mapping[str, Any] | None = None,
    loss: Callable[[Any], Any] | None = None,
    backward: bool = True,
    warmup: int = 1,
    repeat: int = 5,
) -> Profile:
    """The cost of each module in one pass of `model(*args, **kwargs)`, forward and backward.

    Times are the mean of `repeat` passes. Memory, FLOPs and shapes come from one more, so that measuring them
    slows no timed pass. `loss` maps the output to a scalar; the default is the output's own `loss`, else the
    sum of its tensors that need a gradient. The model, its gradients and the RNG are left as they were.
    """
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(model, torch.nn.Module):
        given = f"the class {model.__name__}" if isinstance(model, type) else f"a {type(model).__name__}"
        raise ProflensError(f"profile_model needs a torch.nn.Module, not {given}")
    for name, count, least in (("warmup", warmup, 0), ("repeat", repeat, 1)):
        if not isinstance(count, int) or count < least:
            raise ProflensError(f"{name} must be a whole number of {least} or more, not {count!r}")
    if kwargs is not None and not isinstance(kwargs, Mapping):
        raise ProflensError(f"kwargs must be a dict of keyword arguments, not a {type(kwargs).__name__}")
    if loss is not None and not callable(loss):
        raise ProflensError(f"loss must be a function from the model's output to a scalar, not {loss!r:.60}")

    versions = _versions(torch, model)
    with preserved(torch, model) as gradients, torch.enable_grad() if backward else nullcontext():
        passes = _Passes(torch, model, (args, dict(kwargs or {})), loss, backward, gradients)
        for _ in range(warmup):
            passes.run()
        timed = passes.record(repeat, survey=False)
        surveyed = passes.record(1, survey=True)
    notices = passes.notices
    if changed := [
        name for name, version in _versions(torch, model).items() if versions.get(name, version) != version
    ]:
        notices.append(
            f"The model changes its own parameters as it runs ({changed[0]}); that was not undone."
        )
    return Profile(_per_pass(timed, surveyed, repeat, notices))


def _versions(torch: Any, model: Any) -> dict[str, int]:
    """Of the parameters that `preserved` keeps no copy of."""
    return {
        f"{path}.{name}".lstrip("."): parameter._version
        for path, module in model.named_modules()
        if getattr(module, "max_norm", None) is None
        for name, parameter in module.named_parameters(recurse=False)
        if not torch.nn.parameter.is_lazy(parameter) and not parameter.is_inference()
    }


@dataclasses.dataclass
class _Passes:
    torch: Any
    model: Any
    inputs: tuple[tuple[Any, ...], dict[str, Any]]
    loss: Callable[[Any], Any] | None
    backward: bool
    gradients: Gradients
    notices: list[str] = dataclasses.field(default_factory=list)
    knows_leaves: bool = False

    def record(self, count: int, *, survey: bool) -> Tables:
        memory = "memory,gpu_memory" if self._is_on_gpu() else "memory"
        request = Request(["modules", memory if survey else "lines"])
        running = recorder.aside(self._start, request, survey)
        try:
            for _ in range(count):
                self.run()
        finally:
            files = recorder.aside(running.stop)
        return recorder.aside(read_job_files, files)

    def _start(self, request: Request, survey: bool) -> recorder.Recorder:
        running = recorder.Recorder(request, None, code_objects.CodeSet(), role="main", logs=False)
        (probe,) = (probe for probe in running._probes if isinstance(probe, pytorch.Probe))
        probe.ignore_training()
        if probe.modules:
            probe.modules.surveys_calls = survey
            probe.modules.places.add_only_model(self.model)
        if not survey and self._is_on_gpu():
            probe.use_gpu_events()
        return running

    def _is_on_gpu(self) -> bool:
        held = [*self.model.parameters(), *self.model.buffers(), *tensors_in(self.inputs, self.torch.Tensor)]
        return any(gpu_events.card_of(str(tensor.device)) is not None for tensor in held)

    def run(self) -> None:
        args, kwargs = recorder.aside(fresh_copy, self.torch, self.inputs)
        output = self.model(*args, **kwargs)
        if self.backward and (loss := self._loss_of(output)) is not None:
            if not self.knows_leaves:
                recorder.aside(self.gradients.set_aside_behind, loss)
                self.knows_leaves = True
            loss.backward()
        self.gradients.clear()

    def _loss_of(self, output: Any) -> Any:
        tensor_type = self.torch.Tensor
        if self.loss:
            loss = self.loss(output)
            if not isinstance(loss, tensor_type) or loss.numel() != 1:
                is_tensor = isinstance(loss, tensor_type)
                given = f"one of shape {tuple(loss.shape)}" if is_tensor else f"a {type(loss).__name__}"
                raise ProflensError(f"loss must return a tensor with one element, not {given}")
            terms = [loss]
        else:
            own = output.get("loss") if isinstance(output, Mapping) else getattr(output, "loss", None)
            has_own = isinstance(own, tensor_type) and own.requires_grad
            terms = list(tensors_in(own if has_own else output, tensor_type))
        if sums := [_real_sum(term) for term in terms if term.requires_grad]:
            return sum((term.to(sums[0].device) for term in sums[1:]), sums[0])
        what = "The loss does not need" if self.loss else "Nothing in the model's output needs"
        self.notices.append(f"{what} a gradient, so only the forward pass was measured.")
        return None


def _real_sum(tensor: Any) -> Any:
    return (tensor.real + tensor.imag if tensor.is_complex() else tensor).sum()


def _per_pass(timed: Tables, surveyed: Tables, repeat: int, notices: list[str]) -> Tables:
    surveys = {(module.model, module.path): module for module in surveyed.modules}

    def completed(module: Module) -> Module:
        survey = surveys.get((module.model, module.path), module)
        return structs.replace(_mean(module, repeat), **{name: getattr(survey, name) for name in _SURVEYED})

    runs = [
        structs.replace(
            run,
            backward_passes=-(-run.backward_passes // repeat),
            outside_backward_ns=run.outside_backward_ns and run.outside_backward_ns // repeat,
            outside_saved_bytes=survey.outside_saved_bytes,
            averaged_passes=repeat,
        )
        for run, survey in zip(timed.module_runs, surveyed.module_runs, strict=False)
    ]
    said = (*notices, *timed.notices, *surveyed.notices)
    return Tables(
        notices=tuple(notice for notice in dict.fromkeys(said) if notice != self_checks.HOST_TIMES),
        processes=tuple(
            structs.replace(p, wall_ns=(p.wall_ns or 0) // repeat, overhead_ns=(p.overhead_ns or 0) // repeat)
            for p in timed.processes
        ),
        sources=timed.sources,
        functions=tuple(_mean(function, repeat) for function in timed.functions),
        lines=tuple(_mean(line, repeat) for line in timed.lines),
        devices=surveyed.devices,
        modules=tuple(map(completed, timed.modules)),
        module_runs=tuple(runs),
    )


def _mean(row: Totals, passes: int) -> Totals:
    """Counts are rounded up, so that what ran in only some passes does not read as never."""
    means = {}
    for name, value in structs.asdict(row).items():
        if value is not None and name.endswith("_ns"):
            means[name] = value // passes
        elif name in ("calls", "hits"):
            means[name] = -(-value // passes)
    return structs.replace(row, **means)
