"""The operators of a log, which has rows for each thread and for each place in torch that dispatches one."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

from proflens.model.activity import Operator, OperatorPlace, OperatorShapes
from proflens.storage.log_context import LogContext
from proflens.storage.log_modules import module_names

_Key = TypeVar("_Key", bound=Hashable)


class _Place(NamedTuple):
    file: str | None
    line: int | None
    model: str | None
    module: str | None


def read_operators(context: LogContext) -> Iterator[Operator | OperatorPlace | OperatorShapes]:
    reader = _Reader(context)
    shapes = list(reader.shapes())
    usual = {row.name: row for row in sorted(shapes, key=lambda row: row.time_ns)}  # the last wins
    for name, rows in _grouped(reader.rows, lambda row: row.name).items():
        yield reader.operator(name, rows, usual.get(name))
    yield from reader.places()
    yield from shapes


def _grouped(rows: Iterable[Any], key: Callable[[Any], _Key]) -> dict[_Key, list[Any]]:
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return groups


class _Reader:
    def __init__(self, context: LogContext) -> None:
        self._context = context
        # One without a figure is a first call that had not ended.
        self.rows = [row for row in context.log.rows("operator_places") if row.calls or row.self]
        modules = module_names(context)
        self._lines = {line: context.place(line) for line in {row.line for row in self.rows}}
        self._places = {
            (line, node): _Place(*self._lines[line], *modules.get(node, (None, None)))
            for line, node in {(row.line, row.node) for row in self.rows}
        }
        self._has_bytes = bool({"samples", "memory"} & set(context.measures))
        self._on_gpu = context.log.metadata.get("operator_gpu")

    def _place(self, row: Any) -> _Place:
        return self._places[row.line, row.node]

    def _figures(self, rows: list[Any]) -> dict[str, Any]:
        calls = time = own = 0
        for row in rows:
            calls, time, own = calls + row.calls, time + row.time, own + row.self
        ns = self._context.ns
        return {
            "process": self._context.process,
            "count": round(calls),
            "time_ns": ns(time),
            "self_ns": ns(own),
        }

    def _bytes(self, rows: list[Any]) -> int | None:
        return sum(row.bytes for row in rows) if self._has_bytes else None

    def operator(self, name: str, rows: list[Any], usual: OperatorShapes | None) -> Operator:
        by_line: Counter[tuple[str | None, int | None]] = Counter()
        for row in rows:
            by_line[self._lines[row.line]] += row.time
        file, line = by_line.most_common(1)[0][0]
        by_module: Counter[str | None] = Counter()  # of that line, since tables show the two side by side
        for row in rows:
            if self._lines[row.line] == (file, line):
                by_module[self._place(row).module] += row.time
        gpu_ns, self_gpu_ns = (None, None) if self._on_gpu is None else self._on_gpu.get(name, (0, 0))
        return Operator(
            name=name,
            kind="operator",
            **self._figures(rows),
            timed_count=sum(row.timed_calls for row in rows),
            backward_self_ns=self._context.ns(sum(row.self for row in rows if row.backward)),
            bytes=self._bytes(rows),
            gpu_time_ns=gpu_ns,
            self_gpu_time_ns=self_gpu_ns,
            file=file,
            line=line,
            module=by_module.most_common(1)[0][0],
            input_shapes=usual.input_shapes if usual else None,
            input_dtypes=usual.input_dtypes if usual else None,
        )

    def places(self) -> Iterator[OperatorPlace]:
        groups = _grouped(self.rows, lambda row: (row.name, self._place(row), bool(row.backward)))
        for (name, place, backward), rows in groups.items():
            yield OperatorPlace(
                name=name,
                file=place.file,
                line=place.line,
                model=place.model,
                module=place.module,
                backward=backward,
                **self._figures(rows),
                bytes=self._bytes(rows),
            )

    def shapes(self) -> Iterator[OperatorShapes]:
        found = (row for row in self._context.log.rows("operator_shapes") if row.calls or row.self)
        for (name, text), rows in _grouped(found, lambda row: (row.name, row.shapes)).items():
            dtypes, shapes = _tensors_in(text)
            yield OperatorShapes(name=name, input_dtypes=dtypes, input_shapes=shapes, **self._figures(rows))


@lru_cache(4096)  # ranks have the same ones, and then also share the tuples
def _tensors_in(text: str) -> tuple[tuple[str, ...], tuple[tuple[int, ...], ...]]:
    tensors = [word.split(":") for word in text.split()]  # as in `float32:8,64`
    shapes = tuple(tuple(map(int, sizes.split(","))) if sizes else () for _, sizes in tensors)
    return tuple(dtype for dtype, _ in tensors), shapes
