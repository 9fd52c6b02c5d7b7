"""Whether the native extension loads here. Without it, annotated code must still run."""

import sys

from proflens.base import notices
from proflens.base.errors import ProflensError

_load_error: list[str | None] = []  # found once, since a failed import is tried anew each time
_told: set[str] = set()


def load_error() -> str | None:
    """Loads the extension, and says why if it cannot."""
    if not _load_error:
        try:
            __import__("proflens.recorder._native")
        except ModuleNotFoundError:
            _load_error.append("the extension was not built for this Python; install proflens with it")
        except ImportError as error:
            _load_error.append(f"the extension does not load ({error})")
        else:
            _load_error.append(None)
    return _load_error[0]


def require() -> None:
    if reason := load_error():
        raise ProflensError(f"cannot record: {reason}")


def tell_load_error(user: str) -> None:
    """Says once why `user` measures nothing. Not by a warning, which the program may have made an error."""
    if user not in _told and sys.stderr:
        _told.add(user)
        print(f"proflens: {notices.NO_EXTENSION(user=user, reason=load_error())}", file=sys.stderr)
