"""The ways in which control can pass between a function's statements. Every doubt adds an edge."""

import ast
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from proflens.analysis.source import scopes
from proflens.analysis.source.nodes import called_name, names_in

# Context managers that are known to let exceptions through.
_TRANSPARENT = {"no_grad", "enable_grad", "inference_mode", "autocast", "open", "record", "Range", "errstate"}
_JUMPS = (ast.Return, ast.Raise, ast.Break, ast.Continue)


@dataclass(eq=False)
class Node:
    """A simple statement, a part of a compound one, or a gap between statements."""

    next: list["Node"] = field(default_factory=list)
    escapes: Sequence["Node"] = ()  # where an exception leads, before or after the node has had its effect
    lines: range = range(0)
    uses: set[str] = field(default_factory=set)
    binds: set[str] = field(default_factory=set)  # perhaps
    sets: set[str] = field(default_factory=set)  # for certain, and as its very last act
    deletes: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class Gap:
    """A place where a new line of code can go."""

    node: Node
    side: Literal["after", "before"]
    line: int
    statement: ast.stmt
    follows: frozenset[str]  # the names in the statement that comes before it


@dataclass(frozen=True)
class _Exits:
    raised: Sequence[Node] = ()
    returned: Sequence[Node] = ()
    broken: Sequence[Node] = ()
    continued: Sequence[Node] = ()


