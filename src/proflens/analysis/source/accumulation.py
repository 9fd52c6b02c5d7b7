"""What in a loop's source can explain that its passes get slower."""

import ast
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from proflens.analysis.source import scopes
from proflens.analysis.source.nodes import called_name, last_word, names_in, spans
from proflens.analysis.source.statements import ForLoop, Statement

JOINS = {"concat", "concatenate", "cat", "append", "vstack", "hstack", "column_stack", "row_stack", "insert"}
JOINS |= {"union", "concat_tables", "concatenate_datasets"}
_ADDS = {"append", "extend", "add", "insert", "update", "appendleft", "setdefault"}
_REDUCTIONS = {"sum", "min", "max", "mean", "std", "var", "median", "sorted", "set", "count", "join", "any"}
_QUERIES = {"execute"}


class Accumulation(NamedTuple):
    # It copies the thing to extend it, goes through what the loop adds to, goes through the items before this
    # one, or calls a method of something that outlives the pass.
    how: Literal["copies", "reads", "prefix", "state"]
    expression: str


def accumulation(loop: ForLoop, chain: Sequence[Statement], allocates: bool) -> Accumulation | None:
    """`chain` leads from the loop's statement down to the slow one, which `allocates` much or does not."""
    slow = chain[-1]
    grown = {
        _last_word(target): ast.unparse(target)
        for root in (loop.node, *(statement.scope for statement in chain[1:]))
        for target in _grown_in(root)
    }
    for name in _made_anew(loop):
        grown.pop(name, None)
    inner = [*chain[0].loops[chain[0].loops.index(loop) + 1 :], *(x for s in chain[1:] for x in s.loops)]
    if target := copied_by(slow, allocates and not inner):
        return Accumulation("copies", target)
    # With a loop of the user's in between, only what that goes through can make it longer.
    read: list[ast.AST] = [each.items for each in inner]
    read = read or [head for statement in chain for head in statement.heads()]
    for node in (node for root in read for node in _wholes(root)):
        if _last_word(node) in grown:
            return Accumulation("reads", grown[_last_word(node)])
    return None if inner else _prefix(loop, slow) or _state(slow)


def copied_by(statement: Statement, allocates: bool) -> str | None:
    """`x` of `x = concat([x, more])`; also of `x += more`, if that is known to allocate."""
    match statement.node:
        case ast.AugAssign(target=target, op=ast.Add() | ast.BitOr()) if allocates:
            return ast.unparse(target)
        case ast.Assign(targets=[target]) if ast.unparse(target) in _joined_by(statement.node.value):
            is_sum = isinstance(statement.node.value, ast.BinOp)
            has_list = any(isinstance(node, ast.List | ast.Tuple) for node in statement.nodes())
            return ast.unparse(target) if not is_sum or has_list or allocates else None
        case ast.Assign(targets=[ast.Subscript(value=ast.Attribute(value=owner, attr="loc" | "at"))]):
            return ast.unparse(owner)
    return None


def only_grows(statement: Statement) -> bool:
    """Whether it joins something onto a value that nothing around it sets afresh or computes from."""
    node = statement.node
    if not isinstance(node, ast.Assign) or copied_by(statement, False) != ast.unparse(node.targets[0]):
        return False
    target = ast.unparse(node.targets[0])
    around = innermost_loop(statement)
    if around is None and isinstance(node.targets[0], ast.Name):
        return False
    stores = (n for n in ast.walk(around or statement.scope) if isinstance(getattr(n, "ctx", 0), ast.Store))
    calls = (call for call in ast.walk(node.value) if isinstance(call, ast.Call))
    arguments = (part for call in calls if called_name(call) not in JOINS for part in call.args)
    return [*map(ast.unparse, stores)].count(target) == 1 and target not in map(ast.unparse, arguments)


