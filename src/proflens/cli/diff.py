"""`proflens diff`"""

import argparse

from proflens.analysis.diff.totals import GATES, parse_limits
from proflens.api.loading import load_runs
from proflens.base.errors import ProflensError
from proflens.cli.inputs import within
from proflens.cli.outputs import standard_output
from proflens.cli.times import add_stretch_options
from proflens.reporters import reporter
from proflens.views import diff


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "The exit status is 1 if a total is surely over its limit. It is 2 if a gate cannot be judged, "
        "because a side was killed, failed, lacks that total or measured it differently."
    )
    parser.add_argument("before", metavar="BEFORE", help="a profile or trace, or a folder of repeated runs")
    parser.add_argument(
        "after", metavar="AFTER", nargs="?", help="the same, after the change (default: BEFORE)"
    )
    add_stretch_options(parser, "; one stretch cuts both sides, and two cut BEFORE and AFTER in turn")
    parser.add_argument(
        "--fail-over",
        metavar="LIMITS",
        action="append",
        default=[],
        help=f"exit 1 if a total rises by more, as in peak=5%%,time=10%%; of {', '.join(GATES)}",
    )
    parser.add_argument("--format", choices=("text", "json", "markdown", "html"), default="text")


def _sides(arguments: argparse.Namespace) -> list[diff.Side]:
    """One file is read once, since a running job moves on."""
    stretches = arguments.stretches or [None]
    if len(stretches) > 2:
        raise ProflensError("give at most two of `--last` and `--between`: one for each side")
    if arguments.after is None and len(stretches) < 2:
        raise ProflensError("name a second profile, or two stretches, as in `--between 0s:30s --last 30s`")
    paths = arguments.before, arguments.before if arguments.after is None else arguments.after
    runs = {path: load_runs(path) for path in dict.fromkeys(paths)}
    return [
        diff.Side(path, [within(run, stretch) for run in runs[path]])
        for path, stretch in zip(paths, (stretches[0], stretches[-1]), strict=True)
    ]


def run(arguments: argparse.Namespace) -> int:
    limits = parse_limits(arguments.fail_over)
    before, after = _sides(arguments)
    comparison = diff.compare(before, after, limits)
    with standard_output() as stream:
        if arguments.format == "json":
            reporter("json").write_document(diff.document(comparison), stream)
        else:
            reporter(arguments.format).write_parts(
                diff.parts(comparison, in_full=arguments.format == "html"), stream
            )
    return 1 if comparison.failed else 0
