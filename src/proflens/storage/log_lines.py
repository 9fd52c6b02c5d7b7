"""The lines and functions of a log."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from proflens.model.rows import Function, Line, Resident, Source
from proflens.storage.log_context import LogContext, Owner
from proflens.storage.log_samples import LogSamples, apportion, scaled_states


def read_lines(context: LogContext, sampled: LogSamples) -> Iterator[Source | Function | Line]:
    log = context.log
    _add_open_lines(context)
    functions, lines = log.rows("functions"), log.rows("lines")
    homes = _homes(context)
    home_of_line = [homes.get(row.function, row.function) for row in lines]
    last_lines: dict[int, int] = {}
    gpu, has_backward = log.metadata.get("line_gpu"), log.column("module_passes", "backward").any()
    backward = dict(log.rows("line_backward")) if has_backward else None
    stopped_at = context.last_line()
    resident = {row.line: Resident(row.net, row.rise) for row in log.rows("resident_lines")}
    unchanged = Resident(0, 0) if log.count("resident") else None

    for id, (row, home) in enumerate(zip(lines, home_of_line, strict=True), 1):
        function, text = functions[home - 1], context.source_lines(functions[home - 1].source)
        times = _times(context, sampled, id, row)
        line = Line(
            process=context.process,
            file=context.sources[function.source - 1].path,
            line=row.number,
            function=context.labels[function.label - 1].name,
            function_line=function.first_line,
            source=text[row.number - 1] if 0 < row.number <= len(text) else None,
            hits=row.hits if context.traces_lines else None,
            samples=sampled.lines.samples[id] if context.has_sampler else None,
            backward_ns=None if backward is None else context.ns(backward.get(id, 0)),
            gpu_time_ns=None if gpu is None else gpu.get(id, 0),
            memory=context.memory(Owner.LINE, id),
            resident=resident.get(id, unchanged),
            **times,
            **_parts(sampled, id, times.get("self_ns"), times.get("self_overhead_ns", 0)),
        )
        has_time = line.time_ns or line.wait_ns or line.backward_ns or line.gpu_time_ns
        has_memory = context.used_memory(Owner.LINE, id) or id in resident
        if context.traces_lines or has_time or has_memory or id == stopped_at:
            last_lines[home] = max(last_lines.get(home, function.last_line), row.number)
            yield line

    traced = "lines" in context.measures
    sampled_ns = sampled.function_times(home_of_line) if "samples" in context.measures else None
    for id, last_line in sorted(last_lines.items()):
        function = functions[id - 1]
        yield Function(
            process=context.process,
            file=context.sources[function.source - 1].path,
            name=context.labels[function.label - 1].name,
            first_line=function.first_line,
            last_line=last_line,
            calls=function.calls if context.traces_lines else None,
            time_ns=context.ns(function.time) if traced else sampled_ns[id] if sampled_ns else None,
            overhead_ns=context.ns(min(function.overhead, function.time)) if traced else None,
            memory=context.memory(Owner.FUNCTION, id),
        )
    for source in sorted({functions[id - 1].source for id in last_lines}):
        if text := context.source_lines(source):
            yield Source(context.sources[source - 1].path, "\n".join(text))


def _times(context: LogContext, sampled: LogSamples, id: int, row: Any) -> dict[str, Any]:
    """Those that were measured, by the tracer or else by the sampler."""
    ns = context.ns
    if "lines" in context.measures:
        self_time = max(row.time + row.self_correction, 0)
        return {
            "time_ns": ns(row.time),
            "overhead_ns": ns(min(row.overhead, row.time)),
            "self_ns": ns(self_time),
            "self_overhead_ns": ns(min(row.overhead + row.self_overhead_correction, self_time)),
            "wait_ns": ns(row.wait),
        }
    if "samples" in context.measures:
        self_ns = sum(sampled.lines.states.get(id, {}).values())
        return {"time_ns": sampled.lines.time_ns[id], "self_ns": self_ns, "wait_ns": ns(row.wait)}
    return {}


def _parts(sampled: LogSamples, id: int, self_ns: int | None, overhead_ns: int) -> dict[str, Any]:
    """What a line's own samples say of its self time."""
    lines = sampled.lines
    if self_ns is None or id not in lines.states:
        return {}
    parts = [lines.work_ns[id], lines.import_ns[id], lines.compile_ns[id]]
    rest = sum(lines.states[id].values()) - sum(parts)
    work_ns, import_ns, compile_ns, _ = apportion(self_ns - overhead_ns, [*parts, rest])
    states = scaled_states(lines.states[id], self_ns)
    return {"states": states, "work_ns": work_ns, "import_ns": import_ns, "compile_ns": compile_ns}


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
    if not (stack := context.log.rows("open_lines")):
        return
    lines, functions = context.log["lines"], context.log["functions"]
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
