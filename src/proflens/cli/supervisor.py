"""Running a command so that neither it nor its caller can tell that a process stands between them."""

import ctypes
import os
import resource
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from proflens.base.errors import ProflensError, cause_of

_FORWARDED = {
    *(signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM),
    *(signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGXCPU),
}
_SENT_BY_KERNEL = 0x80  # SI_KERNEL: as a terminal does, to its whole foreground group
_SET_PARENT_DEATH_SIGNAL = 1  # PR_SET_PDEATHSIG
_GROUP_SKEW = 0.03  # seconds, for the members of a group to get the same signal


class Outcome(NamedTuple):
    pid: int
    status: int  # the exit status, or minus the fatal signal


class _Witness:
    """An idle process with the forwarded signals blocked, so that /proc shows which were sent to it.

    Nothing in a signal says whether it went to one process or to its group. If the witness has it too, it
    went to the group, and the command has had its own copy.
    """

    def __init__(self) -> None:
        self._process = self._start()

    @staticmethod
    def _start() -> subprocess.Popen[bytes] | None:
        try:  # it inherits the mask, and ends when its input does
            nowhere = subprocess.DEVNULL
            return subprocess.Popen(
                ["/bin/cat"], stdin=subprocess.PIPE, stdout=nowhere, stderr=nowhere, env={}
            )
        except OSError:
            return None

    def signals(self) -> set[int]:
        if not self._process:
            return set()
        pending = 0
        with suppress(OSError, StopIteration), open(f"/proc/{self._process.pid}/status", "rb") as status:
            pending = int(next(line for line in status if line.startswith(b"ShdPnd:")).split()[1], 16)
        return {number for number in _FORWARDED if pending >> (number - 1) & 1}

    def take_signals(self) -> set[int]:
        if not self._process:
            return set()
        time.sleep(_GROUP_SKEW)
        successor, seen = self._start(), self.signals()
        self.close()
        self._process = successor
        return seen

    def close(self) -> None:
        if self._process:
            self._process.kill()
            self._process.communicate()


def supervise(command: Sequence[str], environment: Mapping[str, str]) -> Outcome:
    """The command inherits every open descriptor, and gets each signal once."""
    awaited = _FORWARDED | {signal.SIGCHLD}
    on_child = signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # where it is ignored, the status would be lost
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    prctl = ctypes.CDLL(None).prctl
    witness = _Witness()  # first, or it could miss a signal that the command gets

    def prepare_child() -> None:
        prctl(_SET_PARENT_DEATH_SIGNAL, ctypes.c_ulong(signal.SIGKILL))  # the one that cannot be forwarded
        signal.signal(signal.SIGCHLD, on_child)
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
        for number in witness.signals():  # from before the fork; a later one is pending already, and merges
            os.kill(os.getpid(), number)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    try:
        child = subprocess.Popen(command, env=environment, close_fds=False, preexec_fn=prepare_child)
    except OSError as error:
        witness.close()
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        cause = "no such command" if isinstance(error, FileNotFoundError) else cause_of(error)
        raise ProflensError(f"cannot run {command[0]}: {cause}") from None
    while (status := child.poll()) is None:
        received = signal.sigwaitinfo(awaited)
        if received.si_signo != signal.SIGCHLD:
            _forward(received, child.pid, witness)
    witness.close()
    while signal.sigtimedwait(awaited, 0):  # meant for the program; the profile is still to be saved
        pass
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    return Outcome(child.pid, status)


def _forward(first: signal.struct_siginfo, child: int, witness: _Witness) -> None:
    to_group = witness.take_signals()
    received = [first]
    while more := signal.sigtimedwait(_FORWARDED, 0):  # the witness has answered for these too
        received.append(more)
    for found in received:
        from_terminal = found.si_code == _SENT_BY_KERNEL and found.si_signo in (signal.SIGINT, signal.SIGQUIT)
        if not ((from_terminal or found.si_signo in to_group) and os.getpgid(child) == os.getpgrp()):
            os.kill(child, found.si_signo)


def end_like(status: int) -> int:
    """Dies of the same signal as the command did, or else returns its status."""
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # the program's core is the one to keep
        if status != -signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [-status])
        os.kill(os.getpid(), -status)
    return status if status >= 0 else 128 - status
