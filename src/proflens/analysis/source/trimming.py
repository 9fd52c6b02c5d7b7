"""A file's text without the code that no figure needs. Each line keeps its number, and the whole parses."""

import ast
import re
import zlib
from collections.abc import Callable, Collection, Iterator, Sequence

from proflens.analysis.source import scopes
from proflens.analysis.source.nodes import first_line
from proflens.model.rows import Source

GAP = "..."  # stands for code that was left out

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_LOOPS = (ast.For, ast.AsyncFor, ast.While)
_LITERAL_PARTS = (ast.Constant, ast.Tuple, ast.List, ast.Set, ast.Dict, ast.expr_context)
_VALUES = re.compile(
    r"""\#.* | \b\d[\w.]* | ("{3}|'{3}) (?s:\\.|.)*? (?:\1|\Z) | (["']) (?:\\(?s:.)|.)*? (?:\2|$)""",
    re.VERBOSE | re.MULTILINE,
)


def shapes(text: str) -> list[int]:
    """For each line, a checksum of its code without strings, numbers and comment; 0 if none is left."""
    bare = _VALUES.sub(lambda found: "\n" * found[0].count("\n"), text)
    return [zlib.crc32("".join(line.split()).encode(errors="replace")) for line in bare.split("\n")]


def trimmed(
    source: Source, functions: Collection[range], has_cost: Callable[[range], bool], named: Collection[int]
) -> Source:
    """Keeps the measured functions, the other statements that have a cost, and the lines that are named."""
    lines = source.text.split("\n")
    kept = {number for span in functions for number in span}
    marks: dict[int, str] = {}
    if module := scopes.parse(source.text):
        trimmer = _Trimmer(lines, {span.start for span in functions}, has_cost, named)
        trimmer.trim(module.body, whole=False)
        kept, marks = trimmer.kept, trimmer.marks
    else:  # its syntax is newer than this Python
        kept |= {*named, *(n for n in range(1, len(lines) + 1) if has_cost(range(n, n + 1)))}
    numbered = list(enumerate(lines, 1))
    omitted = (
        (number, shape)
        for (number, line), shape in zip(numbered, shapes(source.text), strict=True)
        if number not in kept and line.strip()
    )
    text = "\n".join(line if number in kept else marks.get(number, "") for number, line in numbered)
    return Source(source.file, text, tuple(omitted))


class _Trimmer:
    def __init__(
        self, lines: list[str], measured: set[int], has_cost: Callable[[range], bool], named: Collection[int]
    ) -> None:
        self._lines, self._measured, self._has_cost, self._named = lines, measured, has_cost, set(named)
        self.kept: set[int] = set()
        self.marks: dict[int, str] = {}  # a `...` stands for each run of statements that are left out

    def trim(self, block: Sequence[ast.stmt], *, whole: bool) -> None:
        """`whole` says that the block is part of a function or a loop that is kept."""
        follows_gap = False
        for statements, span in self._by_line(block):
            is_kept = self._is_kept(statements[0], span, whole) or any(map(self._is_header, statements))
            is_kept = is_kept or any(self._is_kept(other, span, whole) for other in statements[1:])
            if is_kept:
                self._keep(statements[0], span, whole)
            else:
                self.kept -= set(span)
                if not follows_gap:
                    first = self._lines[span.start - 1].removeprefix("\ufeff")
                    self.marks[span.start] = first[: len(first) - len(first.lstrip())] + GAP
            follows_gap = not is_kept

    def _is_kept(self, statement: ast.stmt, span: range, whole: bool) -> bool:
        if not self._measured.isdisjoint(span) and any(map(self._is_measured, ast.walk(statement))):
            return True
        if isinstance(statement, _FUNCTIONS):
            return not self._named.isdisjoint(span)
        if whole:
            return True
        return not _is_literal(statement) and (not self._named.isdisjoint(span) or self._has_cost(span))

    def _is_measured(self, node: ast.AST) -> bool:
        return isinstance(node, _FUNCTIONS) and first_line(node) in self._measured

    def _keep(self, statement: ast.stmt, span: range, whole: bool) -> None:
        if isinstance(statement, ast.ClassDef):
            whole = False
        elif isinstance(statement, (*_FUNCTIONS, *_LOOPS)):
            whole = True
        blocks = list(_blocks_of(statement))
        is_comment = (self._lines[number - 1].lstrip().startswith("#") for number in span)
        comments = set() if whole or not blocks else {n for n, it in zip(span, is_comment, strict=True) if it}
        self.kept -= comments
        self.kept.update(number for number in span if number not in comments)
        for block in blocks:
            self.trim(block, whole=whole)

    def _is_header(self, statement: ast.stmt) -> bool:
        """An `elif`, or a statement that shares its line with the `if` or `def` around it."""
        line = self._lines[statement.lineno - 1].removeprefix("\ufeff")
        before = line.encode(errors="replace")[: statement.col_offset].strip()
        return before.endswith(b":") or (isinstance(statement, ast.If) and line.lstrip().startswith("elif"))

    def _by_line(self, block: Sequence[ast.stmt]) -> Iterator[tuple[list[ast.stmt], range]]:
        """Statements that share a line stay or go together."""
        group: list[ast.stmt] = []
        for statement, following in zip(block, [*block[1:], None], strict=False):
            group.append(statement)
            if not following or following.lineno != statement.end_lineno:
                start = first_line(group[0])
                while hasattr(group[0], "decorator_list") and self._is_inside_decorator(group[0], start):
                    start -= 1
                yield group, range(start, (statement.end_lineno or start) + 1)
                group = []

    def _is_inside_decorator(self, statement: ast.stmt, number: int) -> bool:
        """Its expression can begin below its `@`."""
        is_marked = self._lines[number - 1].removeprefix("\ufeff").lstrip().startswith("@")
        return 1 < number < statement.lineno and not is_marked


def _blocks_of(statement: ast.stmt) -> Iterator[list[ast.stmt]]:
    for owner in (statement, *getattr(statement, "handlers", ()), *getattr(statement, "cases", ())):
        yield from filter(None, (getattr(owner, name, None) for name in ("body", "orelse", "finalbody")))


def _is_literal(statement: ast.stmt) -> bool:
    """`PASSWORD = "..."` costs nothing, whatever sample or allocation happened to fall on it."""
    value = statement.value if isinstance(statement, ast.Assign | ast.AnnAssign | ast.Expr) else None
    return value is not None and all(isinstance(part, _LITERAL_PARTS) for part in ast.walk(value))
