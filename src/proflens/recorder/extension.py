"""Whether the native extension loads here. Without it, annotated code must still run."""

import sys

from proflens.errors import ProflensError

_obstacle: list[str | None] = []  # found once, since a failed import is tried anew each time
_told: set[str] = set()


def obstacle() -> str | None:
    """Loads the extension, and says why if it cannot."""
    if not _obstacle:
        try:
            __import__("proflens.recorder._native")
        except ModuleNotFoundError:
            _obstacle.append("the extension was not built for this Python; install proflens with it")
        except ImportError as error:
            _obstacle.append(f"the extension does not load ({error})")
        else:
            _obstacle.append(None)
    return _obstacle[0]


def require() -> None:
    if reason := obstacle():
        raise ProflensError(f"cannot record: {reason}")


def tell_obstacle(user: str) -> None:
    """Says once why `user` measures nothing. Not by a warning, which the program may have made an error."""
    if user not in _told and sys.stderr:
        _told.add(user)
        print(f"proflens: {user} measures nothing: {obstacle()}", file=sys.stderr)
