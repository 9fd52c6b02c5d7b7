"""`proflens export`"""

import argparse

from proflens import exporters
from proflens.cli.inputs import add_inputs, read_inputs
from proflens.cli.outputs import check_output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_inputs(parser)
    parser.add_argument(
        "--to",
        choices=exporters.EXPORTS,
        required=True,
        help="; ".join(f"{name}: {holds}" for name, holds in exporters.EXPORTS.items()),
    )
    parser.add_argument(
        "-o", "--output", metavar="FILE", required=True, help="perfetto and speedscope may end in .gz"
    )


def run(arguments: argparse.Namespace) -> int:
    exporters.check_name(arguments.to, arguments.output)
    check_output(arguments.output, arguments.files)
    exporters.export(read_inputs(arguments), arguments.to, arguments.output)
    return 0
