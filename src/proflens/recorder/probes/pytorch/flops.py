"""Counts FLOPs with the formulas of `torch.utils.flop_counter`, but without its dispatch mode.

Under a mode, torch takes other paths through its operators, which changes results in their last bits. Here
only the operators that have a formula get a kernel, at the last stop before the real one. The kernels are
switched off but never removed, because another thread, even one of torch's own, may be on its way to one.
"""

from __future__ import annotations

import functools
import logging
import re
import weakref
from _thread import RLock, _local, get_ident
from collections.abc import Callable
from posix import getpid
from typing import Any

from proflens.recorder import _native

# Gets a function that works the count out, or None for a product of another thread.
Counter = Callable[[Callable[[], int] | None], None]

_KEY = "BackendSelect"
_PRODUCT_LAYER = re.compile(
    r"^Linear$|^_?Conv(Nd|\dd)|RNN|LSTM|GRU|^MultiheadAttention|^TransformerEncoderLayer"
)
_counters: list[tuple[int, Counter]] = []  # each with the thread whose products it gets
_registration: _Registration | None = None
_locks: dict[int, RLock] = {}
_inside = _local()


def _lock() -> RLock:
    """One for each process, since its holder may not survive a fork."""
    return _locks.setdefault(getpid(), RLock())


class _Registration:
    """Of kernels in torch's dispatcher, which are switched off at first."""

    def __init__(self, torch: Any, kernels: list[tuple[Any, Callable[..., Any]]]) -> None:
        self._library = torch.library.Library("aten", "IMPL")

        def register() -> None:
            for operator, kernel in kernels:
                if not torch._C._dispatch_has_kernel_for_dispatch_key(operator.name(), _KEY):
                    self._library.impl(operator, kernel, _KEY, with_keyset=True)

        try:
            self.switch = _native.TorchWatch.register_kernels(register)
        except BaseException:
            self.undo()
            raise
        # torch undoes it at exit in the same way, and a model may still run after that.
        self._ending = weakref.finalize(self._library, lambda: None)

    @property
    def holds(self) -> bool:
        return self._ending.alive

    def undo(self) -> None:
        self._library._destroy()


def start(torch: Any, counter: Counter) -> None:
    """For this thread. Raises, with the kernels off, if this torch does not work as they expect."""
    global _registration
    kernels = _kernels(torch)
    with _lock():
        try:
            if not (_registration and _registration.holds):
                _registration = _Registration(torch, kernels)
            _registration.switch(True)
            if not torch._C._autograd._profiler_enabled():  # whose trace would show the trial
                _try_kernels(torch)
        except BaseException:
            stop(counter)
            raise
        _counters.append((get_ident(), counter))


@functools.cache
def _try_kernels(torch: Any) -> None:
    """On an empty product, since a kernel that fails later would fail the program's own operator."""
    seen: list[Callable[[], int] | None] = []
    _counters.append(trial := (get_ident(), seen.append))
    try:
        with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch(), torch._C._DisableFuncTorch():
            empty = torch.empty(0, 0, device="cpu")
            torch.mm(empty, empty)
    finally:
        _counters.remove(trial)
    if [work_out() for work_out in seen if work_out] != [0]:
        raise RuntimeError("a matrix product passed the counter unseen")


def stop(counter: Counter, everywhere: bool = False) -> None:
    here = get_ident()
    with _lock():
        _counters[:] = [(t, c) for t, c in _counters if c != counter or not (everywhere or t == here)]
        if _registration and not _counters:
            _registration.switch(False)


def must_multiply(kind: type) -> bool:
    """Whether it is, or derives from, one of torch's layers that exist to multiply matrices."""
    own = (base for base in kind.__mro__ if base.__module__.startswith("torch."))
    return any(_PRODUCT_LAYER.search(base.__name__) for base in own)


@functools.cache
def _kernels(torch: Any) -> list[tuple[Any, Callable[..., Any]]]:
    logger = logging.getLogger("torch.utils.flop_counter")  # it warns of a missing Triton
    was_disabled, logger.disabled = logger.disabled, True
    try:
        from torch.utils.flop_counter import flop_registry
    finally:
        logger.disabled = was_disabled
    later_keys = torch._C._dispatch_keyset_full_after(getattr(torch._C.DispatchKey, _KEY))
    found: list[tuple[Any, Callable[..., Any]]] = []
    for packet, formula in flop_registry.items():
        operator = getattr(packet, "default", None)
        if getattr(operator, "namespace", None) == "aten" and "backward" not in packet.__name__:
            run = functools.partial(_run, packet.default._handle, formula, later_keys)
            found.append((operator, functools.partial(_native.TorchWatch.call_uncompiled, run)))
    return found


def _run(handle: Any, formula: Any, later_keys: Any, keys: Any, /, *arguments: Any, **keywords: Any) -> Any:
    nested = getattr(_inside, "operator", False)  # `convolution` calls `_convolution`
    _inside.operator = True
    try:
        result = handle.redispatch_boxed(keys & later_keys, *arguments, **keywords)
    finally:
        _inside.operator = nested
    work_out = functools.partial(formula, *arguments, **keywords, out_val=result)
    for thread, counter in () if nested else tuple(_counters):
        counter(work_out if thread == get_ident() else None)
    return result
