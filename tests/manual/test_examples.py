"""Runs the manual's blocks. docs/contributing.md has the rules."""

import os
import re
import shlex
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from manual_pages import DOCS, PAGES, ROOT, blocks, prose
from programs import environment

from proflens import cli

GUIDE = DOCS / "guide.md"
IPYTHON = """import sys, IPython
IPython.InteractiveShell.instance().run_cell(sys.argv[1]).raise_error()"""


def run(folder, *command):
    env = environment()
    env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}"
    env |= {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo", "IPYTHONDIR": str(folder), "COLUMNS": "80"}
    result = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, f"{command}\n{result.stdout}\n{result.stderr}"
    return result.stdout + result.stderr


def follow(page, folder):
    """An output that the page shows after a command must name places that the real one names too."""
    found = [block for block in blocks(page) if block.option != "not-run"]
    program = [block for block in found if block[:2] == ("python", "")]
    output = None
    for block in found:
        if block.option:
            (folder / block.option.removeprefix("file=")).write_text(block.text)
        elif block.language == "sh":
            output = run(folder, "bash", "-ec", block.text)
        elif block.language == "text" and output:
            assert [place for place in re.findall(r"\w+\.py:\d+", block.text) if place not in output] == []
        elif block.language == "ipython":
            run(folder, sys.executable, "-c", IPYTHON, block.text)
        elif block.language == "sql":
            with closing(sqlite3.connect(folder / "nearest.proflens")) as database:
                assert database.execute(block.text).fetchall()
        elif block in program[:1]:
            (folder / "page.py").write_text("\n".join(block.text for block in program))
            run(folder, sys.executable, "page.py")


@pytest.fixture(scope="module")
def after_the_guide(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guide")
    shutil.copytree(ROOT / "examples", folder / "examples")
    follow(GUIDE, folder)
    return folder


@pytest.mark.parametrize("page", [page for page in PAGES if page != GUIDE], ids=lambda page: page.name)
def test_examples_run(page, after_the_guide, tmp_path):
    follow(page, shutil.copytree(after_the_guide, tmp_path / "copy"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_what_is_not_run_is_well_formed(page):
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    assert set(re.findall(r"`make ([\w-]+)", prose(page))) <= set(targets)
    for language, option, text in blocks(page):
        assert language in ("sh", "python", "ipython", "sql", "text", "diff", "cpp")
        assert re.fullmatch(r"|not-run|file=.+", option)
        if (language, option) == ("python", "not-run"):
            compile(text, page.name, "exec")
        for line in text.splitlines() if (language, option) == ("sh", "not-run") else ():
            words = shlex.split(line, comments=True)
            assert words[:1] != ["make"] or words[1] in targets
            if "proflens" in words:
                cli._parse(words[words.index("proflens") + 1 :])
