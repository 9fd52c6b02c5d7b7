"""The statement that adds to a holder, from the syntax trees, where no line event has shown it."""

import ast
from collections.abc import Iterator
from enum import IntEnum

from proflens.analysis.memory.program import ANY_ITEM, Block, Path, Program, path_of
from proflens.analysis.memory.registries import registry_of
from proflens.analysis.source import scopes
from proflens.analysis.source.nodes import last_word
from proflens.model.evidence import Growth

_ADDING_METHODS = {"append", "appendleft", "extend", "extendleft", "insert", "add", "update", "setdefault"}
_ADDING_METHODS |= {"put", "put_nowait", "write", "add_"}
_ADDING_FUNCTIONS = {"heappush", "insort", "insort_left", "insort_right", "setattr"}


class _Evidence(IntEnum):
    NONE = 0
    CALLS_ITS_OWNER = 1  # a library's object, which may add to a container of its own
    REPLACES = 2
    ADDS_BY_NAME = 3  # to an attribute of that name, of an object that cannot be told
    ADDS = 4


def retaining_line(program: Program, growth: Growth) -> tuple[str, int] | None:
    """None unless one line is a better candidate than every other that the loop can run."""
    if growth.library or registry_of(growth):
        return None if growth.function else _call_into_library(program, growth)
    written = scopes.parse((growth.holder or "").replace("[*]", ANY_ITEM))
    statement = written.body[0] if written else None
    holder = path_of(statement.value) if isinstance(statement, ast.Expr) else ()
    if not holder:
        return None
    allocating = {place[:2] for place in growth.allocations}
    reached = [] if growth.driver else program.reach(*growth.loop, is_call=growth.loop_kind == "call")
    ranks = _ranks(program, reached, holder, allocating)
    if not ranks:  # another thread adds to it, or a callback
        anywhere = _ranks(program, program.all_functions(), holder, allocating)
        ranks = {place: rank for place, rank in anywhere.items() if rank[0] >= _Evidence.ADDS_BY_NAME}
    best = [place for place, rank in ranks.items() if rank == max(ranks.values())]
    return best[0] if len(best) == 1 else None


def _ranks(
    program: Program, blocks: list[Block], holder: Path, allocating: set[tuple[str, int]]
) -> dict[tuple[str, int], tuple[int, bool]]:
    ranks: dict[tuple[str, int], tuple[int, bool]] = {}
    for block in blocks:
        made = _names_set_on(block, allocating)
        for node, evidence in _changes(program, block, holder):
            place = block.file, node.lineno
            takes_it = place in allocating or any(last_word(part) in made for part in ast.walk(node))
            ranks[place] = max(ranks.get(place, (0, False)), (evidence, takes_it))
    return ranks


def _call_into_library(program: Program, growth: Growth) -> tuple[str, int] | None:
    """The call that is known to add to a library's global, or else the loop's only call of that library."""
    registry, package = registry_of(growth), (growth.library or "").partition(".")[0]
    known, any_call = [], set()
    for block in program.reach(*growth.loop, is_call=growth.loop_kind == "call"):
        names = _names_from(program.modules[block.file], package)
        for call in (node for node in block.nodes() if isinstance(node, ast.Call)):
            if registry and last_word(call.func) in registry.calls:
                known.append((registry.calls.index(last_word(call.func)), block.file, call.lineno))
            if names.intersection(path_of(call.func)[:1]):
                any_call.add((block.file, call.lineno))
    return min(known)[1:] if known else any_call.pop() if len(any_call) == 1 else None


def _names_from(module: ast.Module, package: str) -> set[str]:
    imports = (node for node in ast.walk(module) if isinstance(node, ast.Import | ast.ImportFrom))
    return {
        alias.asname or alias.name.partition(".")[0]
        for node in imports
        for alias in node.names
        if (getattr(node, "module", None) or alias.name).partition(".")[0] == package
    }


def _names_set_on(block: Block, places: set[tuple[str, int]]) -> set[str]:
    names = (node for node in block.nodes() if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store))
    return {name.id for name in names if (block.file, name.lineno) in places}


def _changes(program: Program, block: Block, holder: Path) -> Iterator[tuple[ast.stmt | ast.expr, _Evidence]]:
    for node in block.nodes():
        if isinstance(node, ast.Call):
            evidence = _of_call(program, block, node, holder)
        elif isinstance(node, ast.Assign | ast.AugAssign | ast.AnnAssign) and node.value:
            evidence = _of_assignment(block, node, holder)
        else:
            continue
        if evidence:
            yield node, evidence


def _of_call(program: Program, block: Block, call: ast.Call, holder: Path) -> _Evidence:
    name = last_word(call.func)
    if name in _ADDING_FUNCTIONS and call.args:
        return _adds(block, call.args[0], holder)
    owner = call.func.value if isinstance(call.func, ast.Attribute) else call.func
    if name in _ADDING_METHODS and (evidence := _adds(block, owner, holder)):
        return evidence
    path = block.resolve(owner)
    is_cached = path == holder and owner is call.func  # a function of the user's under `lru_cache`
    is_inside = (
        0 < len(path) < len(holder) and not program.defines(name) and _agree(path, holder[: len(path)])
    )
    return _Evidence.CALLS_ITS_OWNER if is_cached or is_inside else _Evidence.NONE


def _of_assignment(block: Block, node: ast.Assign | ast.AugAssign | ast.AnnAssign, holder: Path) -> _Evidence:
    targets = node.targets if isinstance(node, ast.Assign) else [node.target]
    found = [_Evidence.NONE]
    for target in (part for whole in targets for part in getattr(whole, "elts", [whole])):
        if isinstance(target, ast.Subscript):
            found.append(_adds(block, target.value, holder))
        if isinstance(node, ast.AugAssign):
            found.append(_adds(block, target, holder))
        elif not (isinstance(target, ast.Name) and block.is_called and _is_local(block, target.id)):
            reads_it = any(path_of(part) == path_of(target) for part in ast.walk(node.value or node))
            same = _adds(block, target, holder)
            found.append(same if reads_it else min(same, _Evidence.REPLACES))
    return max(found)


def _adds(block: Block, target: ast.AST, holder: Path) -> _Evidence:
    written = path_of(target)
    if not written:
        return _Evidence.NONE
    # A callee's own variable only shares the holder's name.
    is_other = block.is_called and written[0] not in block.aliases and _is_local(block, written[0])
    paths = [block.resolve(target)] if block.is_called else [block.resolve(target), written]
    if not is_other and any(_agree(path, holder) for path in paths):
        return _Evidence.ADDS
    tail = _from_last_attribute(holder)
    same_tail = tail and _agree(_from_last_attribute(paths[0]), tail)
    return _Evidence.ADDS_BY_NAME if same_tail else _Evidence.NONE


def _is_local(block: Block, name: str) -> bool:
    nodes = list(scopes.own_nodes(*block.scope.body))
    if any(isinstance(node, ast.Global | ast.Nonlocal) and name in node.names for node in nodes):
        return False
    stores = (node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store))
    return name in scopes.parameters(block.scope) or name in stores


def _from_last_attribute(path: Path) -> Path:
    last = max((at for at, part in enumerate(path) if part.startswith(".")), default=len(path))
    return path[last:]


def _agree(one: Path, other: Path) -> bool:
    return len(one) == len(other) and all(
        a == b or (ANY_ITEM in (a, b) and a[0] == b[0]) for a, b in zip(one, other, strict=True)
    )