class Flow:
    def __init__(self, scope: scopes.Scope, text: Sequence[str]) -> None:
        self.gaps: list[Gap] = []
        self._text = text
        self.nodes: list[Node] = []
        self.entry = self._block(scope.body, self._gap_node([]), _Exits())

    def _gap_node(self, following: Iterable[Node]) -> Node:
        self.nodes.append(Node(list(following)))
        return self.nodes[-1]

    def _node(self, parts: Sequence[ast.AST], lines: range, following: Iterable[Node], exits: _Exits) -> Node:
        node = self._gap_node(following)
        node.lines, node.escapes = lines, exits.raised
        for part in scopes.own_nodes(*parts):
            if isinstance(part, ast.Name):
                kinds = {ast.Load: node.uses, ast.Store: node.binds, ast.Del: node.deletes}
                kinds[type(part.ctx)].add(part.id)
            elif isinstance(part, ast.AugAssign) and isinstance(part.target, ast.Name):
                node.uses.add(part.target.id)
            elif isinstance(part, ast.alias):
                node.binds.add(part.asname or part.name.partition(".")[0])
            elif isinstance(name := getattr(part, "name", None) or getattr(part, "rest", None), str):
                node.binds.add(name)  # a def, a class or a pattern
        return node

    def _block(self, statements: Sequence[ast.stmt], following: Node, exits: _Exits) -> Node:
        for index in reversed(range(len(statements))):
            statement = statements[index]
            after = self._gap_node([following])
            following = self._gap_node([self._statement(statement, after, exits)])
            end = statement.end_lineno or statement.lineno
            starts_line = self._starts_line(statement)
            if starts_line and not hasattr(statement, "decorator_list"):
                earlier = frozenset(names_in([statements[index - 1]])) if index else frozenset()
                self.gaps.append(Gap(following, "before", statement.lineno, statement, earlier))
            is_simple = not hasattr(statement, "body") and not isinstance(statement, (ast.Match, *_JUMPS))
            is_alone = index + 1 == len(statements) or statements[index + 1].lineno > end
            if starts_line and is_simple and is_alone:
                self.gaps.append(Gap(after, "after", end, statement, frozenset(names_in([statement]))))
        return following

    def _starts_line(self, statement: ast.stmt) -> bool:
        text = self._text[statement.lineno - 1].lstrip("\ufeff")
        indent = text.encode(errors="replace")[: statement.col_offset]
        return not indent.strip() and not text.lstrip().startswith(("elif ", "elif("))

    def _statement(self, statement: ast.stmt, after: Node, exits: _Exits) -> Node:
        match statement:
            case ast.If(test=test, body=body, orelse=otherwise):
                branches = [self._block(block, after, exits) for block in (body, otherwise)]
                return self._node([test], _span(statement, test), branches, exits)
            case ast.While() | ast.For() | ast.AsyncFor():
                return self._loop(statement, after, exits)
            case ast.With() | ast.AsyncWith():
                return self._with(statement, after, exits)
            case ast.Try() | ast.TryStar():
                return self._try(statement, after, exits)
            case ast.Match(subject=subject, cases=cases):
                otherwise_node = after
                for case in reversed(cases):
                    parts = [case.pattern, *filter(None, [case.guard])]
                    branches = [self._block(case.body, after, exits), otherwise_node]
                    otherwise_node = self._node(parts, _span(case.pattern, parts[-1]), branches, exits)
                return self._node([subject], _span(statement, subject), [otherwise_node], exits)
        jumps = dict(zip(_JUMPS, (exits.returned, (), exits.broken, exits.continued), strict=True))
        following = next((to for kind, to in jumps.items() if isinstance(statement, kind)), [after])
        node = self._node([statement], _span(statement, statement), following, exits)
        if isinstance(statement, ast.Assign):
            node.sets = _plain_targets(statement.targets, statement.value)
        elif isinstance(statement, ast.AnnAssign) and statement.value:
            node.sets = _plain_targets([statement.target], statement.value)
        return node

    def _loop(self, loop: ast.While | ast.For | ast.AsyncFor, after: Node, exits: _Exits) -> Node:
        lines = _span(loop, loop.test if isinstance(loop, ast.While) else loop.iter)
        head = self._node([loop.test] if isinstance(loop, ast.While) else [], lines, [], exits)
        body = self._block(loop.body, head, replace(exits, broken=[after], continued=[head]))
        done = self._block(loop.orelse, after, exits)
        if isinstance(loop, ast.While):
            head.next = [body, done]
            return head
        plain = _plain_targets([loop.target], loop.iter)
        binding = self._node([loop.target], range(0) if plain else lines, [body], exits)
        binding.sets, head.next = plain, [binding, done]
        if plain:
            binding.escapes = ()  # the head stands for a failure to unpack
        return self._node([loop.iter], lines, [head], exits)

    def _with(self, statement: ast.With | ast.AsyncWith, after: Node, exits: _Exits) -> Node:
        last = statement.items[-1]
        lines = _span(statement, last.optional_vars or last.context_expr)
        swallows = any(called_name(item.context_expr) not in _TRANSPARENT for item in statement.items)

        def leaving(to: Sequence[Node]) -> list[Node]:  # the header's line runs again on every way out
            return [self._node([], lines, to, exits)]

        raised = leaving([*exits.raised, after] if swallows else exits.raised)
        inner = _Exits(raised, leaving(exits.returned), leaving(exits.broken), leaving(exits.continued))
        return self._node(
            statement.items, lines, [self._block(statement.body, leaving([after])[0], inner)], exits
        )

    def _try(self, statement: ast.Try | ast.TryStar, after: Node, exits: _Exits) -> Node:
        inner = exits
        if statement.finalbody:
            onward = self._gap_node([after, *exits.raised, *exits.returned, *exits.broken, *exits.continued])
            after = self._block(statement.finalbody, onward, exits)
            inner = _Exits([after], [after], [after], [after])
        unhandled = list(inner.raised)
        for handler in reversed(statement.handlers):
            # After one `except*` clause, the next may run too.
            onward = self._gap_node([after, *unhandled]) if isinstance(statement, ast.TryStar) else after
            parts = [handler.type] if handler.type else []
            lines = (
                _span(handler, handler.type) if handler.type else range(handler.lineno, handler.lineno + 1)
            )
            unhandled = [
                self._node(parts, lines, [self._block(handler.body, onward, inner), *unhandled], inner)
            ]
        body = self._block(
            statement.body, self._block(statement.orelse, after, inner), replace(inner, raised=unhandled)
        )
        return self._node([], range(statement.lineno, statement.lineno + 1), [body], exits)


def _span(first: ast.AST, last: ast.AST) -> range:
    return range(getattr(first, "lineno", 0), (getattr(last, "end_lineno", 0) or 0) + 1)


def _plain_targets(targets: Sequence[ast.expr], value: ast.expr) -> set[str]:
    """The targets, if they are names on one line: then nothing runs between the first store and the end."""
    parts = [part for target in targets for part in ast.walk(target) if isinstance(part, ast.expr)]
    names = [part for part in parts if isinstance(part, ast.Name)]
    plain = all(isinstance(part, ast.Name | ast.Tuple | ast.List | ast.Starred) for part in parts)
    if not plain or len({name.lineno for name in names}) != 1:
        return set()
    return {name.id for name in names} - {
        n.target.id for n in ast.walk(value) if isinstance(n, ast.NamedExpr)
    }
