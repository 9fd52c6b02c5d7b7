"""Running a command so that neither it nor its caller can tell that a process stands between them."""

import ctypes
import os
import resource
import signal
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from proflens.base.errors import ProflensError, cause_of

_FORWARDED = {
    *(signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM),
    *(signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGXCPU),
}
_SENT_BY_KERNEL = 0x80  # SI_KERNEL: as a terminal does, to its whole foreground group
_SET_PARENT_DEATH_SIGNAL = 1  # PR_SET_PDEATHSIG
_SET_NAME = 15  # PR_SET_NAME
_WITNESS_NAME = b"witness"
_PEEK = b"\0"  # any other question is the number of a signal to take
_LONGEST_SLEEP = 10.0  # seconds
_GROUP_SKEW = 0.03  # seconds, for the members of a group to get the same signal


class Outcome(NamedTuple):
    pid: int
    status: int  # the exit status, or minus the fatal signal


class _Witness:
    """An idle child that keeps the forwarded signals blocked, and says which were sent to it.

    Nothing in a signal says whether it went to one process, or to all of a group or a container. If the
    witness has it too, the command has had its own copy.
    """

    def __init__(self, libc: ctypes.CDLL) -> None:
        self._socket, theirs = socket.socketpair()
        with theirs:
            self._pid = os.fork()
            if not self._pid:
                try:
                    _rename_process(libc)
                    self._serve(theirs)
                finally:
                    os._exit(0)

    @staticmethod
    def _serve(asker: socket.socket) -> None:
        for descriptor in {*map(int, os.listdir("/proc/self/fd"))} - {asker.fileno()}:
            with suppress(OSError):  # that of the listing
                os.close(descriptor)
        while question := asker.recv(1):  # it ends with the supervisor
            if question == _PEEK:
                asker.send(bytes([0, *signal.sigpending()]))
            else:
                asker.send(bytes([0, *question] if signal.sigtimedwait(question, 0) else [0]))

    def _ask(self, question: bytes) -> bytes:
        try:
            self._socket.send(question)
            return self._socket.recv(64)[1:]
        except OSError:  # it was killed
            return b""

    def signals(self) -> set[int]:
        return set(self._ask(_PEEK)) & _FORWARDED

    def take(self, number: int) -> bool:
        time.sleep(_GROUP_SKEW)
        return bool(self._ask(bytes([number])))

    def close(self) -> None:
        self._socket.close()
        os.kill(self._pid, signal.SIGKILL)
        os.waitpid(self._pid, 0)


def _rename_process(libc: ctypes.CDLL) -> None:
    """Or `pkill -f proflens` would reach the witness too, and pass for a signal to the group."""
    libc.prctl(_SET_NAME, _WITNESS_NAME)
    size = len(Path("/proc/self/cmdline").read_bytes()) - 1
    words = ctypes.c_void_p.in_dll(libc, "program_invocation_name")  # where the command line lies
    ctypes.memmove(words, _WITNESS_NAME.ljust(size, b"\0"), size)


def supervise(
    command: Sequence[str],
    environment: Mapping[str, str],
    meanwhile: Callable[[], None],
    serve: Callable[[], None],
) -> Outcome:
    """The command inherits every open descriptor, and gets each signal once.

    A thread calls `meanwhile`, often at first and then less so. Another runs `serve`, and is not waited for.
    """
    awaited = _FORWARDED | {signal.SIGCHLD}
    on_child = signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # where it is ignored, the status would be lost
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    libc = ctypes.CDLL(None)
    prctl = libc.prctl
    witness = _Witness(libc)  # first, or it could miss a signal that the command gets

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
    ended = threading.Event()
    helper = threading.Thread(target=_repeat, args=(meanwhile, ended), daemon=True)
    with suppress(RuntimeError):  # at the limit on threads
        helper.start()  # both inherit the mask
        threading.Thread(target=serve, daemon=True).start()
    while (status := child.poll()) is None:
        received = signal.sigwaitinfo(awaited)
        if received.si_signo != signal.SIGCHLD:
            _forward(received, child.pid, witness)
    ended.set()
    if helper.is_alive():
        helper.join()
    witness.close()
    while signal.sigtimedwait(awaited, 0):  # meant for the program; the profile is still to be saved
        pass
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    return Outcome(child.pid, status)


def _repeat(action: Callable[[], None], ended: threading.Event) -> None:
    sleep = 0.05
    while not ended.wait(sleep):
        action()
        sleep = min(sleep * 1.125, _LONGEST_SLEEP)


def _forward(received: signal.struct_siginfo, child: int, witness: _Witness) -> None:
    number = received.si_signo
    from_terminal = received.si_code == _SENT_BY_KERNEL and number in (signal.SIGINT, signal.SIGQUIT)
    if (witness.take(number) or from_terminal) and os.getpgid(child) == os.getpgrp():
        signal.sigtimedwait([number], 0)  # the witness has answered for a second one too
    else:
        os.kill(child, number)


def end_like(status: int) -> int:
    """Dies of the same signal as the command did, or else returns its status."""
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # the program's core is the one to keep
        if status != -signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [-status])
        os.kill(os.getpid(), -status)
    return status if status >= 0 else 128 - status
