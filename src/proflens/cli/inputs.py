"""The files that `report`, `plot` and `export` read, and `--rank`."""

import argparse

from proflens.analysis.processes import only_rank
from proflens.api.loading import load
from proflens.model.tables import Tables


def add_inputs(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", metavar="FILE", nargs="+", help="a profile, trace or snapshot, or a folder")
    parser.add_argument("--rank", type=int, metavar="N", help="only this rank and its workers")


def read_inputs(arguments: argparse.Namespace) -> Tables:
    tables = load(*arguments.files)._tables
    return tables if arguments.rank is None else only_rank(tables, arguments.rank)
