"""The errors that bad input raises."""


class ProflensError(Exception):
    """Bad input. The message is one line that names the cause."""

    __module__ = "proflens"
