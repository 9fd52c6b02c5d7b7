"""`proflens run`: profile an unedited program, and every Python process below it."""

import argparse
import os
import shlex
import shutil
import signal
import sys
from contextlib import suppress
from typing import TYPE_CHECKING

from proflens.api.options import add_recording_options, request_from
from proflens.base.errors import ProflensError
from proflens.base.files import check_writable
from proflens.cli import supervisor
from proflens.cli.job_folder import JobFolder
from proflens.cli.outputs import add_page_option, save_page
from proflens.jobs import manifest
from proflens.jobs.directory import PARTS_SUFFIX

if TYPE_CHECKING:
    from proflens.model.tables import Tables

_INTERRUPTS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] (script.py | -m module | -- command) [arguments]"
    parser.epilog = (
        "Every Python process below the program is recorded too, and the report goes to stderr. The program "
        "keeps its input, output and exit status. Its environment gains a folder on PYTHONPATH and some "
        "PROFLENS_ variables, by which child processes join in. Lists take commas, and may be repeated."
    )
    add_recording_options(parser)
    add = parser.add_argument
    add("--steps", metavar="A:B", help="record only these training steps, from 0 and without B")
    add("-o", "--output", metavar="FILE", help="where to save the profile (default: <program>.proflens)")
    add_page_option(parser)
    add("-q", "--quiet", action="store_true", help="save the profile, but print no report")
    add("-m", dest="module", nargs=argparse.REMAINDER, help="run a module, as `python -m` does")
    add("program", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)


def run(arguments: argparse.Namespace) -> int:
    request = request_from(arguments, arguments.steps)
    command, name = _command(arguments)
    output = arguments.output if arguments.output is not None else f"{name}.proflens"
    _check_output(output, command)
    if arguments.html is not None:
        _check_output(arguments.html, command)
        if os.path.realpath(arguments.html) == os.path.realpath(output):
            raise ProflensError(f"--html {arguments.html} would replace the profile; name another file")
    logs = JobFolder(output, request)
    environment = dict(os.environ)
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # for the report alone: numpy's idle threads cost CPU
    manifest.publish(logs.job.manifests, environment)
    try:
        outcome = supervisor.supervise(command, environment, logs.meet_neighbours, logs.relay.serve)
    except ProflensError:
        logs.remove()
        raise
    return supervisor.end_like(_finish(logs, outcome, output, command, arguments))


class _Interrupted(BaseException):
    """By the signal whose number it holds."""


def _interrupt(number: int, frame: object) -> None:
    for other in _INTERRUPTS:  # a second one must not cut the cleaning up short
        signal.signal(other, signal.SIG_IGN)
    raise _Interrupted(number)


def _finish(
    logs: JobFolder,
    outcome: supervisor.Outcome,
    output: str,
    command: list[str],
    arguments: argparse.Namespace,
) -> int:
    """Whatever fails here, the status stays the program's. Only a signal changes it."""
    status, before = outcome.status, {number: signal.getsignal(number) for number in _INTERRUPTS}
    try:
        for number in _INTERRUPTS:
            if before[number] != signal.SIG_IGN:
                signal.signal(number, _interrupt)
        logs.close(outcome)
        if folders := logs.claim_merge():
            _save_and_report(logs, folders, output, command, arguments)
    except _Interrupted as interruption:
        status = -interruption.args[0]
        _say(f"interrupted{_way_to_finish(logs, output)}")
    except Exception as error:
        cause = str(error) if isinstance(error, ProflensError | OSError) else f"internal error: {error!r}"
        _say(f"{cause}{_way_to_finish(logs, output)}")
    finally:
        logs.remove_source_texts()
        for number, handler in before.items():
            signal.signal(number, handler)
    return status


def _way_to_finish(logs: JobFolder, output: str) -> str:
    if not logs.is_shared or not os.path.isdir(logs.job.folders[0]):
        return ""
    profile = output if output.endswith(".proflens") else f"{output}.proflens"
    words = shlex.join(["proflens", "report", output + PARTS_SUFFIX, "-o", profile])
    return f"; `{words}` saves the profile from the logs, which are kept"


def _say(message: str) -> None:
    with suppress(OSError):
        print("proflens:", " ".join(message.splitlines()), file=sys.stderr)


def _check_output(path: str, command: list[str]) -> None:
    check_writable(path)
    if os.path.isfile(path) and any(os.path.isfile(w) and os.path.samefile(w, path) for w in command):
        raise ProflensError(f"cannot write {path}: the program reads or runs that file")


def _command(arguments: argparse.Namespace) -> tuple[list[str], str]:
    """What to run, and what to name the profile after."""
    words, from_launcher = arguments.program, arguments.from_launcher
    if arguments.module:
        module, *rest = arguments.module
        return [sys.executable, "-m", module, *from_launcher, *rest, *words], module
    is_command = words[:1] == ["--"]
    words = words[is_command:]
    if not words:
        raise ProflensError("nothing to run: name a script, `-m module` or `-- command`")
    if is_command and not (words[0].endswith(".py") and not os.access(words[0], os.X_OK)):
        return [*words, *from_launcher], _stem(
            next((word for word in words if word.endswith(".py")), words[0])
        )
    if not os.path.exists(words[0]):
        hint = f"; for a command, write `proflens run -- {words[0]} ...`" if shutil.which(words[0]) else ""
        raise ProflensError(f"cannot run {words[0]}: no such file{hint}")
    return [sys.executable, words[0], *from_launcher, *words[1:]], _stem(words[0])


def _stem(path: str) -> str:
    return os.path.splitext(os.path.basename(os.path.abspath(path)))[0]


def _save_and_report(
    logs: JobFolder, folders: list[str], output: str, command: list[str], arguments: argparse.Namespace
) -> None:
    from proflens import reporters
    from proflens.storage.job_logs import read_job

    tables = read_job(*folders)
    if not tables.processes:
        logs.remove()
        cause = " ".join(tables.notices) or (
            f"{command[0]} started no Python process that could be recorded. Python's -I, -E and -S, a "
            "cleared environment and a full disk each keep proflens out."
        )
        raise ProflensError(f"no profile: {cause}")
    try:
        with logs.place_for_profile() as path:
            reporters.save_profile(tables, path)
    except (ProflensError, OSError):
        _report(tables, arguments)
        raise
    if logs.is_whole:
        logs.remove()
    _report(tables, arguments)  # only now, so that no fault of a view costs the profile
    if arguments.steps is not None and not any(process.window for process in tables.processes):
        _say(f"the job never reached --steps {arguments.steps}, so the profile has all of it, by samples")
    if path != output:
        print(f"proflens: another job saved {output} meanwhile, so this one is in {path}", file=sys.stderr)
    if not arguments.quiet:
        print(f"\nSaved {path}", file=sys.stderr)
    save_page(tables, arguments.html, quiet=arguments.quiet)


def _report(tables: "Tables", arguments: argparse.Namespace) -> None:
    from proflens import reporters

    if not arguments.quiet:
        with suppress(OSError):
            reporters.write_report(tables, sys.stderr)
