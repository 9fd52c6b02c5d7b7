"""The statement that a line belongs to, and the loops around it."""

import ast
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from proflens.analysis.caching import once_per_profile
from proflens.analysis.source import scopes
from proflens.analysis.source.nodes import names_in, spans
from proflens.model.tables import Tables

_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


class ForLoop(NamedTuple):
    """A `for` statement, or one `for` of a comprehension."""

    file: str
    node: ast.stmt | ast.expr  # the whole of either
    target: ast.expr
    items: ast.expr

    @property
    def line(self) -> int:
        return self.node.lineno

    def contains(self, place: tuple[str, int]) -> bool:
        return place[0] == self.file and spans(self.node, place[1])

    def from_items(self) -> set[str]:
        """The loop's variables, and those that it computes from them."""
        return spread(names_in([self.target]), assignments(self.node))


class Statement(NamedTuple):
    node: ast.stmt
    scope: scopes.Scope
    loops: list[ForLoop]  # of the same function, the outermost first

    def heads(self) -> list[ast.AST]:
        """Its own expressions, without any block below it."""
        children = ast.iter_child_nodes(self.node)
        return [child for child in children if not isinstance(child, ast.stmt | ast.excepthandler)]

    def nodes(self) -> Iterator[ast.AST]:
        return (node for head in self.heads() for node in ast.walk(head))


class Statements:
    def __init__(self, texts: dict[str, str]) -> None:
        self.module = cache(lambda file: scopes.parse(texts.get(file)))
        self._found: dict[tuple[str, int], Statement | None] = {}

    def at(self, place: tuple[str, int]) -> Statement | None:
        if place not in self._found:
            self._found[place] = self._find(*place)
        return self._found[place]

    def _find(self, file: str, line: int) -> Statement | None:
        """Of a block on the line of its header, as in `if x in seen: continue`, the header."""
        scope: scopes.Scope | None = self.module(file)
        if not scope:
            return None
        node: ast.AST = scope
        found: ast.stmt | None = None
        loops: list[ForLoop] = []
        while inner := next((child for child in _statements_in(node) if spans(child, line)), None):
            if found and found.lineno == line and not isinstance(found, ast.For | scopes.Scope):
                break
            node = found = inner
            if isinstance(inner, ast.FunctionDef | ast.AsyncFunctionDef):
                scope, loops = inner, []
            elif isinstance(inner, ast.For):
                loops.append(ForLoop(file, inner, inner.target, inner.iter))
        if not found:
            return None
        statement = Statement(found, scope, loops)
        for part in statement.nodes():
            if isinstance(part, _COMPREHENSIONS) and spans(part, line):
                loops += [ForLoop(file, part, each.target, each.iter) for each in part.generators]
        return statement


@once_per_profile
def statements_of(tables: Tables) -> Statements:
    return Statements({source.file: source.text for source in tables.sources})


def _statements_in(node: ast.AST | None) -> Iterator[ast.stmt]:
    for child in ast.iter_child_nodes(node) if node else ():
        if isinstance(child, ast.stmt):
            yield child
        elif isinstance(child, ast.excepthandler | ast.match_case):
            yield from _statements_in(child)


def assignments(root: ast.AST) -> list[tuple[set[str], set[str]]]:
    """The variables that each assignment below `root` sets, and those that it reads."""
    found = []
    for node in ast.walk(root):
        match node:
            case ast.Assign(targets=targets, value=value):
                pass
            case ast.AnnAssign(target=target, value=value) | ast.NamedExpr(target=target, value=value):
                targets = [target]
            case ast.For(target=target, iter=value) | ast.withitem(optional_vars=target, context_expr=value):
                targets = [target] if target else []
            case _:
                continue
        parts = (part for target in targets for part in ast.walk(target) if isinstance(part, ast.Name))
        if value:
            found.append(({part.id for part in parts if isinstance(part.ctx, ast.Store)}, names_in([value])))
    return found


def spread(names: set[str], flows: list[tuple[set[str], set[str]]]) -> set[str]:
    """With every variable that is computed from them."""
    while more := {name for stored, read in flows if read & names for name in stored} - names:
        names = names | more
    return names
