"""Writing a file so that a reader finds the old one or the whole new one, never a part."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BufferedWriter

from proflens.base.errors import ProflensError, cause_of

StrPath = str | os.PathLike[str]

_MAX_LINKS = 40  # the kernel's own limit


@contextmanager
def replace_whole(path: StrPath) -> Iterator[BufferedWriter]:
    """Yields a binary stream, whose content takes the place of `path` if the block ends without an error.

    A link stays, and its target is replaced. Devices, pipes and `/dev/stdout` are written directly.
    """
    with _explained(path):
        target = _target(path)
        if isinstance(target, int) or _is_special(target):
            with open(os.dup(target) if isinstance(target, int) else target, "wb") as stream:
                yield stream
            return
        aside = _aside(target)
        try:
            with open(aside, "xb") as stream:
                with suppress(OSError):  # no old file, or a file system without modes
                    os.chmod(aside, stat.S_IMODE(os.stat(target).st_mode))
                yield stream
            os.replace(aside, target)
        except BaseException:
            with suppress(OSError):
                os.unlink(aside)
            raise


def check_writable(path: StrPath) -> None:
    """Raises now what `replace_whole` would raise later, and changes nothing."""
    with _explained(path):
        target = _target(path)
        if isinstance(target, int):
            os.write(target, b"")
        elif not _is_special(target):
            aside = _aside(target)
            open(aside, "xb").close()
            os.unlink(aside)


@contextmanager
def _explained(path: StrPath) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise  # the reader has seen enough, which is no fault
    except OSError as error:
        cause = "its folder does not exist" if error.errno == errno.ENOENT else cause_of(error)
        raise ProflensError(f"cannot write {os.fspath(path)}: {cause}") from None


def _target(path: StrPath) -> str | int:
    """The file behind all links, or the descriptor of this process that they name."""
    target = os.fspath(path)
    if not target or "\0" in target:
        raise ProflensError(f"cannot write {target!r}: not a file name")
    if os.path.isdir(target) or target.endswith(os.sep):
        raise OSError(errno.EISDIR, "it is a folder")
    for _ in range(_MAX_LINKS):
        folder, name = os.path.split(target)
        folder = os.path.realpath(folder)
        if folder == os.path.realpath("/dev/fd") and name.isdecimal():
            return int(name)
        target = os.path.join(folder, name)
        try:
            is_link = stat.S_ISLNK(os.lstat(target).st_mode)
        except FileNotFoundError:
            return target
        if not is_link:
            if not os.access(target, os.W_OK):
                raise OSError(errno.EACCES, os.strerror(errno.EACCES))  # a rename would not ask
            return target
        target = os.path.join(folder, os.readlink(target))
    raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))


def _is_special(target: str) -> bool:
    return os.path.exists(target) and not os.path.isfile(target)


def _aside(target: str) -> str:
    return os.path.join(os.path.dirname(target), f".proflens-{os.urandom(6).hex()}.tmp")
