"""Commands, options and environment variables, from what `--help` shows."""

import argparse
import importlib
from collections.abc import Iterator

from proflens.cli import COMMANDS, environment
from reference.source import in_code

_OPENING = """\
`proflens` and `python -m proflens` are the same, and take `--help` and `--version`.
Bad input gets one line on stderr, and exit status 2. An output file is replaced only by a whole new one."""


def page() -> Iterator[str]:
    yield from ("# Commands", _OPENING)
    described: set[str] = set()
    for command, summary in COMMANDS.items():
        parser = argparse.ArgumentParser(add_help=False)
        importlib.import_module(f"proflens.cli.{command}").add_arguments(parser)
        yield f"## {command}"
        yield f"`{parser.usage % {'prog': f'proflens {command}'}}`" if parser.usage else ""
        yield f"{summary[0].upper()}{summary[1:]}. {parser.epilog or ''}".strip()
        entries = {_entry(action): action for action in parser._actions if action.help != argparse.SUPPRESS}
        lines = [entry for entry in entries if entry not in described]
        if shared := [_name(action) for entry, action in entries.items() if entry in described]:
            lines.append(f"- {in_code(shared)}: as above")
        described.update(entries)
        yield "\n".join(lines)
    yield "## Environment variables"
    yield "\n".join(f"- {in_code(name.split(', '))}: {text}" for name, text in environment.VARIABLES.items())
    yield "Others that start with `PROFLENS_` are internal."


def _name(action: argparse.Action) -> str:
    return action.option_strings[-1] if action.option_strings else str(action.metavar)


def _entry(action: argparse.Action) -> str:
    value = f" {action.metavar}" if action.option_strings and action.metavar else ""
    head = f"- {in_code([*action.option_strings[:-1], _name(action) + value])}:"
    text = (action.help or "").replace("%%", "%").replace("<", r"\<")
    if not action.choices:
        return f"{head} {text}"
    default = f" (default: `{action.default}`)" if action.default else ""
    if isinstance(action.choices, dict) and all(meaning in text for meaning in action.choices.values()):
        meanings = "".join(f"\n  - `{name}`: {meaning}" for name, meaning in action.choices.items())
        return f"{head[:-1]}{default}:{meanings}"
    return "; ".join(filter(None, [f"{head} {in_code(action.choices)}{default}", text]))
