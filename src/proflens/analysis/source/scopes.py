"""The functions of a source file, and the names in each that must be left alone."""

import ast
import warnings
from collections.abc import Iterator

from proflens.analysis.source.nodes import first_line, spans

Scope = ast.Module | ast.FunctionDef | ast.AsyncFunctionDef

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_OWN_SCOPE = (*_FUNCTIONS, ast.ClassDef, ast.GeneratorExp)


def parse(text: str | None) -> ast.Module | None:
    """None for a missing text, and for syntax that this Python does not know."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(text.removeprefix("\ufeff")) if text else None
    except (SyntaxError, ValueError, RecursionError):
        return None


def functions_in(module: ast.Module) -> Iterator[ast.FunctionDef | ast.AsyncFunctionDef]:
    return (node for node in ast.walk(module) if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef))


def find_scope(module: ast.Module, name: str, line: int) -> Scope | None:
    """By a code object's name and first line."""
    if name == "<module>":
        return module
    for node in functions_in(module):
        if node.name == name and first_line(node) == line:
            return node
    return None


def scope_at(module: ast.Module, line: int) -> Scope:
    around = [node for node in functions_in(module) if spans(node, line)]
    return max(around, key=lambda node: node.lineno) if around else module


def parameters(scope: ast.AST) -> set[str]:
    if not isinstance(scope, _FUNCTIONS):
        return set()
    given = scope.args
    return {
        a.arg for a in (*given.posonlyargs, *given.args, *given.kwonlyargs, given.vararg, given.kwarg) if a
    }


def own_nodes(*roots: ast.AST) -> Iterator[ast.AST]:
    """Those that run in the scope of the roots. A nested scope is yielded, but not entered."""
    pending = list(roots)
    while pending:
        yield (node := pending.pop())
        if not isinstance(node, _OWN_SCOPE):
            pending += ast.iter_child_nodes(node)


def pinned(scope: Scope) -> set[str]:
    """The names that other scopes share, or that Python binds and unbinds by itself."""
    names: set[str] = set()
    for node in own_nodes(*scope.body):
        if isinstance(node, _OWN_SCOPE):
            names |= _outer_names(node)
        elif isinstance(node, ast.Global | ast.Nonlocal):
            names.update(node.names)
        elif isinstance(node, ast.comprehension):
            names.update(part.id for part in ast.walk(node.target) if isinstance(part, ast.Name))
        elif isinstance(node, ast.ExceptHandler) and node.name:
            names.add(node.name)
    return names


def _outer_names(nested: ast.AST) -> set[str]:
    """Those that a nested scope may take from the scopes around it."""
    if not isinstance(nested, _FUNCTIONS):
        return _mentioned(*ast.iter_child_nodes(nested))
    body: list[ast.AST] = [nested.body] if isinstance(nested, ast.Lambda) else list(nested.body)
    nodes = list(own_nodes(*body))
    declared = {name for node in nodes if isinstance(node, ast.Global | ast.Nonlocal) for name in node.names}
    targets = {id(n) for node in nodes if isinstance(node, ast.comprehension) for n in ast.walk(node.target)}
    names = (node for node in nodes if isinstance(node, ast.Name) and id(node) not in targets)
    local = parameters(nested) | {node.id for node in names if not isinstance(node.ctx, ast.Load)}
    heading = _mentioned(*(child for child in ast.iter_child_nodes(nested) if child not in body))
    # A `global` deep inside reaches past the locals of the functions between.
    deep = {name for node in ast.walk(nested) if isinstance(node, ast.Global) for name in node.names}
    return (_mentioned(*body) - local) | declared | heading | deep


def _mentioned(*roots: ast.AST) -> set[str]:
    names: set[str] = set()
    for node in own_nodes(*roots):
        if isinstance(node, ast.Name):
            names.add(node.id)
        elif isinstance(node, _OWN_SCOPE):
            names |= _outer_names(node)
    return names
