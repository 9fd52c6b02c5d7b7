"""Running a command so that neither it nor its caller can tell that a process stands between them."""

import os
import resource
import signal
from collections.abc import Mapping, Sequence

from proflens.errors import ProflensError

_FORWARDED = {
    *(signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM),
    *(signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGXCPU),
}
_SENT_BY_KERNEL = 0x80  # SI_KERNEL: as a terminal does, to its whole foreground group


def supervise(command: Sequence[str], environment: Mapping[str, str]) -> int:
    """Returns the exit status, or minus the fatal signal. The command inherits every open descriptor."""
    awaited = _FORWARDED | {signal.SIGCHLD}
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # where it is ignored, the status would be lost
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    try:
        # Python ignores these two for itself.
        defaults = (signal.SIGPIPE, signal.SIGXFSZ)
        child = os.posix_spawnp(command[0], command, environment, setsigmask=mask, setsigdef=defaults)
    except OSError as error:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        cause = "no such command" if isinstance(error, FileNotFoundError) else str(error.strerror).lower()
        raise ProflensError(f"cannot run {command[0]}: {cause}") from None
    while True:
        received = signal.sigwaitinfo(awaited)
        if received.si_signo == signal.SIGCHLD:
            ended, status = os.waitpid(child, os.WNOHANG)
            if ended:
                break
        elif received.si_code != _SENT_BY_KERNEL or received.si_signo == signal.SIGHUP:
            os.kill(child, received.si_signo)
    while signal.sigtimedwait(awaited, 0):  # meant for the program; the profile is still to be saved
        pass
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    return os.waitstatus_to_exitcode(status)


def end_like(status: int) -> int:
    """Dies of the same signal as the command did, or else returns its status."""
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # the program's core is the one to keep
        if status != -signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [-status])
        os.kill(os.getpid(), -status)
    return status if status >= 0 else 128 - status