def innermost_loop(statement: Statement) -> ast.stmt | None:
    """A `while` too."""
    line = statement.node.lineno
    loops = (n for n in scopes.own_nodes(*statement.scope.body) if isinstance(n, ast.For | ast.While))
    around = (loop for loop in loops if spans(loop, line))
    return max(around, key=lambda loop: loop.lineno, default=None)


def _joined_by(value: ast.expr) -> Iterator[str]:
    match value:
        case ast.BinOp(left=left, op=ast.Add() | ast.BitOr(), right=right):
            parts = [left, right]
        case ast.Call(func=function, args=arguments) if called_name(value) in JOINS:
            parts = [*arguments, getattr(function, "value", function)]
        case ast.Call(func=ast.Attribute(value=owner)):  # as in `concat([...]).reset_index()`
            parts = [owner] if isinstance(owner, ast.Call) else []
        case ast.IfExp(body=body, orelse=orelse):
            parts = [part for part in (body, orelse) if isinstance(part, ast.Call | ast.BinOp)]
        case ast.List(elts=parts) | ast.Tuple(elts=parts):
            pass
        case ast.Dict(keys=keys, values=values):
            parts = [value for key, value in zip(keys, values, strict=True) if key is None]
        case ast.Starred(value=part):
            parts = [part]
        case _:
            parts = []
    for part in parts:
        yield ast.unparse(part)
        yield from _joined_by(part)


def _grown_in(root: ast.AST) -> Iterator[ast.expr]:
    for node in ast.walk(root):
        match node:
            case ast.Expr(value=ast.Call(func=ast.Attribute(value=owner, attr=method))) if method in _ADDS:
                yield owner
            case ast.Assign(targets=[ast.Subscript(value=owner)]):
                yield owner
            case ast.AugAssign(target=target, op=ast.Add(), value=ast.List() | ast.JoinedStr()):
                yield target
            case ast.Assign(targets=[target], value=value) if ast.unparse(target) in _joined_by(value):
                if not isinstance(value, ast.BinOp) or isinstance(value.right, ast.List):
                    yield target


def _made_anew(loop: ForLoop) -> Iterator[str]:
    for node in getattr(loop.node, "body", ()):
        if isinstance(node, ast.Assign):
            yield from names_in(t for t in node.targets if isinstance(t, ast.Name)) - names_in([node.value])


def _wholes(root: ast.AST) -> Iterator[ast.AST]:
    """The variables and attributes that an expression uses as a whole, not for one item or to add one."""
    parts = {id(node.value) for node in ast.walk(root) if _takes_part(node) and hasattr(node, "value")}
    for node in ast.walk(root):
        is_read = isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Load)
        if is_read and id(node) not in parts:
            yield node


def _takes_part(node: ast.AST) -> bool:
    is_item = isinstance(node, ast.Subscript) and not isinstance(node.slice, ast.Slice)
    return is_item or (isinstance(node, ast.Attribute) and node.attr in _ADDS)


def _prefix(loop: ForLoop, statement: Statement) -> Accumulation | None:
    for call in (node for node in statement.nodes() if called_name(node) in _REDUCTIONS):
        for node in ast.walk(call):
            match node:
                case ast.Subscript(slice=ast.Slice(lower=None | ast.Constant(), upper=ast.expr() as upper)):
                    if names_in([upper]) & loop.from_items():
                        return Accumulation("prefix", ast.unparse(node))
    return None


def _state(statement: Statement) -> Accumulation | None:
    """A query, or a method that is called only to add something."""
    for node in statement.nodes():
        is_for_effect = isinstance(statement.node, ast.Expr) and node is statement.node.value
        if called_name(node) in _QUERIES or (is_for_effect and called_name(node) in _ADDS):
            function = getattr(node, "func", None)
            if isinstance(function, ast.Attribute) and not _has_other_calls(node):
                return Accumulation("state", ast.unparse(function.value))
    return None


def _has_other_calls(call: ast.AST) -> bool:
    return any(isinstance(node, ast.Call) and node is not call for node in ast.walk(call))


def _last_word(node: ast.AST) -> str:
    return last_word(node) or ast.unparse(node)
