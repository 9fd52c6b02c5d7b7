"""Where a log's threads and tasks were at its last checkpoint."""

from collections import defaultdict
from collections.abc import Iterator

from proflens.model.positions import WAITS, PendingTasks, Position
from proflens.model.rows import STATES
from proflens.storage.log_context import LogContext
from proflens.storage.log_native import Family, NativeRow
from proflens.storage.log_stacks import LogStacks


def read_positions(
    context: LogContext, stacks: LogStacks, native: list[NativeRow]
) -> Iterator[Position | PendingTasks]:
    log, start = context.log, context.summary.start
    root = stacks.node[stacks.tree.nearest(stacks.tree.parent == 0)]
    collectives = _open_collectives(context, native)
    for table in ("positions", "earlier_waits"):
        for row in log.rows(table):
            yield Position(
                process=context.process,
                thread_id=row.system_id,
                is_main=bool(row.is_main),
                is_daemon=bool(row.is_daemon),
                is_alone=bool(row.is_alone),
                stack=row.stack - 1,
                state=STATES[row.state] if row.state < len(STATES) else "io",
                wait=WAITS[row.wait - 1] if row.wait else None,
                lock=row.lock or None,
                collective=collectives.get(int(root[row.stack])) if table == "positions" else None,
                line_since_ns=context.ns(row.line_since - start),
                since_ns=context.ns(row.since - start),
                until_ns=context.ns(row.until - start),
                is_over=table != "positions",
            )
    counts: dict[tuple[int, bool], float] = defaultdict(float)
    for row in log.rows("tasks"):
        counts[row.stack, bool(row.is_estimate)] += row.weight
    for (stack, is_estimate), count in counts.items():
        yield PendingTasks(
            process=context.process, stack=stack - 1, count=round(count), is_estimate=is_estimate
        )


def _open_collectives(context: LogContext, native: list[NativeRow]) -> dict[int, str]:
    """By the root of each thread that waits for other ranks, the oldest call that it has open."""
    logged = zip(native, context.log.rows("native_calls"), strict=True)
    by_age = sorted(
        (row.open_time // row.open_laps, call.root, call.family, call.name)
        for call, row in logged
        if row.open_laps
    )
    waiting = {root for _, root, family, _ in by_age if family in (Family.MPI, Family.TORCH_WAIT)}
    return {
        root: name.rpartition(":")[2]
        for _, root, family, name in by_age
        if root in waiting and family in (Family.MPI, Family.TORCH_COLLECTIVE)
    }
