"""Variables that are used without being named in code: through a string, a frame or a raw address."""

import ast
import re
from collections.abc import Iterable

from proflens.analysis.source import scopes
from proflens.analysis.source.nodes import called_name, names_in

_SEES_EVERY_LOCAL = {
    "locals",
    "vars",
    "exec",
    "breakpoint",
    "_getframe",
    "currentframe",
    "set_trace",
    "embed",
}
_SEES_EVERY_GLOBAL = {"globals", "__main__", "timeit", "modules", "cProfile", "doctest"}
_SEES_CALLERS = {"f_locals", "f_globals", "getargvalues"}
# These look the names in a text up among their caller's variables. Some are common words, which count only
# in a program that imports the library.
_READ_TEXT = {"eval", "query", "read_hdf", "from_formula", "dmatrix", "dmatrices", "model_matrix", "sqldf"}
_READ_TEXT_IN = {
    "numexpr": {"evaluate", "re_evaluate"},
    "duckdb": {"sql", "execute", "executemany", "from_query", "table"},
    "polars": {"sql", "SQLContext", "execute_global"},
    "statsmodels": {"ols", "wls", "gls", "glm", "rlm", "gee", "logit", "probit", "poisson", "mixedlm"},
    "tables": {"where", "read_where", "get_where_list"},
}
# For any other library: `@limit` in a query, a table in SQL, and the terms of a formula.
_REFERENCE = re.compile(r"(?:@|\b(?i:from|join)\s+\"?)(\w+)")
_GIVE_ADDRESS = {"ctypes", "data_ptr", "__array_interface__", "buffer_info", "buffers", "address"}
_TAKE_ADDRESS = {"id", "addressof", "_cdata", "c_char_p"}


class Reflection:
    def __init__(self, modules: Iterable[ast.Module]) -> None:
        nodes = [node for module in modules for node in ast.walk(module)]
        imported = {name.partition(".")[0] for node in nodes for name in _imported(node)}
        self._readers = _READ_TEXT.union(*(_READ_TEXT_IN.get(name, ()) for name in imported))
        self._readers |= {
            n.asname for n in nodes if isinstance(n, ast.alias) and n.asname and n.name in self._readers
        }
        texts = [text for node in nodes if (text := _text(node))]
        self._referenced = {name for text in texts for name in _REFERENCE.findall(text)}
        self._referenced |= {word for text in texts if "~" in text for word in _words(text)}
        self._sees_callers = any(self._reaches_up(node) for node in nodes)

    def hidden_uses(self, scope: scopes.Scope) -> set[str] | None:
        """The names that may be used out of sight; None if any may be."""
        if self._sees_callers:
            return None
        names = set(self._referenced)
        for node in ast.walk(scope):
            if isinstance(scope, ast.Module) and _SEES_EVERY_GLOBAL & {
                getattr(node, "id", ""),
                *_imported(node),
            }:
                return None
            if isinstance(node, ast.Attribute) and node.attr in _GIVE_ADDRESS:
                names |= names_in([node.value])
            elif isinstance(node, ast.Call):
                if (used := self._used_by(node)) is None:
                    return None
                names |= used
        return names

    def _used_by(self, call: ast.Call) -> set[str] | None:
        name = called_name(call)
        if name in _SEES_EVERY_LOCAL and not (name == "vars" and call.args):
            return None
        if name in _TAKE_ADDRESS:
            return names_in([call])
        given = [word.value for word in call.keywords if word.arg == "where" and name != "where"]
        if name in self._readers:
            if name == "SQLContext":
                return None
            given += call.args[:1] or [word.value for word in call.keywords]
        elif name not in ("select", "select_as_multiple"):  # of an HDFStore
            return set()
        texts = [_text(argument) for argument in given if not isinstance(getattr(argument, "value", ""), int)]
        return None if None in texts else {word for text in texts if text for word in _words(text)}

    def _reaches_up(self, node: ast.AST) -> bool:
        if isinstance(node, ast.Call) and called_name(node) in self._readers:
            return any(word.arg in ("level", "eval_env") for word in node.keywords)
        return isinstance(node, ast.Attribute) and node.attr in _SEES_CALLERS


def _imported(node: ast.AST) -> list[str]:
    if isinstance(node, ast.ImportFrom):
        return [node.module or "", *(alias.name for alias in node.names)]
    return [alias.name for alias in node.names] if isinstance(node, ast.Import) else []


def _text(node: ast.AST) -> str | None:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text)
