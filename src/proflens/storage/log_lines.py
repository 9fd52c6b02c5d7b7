"""The lines and functions of a log."""

from collections import defaultdict
from collections.abc import Iterator

from proflens.model.rows import Function, Line, Source
from proflens.storage.log_context import LogContext, Owner


def read_lines(context: LogContext) -> Iterator[Source | Function | Line]:
    log, totals = context.log, context.totals
    _add_open_lines(context)
    functions = totals.functions.tolist()
    homes = _homes(context)
    last_lines: dict[int, int] = {}
    backward, gpu = log.facts.get("line_backward"), log.facts.get("line_gpu")

    def ns(ticks: int) -> int | None:
        return context.ns(ticks) if "lines" in context.measures else None

    for id, row in enumerate(totals.lines.tolist(), 1):
        function, number, hits, time, overhead, self_correction, self_overhead_correction, wait = row
        home = homes.get(function, function)
        label, source, first_line, last_line = functions[home - 1][:4]
        last_lines[home] = max(last_lines.get(home, last_line), number)
        text = context.source_lines(source)
        self_time = max(time + self_correction, 0)
        yield Line(
            process=context.process,
            file=log.sources[source - 1].path,
            line=number,
            function=log.labels[label - 1].name,
            function_line=first_line,
            source=text[number - 1] if 0 < number <= len(text) else None,
            hits=hits,
            time_ns=ns(time),
            overhead_ns=ns(min(overhead, time)),
            self_ns=ns(self_time),
            self_overhead_ns=ns(min(overhead + self_overhead_correction, self_time)),
            wait_ns=ns(wait),
            backward_ns=None if backward is None else context.ns(backward.get(id, 0)),
            gpu_time_ns=None if gpu is None else gpu.get(id, 0),
            memory=context.memory(Owner.LINE, id),
        )

    for id, last_line in sorted(last_lines.items()):
        label, source, first_line, _, calls, time, overhead = functions[id - 1]
        yield Function(
            process=context.process,
            file=log.sources[source - 1].path,
            name=log.labels[label - 1].name,
            first_line=first_line,
            last_line=last_line,
            calls=calls,
            time_ns=ns(time),
            overhead_ns=ns(min(overhead, time)),
            memory=context.memory(Owner.FUNCTION, id),
        )
    for source in sorted({functions[id - 1][1] for id in last_lines}):
        if text := context.source_lines(source):
            yield Source(log.sources[source - 1].path, "\n".join(text))


def _homes(context: LogContext) -> dict[int, int]:
    """For each comprehension and lambda, the measured function that it is written in."""
    labels = context.log.labels
    rows = [(labels[row[0] - 1].name, row[1], row[2]) for row in context.totals.functions.tolist()]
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
    lines, functions = context.totals.lines, context.totals.functions
    stack = context.totals.open_lines.tolist()
    seen = set()
    for position, (thread, id, start) in enumerate(stack):
        elapsed = max(context.summary.end - start, 0)
        is_innermost = position + 1 == len(stack) or stack[position + 1][0] != thread
        is_outermost = (thread, id) not in seen
        seen.add((thread, id))
        lines["time"][id - 1] += elapsed * is_outermost
        lines["self_correction"][id - 1] += elapsed * (is_innermost - is_outermost)
    for function in {int(lines["function"][id - 1]) for _, id in seen}:
        own = lines[lines["function"] == function]
        for column in ("time", "overhead"):
            functions[column][function - 1] = max(functions[column][function - 1], own[column].sum())
