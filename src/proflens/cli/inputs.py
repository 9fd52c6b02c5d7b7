"""What the commands that turn profiles into one other file have in common."""

import argparse
import os

from proflens.analysis.processes import only_rank
from proflens.api.loading import load
from proflens.errors import ProflensError
from proflens.files import check_writable
from proflens.model.tables import Tables


def add_inputs(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", metavar="FILE", nargs="+", help="a profile, trace or snapshot, or a folder")
    parser.add_argument("--rank", type=int, metavar="N", help="only this rank and its workers")


def read_inputs(arguments: argparse.Namespace) -> Tables:
    tables = load(*arguments.files)._tables
    return tables if arguments.rank is None else only_rank(tables, arguments.rank)


def check_output(output: str, inputs: list[str]) -> None:
    """Before a long load, not after."""
    check_writable(output)
    if os.path.isfile(output) and any(os.path.exists(i) and os.path.samefile(i, output) for i in inputs):
        raise ProflensError(f"-o {output} would replace a file that the report is made from")
