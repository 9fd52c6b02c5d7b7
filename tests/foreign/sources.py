"""Fetches the tests that are not installed with their packages."""

import importlib.metadata
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

CACHE = Path(sys.prefix, "foreign")
VERSION = sysconfig.get_python_version()


def anyio_source() -> Path:
    version = importlib.metadata.version("anyio")
    folder = CACHE / f"anyio-{version}"
    if not folder.exists():
        download = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--no-binary=anyio"]
        subprocess.run([*download, "--dest", CACHE, f"anyio=={version}"], check=True)
        subprocess.run(["tar", "xf", f"{folder}.tar.gz", "-C", CACHE], check=True)
    return folder


def cpython_library() -> Path:
    """A folder whose `test` package is whole. Many builds keep only its helpers."""
    own, library = Path(sysconfig.get_path("stdlib")), CACHE / "cpython"
    if (own / "test/test_generators.py").exists():
        return own
    if not library.exists():
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            tests = os.environ.get("CPYTHON_TESTS") or _tests_from_debian(Path(scratch))
            whole = Path(scratch, "library")
            shutil.copytree(tests, whole / "test", ignore_dangling_symlinks=True)
            if (own / "test").exists():  # its helpers match this very build
                shutil.copytree(own / "test", whole / "test", dirs_exist_ok=True)
            whole.rename(library)
    return library


def _tests_from_debian(scratch: Path) -> Path:
    """From the machine's own mirror, with package lists that are kept apart from the system's."""
    package = f"libpython{VERSION}-testsuite"
    remedy = f"This Python has no Lib/test. Set CPYTHON_TESTS to that folder of CPython {VERSION}'s source"
    ask = ["apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian"]
    mirrors = subprocess.check_output(ask, text=True).split() if shutil.which("apt-get") else []
    if not mirrors:
        sys.exit(f"{remedy}, or use Debian, after `apt-get update`.")
    (scratch / "lists/partial").mkdir(parents=True)
    places = {"Etc::sourcelist": "sources.list", "Etc::sourceparts": "none", "State::lists": "lists"}
    apt = [
        "apt-get",
        "-qq",
        "-oAcquire::Languages=none",
        "-oAPT::Sandbox::User=root",
        f"-oDir::Cache={scratch}",
    ]
    apt += [f"-oDir::{option}={scratch / name}" for option, name in places.items()]
    for release in ("unstable", "stable", "oldstable"):
        (scratch / "sources.list").write_text(f"deb {mirrors[0]} {release} main\n")
        subprocess.run([*apt, "update"], check=True)
        if subprocess.run([*apt, "download", package], cwd=scratch).returncode == 0:
            subprocess.run(["dpkg-deb", "--extract", *scratch.glob("*.deb"), scratch], check=True)
            return scratch / f"usr/lib/python{VERSION}/test"
    sys.exit(f"{remedy}: Debian has no {package}.")
