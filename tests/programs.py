"""Running programs as a user would, and finding rows in their JSON reports."""

import linecache
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import proflens
from proflens.base.measures import FREE_THREADED

_SHARED = Path(__file__).resolve().parents[2] / "shared"
WORKLOADS, TRACES = _SHARED / "workloads", _SHARED / "traces"
needs_shared = pytest.mark.skipif(not _SHARED.is_dir(), reason="the sample programs and traces are absent")
needs_gil = pytest.mark.skipif(FREE_THREADED, reason="free-threaded Python is only sampled")
MS, MIB = 10**6, 2**20


def environment(added=None):
    """This process's, without the variables that steer proflens."""
    own = {name: value for name, value in os.environ.items() if not name.startswith("PROFLENS")}
    return own | (added or {})


class Sandbox:
    """A folder to write programs into and run them in."""

    def __init__(self, folder):
        self.folder = folder

    def write(self, name, source):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(source).lstrip("\n"), encoding="utf-8")
        return path

    def python(self, *arguments, env=None, status=0, timeout=300, **options):
        """`status=None` accepts any."""
        result = subprocess.run(
            [sys.executable, *map(str, arguments)],
            cwd=self.folder,
            env=environment(env),
            capture_output=True,
            text=True,
            timeout=timeout,
            **options,
        )
        assert status in (None, result.returncode), f"status {result.returncode}\n{result.stderr}"
        return result

    def proflens(self, *arguments, **options):
        return self.python("-m", "proflens", *arguments, **options)

    def run(self, source, *flags, **options):
        """The JSON report of `proflens run` on this source."""
        self.write("program.py", source)
        self.proflens("run", "-q", *flags, "program.py", **options)
        return self.report("program.proflens")

    def report(self, name):
        return proflens.load(self.folder / name).to_dict()


def source_of(row):
    """A profile leaves out the text of cheap lines outside functions."""
    linecache.checkcache(row["file"])
    return (
        linecache.getline(row["file"], row["line"]).rstrip("\n")
        if row["source"] == "..."
        else row["source"] or ""
    )


def line(report, text, role="main"):
    """The one row of `lines` whose source holds this text."""
    rows = [row for row in report["lines"] if text in source_of(row) and row["role"] == role]
    assert len(rows) == 1, f"{len(rows)} lines hold {text!r}"
    return rows[0]


def findings(report, kind):
    return [finding for finding in report["findings"] if finding["kind"] == kind]


def calls(report, name):
    """The rows of `calls` with this name, or with this last part of a qualified name."""
    return [row for row in report["calls"] if name in (row["name"], row["name"].rpartition(".")[2])]


def path_of(report, row):
    """The names from the root of the call tree down to this row."""
    by_id = {call["id"]: call for call in report["calls"]}
    names = []
    while row:
        names.append(row["name"].rpartition("<locals>.")[2])
        row = by_id.get(row["parent"])
    return names[::-1]
