"""`proflens run`: profile an unedited program, and every Python process below it."""

import argparse
import os
import shutil
import sys
import time
from contextlib import suppress

from proflens.cli import supervisor
from proflens.errors import ProflensError
from proflens.files import check_writable
from proflens.recorder import measures, wrappers
from proflens.recorder.job import Job
from proflens.recorder.request import Request
from proflens.recorder.survivors import close_job


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] (script.py | -m module | -- command) [arguments]"
    add_recording_options(parser)
    add = parser.add_argument
    add("-o", "--output", metavar="FILE", help="where to save the profile (default: <program>.proflens)")
    add("-q", "--quiet", action="store_true", help="save the profile, but print no report")
    add("-m", dest="module", nargs=argparse.REMAINDER, help="run a module, as `python -m` does")
    add("program", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)


def add_recording_options(parser: argparse.ArgumentParser) -> None:
    def repeatable(flag: str, metavar: str, help: str) -> None:
        parser.add_argument(flag, action="append", default=[], metavar=metavar, help=help)

    repeatable("--measure", "LIST", f"any of {', '.join(measures.NAMES)} (default: time and memory)")
    repeatable("--include", "WHAT", "also measure the lines of this package, module, function or path")
    repeatable("--exclude", "WHAT", "leave it out, even where it is included")
    repeatable("--metrics", "LIST", "components for each call and range; `proflens doctor` lists them")
    repeatable("--wrap", "LIST", f"also record calls into any of {', '.join(wrappers.NAMES)}")
    parser.add_argument("--flat", action="store_true", help="count calls by function, not by caller")
    parser.add_argument("--timeline", action="store_true", help="keep every call and memory event")
    parser.add_argument("--max-depth", type=int, metavar="N", help="record only N levels of calls")


def request_from(arguments: argparse.Namespace) -> Request:
    return Request(
        arguments.measure,
        include=_split(arguments.include),
        exclude=_split(arguments.exclude),
        metrics=arguments.metrics,
        flat=arguments.flat,
        timeline=arguments.timeline,
        wrap=arguments.wrap,
        max_depth=arguments.max_depth,
    )


def run(arguments: argparse.Namespace) -> int:
    request = request_from(arguments)
    command, name = _command(arguments)
    output = arguments.output if arguments.output is not None else f"{name}.proflens"
    check_writable(output)
    if os.path.isfile(output) and any(
        os.path.isfile(word) and os.path.samefile(word, output) for word in command
    ):
        raise ProflensError(f"cannot write {output}: the program reads or runs that file")
    job = Job(_make_job_folder(output), request.portable(), has_main=False)
    environment = dict(os.environ)
    job.publish(environment)
    try:
        status = supervisor.supervise(command, environment)
    except ProflensError:
        _remove(job.folder)
        raise
    close_job(job.folder)
    try:
        _save_and_report(job.folder, output, command, arguments.quiet)
    except (ProflensError, OSError) as error:  # the status stays the program's
        with suppress(OSError):
            print(f"proflens: {error}", file=sys.stderr)
    return supervisor.end_like(status)


def _split(values: list[str]) -> list[str]:
    return [
        part for value in values for part in ([value] if os.path.exists(value) else value.split(",")) if part
    ]


def _command(arguments: argparse.Namespace) -> tuple[list[str], str]:
    """What to run, and what to name the profile after."""
    words = arguments.program
    if arguments.module:
        return [sys.executable, "-m", *arguments.module, *words], arguments.module[0]
    is_command = words[:1] == ["--"]
    words = words[is_command:]
    if not words:
        raise ProflensError("nothing to run: name a script, `-m module` or `-- command`")
    if is_command and not (words[0].endswith(".py") and not os.access(words[0], os.X_OK)):
        return words, _stem(next((word for word in words if word.endswith(".py")), words[0]))
    if not os.path.exists(words[0]):
        hint = f"; for a command, write `proflens run -- {words[0]} ...`" if shutil.which(words[0]) else ""
        raise ProflensError(f"cannot run {words[0]}: no such file{hint}")
    return [sys.executable, *words], _stem(words[0])


def _stem(path: str) -> str:
    return os.path.splitext(os.path.basename(os.path.abspath(path)))[0]


def _make_job_folder(output: str) -> str:
    job = f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(4).hex()}"
    if os.path.exists(output) and not os.path.isfile(output):  # such as /dev/null
        import tempfile

        return tempfile.mkdtemp(prefix="proflens-")
    folder = os.path.abspath(os.path.join(f"{output}.parts", job))
    try:
        os.makedirs(folder)
    except OSError as error:
        raise ProflensError(f"cannot write {output}.parts: {str(error.strerror).lower()}") from None
    return folder


def _save_and_report(folder: str, output: str, command: list[str], quiet: bool) -> None:
    from proflens import reporters
    from proflens.storage.job_logs import read_job

    tables = read_job(folder)
    if not tables.processes:
        _remove(folder)
        cause = " ".join(tables.notices) or (
            f"{command[0]} started no Python process that could be recorded. Python's -I, -E and -S, a "
            "cleared environment and a full disk each keep proflens out."
        )
        raise ProflensError(f"no profile: {cause}")
    if not quiet:
        with suppress(OSError):
            reporters.write_report(tables, sys.stderr)
    try:
        reporters.save_report(tables, output, format=reporters.format_of(output) or reporters.PROFILE)
    except ProflensError as error:
        raise ProflensError(
            f"{error}; `proflens report {output}.parts` reads the logs, which are kept"
        ) from None
    _remove(folder)
    if not quiet:
        print(f"\nSaved {output}; `proflens report {output} --view lines` shows every line.", file=sys.stderr)


def _remove(job_folder: str) -> None:
    shutil.rmtree(job_folder, ignore_errors=True)
    if os.path.dirname(job_folder).endswith(".parts"):
        with suppress(OSError):  # another job may be using it
            os.rmdir(os.path.dirname(job_folder))
