"""The public surface as it is today: each scope, with the names in it.

Keys and columns are those that the kept profiles show. `python tests/surface.py` prints surface.txt.
"""

import argparse
import csv
import importlib
import inspect
import io
import json
import pkgutil
import re
import sqlite3
import tempfile
from collections import defaultdict
from contextlib import closing, redirect_stdout
from functools import cache
from pathlib import Path

from handmade import report
from kept_profiles import KEPT

import proflens
from proflens import cli
from proflens.analysis.diff.totals import GATES
from proflens.base import measures
from proflens.compat.timemory import _settings
from proflens.integrations.budgets import _QUANTITIES
from proflens.recorder import _native, wrappers
from proflens.views import VIEWS, data_frames

_KEYED_BY_DATA = ("memory", "backward_memory", "metrics")  # by a device or a component


@cache
def surface():
    found = defaultdict(set)
    for scope, names in (*_python(), *_commands(), *_values(), *_reports(), *_file()):
        found[scope] |= set(names)
    return dict(found)


def _python():
    timemory = importlib.import_module("proflens.compat.timemory")
    parts = (f"{timemory.__name__}.{part.name}" for part in pkgutil.iter_modules(timemory.__path__))
    seen = [proflens.ProflensError, timemory.profiler.Config]  # made by proflens; an alias is described once
    for name in ("proflens", "proflens.integrations.transforms", timemory.__name__, *parts):
        module = importlib.import_module(name)
        if "._" not in name:
            yield f"python {name}", module.__all__
            for member in module.__all__ if not name.endswith(".component") else ():
                if (value := getattr(module, member)) not in seen:
                    seen.append(value)
                    yield from _callable(f"{name}.{member}", value)
    yield from _members("proflens.record()", type(proflens.record()))
    yield "python proflens.compat.timemory.settings", _settings._SUPPORTED
    for module in (timemory.profiler, timemory.trace):
        yield f"python {module.__name__}.config", (key for key in vars(module.config) if key[0] != "_")


def _callable(name, value):
    if (inspect.isfunction(value) or inspect.isclass(value)) and not name.endswith((".Profile", ".Signal")):
        yield f"signature {name}", map(_parameter, enumerate(_parameters(value)))
    if inspect.isclass(value):
        yield from _members(name, value)


def _members(name, kind):
    own = [base for base in kind.__mro__ if base.__module__.startswith("proflens")]
    members = {member for base in own for member in vars(base) if not member.startswith("_")}
    yield f"python {name}", members
    for member in members:
        if inspect.isfunction(method := getattr(kind, member)):
            yield from _callable(f"{name}.{member}", method)


def _parameters(function):
    return [found for found in inspect.signature(function).parameters.values() if found.name != "self"]


def _parameter(numbered):
    """A new keyword, or a new last argument, changes no other's entry."""
    position, parameter = numbered
    text = str(parameter.replace(annotation=parameter.empty)).replace(" ", "")
    return text if parameter.kind in (parameter.KEYWORD_ONLY, parameter.VAR_KEYWORD) else f"{position}:{text}"


def _commands():
    yield "command", cli.COMMANDS
    for command in cli.COMMANDS:
        parser = argparse.ArgumentParser(add_help=False)
        importlib.import_module(f"proflens.cli.{command}").add_arguments(parser)
        for action in parser._actions:
            yield f"command {command}", action.option_strings
            if action.choices:
                yield f"command {command} {action.option_strings[-1]}", action.choices


def _values():
    yield "value measure", measures.NAMES
    yield "value wrap", wrappers.NAMES
    yield "value component", (name for name, *_ in _native.list_metrics())
    yield "value gate", GATES
    yield "value budget", _QUANTITIES
    source = "".join(path.read_text() for path in Path(proflens.__file__).parent.rglob("*.py"))
    yield (
        "value variable",
        set(re.findall(r'"(PROFLENS\w*)"', source)) - {"PROFLENS_MANIFEST", "PROFLENS_PARENT"},
    )


def _reports():
    for path in KEPT:
        profile = proflens.load(path)
        found = profile.to_dict()
        yield from _keys("json ", found | {"findings": []})
        for finding in found["findings"]:
            yield "value finding", [finding["kind"]]
            yield from _keys(f"json findings.{finding['kind']}", finding)
        for view in VIEWS:
            yield f"csv {view}", _columns(next(csv.reader(io.StringIO(report(profile._tables, view, "csv")))))
        for table in data_frames._TABLES:
            yield f"pandas {table}", _columns(profile.to_pandas(table).columns)
    by_name = {path.stem: str(path) for path in KEPT}
    with redirect_stdout(io.StringIO()) as output:
        cli.main(["diff", by_name["lines"], by_name["training"], "--format", "json"])
    found = json.loads(output.getvalue())
    yield from _keys("json diff", found | {"totals": list(found["totals"].values())})


def _keys(scope, value):
    if isinstance(value, list):
        for item in value:
            yield from _keys(scope, item)
    elif isinstance(value, dict):
        yield scope.strip(), value
        for key, item in value.items():
            inner = f"{scope}{key}" if scope.endswith(" ") else f"{scope}.{key}"
            yield from _keys(inner, list(item.values()) if key in _KEYED_BY_DATA else item)


def _columns(names):
    return [re.sub(rf"\b({'|'.join(_KEYED_BY_DATA)})\.[^.]+", r"\1.*", name) for name in names]


def _file():
    with tempfile.TemporaryDirectory() as folder:
        proflens.load(*KEPT).save(f"{folder}/all.proflens")
        with closing(sqlite3.connect(f"{folder}/all.proflens")) as database:
            for (table,) in database.execute("SELECT name FROM sqlite_master").fetchall():
                yield f"table {table}", [row[1] for row in database.execute(f"PRAGMA table_info({table})")]
            for stream, name in database.execute("SELECT DISTINCT stream, name FROM column_blocks"):
                yield f"stream {stream}", [name]


if __name__ == "__main__":
    for scope, names in sorted(surface().items()):
        print(f"{scope} |", *sorted(names))
