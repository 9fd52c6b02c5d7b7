"""`proflens attach`: sample a process that is running already, and every Python process below it."""

import argparse
import math
import signal
import sys
import time
from contextlib import suppress

from proflens.api.options import add_privacy_option, add_selection_options, selection_from
from proflens.attach.job import AttachedJob
from proflens.base.errors import ProflensError
from proflens.base.files import check_writable
from proflens.cli import times
from proflens.cli.outputs import add_page_option, check_page, save_page
from proflens.recorder.request import Request

_INTERRUPTS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_ENDINGS = {"gone": "exited", "exec": "replaced its program (exec)"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("pid", metavar="PID", type=process_id, help="a Python process, or a shell or launcher above some")
    add(
        "--for",
        dest="duration",
        type=times.duration,
        metavar="TIME",
        help="as in 10s (default: until Ctrl-C)",
    )
    add("-o", "--output", metavar="FILE", help="where to save the profile (default: <pid>.proflens)")
    add_page_option(parser)
    add("-q", "--quiet", action="store_true", help="save the profile, but print no report")
    add_selection_options(parser)
    add_privacy_option(parser)


def process_id(text: str) -> int:
    if not (text.isascii() and text.isdecimal() and 0 < int(text) < 2**31):
        raise argparse.ArgumentTypeError(f"{text!r} is not a process id")
    return int(text)


def request_from(arguments: argparse.Namespace) -> Request:
    return Request(**selection_from(arguments), keep_private=arguments.keep_private)


def run(arguments: argparse.Namespace) -> int:
    output = arguments.output if arguments.output is not None else f"{arguments.pid}.proflens"
    check_writable(output)
    check_page(arguments.html, output)
    tables = _sample(arguments).tables()

    from proflens import reporters

    if not tables.processes:
        raise ProflensError(f"no profile: {' '.join(tables.notices)}")
    try:
        reporters.save_profile(tables, output)
    finally:  # a full disk must not lose the report too
        if not arguments.quiet:
            with suppress(OSError):  # the terminal may have hung up
                reporters.write_report(tables, sys.stdout)
                sys.stdout.flush()
    if not arguments.quiet:
        _say(f"\nSaved {output}")
    save_page(tables, arguments.html, quiet=arguments.quiet)
    return 0


def _sample(arguments: argparse.Namespace) -> AttachedJob:
    wanted = [number for number in _INTERRUPTS if signal.getsignal(number) != signal.SIG_IGN]
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
    try:
        job = AttachedJob(arguments.pid, request_from(arguments))
        began = time.monotonic()
        deadline = began + (arguments.duration / 1e9 if arguments.duration else math.inf)
        if not arguments.quiet:
            others = f" ({len(job.running):,} Python processes)" if len(job.running) > 1 else ""
            _say(f"Sampling {job.pid}{others}. Ctrl-C stops, and leaves it running.")
        while (left := deadline - time.monotonic()) > 0:
            if signal.sigtimedwait(wanted, min(job.pause, left)) or not job.follow():
                break
        if ending := job.stop():
            _say(f"proflens: {job.pid} {_ENDINGS[ending]}; what was sampled until then is saved")
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    return job


def _say(message: str) -> None:
    with suppress(OSError):
        print(message, file=sys.stderr, flush=True)
