"""Lines that are slow only because they were traced."""

import ast
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress

from proflens.base import notices
from proflens.model.figures import net
from proflens.model.rows import Line, Source
from proflens.storage.log_context import LogContext

_LEAST_SHARE = 0.1  # of the run
_LEAST_HITS = 1000
_LEAST_NS_EACH = 1000  # ten times what appending in place takes


def copied_strings(context: LogContext, rows: Sequence[object]) -> Iterator[str]:
    """Python appends to a function's string variable in place, but 3.11 never does under a trace function."""
    if not context.traces_lines or not context.log.metadata["process"]["python"].startswith("3.11."):
        return
    texts = {row.file: row.text for row in rows if isinstance(row, Source)}
    for line in (row for row in rows if isinstance(row, Line) and _is_slow(row, context.wall_ns)):
        with suppress(SyntaxError, ValueError, RecursionError, MemoryError):
            if _appends_to_string(ast.parse(texts.get(line.file, "")), line.line):
                yield notices.TRACING_COPIED_STRING(place=f"{os.path.basename(line.file)}:{line.line}")


def _is_slow(line: Line, wall_ns: int) -> bool:
    hits, ns = line.hits or 0, net(line.self_ns, line.self_overhead_ns) or 0
    return hits >= _LEAST_HITS and ns >= max(_LEAST_SHARE * wall_ns, _LEAST_NS_EACH * hits)


def _appends_to_string(tree: ast.AST, number: int) -> bool:
    for function in ast.walk(tree):
        if isinstance(function, ast.FunctionDef | ast.AsyncFunctionDef):
            nodes = list(ast.walk(function))
            grown = {_grown(node) for node in nodes if isinstance(node, ast.stmt) and node.lineno == number}
            if grown & {name for node in nodes for name in _set_to_string(node)}:
                return True
    return False


def _grown(statement: ast.stmt) -> str | None:
    match statement:
        case ast.AugAssign(target=ast.Name(name), op=ast.Add()):
            return name
        case ast.Assign([ast.Name(name)], ast.BinOp(ast.Name(left), ast.Add())) if left == name:
            return name
    return None


def _set_to_string(node: ast.AST) -> list[str]:
    match node:
        case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)):
            pairs = list(zip(targets, values, strict=False))
        case (
            ast.Assign([target], value)
            | ast.AnnAssign(target, _, ast.expr() as value)
            | ast.AugAssign(target, _, value)
        ):
            pairs = [(target, value)]
        case _:
            return []
    return [name.id for name, value in pairs if isinstance(name, ast.Name) and _is_string(value)]


def _is_string(value: ast.expr) -> bool:
    match value:
        case ast.Constant(str()) | ast.JoinedStr() | ast.Call(ast.Name("str" | "repr")):
            return True
        case ast.BinOp(left, ast.Add(), right):
            return _is_string(left) or _is_string(right)
    return False
