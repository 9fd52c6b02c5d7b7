"""Starts the native hook on torch's operators, after trying it on one whose arguments are known."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from proflens.base import notices
from proflens.recorder import _native, interruptions

if TYPE_CHECKING:
    from proflens.recorder.context import Context

_ONLY_FLOPS, _PACED, _EVERY_CALL = range(3)  # OperatorProfile::Timing


def follow(torch: Any, watch: _native.TorchWatch, context: Context) -> bool:
    """False, with a notice, if this torch is not understood."""
    try:
        fault = _try_hook(torch)
    except (AttributeError, RuntimeError, TypeError) as error:
        interruptions.pass_on(error)
        fault = repr(error)
    if fault:
        context.notice(notices.OPERATORS_UNSUPPORTED(reason=fault))
        return False
    asked = context.request.asked
    if "operators" in asked or ("gpu_time" in asked and torch.backends.cuda.is_built()):
        watch.follow_operators(_EVERY_CALL)  # any call may be the one that launches a kernel
    else:
        watch.follow_operators(_PACED if asked & {"samples", "exact"} else _ONLY_FLOPS)
    return True


def _try_hook(torch: Any) -> str | None:
    """native/hooks/torch_operators.h says what it expects of the two tensors."""
    core = torch._C
    tensors: list[Any] = []

    def make() -> None:
        tensors.extend(torch.zeros(11, 13, dtype=kind, device="cpu") for kind in (torch.int16, torch.float64))

    with core.DisableTorchFunction(), core._DisableTorchDispatch(), core._DisableFuncTorch():
        _native.TorchWatch.try_operators(make, 0, 0, 0, 0)  # this only hides them from torch's profiler
        target, source = tensors
        keys, python_key = core._dispatch_keys(target), core.DispatchKeySet(core.DispatchKey.Python)
        return _native.TorchWatch.try_operators(
            lambda: target.copy_(source), target._cdata, source._cdata, keys.raw_repr(), python_key.raw_repr()
        )
