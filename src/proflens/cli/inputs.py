"""The files that `report`, `plot` and `export` read, and the options that choose a part of them."""

import argparse

from proflens.analysis.processes import only_rank
from proflens.api.loading import load
from proflens.base.errors import ProflensError
from proflens.cli.times import add_stretch_options
from proflens.model.stretch import Stretch
from proflens.model.tables import Tables


def add_inputs(parser: argparse.ArgumentParser) -> None:
    help = "a profile, trace or snapshot, or a folder of them; several are merged"
    parser.add_argument("files", metavar="FILE", nargs="+", help=help)
    parser.add_argument("--rank", type=int, metavar="N", help="only this rank and its workers")
    add_stretch_options(parser)


def within(tables: Tables, stretch: Stretch | None = None) -> Tables:
    if stretch is None:
        return tables
    from proflens.api.stretches import stretch_of

    return stretch_of(tables, stretch)


def read_inputs(arguments: argparse.Namespace) -> Tables:
    if len(arguments.stretches) > 1:
        raise ProflensError("give only one `--last` or `--between`")
    tables = within(load(*arguments.files)._tables, *arguments.stretches)
    return tables if arguments.rank is None else only_rank(tables, arguments.rank)
