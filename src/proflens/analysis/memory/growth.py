"""Which of the rises that the recorder saw deserve a finding. Nested loops see the same rise many times."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache

from proflens.analysis.source import scopes
from proflens.analysis.time import hotspots
from proflens.model.evidence import Growth
from proflens.model.tables import Tables

_MIB = 2**20
_JOINS = re.compile(r"stack|cat$|concat|array$|tensor$|Dataset|DataLoader|DataFrame|Sequential|ModuleList")
_BUILDERS = ("__init__", "__post_init__", "forward")  # their loops make a model, or run its layers
_LOOPS = (ast.For, ast.AsyncFor, ast.While)
# These need none of the items.
_GLANCES = {"len", "print", "bool", "append", "clear", "shape", "size", "numel", "nbytes"}
_GRADIENTS = re.compile(r"\.backward\(|autograd\.grad\(")


def total(growth: Growth) -> int:
    return growth.bytes * growth.steps


class Judge:
    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        texts = {source.file: source.text for source in tables.sources}
        self._module = cache(lambda file: scopes.parse(texts.get(file)))
        self._lines = {(line.process, line.file, line.line): line for line in tables.lines}
        self._calls = {(f.process, f.file, f.first_line, f.name): f.calls for f in tables.functions}

    def growths(self) -> list[Growth]:
        """One for each holder, from the process in which it grew most."""
        worst: dict[object, Growth] = {}
        by_process = defaultdict(list)
        for growth in self._tables.growth:
            by_process[growth.process].append(growth)
        found = [growth for rows in by_process.values() for growth in self._of_process(rows)]
        for growth in sorted(found, key=total, reverse=True):
            worst.setdefault((growth.device, growth.holder, growth.retained or growth.loop), growth)
        return list(worst.values())

    def _of_process(self, rows: list[Growth]) -> Iterator[Growth]:
        traced = [row for row in rows if row.holder]
        explained = {place[:2] for row in traced for place in row.allocations}
        same = defaultdict(list)
        for row in rows:
            first = row.allocations[0][:2] if row.allocations else None
            if row.holder or not (first in explained or (row.signal == "small" and traced)):
                same[row.device, (row.holder and row.retained) or first or row.holder].append(row)
        for views in same.values():
            growth = self._by_its_own_loop([row for row in views if row.holder] or views)
            if _matters(growth) and not self._is_meant(growth):
                yield growth

    def _by_its_own_loop(self, views: list[Growth]) -> Growth:
        """The innermost loop that passes no more often than the retaining line runs; else the outermost."""
        retained = views[0].retained
        line = retained and self._lines.get((views[0].process, *retained))
        around = [row for row in views if line and row.steps <= 1.25 * line.hits + 2]
        if around:
            return max(around, key=lambda row: (row.loop_kind != "call", row.steps))
        return min(views, key=lambda row: (row.steps, row.loop_kind == "call"))

    def _is_meant(self, growth: Growth) -> bool:
        loop = self._lines.get((growth.process, *growth.loop))
        function = loop.function.rpartition(".")[2] if loop else ""
        if function in _BUILDERS[: 2 if growth.loop_kind == "call" else None]:
            return True
        if not growth.holder:
            if self._is_of_imports(growth):
                return True
            # What a caller collects, in a comprehension or in C, is in no variable yet.
            calls = loop and self._calls.get((loop.process, loop.file, loop.function_line, loop.function))
            return growth.loop_kind != "loop" or growth.signal == "resized" or (calls or 0) > 2
        if growth.signal == "resized":
            return not self._extends_itself(growth) or self._is_working_state(growth)
        if growth.graph:
            return self._feeds_one_backward(growth)
        return not growth.view and any(_consumes(parent, use) for parent, use in self._later_uses(growth))

    def is_a_result(self, growth: Growth) -> bool:
        """Whether the holder is read or returned after the loop, and so is probably collected on purpose."""
        file, line = growth.loop
        module = self._module(file)
        if not module or growth.loop_kind == "call" or growth.graph or growth.view:
            return False
        scope = scopes.scope_at(module, line)
        end = min((loop.end_lineno or 0 for loop in _loops_around(scope, line)), default=line)
        later = (read for read in _reads(scope) if read.lineno > end)
        return growth.signal != "resized" and any(_names(read, growth.holder or "") for read in later)

    def _is_of_imports(self, growth: Growth) -> bool:
        """A loop that loads plug-ins gains a module with each pass."""
        lines = (line for line in self._tables.lines if line.process == growth.process)
        repeated = (line for line in lines if 2 * line.hits >= growth.steps and hotspots.is_import(line))
        gained = sum(line.memory[growth.device].net for line in repeated if growth.device in line.memory)
        return gained >= total(growth) / 4

    def _is_working_state(self, growth: Growth) -> bool:
        """Each step computes with all of it, as attention does with its keys and values."""
        file, line, _ = growth.allocations[0]
        if not (module := self._module(file)):
            return False
        scope = scopes.scope_at(module, line)
        step = min(_loops_around(scope, line), key=lambda loop: -loop.lineno, default=scope)
        statements = (node for node in ast.walk(step) if isinstance(node, ast.Assign | ast.AugAssign))
        own = {part for node in statements if _spans(node, line) for part in ast.walk(node)}
        name = re.findall(r"\w+", growth.holder or "")[-1]
        return any(_last_word(read) == name for read in _reads(step) if read not in own)

    def _extends_itself(self, growth: Growth) -> bool:
        """`x = cat([x, new])` does. Batches that are sorted by size only get larger."""
        line = self._lines.get((growth.process, *growth.allocations[0][:2]))
        words = re.findall(r"\w+", growth.holder or "")
        text = (line and line.source) or ""
        extends = re.search(r"\+=|\.(append|extend|write|add|update)\(", text)
        return len(re.findall(rf"\b{words[-1]}\b", text)) >= (1 if extends else 2)

    def _feeds_one_backward(self, growth: Growth) -> bool:
        """A graph that is built up over a loop, for a backward pass that comes only afterwards."""
        lines = (line for line in self._tables.lines if line.process == growth.process)
        passes = sum(line.hits for line in lines if _GRADIENTS.search(line.source or ""))
        return 0 < passes <= 2

    def _later_uses(self, growth: Growth) -> Iterator[tuple[ast.AST, ast.Name]]:
        """Of the holder's variable after the loop, each with the syntax around it, from the inside out."""
        file, line = growth.loop
        if growth.loop_kind == "call" or not (module := self._module(file)):
            return
        scope = scopes.scope_at(module, line)
        end = min((loop.end_lineno or 0 for loop in _loops_around(scope, line)), default=line)
        for parent in scopes.own_nodes(*scope.body):
            if getattr(parent, "lineno", 0) > end:
                near = ast.walk(parent) if isinstance(parent, ast.For | ast.While) else _operands(parent)
                yield from ((parent, n) for n in near if isinstance(n, ast.Name) and n.id == growth.variable)


