"""The command line. Each command is a module with `add_arguments(parser)` and `run(arguments)`."""

import argparse
import importlib
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

import proflens
from proflens.base.errors import ProflensError
from proflens.cli import environment
from proflens.recorder import extension

_SIGPIPE = 13  # Windows has no name for it

COMMANDS = {
    "run": "profile a program, save the profile and print its report",
    "attach": "profile a Python process that is running already",
    "watch": "a live view of a running job, or of any Python process",
    "report": "print or convert a saved profile",
    "plot": "draw a profile as an image",
    "export": "convert a profile for Perfetto, speedscope, pprof and other tools",
    "diff": "compare two profiles, and fail on a regression",
    "doctor": "check which clocks, hooks and devices work on this machine",
}
_START_NO_PROGRAM = ("report", "plot", "export", "attach", "watch")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ProflensError(f"{message} (see `{self.prog} --help`)")


def main(argv: Sequence[str] | None = None) -> int:
    try:
        arguments = _parse(list(sys.argv[1:] if argv is None else argv))
        status: int = arguments.run(arguments)
        sys.stdout.flush()
    except ProflensError as error:
        print("proflens:", " ".join(str(error).splitlines()), file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit fails too
        return 128 + _SIGPIPE
    return status


def _parse(argv: list[str]) -> argparse.Namespace:
    # DeepSpeed and torch.distributed.launch put this before all arguments, and mean it for the program.
    is_launched = argv[1:2] == ["run"] and argv[0].startswith(("--local_rank=", "--local-rank="))
    from_launcher, argv = argv[:is_launched], argv[is_launched:]
    parser = _Parser(
        prog="proflens",
        description="Find where time and memory go in a Python program.",
        epilog=environment.help_text(),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"proflens {proflens.__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        subparser = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if argv[:1] == [name]:  # the other commands' imports would only slow this one down
            if name in _START_NO_PROGRAM:  # numpy's idle threads cost CPU
                os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
            if name in ("run", "attach", "doctor") or (name, sys.platform) == ("watch", "win32"):
                extension.require()
            command = importlib.import_module(f"proflens.cli.{name}")
            command.add_arguments(subparser)
            subparser.set_defaults(run=command.run, from_launcher=from_launcher)
    return parser.parse_args(argv)
