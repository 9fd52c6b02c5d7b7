"""Lines that do nothing but import, by their syntax."""

import ast

from proflens.analysis.source.nodes import called_name
from proflens.analysis.source.scopes import parse

_CONTINUATIONS = ("", "\n)", "\n_)", "\n_")  # what completes the first line of a longer statement
_IMPORTERS = ("import_module", "__import__")


def only_imports(line: str | None) -> bool:
    """False for `import_module("a").run()`, whose time may as well be that of `run`."""
    if not line or "import" not in line:  # spares the parser
        return False
    module = next(filter(None, (parse(line.strip() + rest) for rest in _CONTINUATIONS)), None)
    return bool(module and module.body and all(map(_is_import, module.body)))


def _is_import(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.Expr | ast.Assign) and isinstance(statement.value, ast.Call):
        return called_name(statement.value) in _IMPORTERS
    return isinstance(statement, ast.Import | ast.ImportFrom)
