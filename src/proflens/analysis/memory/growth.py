"""Which of the rises that the recorder saw deserve a finding. Nested loops see the same rise many times.

A filling cache is bounded if it is a `deque` or an `lru_cache`, or has an attribute such as `maxsize`. A
container that is read after the loop is an alarm only if it holds graphs or slices.
"""

import ast
from collections import defaultdict
from collections.abc import Iterator

from msgspec.structs import replace

from proflens.analysis.memory.program import Block, Loop, Program, loops_around
from proflens.analysis.memory.registries import registry_of
from proflens.analysis.memory.resident import histories_of
from proflens.analysis.memory.retaining import retaining_line
from proflens.analysis.source import scopes
from proflens.analysis.source.nodes import last_word, spans
from proflens.analysis.time import hotspots
from proflens.model.evidence import Growth
from proflens.model.rows import Line
from proflens.model.tables import Tables

_MIB = 2**20
# Parts of the names of functions that join what was collected, and the ends of such names.
_JOINS = ("stack", "concat", "Dataset", "DataLoader", "DataFrame", "Sequential", "ModuleList")
_JOIN_ENDINGS = ("cat", "array", "tensor")
_BUILDERS = ("__init__", "__post_init__", "forward")  # their loops make a model, or run its layers
# These need none of the items.
_GLANCES = {"len", "print", "bool", "append", "clear", "shape", "size", "numel", "nbytes"}
_EXTENDS = {"append", "extend", "write", "add", "update"}
_IMPORTERS = {"__import__", "import_module"}
_UNLISTED = ("small", "hidden")
_SAMPLING_ERROR = 50_000_000  # nanoseconds


def total(growth: Growth) -> int:
    return growth.bytes * growth.steps


