"""Docstrings, signatures and comments, read from the source, which has comments and stubs too."""

import ast
import re
from collections.abc import Iterable
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

Definition = ast.Module | ast.ClassDef | ast.FunctionDef


def definition(module: str, name: str = "") -> Definition:
    """The module itself, or its function or class of that name."""
    tree = ast.parse(_text(module))
    found = [node for node in tree.body if isinstance(node, Definition) and getattr(node, "name", "") == name]
    return found[0] if name else tree


def docstring(module: str, name: str = "") -> str:
    return ast.get_docstring(definition(module, name)) or ""


def signature(function: ast.FunctionDef) -> str:
    """Without `self` and annotations."""
    arguments = function.args
    arguments.args = [argument for argument in arguments.args if argument.arg != "self"]
    for node in ast.walk(arguments):
        if isinstance(node, ast.arg):
            node.annotation = None
    return f"({ast.unparse(arguments)})"


def field_descriptions(row: type) -> dict[str, str]:
    """From the comments that start with `#:`, above a field or after it."""
    node = definition(row.__module__, row.__name__)
    assert isinstance(node, ast.ClassDef)
    body = "\n".join(_text(row.__module__).splitlines()[node.lineno : node.end_lineno])
    fields = re.findall(r"^((?:    #: .*\n)*)    (\w+): .*?(?:  #: (.*))?$", body, re.MULTILINE)
    return {
        name: after or " ".join(above.replace("#: ", "").split())
        for above, name, after in fields
        if above or after
    }


def in_code(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _text(module: str) -> str:
    path = ROOT.joinpath("src", *module.split("."))
    candidates = path / "__init__.py", path.with_suffix(".py"), path.with_suffix(".pyi")
    return next(file for file in candidates if file.exists()).read_text()
