"""`proflens plot`"""

import argparse

from proflens.cli.inputs import add_inputs, read_inputs
from proflens.cli.outputs import check_output
from proflens.reporters import plots


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_inputs(parser)
    parser.add_argument(
        "--view",
        choices=plots.PLOTS,
        default="memory",
        help="; ".join(f"{name}: {shows}" for name, shows in plots.PLOTS.items()),
    )
    parser.add_argument("-o", "--output", metavar="IMAGE", required=True, help="a .png, .svg or .pdf file")


def run(arguments: argparse.Namespace) -> int:
    plots.image_format(arguments.output)
    check_output(arguments.output, arguments.files)
    plots.save(plots.figure(read_inputs(arguments), arguments.view), arguments.output)
    return 0
