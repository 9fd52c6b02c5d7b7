"""Saying where a signal struck, and writing the results before the process ends of it."""

import enum
import faulthandler
import os
import signal
import sys
import traceback
from collections.abc import Callable, Iterable
from contextlib import suppress
from types import FrameType
from typing import Any

from proflens.base.errors import ProflensError
from proflens.compat.timemory._settings import settings
from proflens.compat.timemory._warn import unsupported

__all__ = ["Signal", "disable_signal_detection", "enable_signal_detection", "set_exit_action"]


class Signal(enum.IntEnum):
    """With Linux's numbers, so that this module also loads where some of them are missing."""

    Hangup = 1
    Interrupt = 2
    Quit = 3
    Illegal = 4
    Trap = 5
    Abort = 6
    FPE = 8
    Kill = 9
    Bus = 7
    SegFault = 11
    System = 31
    Pipe = 13
    Alarm = 14
    Terminate = 15
    Urgent = 23
    Stop = 20
    CPUtime = 24
    FileSize = 25
    VirtualAlarm = 26
    ProfileAlarm = 27
    User1 = 10
    User2 = 12


_DEFAULT = (Signal.Quit, Signal.Illegal, Signal.Abort, Signal.Bus, Signal.SegFault)
_FAULTS = {Signal.Illegal, Signal.Bus, Signal.SegFault, Signal.FPE}


class _Detection:
    def __init__(self) -> None:
        self.action: Callable[[int], object] | None = None
        self.finalize: Callable[[], None] = lambda: None
        self.earlier: dict[Signal, Any] = {}
        self.owns_faulthandler = False


detection = _Detection()


def enable_signal_detection(signal_list: Iterable[Signal | int] = ()) -> None:
    """On one of these, prints the stack, writes the results, and exits with the signal's number.

    A real fault lets no Python code run: it prints the stack, and the process dies of it as usual.
    """
    try:
        wanted = {
            Signal(number) for number in signal_list or (_DEFAULT if settings.enable_signal_handler else ())
        }
    except (TypeError, ValueError):
        raise ProflensError(f"signal_list takes members of signals.Signal, not {signal_list!r}") from None
    if sys.platform != "linux":
        return
    if Signal.Kill in wanted:
        unsupported("detecting Signal.Kill")
    wanted = (wanted | detection.earlier.keys()) - {Signal.Kill}
    disable_signal_detection()
    for number in wanted:
        detection.earlier[number] = signal.signal(number, _on_signal)
        if number in _FAULTS:
            _handle_only_once(number)
    if wanted & {*_FAULTS, Signal.Abort} and not faulthandler.is_enabled():
        faulthandler.enable(2)
        detection.owns_faulthandler = True


def disable_signal_detection() -> None:
    if detection.owns_faulthandler:
        faulthandler.disable()
    for number, handler in detection.earlier.items():
        signal.signal(number, signal.SIG_DFL if handler is None else handler)
    detection.earlier, detection.owns_faulthandler = {}, False


def set_exit_action(function: Callable[[int], object] | None) -> None:
    """It is called with the number of a detected signal."""
    detection.action = function


def _handle_only_once(number: int) -> None:
    """Python's handler returns to the faulting instruction, which would fault for ever."""
    import ctypes

    current = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))(number)
    if install_once := getattr(ctypes.CDLL(None), "sysv_signal", None):
        install_once(int(number), ctypes.c_void_p(current))
    else:
        signal.signal(number, signal.SIG_DFL)


def _on_signal(number: int, frame: FrameType | None) -> None:
    try:
        description = f"{signal.Signals(number).name} ({signal.strsignal(number)})"
        print(f"### ERROR ### Signal {number}: {description}", file=sys.stderr)
        traceback.print_stack(frame)
        detection.finalize()
        if detection.action:
            detection.action(number)
    except Exception:
        traceback.print_exc()
    finally:
        for stream in (sys.stdout, sys.stderr):
            with suppress(AttributeError, OSError, RuntimeError, ValueError):
                stream.flush()
        os._exit(number)
