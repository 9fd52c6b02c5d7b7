"""What a loop's statement works on: items that were there before the loop, or results of earlier passes."""

import ast

from proflens.analysis.source.nodes import names_in
from proflens.analysis.source.statements import Statement, spread


def takes_independent_items(statement: Statement | None) -> bool:
    """Whether it reads what its loop's variable names, and nothing that its own result may affect."""
    if not statement or not statement.loops:
        return False
    loop, own = statement.loops[-1], statement.node
    if not isinstance(loop.node, ast.For):
        return bool(names_in([loop.target]) & _read(loop.node))
    inside = [node for node in ast.walk(loop.node) if isinstance(node, ast.stmt)]
    if hasattr(own, "body") or any(isinstance(node, ast.Break | ast.Return | ast.While) for node in inside):
        return False
    flows = [(_changed(node), _read(node)) for node in inside if not hasattr(node, "body")]
    return bool(_read(own) & loop.from_items()) and not _read(own) & spread(_changed(own), flows)


def _base(node: ast.AST) -> str | None:
    """As in `self.state` for `self.state[0].mean`."""
    while isinstance(node, ast.Attribute | ast.Subscript):
        if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and node.value.id == "self":
            return f"self.{node.attr}"
        node = node.value
    return node.id if isinstance(node, ast.Name) else None


def _parts(statement: ast.AST) -> list[ast.AST]:
    """What it computes from, without the list or the total that it adds to."""
    match statement:
        case ast.Expr(value=ast.Call(func=ast.Attribute(attr="append" | "extend" | "add"), args=arguments)):
            return list(arguments)
        case ast.Assign(value=value) | ast.AugAssign(value=value):
            return [value]
    return [statement]


def _read(statement: ast.AST) -> set[str]:
    nodes = (node for part in _parts(statement) for node in ast.walk(part))
    return {name for node in nodes if (name := _base(node))} - {"self"}


def _changed(statement: ast.AST) -> set[str]:
    """What it assigns, or the object whose method it calls for the effect."""
    found = set()
    for node in ast.walk(statement):
        if isinstance(getattr(node, "ctx", None), ast.Store):
            found.add(_base(node))
        elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            called = node.value.func
            found.add(_base(called.value) if isinstance(called, ast.Attribute) else None)
    return {name for name in found if name}
