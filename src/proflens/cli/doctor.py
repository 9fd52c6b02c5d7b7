"""`proflens doctor`: what works on this machine, each part checked by a short live test."""

import argparse
import platform
import textwrap

import proflens
from proflens.cli import checks
from proflens.recorder import _native


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "The exit status is 1 if something is broken; what is merely absent is no fault."


def run(arguments: argparse.Namespace) -> int:
    print(f"proflens {proflens.__version__}, Python {platform.python_version()}, {platform.platform()}\n")
    said: set[str] = set()  # a cause that many checks share, such as a missing torch, is given once
    broken = False
    for subject, test in checks.all_checks().items():
        verdict, detail, notices = outcome_of(test)
        if verdict != "absent" or detail not in said:
            _print_row(
                verdict, subject, ". ".join([detail, *(n.rstrip(".") for n in notices if n not in said)])
            )
        said.update([detail], notices)
        broken |= verdict == "BROKEN"
    components = _native.list_metrics()
    for verdict, readable in (("ok", True), ("absent", False)):
        if names := [name for name, *_, can_be_read in components if can_be_read == readable]:
            _print_row(verdict, "--metrics", ", ".join(names))
    return int(broken)


def outcome_of(test: checks.Check) -> tuple[str, str, list[str]]:
    """The verdict, what was found, and the notices that came with a fault."""
    try:
        return "ok", test(), []
    except checks.Absent as absence:
        return "absent", str(absence), []
    except checks.Broken as fault:
        return "BROKEN", str(fault), fault.notices
    except Exception as error:
        return "BROKEN", str(error).strip().partition("\n")[0] or repr(error), []


def _print_row(verdict: str, subject: str, detail: str) -> None:
    head = f"{verdict:7}{subject:20}"
    print(textwrap.fill(detail, 80, initial_indent=head, subsequent_indent=" " * len(head)), flush=True)
