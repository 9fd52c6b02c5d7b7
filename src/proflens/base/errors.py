"""The errors that bad input raises."""


class ProflensError(Exception):
    """Bad input. The message is one line that names the cause."""

    __module__ = "proflens"


def cause_of(error: OSError) -> str:
    """For the end of a message: no such file or directory."""
    cause = error.strerror or str(error)
    return cause[:1].lower() + cause[1:]


def exact_text(text: object, what: str) -> str:
    if not isinstance(text, str):
        raise ProflensError(f"{what} must be a string, not {text!r}")
    return str.__str__(text)
