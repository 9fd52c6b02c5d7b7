"""What one node of a syntax tree names, and which lines it covers."""

import ast
from collections.abc import Iterable


def last_word(node: ast.AST | None) -> str | None:
    """Of a variable or an attribute."""
    return getattr(node, "attr", None) or getattr(node, "id", None)


def called_name(node: ast.AST) -> str | None:
    """The last word of what a call calls."""
    return last_word(node.func) if isinstance(node, ast.Call) else None


def names_in(roots: Iterable[ast.AST]) -> set[str]:
    return {node.id for root in roots for node in ast.walk(root) if isinstance(node, ast.Name)}


def spans(node: ast.stmt | ast.expr, line: int) -> bool:
    return node.lineno <= line <= (node.end_lineno or 0)


def first_line(node: ast.stmt) -> int:
    """As a code object has it: that of the first decorator."""
    return min([node.lineno, *(decorator.lineno for decorator in getattr(node, "decorator_list", ()))])
