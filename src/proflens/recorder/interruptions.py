"""Telling a fault of the recorder's from an exception that only happened to land in its code.

A signal handler, or another thread, can raise at almost any instruction. That exception is the program's.
native/cpython/interruptions.cpp asks here too.
"""

from __future__ import annotations

from _signal import NSIG, getsignal  # type: ignore[import-not-found]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType, TracebackType


def pass_on(error: Exception) -> None:
    """Comes first in an `except` that would swallow the error."""
    if is_interruption(error):
        raise error


def is_interruption(error: Exception) -> bool:
    entry, handlers = error.__traceback__, _code_of_signal_handlers()
    if entry and entry.tb_frame.f_code in handlers:  # native code was interrupted
        return True
    while entry and entry.tb_next:
        caller, entry = entry.tb_frame, entry.tb_next
        frame = entry.tb_frame
        if frame.f_code in handlers or _was_given(frame, caller) or _sets_handlers(frame):
            return True
    return entry is not None and _came_from_another_thread(error, entry)


def _code_of_signal_handlers() -> list[object]:
    handlers = (getsignal(number) for number in range(1, NSIG))
    functions = [getattr(handler, "func", handler) for handler in handlers if callable(handler)]
    functions += [type(function).__call__ for function in functions]
    return [getattr(function, "__code__", None) for function in functions]


def _was_given(frame: FrameType, caller: FrameType) -> bool:
    """A handler gets the frame that it interrupts, which shows even one that has uninstalled itself."""
    values = list(frame.f_locals.values()) if frame.f_code.co_flags & 0x01 else []  # of a function
    values += [item for value in values if type(value) is tuple for item in value[-1:]]  # *args
    return any(value is caller for value in values)


def _sets_handlers(frame: FrameType) -> bool:
    """One that has uninstalled itself may also have let go of its arguments."""
    return bool(frame.f_code.co_flags & 0x01) and "signal" in frame.f_code.co_names


def _came_from_another_thread(error: Exception, origin: TracebackType) -> bool:
    """PyThreadState_SetAsyncExc takes a class, so its exception has no arguments and no `raise` statement."""
    if origin.tb_frame.f_code.co_code[origin.tb_lasti] == _RAISE or type(error) in (
        MemoryError,
        StopIteration,
    ):
        return False
    try:
        return type(error)().args == error.args
    except Exception:
        return False


def _raise(error: Exception) -> None:
    raise error


_RAISE = _raise.__code__.co_code[-2]  # the opcode, which differs between versions
