"""Where commands write: a file that is none of their inputs, or standard output."""

import argparse
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TextIO

from proflens.base.errors import ProflensError, cause_of
from proflens.base.files import check_writable

if TYPE_CHECKING:
    from proflens.model.tables import Tables


def check_output(output: str, inputs: list[str], option: str = "-o") -> None:
    """Before a long load, not after."""
    check_writable(output)
    if os.path.isfile(output) and any(os.path.exists(i) and os.path.samefile(i, output) for i in inputs):
        raise ProflensError(f"{option} {output} would replace a file that the report is made from")


def add_page_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--html", metavar="FILE", help="also write the report as a page that opens offline")


def check_page(page: str | None, output: str | None) -> None:
    if page is not None:
        check_writable(page)
        if output is not None and os.path.realpath(page) == os.path.realpath(output):
            raise ProflensError(f"--html {page} would replace what -o saves; name another file")


def save_page(tables: "Tables", page: str | None, *, view: str = "summary", quiet: bool = False) -> None:
    if page is not None:
        from proflens import reporters

        reporters.save_report(tables, page, view=view, format="html")
        if not quiet:
            print(f"Saved {page}, which opens in a browser.", file=sys.stderr)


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
