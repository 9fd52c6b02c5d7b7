"""`proflens diff`"""

import argparse

from proflens.analysis.diff.totals import GATES, parse_limits
from proflens.api.loading import load_runs
from proflens.cli.outputs import standard_output
from proflens.reporters import reporter
from proflens.views import diff


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("before", metavar="BEFORE", help="a profile or trace, or a folder of repeated runs")
    parser.add_argument("after", metavar="AFTER", help="the same, after the change")
    parser.add_argument(
        "--fail-over",
        metavar="LIMITS",
        action="append",
        default=[],
        help=f"exit 1 if a total rises by more, as in peak=5%%,time=10%%; of {', '.join(GATES)}",
    )
    parser.add_argument("--format", choices=("text", "json", "markdown", "html"), default="text")


def run(arguments: argparse.Namespace) -> int:
    limits = parse_limits(arguments.fail_over)
    before, after = (diff.Side(path, load_runs(path)) for path in (arguments.before, arguments.after))
    comparison = diff.compare(before, after, limits)
    with standard_output() as stream:
        if arguments.format == "json":
            reporter("json").write_document(diff.document(comparison), stream)
        else:
            reporter(arguments.format).write_parts(diff.parts(comparison), stream)
    return 1 if comparison.failed else 0
