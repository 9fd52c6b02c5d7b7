"""The package that `-m` or a console script starts, which is the user's code wherever it is installed.

That does not hold for a tool whose job is to run other code. Such a tool is told on its command line what to
run, as torchrun, gunicorn and coverage are, unless it is one of the few kinds that find code by themselves.
"""

from __future__ import annotations

import os
import sys
from _io import FileIO

_FIND_CODE_THEMSELVES = {
    *("pytest", "_pytest", "nose2", "tox", "nox", "coverage"),  # test runners
    *("IPython", "ipykernel", "ipykernel_launcher", "jupyter", "jupyter_core", "jupyterlab", "notebook"),
    *(
        "uvicorn",
        "gunicorn",
        "flask",
        "django",
        "celery",
        "distributed",
        "dask",
        "ray",
    ),  # servers and workers
    *("torch", "pip", "proflens"),
}
_OPTIONS_WITH_A_VALUE = "cmWX"  # of the interpreter
_LONGEST_SCRIPT = 2048  # bytes; installers write a few hundred

_found: list[str] = []


def of_this_process() -> str:
    if not _found:
        _found.append(find(sys.orig_argv))
    return _found[0]


def find(command: list[str]) -> str:
    """Empty if there is none. `command` is the interpreter's whole command line."""
    module, arguments = _entry_module(command[1:])
    package = module.partition(".")[0]
    if not package.isidentifier() or package in sys.stdlib_module_names or package in _FIND_CODE_THEMSELVES:
        return ""
    before = ["", *arguments]
    names_code = (
        _names_other_code(word, option, package) for option, word in zip(before, arguments, strict=False)
    )
    return "" if any(names_code) else package


def _entry_module(words: list[str]) -> tuple[str, list[str]]:
    """With the arguments that it gets. It is empty for `-c` and for an ordinary script."""
    rest = iter(words)
    for word in rest:
        if word == "--check-hash-based-pycs":
            next(rest, "")
        elif word == "-" or not word.startswith("-"):
            return _module_of_console_script(word), list(rest)
        elif letter := next((letter for letter in word if letter in _OPTIONS_WITH_A_VALUE), None):
            value = word.partition(letter)[2] or next(rest, "")
            if letter in "cm":
                return value if letter == "m" else "", list(rest)
    return "", []


def _module_of_console_script(path: str) -> str:
    """Installers write `from package.module import main`, and end with `sys.exit(main())`."""
    if path.endswith(".py") or not os.path.isfile(path):  # reading a pipe would take the program away
        return ""
    try:
        with FileIO(path) as file:
            lines = [
                line.split() for line in file.read(_LONGEST_SCRIPT).decode(errors="replace").splitlines()
            ]
    except OSError:
        return ""
    last = "".join(next(filter(None, reversed(lines)), []))
    called = last.removeprefix("sys.exit(").removesuffix("())").partition(".")[0]
    found = [words[1] for words in lines if words[:1] == ["from"] and words[2:] == ["import", called]]
    return found[0] if found and last.startswith("sys.exit(") else ""


def _names_other_code(word: str, option: str, package: str) -> bool:
    """A script, a notebook, `-m module` or `module:function`. `option` is the word before it."""
    name, _, attribute = word.partition(":")
    if name.endswith((".py", ".ipynb")):
        return os.path.isfile(name)
    top = name.partition(".")[0]
    if (
        not (option in ("-m", "--module") or attribute.isidentifier())
        or not top.isidentifier()
        or top == package
    ):
        return False
    paths = [os.path.join(folder, top) for folder in ("", *sys.path) if isinstance(folder, str)]
    return any(os.path.isfile(f"{path}.py") or os.path.isfile(f"{path}/__init__.py") for path in paths)
