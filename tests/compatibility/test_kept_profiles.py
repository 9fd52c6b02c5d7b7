"""Profiles that an earlier proflens wrote open whole, and every report can be made of them."""

import csv
import io
import json
import runpy
import sqlite3
from contextlib import closing

import pytest
from handmade import report
from kept_profiles import FOLDER, KEPT, content, expectation_of
from running import FULL

import proflens
from proflens import cli
from proflens.reporters import FORMATS
from proflens.storage import versions
from proflens.views import VIEWS

each_profile = pytest.mark.parametrize("path", KEPT, ids=lambda path: f"{path.parent.name}/{path.stem}")


def as_far_as(expected, found):
    """`found`, without the keys that have been added since."""
    if isinstance(expected, dict) and isinstance(found, dict):
        return {key: as_far_as(value, found[key]) for key, value in expected.items() if key in found}
    if isinstance(expected, list) and isinstance(found, list) and len(expected) == len(found):
        return list(map(as_far_as, expected, found))
    return found


@each_profile
def test_it_opens_whole_and_is_saved_whole(path, tmp_path):
    expected = json.loads(expectation_of(path).read_text())
    findings = expected.pop("findings")
    proflens.load(path).save(tmp_path / "again.proflens")
    for found in (content(proflens.load(file)) for file in (path, tmp_path / "again.proflens")):
        assert as_far_as(expected, found) == expected
        assert [finding for finding in findings if finding not in found["findings"]] == []


@each_profile
def test_it_renders_in_every_view_and_format(path):
    profile = proflens.load(path)
    for view in VIEWS:
        shown = {format: report(profile._tables, view, format) for format in FORMATS}
        assert json.loads(shown.pop("json")) == profile.to_dict()
        assert list(csv.DictReader(io.StringIO(shown.pop("csv"))))
        assert shown.pop("html").rstrip().endswith("</html>")
        assert all(len(text.splitlines()) > 1 for text in shown.values())


@pytest.mark.parametrize(
    ("command", "enough"),
    [
        ("plot --view memory", "peaks"),
        ("plot --view lines", "lines"),
        ("plot --view calls", "call_metrics"),
        ("plot --view modules", "modules"),
        ("plot --view operators", "operators"),
        ("plot --view ranks", "communication"),
        ("export --to perfetto", "memory_events"),
        ("export --to speedscope", "steps"),
        ("export --to pprof", "steps"),
        ("export --to folded", "steps"),
        ("export --to pstats", "steps"),
        ("export --to timemory", "calls"),
    ],
)
def test_plots_and_exports_are_made_or_say_what_is_lacking(command, enough, tmp_path, capsys):
    """A profile with rows in the table `enough` must not be refused."""
    for number, path in enumerate(KEPT if FULL else KEPT[len(command) % 3 :: 3]):
        output = tmp_path / f"{number}.{'svg' if 'plot' in command else 'json'}"
        if cli.main([*command.split(), "-o", str(output), str(path)]) == 0:
            assert output.stat().st_size
        else:
            assert len(capsys.readouterr().err.splitlines()) == 1
            stored = json.loads(expectation_of(path).read_text())
            lacks_counts = "timemory" in command and any(call["count"] is None for call in stored["calls"])
            assert lacks_counts or not stored[enough], path.name


def test_the_profiles_of_each_version_fill_all_its_tables():
    for version in range(1, versions.current() + 1):
        rows = {}
        for path in FOLDER.glob(f"format-{version}/*.proflens"):
            with closing(sqlite3.connect(f"{path.as_uri()}?immutable=1", uri=True)) as database:
                assert database.execute("PRAGMA user_version").fetchone() == (version,)
                for (name,) in database.execute("SELECT name FROM sqlite_master").fetchall():
                    rows[name] = (
                        rows.get(name, 0) + database.execute(f"SELECT count(*) FROM {name}").fetchone()[0]
                    )
        assert rows and [name for name, count in rows.items() if not count] == []


def test_the_script_has_a_recipe_for_each():
    recipes = runpy.run_path(str(FOLDER / "make_profiles.py"))
    assert [path.stem for path in KEPT if f"test_{path.stem}" not in recipes] == []


# What Windows lacks, of all that the package uses. The libraries load first, since they ask the real system.
WITHOUT_LINUX = """
import os, runpy, signal, sys
import matplotlib.pyplot, msgspec, numpy, rich.console, tempfile
for name in "fork register_at_fork uname geteuid getpgrp pread sysconf sched_getaffinity O_NONBLOCK".split():
    delattr(os, name)
for name in set(signal.Signals.__members__) - {"SIGINT", "SIGTERM", "SIGABRT", "SIGFPE", "SIGILL", "SIGSEGV"}:
    delattr(signal, name)
sys.modules.update(dict.fromkeys("fcntl nvtx posix resource termios proflens.recorder._native".split()))
sys.platform = "other"
runpy.run_path(sys.argv.pop(1))
"""


def test_they_open_without_the_recorder_and_without_linux(sandbox):
    sandbox.python("-c", WITHOUT_LINUX, str(FOLDER / "read_everything.py"), "written")
    for path in FOLDER.glob("format-*/training.proflens"):
        written = sandbox.folder / "written" / f"{path.parent.name}.json"
        assert json.loads(written.read_text()) == proflens.load(path).to_dict()