def _spans(statement: ast.stmt, line: int) -> bool:
    return statement.lineno <= line <= (statement.end_lineno or 0)


def _loops_around(scope: scopes.Scope, line: int) -> list[ast.stmt]:
    return [node for node in scopes.own_nodes(*scope.body) if isinstance(node, _LOOPS) and _spans(node, line)]


def _last_word(node: ast.AST) -> str | None:
    return getattr(node, "attr", None) or getattr(node, "id", None)


def _names(read: ast.expr, holder: str) -> bool:
    """An attribute can be reached through other variables than the search took."""
    return (
        holder.endswith(f".{read.attr}") if isinstance(read, ast.Attribute) else ast.unparse(read) == holder
    )


def _reads(root: ast.AST) -> Iterator[ast.expr]:
    """The expressions whose whole value is used: not only its length, or one item of it."""
    for parent in ast.walk(root):
        if _last_word(parent.func if isinstance(parent, ast.Call) else parent) in _GLANCES:
            continue
        if isinstance(parent, ast.Subscript | ast.If | ast.FormattedValue):
            continue
        for child in ast.iter_child_nodes(parent):
            if isinstance(child, ast.expr) and isinstance(getattr(child, "ctx", None), ast.Load):
                yield child


def _operands(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        yield from child.elts if isinstance(child, ast.Tuple) else [child]


def _consumes(parent: ast.AST, use: ast.Name) -> bool:
    """Whether this use shows that the items were collected on purpose: they are joined, or looped over."""
    if isinstance(parent, ast.Call):
        return bool(_JOINS.search(_last_word(parent.func) or ""))
    if not isinstance(parent, ast.For | ast.While):
        return False
    reads = (
        node.iter if isinstance(node, ast.For) else node.value
        for node in ast.walk(parent)
        if isinstance(node, ast.For | ast.Subscript)
    )
    return any(use in ast.walk(read) for read in reads)


def _matters(growth: Growth) -> bool:
    if not growth.holder:  # libraries fill caches of their own, which no search finds
        return total(growth) >= 16 * _MIB
    if growth.signal != "small":
        return total(growth) >= _MIB
    # A log of a few numbers for each step is no fault; a graph always is.
    return growth.graph or total(growth) >= (_MIB if growth.bytes >= 1024 else 8 * _MIB)
