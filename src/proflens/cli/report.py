"""`proflens report`"""

import argparse
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

from proflens import reporters
from proflens.cli.inputs import add_inputs, check_output, read_inputs
from proflens.errors import ProflensError
from proflens.views import VIEWS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_inputs(parser)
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
    parser.add_argument("-o", "--output", metavar="FILE", help="default: standard output")


def run(arguments: argparse.Namespace) -> int:
    output = None if arguments.output == "-" else arguments.output
    if output is not None:
        check_output(output, arguments.files)
    tables = read_inputs(arguments)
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
