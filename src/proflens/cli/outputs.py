"""Where commands write: a file that is none of their inputs, or standard output."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

from proflens.base.errors import ProflensError, cause_of
from proflens.base.files import check_writable


def check_output(output: str, inputs: list[str]) -> None:
    """Before a long load, not after."""
    check_writable(output)
    if os.path.isfile(output) and any(os.path.exists(i) and os.path.samefile(i, output) for i in inputs):
        raise ProflensError(f"-o {output} would replace a file that the report is made from")


@contextmanager
def standard_output() -> Iterator[TextIO]:
    try:
        yield sys.stdout
        sys.stdout.flush()
    except BrokenPipeError:
        raise
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit fails too
        raise ProflensError(f"cannot write the report: {cause_of(error)}") from None