class Judge:
    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        self._program = Program(tables.sources)
        self._lines = {(line.process, line.file, line.line): line for line in tables.lines}
        self._calls = {(f.process, f.file, f.first_line, f.name): f.calls for f in tables.functions}

    def growths(self) -> list[Growth]:
        """One for each holder, from the process in which it grew most."""
        worst: dict[object, Growth] = {}
        found = [growth for growth in self.verdicts() if growth.verdict != "none"]
        for growth in sorted(found, key=total, reverse=True):
            worst.setdefault((growth.device, growth.holder, growth.retained or growth.loop), growth)
        return list(worst.values())

    def verdicts(self) -> Iterator[Growth]:
        """Every row, with its verdict and retaining line. Those that have a verdict keep it."""
        by_process = defaultdict(list)
        for growth in self._tables.growth:
            if growth.verdict:
                yield growth
            else:
                growth = replace(growth, allocations=growth.allocations or self._unseen_allocations(growth))
                retained = growth.retained or retaining_line(self._program, growth)
                by_process[growth.process].append(replace(growth, retained=retained))
        for rows in by_process.values():
            chosen = list(self._of_process(rows))
            yield from (
                replace(row, verdict="result" if self._is_a_result(row) else "leak") for row in chosen
            )
            yield from (replace(row, verdict="none") for row in rows if row not in chosen)

    def _unseen_allocations(self, growth: Growth) -> tuple[tuple[str, int, int], ...]:
        """The loop's lines under which that kind of memory became resident."""
        history = histories_of(self._tables).get(growth.process)
        kinds = (
            ("untracked", "shared") if growth.signal == "hidden" else ("objects",) if growth.native else ()
        )
        if not history or not kinds:
            return ()
        lines = {
            (line.file, line.line) for block in self._reach(growth) for line in self._lines_of(growth, block)
        }
        return tuple(
            (holder.file, holder.line, min(holder.bytes // growth.steps, growth.bytes))
            for holder in history.peak().holders
            if holder.kind in kinds and holder.bytes >= total(growth) / 4 and holder.file and holder.line
            if (holder.file, holder.line) in lines
        )

    def _of_process(self, rows: list[Growth]) -> Iterator[Growth]:
        traced = [row for row in rows if row.holder]
        explained = {place[:2] for row in traced for place in row.allocations}
        # A loop that cannot run the retaining line only sees the rise from within another.
        retained = {(row.variable, row.holder): row.retained for row in traced if row.retained}
        same = defaultdict(list)
        for row in rows:
            first = row.allocations[0][:2] if row.allocations else None
            if row.holder or not (first in explained or (row.signal in _UNLISTED and traced)):
                line = row.retained or retained.get((row.variable, row.holder))
                is_unlisted = row.signal in _UNLISTED  # each loop finds that out for itself, or does not
                same[row.device, line or (row.holder if is_unlisted else first or row.holder)].append(row)
        for views in same.values():
            growth = self._by_its_own_loop([row for row in views if row.holder] or views)
            if _matters(growth) and not self._is_meant(growth) and not self._had_stopped(growth):
                yield growth

    def _by_its_own_loop(self, views: list[Growth]) -> Growth:
        """The innermost loop that passes no more often than the retaining line runs; else the outermost."""
        if driven := [row for row in views if row.driver and row.function]:
            return max(driven, key=lambda row: row.steps)
        around = [row for row in views if self._runs_retaining_line(row)]
        if around:
            return max(
                around,
                key=lambda row: (
                    self._reaches_retaining_line(row),
                    not row.bytes_per_second,
                    row.loop_kind != "call",
                    row.steps,
                ),
            )
        return min(views, key=lambda row: (bool(row.bytes_per_second), row.steps, row.loop_kind == "call"))

    def _runs_retaining_line(self, growth: Growth) -> bool:
        if not growth.retained:
            return False
        line = self._lines.get((growth.process, *growth.retained))
        if line and line.hits is not None:
            return growth.steps <= 1.25 * line.hits + 2
        return True  # it was found by following this loop's syntax tree

    def _reaches_retaining_line(self, growth: Growth) -> bool:
        file, line = growth.retained or ("", 0)
        own = (block for block in self._reach(growth) if block.file == file)
        return any(getattr(node, "lineno", 0) == line for block in own for node in block.nodes())

    def _reach(self, growth: Growth) -> list[Block]:
        return [] if growth.driver else self._program.reach(*growth.loop, is_call=growth.loop_kind == "call")

    def _lines_of(self, growth: Growth, block: Block) -> Iterator[Line]:
        first, last = (getattr(block.roots[0], "lineno", 0), getattr(block.roots[-1], "end_lineno", 0))
        found = (self._lines.get((growth.process, block.file, number)) for number in range(first, last + 1))
        return filter(None, found)

    def _had_stopped(self, growth: Growth) -> bool:
        """Sampling sees a loop only while memory grows, so a full cache seems to rise to the end."""
        blocks = self._reach(growth)[:1] if growth.span_ns is not None else []
        if not blocks:
            return bool(growth.driver and (growth.steps_left or 0) > growth.steps / 3)
        time = sum(line.time_ns or 0 for line in self._lines_of(growth, blocks[0]))
        process = self._tables.process(growth.process)
        ran_out = process.complete and not process.exit_status and _runs_to_its_end(blocks[0])
        if ran_out and growth.steps_left is not None:
            return growth.steps_left > growth.steps / 3
        return time > 2 * (growth.span_ns or 0) + _SAMPLING_ERROR

    def _is_meant(self, growth: Growth) -> bool:
        scope = self._program.scope_at(*growth.loop)
        if getattr(scope, "name", "") in _BUILDERS[: 2 if growth.loop_kind == "call" else None]:
            return True
        if self._is_an_activation(growth):
            return True
        if growth.function:
            # Its variables are the work of one call, which only a long loop of steps outgrows.
            return not growth.driver or growth.graph or total(growth) < 32 * _MIB
        if growth.driver and (not growth.holder or growth.graph or growth.signal == "resized"):
            return True
        if growth.native and growth.loop_kind == "call":
            return total(growth) < 32 * _MIB or growth.steps < 50
        if growth.library:
            return self._is_of_imports(growth) or growth.holder == "sys.modules"
        if not growth.holder:
            if growth.loop_kind != "loop" or growth.signal == "resized" or self._is_of_imports(growth):
                return True
            # What a caller collects, in a comprehension or in C, is in no variable yet. Nor are the blocks
            # of one long call, which can pass for steps that were not counted.
            return self._runs(growth) > 2 or bool(growth.bytes_per_second and growth.signal not in _UNLISTED)
        if growth.signal == "resized":
            return not self._extends_itself(growth) or self._is_working_state(growth)
        if growth.graph:
            return self._feeds_one_backward(growth)
        return not growth.view and any(_consumes(parent, use) for parent, use in self._later_uses(growth))

    def _is_an_activation(self, growth: Growth) -> bool:
        """In `forward`, `x = layer(x)` makes a graph longer, but only until that call returns."""
        scope = self._program.scope_at(*growth.retained) if growth.retained else None
        if not (growth.graph and isinstance(scope, ast.FunctionDef) and scope.name == "forward"):
            return False
        is_shared = any(isinstance(node, ast.Global | ast.Nonlocal) for node in ast.walk(scope))
        return growth.holder == growth.variable and growth.holder in _assigned(scope) and not is_shared

    def _runs(self, growth: Growth) -> int:
        line = self._lines.get((growth.process, *growth.loop))
        calls = line and self._calls.get((line.process, line.file, line.function_line, line.function))
        return calls or growth.runs or 0

    def _is_a_result(self, growth: Growth) -> bool:
        """Whether the holder is read or returned after the loop, and so is probably collected on purpose."""
        line, scope = growth.loop[1], self._program.scope_at(*growth.loop)
        if growth.library:
            return bool(growth.function) and growth.signal != "resized" and not registry_of(growth)
        if not scope or growth.loop_kind == "call" or growth.graph or growth.view:
            return False
        end = min((loop.end_lineno or 0 for loop in loops_around(scope, line)), default=line)
        later = (read for read in _reads(scope) if read.lineno > end)
        return growth.signal != "resized" and any(_names(read, growth.holder or "") for read in later)

    def _is_of_imports(self, growth: Growth) -> bool:
        """A loop that loads plug-ins gains a module with each pass."""
        blocks = self._reach(growth)
        places = {
            (b.file, getattr(node, "lineno", 0)) for b in blocks for node in b.nodes() if _imports(node)
        }
        lines = {(line.file, line.line): line for block in blocks for line in self._lines_of(growth, block)}
        repeated = (
            line for line in lines.values() if (line.file, line.line) in places or hotspots.is_import(line)
        )
        gained = sum(line.memory[growth.device].net for line in repeated if growth.device in line.memory)
        return gained >= total(growth) / 4

    def _is_working_state(self, growth: Growth) -> bool:
        """Each step computes with all of it, as attention does with its keys and values."""
        file, line, _ = growth.allocations[0]
        if not (scope := self._program.scope_at(file, line)):
            return False
        step = next(iter(loops_around(scope, line)), scope)
        statements = (node for node in ast.walk(step) if isinstance(node, ast.Assign | ast.AugAssign))
        own = {part for node in statements if spans(node, line) for part in ast.walk(node)}
        name = _last_name(growth)
        return any(last_word(read) == name for read in _reads(step) if read not in own)

    def _extends_itself(self, growth: Growth) -> bool:
        """`x = cat([x, new])` does. Batches that are sorted by size only get larger."""
        file, line, _ = growth.allocations[0]
        scope, name = self._program.scope_at(file, line), _last_name(growth)
        nodes = scopes.own_nodes(*scope.body) if scope else ()
        simple = (node for node in nodes if isinstance(node, ast.stmt) and not hasattr(node, "body"))
        parts = [part for node in simple if spans(node, line) for part in ast.walk(node)]
        extends = any(isinstance(part, ast.AugAssign) or last_word(part) in _EXTENDS for part in parts)
        mentions = sum(name in (last_word(part), getattr(part, "value", None)) for part in parts)
        return mentions >= (1 if extends else 2)

    def _feeds_one_backward(self, growth: Growth) -> bool:
        """A graph that is built up over a loop, for a backward pass that comes only afterwards."""
        modules = self._program.modules.items()
        places = {
            (file, node.lineno) for file, module in modules for node in _backward_calls(ast.walk(module))
        }
        if growth.span_ns is None:
            lines = (self._lines.get((growth.process, *place)) for place in places)
            return 0 < sum(line.hits or 0 for line in lines if line) <= 2
        runs = (run.backward_passes for run in self._tables.module_runs if run.process == growth.process)
        if passes := sum(runs):
            return passes <= 2
        loops = (
            (file, n.lineno) for file, module in modules for n in ast.walk(module) if isinstance(n, Loop)
        )
        blocks = (block for loop in loops for block in self._program.reach(*loop, is_call=False))
        repeated = (block for found in (self._reach(growth), blocks) for block in found)
        return bool(places) and not any(_backward_calls(block.nodes()) for block in repeated)

    def _later_uses(self, growth: Growth) -> Iterator[tuple[ast.AST, ast.Name]]:
        """Of the holder's variable after the loop, each with the syntax around it, from the inside out."""
        line, scope = growth.loop[1], self._program.scope_at(*growth.loop)
        if growth.loop_kind == "call" or not scope:
            return
        end = min((loop.end_lineno or 0 for loop in loops_around(scope, line)), default=line)
        for parent in scopes.own_nodes(*scope.body):
            if getattr(parent, "lineno", 0) > end:
                near = ast.walk(parent) if isinstance(parent, ast.For | ast.While) else _operands(parent)
                yield from ((parent, n) for n in near if isinstance(n, ast.Name) and n.id == growth.variable)


def _runs_to_its_end(block: Block) -> bool:
    """Whether a loop is left only when its items are used up, or by an exception that ends the program."""
    loop = block.roots[0]
    handlers = (node for node in scopes.own_nodes(*block.scope.body) if isinstance(node, ast.Try))
    if not isinstance(loop, ast.For) or any(node.handlers and spans(node, loop.lineno) for node in handlers):
        return False
    exits = (ast.Break, ast.Return, ast.Raise, ast.Yield, ast.Await)
    return not any(isinstance(node, exits) or last_word(node) == "exit" for node in block.nodes())


def _assigned(scope: ast.AST) -> set[str]:
    names = (node for node in ast.walk(scope) if isinstance(node, ast.Name))
    return {name.id for name in names if isinstance(name.ctx, ast.Store)}


def _imports(node: ast.AST) -> bool:
    is_call = isinstance(node, ast.Call) and last_word(node.func) in _IMPORTERS
    return is_call or isinstance(node, ast.Import | ast.ImportFrom)


def _backward_calls(nodes: Iterator[ast.AST]) -> list[ast.Call]:
    methods = (node for node in nodes if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute))
    return [call for call in methods if last_word(call.func) in ("backward", "grad")]


def _last_name(growth: Growth) -> object:
    """The holder's last variable, attribute or key."""
    holder = scopes.parse((growth.holder or "").replace("[*]", "[...]"))
    node = getattr(holder.body[0], "value", None) if holder else None
    while isinstance(node, ast.Subscript):
        if isinstance(node.slice, ast.Constant) and isinstance(node.slice.value, str):
            return node.slice.value
        node = node.value
    return last_word(node) if node else growth.holder


def _names(read: ast.expr, holder: str) -> bool:
    """An attribute can be reached through other variables than the search took."""
    return (
        holder.endswith(f".{read.attr}") if isinstance(read, ast.Attribute) else ast.unparse(read) == holder
    )


def _reads(root: ast.AST) -> Iterator[ast.expr]:
    """The expressions whose whole value is used: not only its length, or one item of it."""
    for parent in ast.walk(root):
        if last_word(parent.func if isinstance(parent, ast.Call) else parent) in _GLANCES:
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
        name = last_word(parent.func) or ""
        return name.endswith(_JOIN_ENDINGS) or any(part in name for part in _JOINS)
    if not isinstance(parent, ast.For | ast.While):
        return False
    reads = (
        node.iter if isinstance(node, ast.For) else node.value
        for node in ast.walk(parent)
        if isinstance(node, ast.For | ast.Subscript)
    )
    return any(use in ast.walk(read) for read in reads)


def _matters(growth: Growth) -> bool:
    if growth.native and growth.signal == "small" and growth.steps >= 100:  # no warm-up lasts so long
        return total(growth) >= 10 * _MIB
    if not growth.holder:  # libraries fill caches of their own, which no search finds
        return total(growth) >= (64 if growth.signal == "hidden" else 16) * _MIB
    if growth.library:  # such as a cache of compiled patterns, whose bound is not in sight
        return total(growth) >= (1 if registry_of(growth) else 16) * _MIB
    if growth.signal != "small":
        return total(growth) >= _MIB
    is_steep = growth.bytes >= 1024 and not growth.bytes_per_second
    # A log of a few numbers for each step is no fault; a graph always is.
    return growth.graph or total(growth) >= (_MIB if is_steep else 8 * _MIB)
