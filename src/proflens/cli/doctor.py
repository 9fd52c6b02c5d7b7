"""`proflens doctor`: what works on this machine, each part checked by a short live test."""

import argparse
import platform
import textwrap

import proflens
from proflens.cli import checks
from proflens.recorder import _native


def add_arguments(parser: argparse.ArgumentParser) -> None:
    pass


def run(arguments: argparse.Namespace) -> int:
    """The status is 1 if something is broken; what is merely absent is no fault."""
    print(f"proflens {proflens.__version__}, Python {platform.python_version()}, {platform.platform()}\n")
    broken = False
    for subject, check in checks.CHECKS.items():
        try:
            verdict, detail = "ok", check()
        except checks.Absent as absence:
            verdict, detail = "absent", str(absence)
        except Exception as error:
            verdict, detail, broken = "BROKEN", str(error) or repr(error), True
        _print_row(f"{verdict:7}{subject:20}", detail)

    print("\nComponents, for --metrics and metrics=")
    for name, unit, description, readable in _native.list_metrics():
        _print_row(f"{'ok' if readable else 'absent':7}{name:26}", f"{description} ({unit})")
    return int(broken)


def _print_row(head: str, detail: str) -> None:
    print(textwrap.fill(detail, 80, initial_indent=head, subsequent_indent=" " * len(head)), flush=True)
