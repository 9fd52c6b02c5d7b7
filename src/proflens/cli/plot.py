"""`proflens plot`"""

import argparse

from proflens.analysis.processes import only_rank
from proflens.api.loading import load
from proflens.files import check_writable
from proflens.reporters import plots


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", metavar="FILE", nargs="+", help="a profile, trace or snapshot, or a folder")
    parser.add_argument(
        "--view",
        choices=plots.PLOTS,
        default="memory",
        help="; ".join(f"{name}: {shows}" for name, shows in plots.PLOTS.items()),
    )
    parser.add_argument("--rank", type=int, metavar="N", help="only this rank and its workers")
    parser.add_argument("-o", "--output", metavar="IMAGE", required=True, help="a .png, .svg or .pdf file")


def run(arguments: argparse.Namespace) -> int:
    plots.image_format(arguments.output)  # before a long load, not after
    check_writable(arguments.output)
    tables = load(*arguments.files)._tables
    if arguments.rank is not None:
        tables = only_rank(tables, arguments.rank)
    plots.save(plots.figure(tables, arguments.view), arguments.output)
    return 0
