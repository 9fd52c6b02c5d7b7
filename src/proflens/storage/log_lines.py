"""The lines and functions of a log."""

from collections import defaultdict
from collections.abc import Iterator

from proflens.model.rows import Function, Line, Source
from proflens.storage.log_context import LogContext, Owner


def read_lines(context: LogContext) -> Iterator[Source | Function | Line]:
    log = context.log
    _add_open_lines(context)
    functions = log.rows("functions")
    homes = _homes(context)
    last_lines: dict[int, int] = {}
    backward, gpu = log.facts.get("line_backward"), log.facts.get("line_gpu")

    def ns(ticks: int) -> int | None:
        return context.ns(ticks) if "lines" in context.measures else None

    for id, row in enumerate(log.rows("lines"), 1):
        number, time, overhead = row.number, row.time, row.overhead
        home = homes.get(row.function, row.function)
        function = functions[home - 1]
        last_lines[home] = max(last_lines.get(home, function.last_line), number)
        text = context.source_lines(function.source)
        self_time = max(time + row.self_correction, 0)
        yield Line(
            process=context.process,
            file=context.sources[function.source - 1].path,
            line=number,
            function=context.labels[function.label - 1].name,
            function_line=function.first_line,
            source=text[number - 1] if 0 < number <= len(text) else None,
            hits=row.hits,
            time_ns=ns(time),
            overhead_ns=ns(min(overhead, time)),
            self_ns=ns(self_time),
            self_overhead_ns=ns(min(overhead + row.self_overhead_correction, self_time)),
            wait_ns=ns(row.wait),
            backward_ns=None if backward is None else context.ns(backward.get(id, 0)),
            gpu_time_ns=None if gpu is None else gpu.get(id, 0),
            memory=context.memory(Owner.LINE, id),
        )

    for id, last_line in sorted(last_lines.items()):
        function = functions[id - 1]
        yield Function(
            process=context.process,
            file=context.sources[function.source - 1].path,
            name=context.labels[function.label - 1].name,
            first_line=function.first_line,
            last_line=last_line,
            calls=function.calls,
            time_ns=ns(function.time),
            overhead_ns=ns(min(function.overhead, function.time)),
            memory=context.memory(Owner.FUNCTION, id),
        )
    for source in sorted({functions[id - 1].source for id in last_lines}):
        if text := context.source_lines(source):
            yield Source(context.sources[source - 1].path, "\n".join(text))


def _homes(context: LogContext) -> dict[int, int]:
    """For each comprehension and lambda, the measured function that it is written in."""
    labels = context.labels
    rows = [(labels[row.label - 1].name, row.source, row.first_line) for row in context.log.rows("functions")]
    named = defaultdict(list)
    for id, (name, source, first_line) in enumerate(rows, 1):
        named[name, source].append((first_line, id))
    homes = {}
    for id, (name, source, first_line) in enumerate(rows, 1):
        if name.endswith(">") and name != "<module>":
            parts = name.split(".")
            while parts and parts[-1].startswith("<"):
                parts.pop()
            earlier = [
                found for found in named[".".join(parts) or "<module>", source] if found[0] <= first_line
            ]
            homes[id] = max(earlier)[1] if earlier else id
    return homes


def _add_open_lines(context: LogContext) -> None:
    """A line that was still running at the checkpoint has run until then."""
    lines, functions = context.log["lines"], context.log["functions"]
    stack = context.log.rows("open_lines")
    seen = set()
    for position, line in enumerate(stack):
        thread, id, elapsed = line.thread, line.id, max(context.summary.end - line.start, 0)
        is_innermost = position + 1 == len(stack) or stack[position + 1].thread != thread
        is_outermost = (thread, id) not in seen
        seen.add((thread, id))
        lines["time"][id - 1] += elapsed * is_outermost
        lines["self_correction"][id - 1] += elapsed * (is_innermost - is_outermost)
    for function in {int(lines["function"][id - 1]) for _, id in seen}:
        own = lines[lines["function"] == function]
        for column in ("time", "overhead"):
            functions[column][function - 1] = max(functions[column][function - 1], own[column].sum())
