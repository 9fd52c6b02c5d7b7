"""Whether the native extension loads here. Without it, annotated code must still run."""

from proflens.errors import ProflensError

_obstacle: list[str | None] = []  # found once, since a failed import is tried anew each time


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
