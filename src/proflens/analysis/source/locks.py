"""The locks that a line takes, and those that are held while it runs. A plain lock records no owner."""

import ast
from collections.abc import Iterator
from typing import NamedTuple

from proflens.analysis.source import scopes
from proflens.analysis.source.nodes import spans


class Lock(NamedTuple):
    """Whatever is entered or acquired by name, which may also be some other context manager."""

    text: str
    line: int  # that takes it

    def may_be(self, other: "Lock") -> bool:
        """`self.lock` in one function is `account.lock` in another."""
        return _last_name(self.text) == _last_name(other.text)


def _last_name(text: str) -> str:
    return text.partition("[")[0].rpartition(".")[2] if text.endswith("]") else text.rpartition(".")[2]


def taken_at(module: ast.Module, line: int) -> list[Lock]:
    """By `with lock:` or `lock.acquire()` on this line."""
    nodes = list(scopes.own_nodes(*scopes.scope_at(module, line).body))
    entered = [lock for node in nodes if _is_header(node, line) for lock in _entered_by(node)]
    return entered + [lock for method, lock in _calls(nodes) if method == "acquire" and lock.line == line]


def held_at(module: ast.Module, line: int) -> list[Lock]:
    """By the function of this line. On `with a, b:` that may be `a`."""
    nodes = list(scopes.own_nodes(*scopes.scope_at(module, line).body))
    held = []
    for node in nodes:
        if isinstance(node, ast.With) and spans(node, line):
            held += _entered_by(node)[:-1] if _is_header(node, line) else _entered_by(node)
    last = {
        lock.text: (method, lock) for method, lock in sorted(_calls(nodes), key=_line) if lock.line < line
    }
    return held + [lock for method, lock in last.values() if method == "acquire"]


def lines_of_calls(module: ast.Module) -> set[int]:
    """Of `acquire` and `release`, outside any function."""
    return {lock.line for _, lock in _calls(list(scopes.own_nodes(*module.body)))}


def _line(call: tuple[str, Lock]) -> int:
    return call[1].line


def _is_header(node: ast.AST, line: int) -> bool:
    return isinstance(node, ast.With) and node.lineno <= line < max(node.body[0].lineno, node.lineno + 1)


def _entered_by(node: ast.AST) -> list[Lock]:
    items = node.items if isinstance(node, ast.With) else []
    named = (item.context_expr for item in items if not item.optional_vars and _is_name(item.context_expr))
    return [Lock(ast.unparse(expression), expression.lineno) for expression in named]


def _calls(nodes: list[ast.AST]) -> Iterator[tuple[str, Lock]]:
    for node in nodes:
        method = node.func if isinstance(node, ast.Call) else None
        if isinstance(method, ast.Attribute) and method.attr in ("acquire", "release"):
            yield method.attr, Lock(ast.unparse(method.value), method.lineno)


def _is_name(node: ast.expr) -> bool:
    return isinstance(node, ast.Name | ast.Attribute | ast.Subscript)
