"""An exception that a signal handler raises inside the recorder's code is the program's."""

import signal

import pytest

from proflens.recorder.interruptions import is_interruption


def stays(number, frame):
    raise TimeoutError("late")


def leaves(number, frame):
    signal.signal(number, signal.SIG_IGN)
    raise TimeoutError("late")


def leaves_no_trace(*arguments):
    del arguments
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)
    raise TimeoutError("late")


@pytest.mark.parametrize("handler", [stays, leaves, leaves_no_trace])
def test_a_handlers_exception_is_told_from_a_fault(handler):
    before = signal.signal(signal.SIGUSR1, handler)
    try:
        with pytest.raises(TimeoutError) as interrupted:
            signal.raise_signal(signal.SIGUSR1)
        with pytest.raises(KeyError) as failed:
            (lambda: {}["missing"])()
        assert is_interruption(interrupted.value) and not is_interruption(failed.value)
    finally:
        signal.signal(signal.SIGUSR1, before)
