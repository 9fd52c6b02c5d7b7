"""`proflens report`"""

import argparse
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

from proflens import reporters
from proflens.analysis.processes import only_rank
from proflens.api.loading import load
from proflens.errors import ProflensError
from proflens.files import check_writable
from proflens.views import VIEWS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", metavar="FILE", nargs="+", help="a profile, or a folder of them")
    parser.add_argument(
        "--view",
        choices=VIEWS,
        default="summary",
        help="; ".join(f"{name}: {shows}" for name, shows in VIEWS.items()),
    )
    parser.add_argument(
        "--format", choices=reporters.FORMATS, help="default: by the extension of -o, else text"
    )
    parser.add_argument("--select", metavar="CSS", help="highlight these modules: 'Block > Linear, #head'")
    parser.add_argument("--rank", type=int, metavar="N", help="only this rank and its workers")
    parser.add_argument("-o", "--output", metavar="FILE", help="default: standard output")


def run(arguments: argparse.Namespace) -> int:
    output = None if arguments.output == "-" else arguments.output
    if output is not None:
        check_writable(output)
        _refuse_to_replace_input(output, arguments.files)
    tables = load(*arguments.files)._tables
    if arguments.rank is not None:
        tables = only_rank(tables, arguments.rank)
    if arguments.select is not None:
        from proflens.analysis import selectors

        tables = selectors.select(tables, arguments.select)
    if output is not None:
        reporters.save_report(tables, output, view=arguments.view, format=arguments.format)
        return 0
    with standard_output() as stream:
        reporters.write_report(tables, stream, view=arguments.view, format=arguments.format or "text")
    return 0


@contextmanager
def standard_output() -> Iterator[TextIO]:
    try:
        yield sys.stdout
        sys.stdout.flush()
    except BrokenPipeError:
        raise
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit fails too
        raise ProflensError(f"cannot write the report: {str(error.strerror).lower()}") from None


def _refuse_to_replace_input(output: str, inputs: list[str]) -> None:
    if os.path.isfile(output) and any(os.path.exists(i) and os.path.samefile(i, output) for i in inputs):
        raise ProflensError(f"-o {output} would replace a file that the report is made from")
