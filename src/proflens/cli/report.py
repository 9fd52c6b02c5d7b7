"""`proflens report`"""

import argparse

from proflens import reporters
from proflens.cli.inputs import add_inputs, read_inputs
from proflens.cli.outputs import add_page_option, check_output, check_page, save_page, standard_output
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
        "--format",
        choices=reporters.FORMATS,
        help="json and html hold every view (default: by the extension of -o, else text)",
    )
    parser.add_argument("--select", metavar="CSS", help="highlight these modules: 'Block > Linear, #head'")
    parser.add_argument("-o", "--output", metavar="FILE", help="default: standard output")
    add_page_option(parser)


def run(arguments: argparse.Namespace) -> int:
    output = None if arguments.output == "-" else arguments.output
    if output is not None:
        check_output(output, arguments.files)
    if arguments.html is not None:
        check_output(arguments.html, arguments.files, "--html")
        check_page(arguments.html, output)
    tables = read_inputs(arguments)
    if arguments.select is not None:
        from proflens.analysis.torch import selectors

        tables = selectors.select(tables, arguments.select)
    save_page(tables, arguments.html, view=arguments.view)  # first, since `| head` may cut the rest short
    if output is not None:
        reporters.save_report(tables, output, view=arguments.view, format=arguments.format)
        return 0
    with standard_output() as stream:
        reporters.write_report(tables, stream, view=arguments.view, format=arguments.format or "text")
    return 0
