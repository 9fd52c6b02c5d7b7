"""What a loop of the user's can run, as far as the syntax trees of their files show."""

import ast
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from proflens.analysis.source import scopes
from proflens.analysis.source.nodes import last_word, spans
from proflens.model.rows import Source

Loop = ast.For | ast.AsyncFor | ast.While
Function = ast.FunctionDef | ast.AsyncFunctionDef
Path = tuple[str, ...]  # a variable, then `.attribute` or `[key]`

ANY_ITEM = "[...]"
_CALLED_THROUGH_OBJECTS = ("__call__", "forward")
_ITERATED = ("__iter__", "__next__", "__getitem__")
_MOST_VISITS = 3  # of one function, each with other arguments


def loops_around(scope: scopes.Scope, line: int) -> list[Loop]:
    """The innermost first."""
    loops = (node for node in scopes.own_nodes(*scope.body) if isinstance(node, Loop) and spans(node, line))
    return sorted(loops, key=lambda loop: -loop.lineno)


def path_of(node: ast.AST) -> Path:
    """Empty for an expression that is no chain of attributes and items."""
    match node:
        case ast.Name(id=name):
            return (name,)
        case ast.Attribute(value=owner, attr=name) if start := path_of(owner):
            return (*start, f".{name}")
        case (
            ast.Subscript(value=owner, slice=key)
            | ast.Call(func=ast.Attribute(value=owner, attr="setdefault" | "get"), args=[key, *_])
        ) if start := path_of(owner):
            return (
                *start,
                f"[{key.value!r}]" if isinstance(key, ast.Constant) and key.value != ... else ANY_ITEM,
            )
    return ()


@dataclass(frozen=True)
class Block:
    """Statements that run in one scope, and what some of its names stand for."""

    file: str
    scope: scopes.Scope
    roots: tuple[ast.AST, ...]
    aliases: dict[str, Path] = field(default_factory=dict)
    is_called: bool = False  # rather than the loop itself

    def nodes(self) -> Iterator[ast.AST]:
        return scopes.own_nodes(*self.roots)

    def resolve(self, node: ast.AST) -> Path:
        path = path_of(node)
        return self.aliases.get(path[0], path[:1]) + path[1:] if path else ()


class Program:
    def __init__(self, sources: Iterable[Source]) -> None:
        parsed = {source.file: scopes.parse(source.text) for source in sources}
        self.modules = {file: module for file, module in parsed.items() if module}
        self._functions: dict[str, list[tuple[str, Function]]] = defaultdict(list)
        for file, module in self.modules.items():
            for function in scopes.functions_in(module):
                self._functions[function.name].append((file, function))
            for kind in (node for node in ast.walk(module) if isinstance(node, ast.ClassDef)):
                methods = (node for node in kind.body if isinstance(node, Function))
                self._functions[kind.name] += [(file, node) for node in methods if node.name == "__init__"]

    def scope_at(self, file: str, line: int) -> scopes.Scope | None:
        return scopes.scope_at(self.modules[file], line) if file in self.modules else None

    def loop_at(self, file: str, line: int) -> Loop | None:
        """The recorder's line is the loop's own, or for some `while` loops the first of its body."""
        scope = self.scope_at(file, line)
        return next(iter(loops_around(scope, line)), None) if scope else None

    def reach(self, file: str, line: int, *, is_call: bool) -> list[Block]:
        """A loop, or a function, and then each function of the user's that it may call. Calls go by name."""
        scope, loop = self.scope_at(file, line), None if is_call else self.loop_at(file, line)
        if not scope or not (loop or is_call):
            return []
        blocks = [_with_local_aliases(Block(file, scope, (loop,) if loop else tuple(scope.body)))]
        visits: dict[ast.AST, list[dict[str, Path]]] = defaultdict(list)
        for block in blocks:
            for callee_file, callee, aliases in self._callees(block):
                if aliases not in visits[callee] and len(visits[callee]) < _MOST_VISITS:
                    visits[callee].append(aliases)
                    called = Block(callee_file, callee, tuple(callee.body), aliases, is_called=True)
                    blocks.append(_with_local_aliases(called))
        return blocks

    def all_functions(self) -> list[Block]:
        found = {function: file for named in self._functions.values() for file, function in named}
        return [
            _with_local_aliases(Block(file, f, tuple(f.body), is_called=True)) for f, file in found.items()
        ]

    def defines(self, name: str | None) -> bool:
        return bool(self._functions.get(name or ""))

    def _callees(self, block: Block) -> Iterator[tuple[str, Function, dict[str, Path]]]:
        for node in block.nodes():
            if isinstance(node, ast.Call) and self.defines(name := last_word(node.func)):
                yield from ((file, f, _arguments(block, node, f)) for file, f in self._functions[name or ""])
            elif isinstance(node, ast.Call | ast.For):
                names = _CALLED_THROUGH_OBJECTS if isinstance(node, ast.Call) else _ITERATED
                yield from ((file, f, {}) for name in names for file, f in self._functions.get(name, ()))


def _arguments(block: Block, call: ast.Call, callee: Function) -> dict[str, Path]:
    names = [argument.arg for argument in (*callee.args.posonlyargs, *callee.args.args)]
    given: list[ast.AST] = list(call.args)
    if names[:1] in (["self"], ["cls"]):
        given.insert(0, call.func.value if isinstance(call.func, ast.Attribute) else call)
    pairs = [*zip(names, given, strict=False), *((word.arg, word.value) for word in call.keywords)]
    return {name: path for name, value in pairs if name and (path := block.resolve(value))}


def _with_local_aliases(block: Block) -> Block:
    """Adds the names that the scope sets just once, to another name for something: `rows = log.rows`."""
    nodes = list(scopes.own_nodes(*block.scope.body))
    stores = [node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]
    aliases = dict(block.aliases)
    for node in nodes:
        match node:
            case ast.Assign(targets=[ast.Name(id=name)], value=value) if stores.count(name) == 1:
                if path := block.resolve(value):
                    aliases[name] = path
    return Block(block.file, block.scope, block.roots, aliases, block.is_called)
