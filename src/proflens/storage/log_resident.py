"""The resident memory of a log."""

from collections.abc import Iterator

import numpy as np

from proflens.model.resident import KINDS, Kind, ResidentHolders, ResidentLevels, Specimen
from proflens.model.streams import ABSENT, Column
from proflens.storage.log_context import LogContext
from proflens.storage.log_stacks import LogStacks

_LOGGED: tuple[Kind, ...] = (
    *("blocks", "objects", "objects", "untracked"),
    *("shared", "copied", "free", "earlier", "imports", "profiler"),
)


def read_resident(context: LogContext, stacks: LogStacks) -> Iterator[ResidentLevels | ResidentHolders]:
    log = context.log
    if not log.count("resident"):
        return
    sizes = ("low", "high", "last", "shared", "mapped", "inherited", "own_shared")
    start_ns, end_ns = (context.ns_column(log.column("resident", name)) for name in ("start", "end"))
    at_ns = context.ns_column(log.column("resident", "time") - context.summary.start)
    at_ns = np.clip(at_ns, start_ns, end_ns - 1)  # so no two are the same
    yield ResidentLevels(
        process=context.process,
        start_ns=start_ns,
        end_ns=end_ns,
        at_ns=at_ns,
        stack=_position(log.column("resident", "stack")),
        **{name: log.column("resident", name) for name in sizes},
    )

    stack = log.column("resident_holders", "stack")
    kind = np.array([KINDS.index(kind) for kind in _LOGGED])[log.column("resident_holders", "kind")]
    yield ResidentHolders(
        process=context.process,
        at_ns=at_ns[log.column("resident_holders", "bucket")],
        kind=np.where(stacks.importing[stack], KINDS.index("imports"), kind),
        stack=_position(stack),
        bytes=log.column("resident_holders", "bytes"),
        blocks=log.column("resident_holders", "blocks"),
        specimen=_position(log.column("resident_holders", "specimen")),
        unsure=np.isin(stack, log.column("unsure_stacks", "stack")).astype(np.int64),
        specimens=tuple(
            Specimen(
                row.size,
                row.name or None,
                row.dtype or None,
                tuple(map(int, row.shape.split())) if row.dtype else None,
            )
            for row in log.rows("specimens")
        ),
    )


def _position(ids: Column) -> Column:
    return np.where(ids > 0, ids - 1, ABSENT)
