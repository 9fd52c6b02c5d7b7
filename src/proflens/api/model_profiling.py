"""`profile_model`: what each module of one model costs in one pass."""

import dataclasses
import sys
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from typing import Any

from proflens.analysis.torch.passes import per_pass
from proflens.api.model_state import Gradients, fresh_copy, preserved
from proflens.api.profile import Profile
from proflens.base import notices
from proflens.base.errors import ProflensError
from proflens.base.measures import FREE_THREADED
from proflens.model.tables import Tables
from proflens.recorder.lifecycle import Recorder
from proflens.recorder.probes import pytorch
from proflens.recorder.probes.pytorch import gpu_events
from proflens.recorder.probes.pytorch.tensors import tensors_in
from proflens.recorder.request import Request
from proflens.recorder.untracked import run_untracked
from proflens.storage.job_logs import read_job_files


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

    Times are the mean of `repeat` passes, after `warmup` others. Memory, FLOPs and shapes come from one more,
    so that measuring them slows no timed pass. `loss` maps the output to a scalar; the default is the
    output's own `loss`, else the sum of its tensors that need a gradient. The model, its gradients and the
    RNG are left as they were.

    `backward=False` keeps the caller's gradient mode, so use `torch.no_grad()` to measure inference. The
    model runs in its own mode, and on a GPU gets GPU time too.
    """
    if FREE_THREADED:
        raise ProflensError("profile_model needs a Python with a GIL")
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
        timed = passes.record(repeat, detailed=False)
        detailed = passes.record(1, detailed=True)
    said = passes.said
    if changed := [
        name for name, version in _versions(torch, model).items() if versions.get(name, version) != version
    ]:
        said.append(notices.MODEL_CHANGED_PARAMETERS(parameter=changed[0]))
    said += [sentence for sentence in timed.notices + detailed.notices if sentence != notices.HOST_TIMES()]
    return Profile(per_pass(timed, detailed, repeat, said))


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
    said: list[str] = dataclasses.field(default_factory=list)
    knows_leaves: bool = False

    def record(self, count: int, *, detailed: bool) -> Tables:
        memory = "memory,gpu_memory" if self._is_on_gpu() else "memory"
        request = Request(["modules", memory if detailed else "lines"])
        running = run_untracked(self._start, request, detailed)
        try:
            for _ in range(count):
                self.run()
        finally:
            files = run_untracked(running.stop)
        return run_untracked(read_job_files, files)

    def _start(self, request: Request, detailed: bool) -> Recorder:
        running = Recorder(request)
        (probe,) = (probe for probe in running.probes if isinstance(probe, pytorch.Probe))
        probe.ignore_training()
        if probe.modules:
            probe.modules.takes_details = detailed
            probe.modules.index.add_only_model(self.model)
        if not detailed and self._is_on_gpu():
            probe.use_gpu_events()
        return running

    def _is_on_gpu(self) -> bool:
        held = [*self.model.parameters(), *self.model.buffers(), *tensors_in(self.inputs, self.torch.Tensor)]
        return any(gpu_events.card_of(str(tensor.device)) is not None for tensor in held)

    def run(self) -> None:
        args, kwargs = run_untracked(fresh_copy, self.torch, self.inputs)
        output = self.model(*args, **kwargs)
        if self.backward and (loss := self._loss_of(output)) is not None:
            if not self.knows_leaves:
                run_untracked(self.gradients.set_aside_behind, loss)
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
        self.said.append(notices.FORWARD_ONLY(what=what))
        return None


def _real_sum(tensor: Any) -> Any:
    return (tensor.real + tensor.imag if tensor.is_complex() else tensor).sum()
