"""The ways in which the main processes call their models, each with the model's own figures."""

from collections.abc import Iterator
from typing import NamedTuple

from proflens.analysis.time.work import work_of
from proflens.model.modules import ModelUse, Module
from proflens.model.tables import Tables


class Used(NamedTuple):
    use: ModelUse
    module: Module

    @property
    def name(self) -> str:
        return ".".join(filter(None, (self.module.model, self.module.path)))

    @property
    def forward_ns(self) -> int:
        return (self.module.forward_ns or 0) * self.use.calls // max(self.module.calls, 1)


def model_uses(tables: Tables) -> Iterator[Used]:
    """Of the first process that has any, since the ranks of a job do the same."""
    uses = [use for use in tables.model_uses if tables.process(use.process).role == "main"]
    first = uses[0].process if uses else None
    modules = {(row.model, row.path): row for row in tables.modules if row.process == first}
    for use in uses:
        if use.process == first and (module := modules.get((use.model, use.path))):
            yield Used(use, module)


def running_time(tables: Tables, process: int) -> int:
    """Without importing and compiling, which a longer run would not repeat."""
    wall_ns = tables.process(process).wall_ns or 0
    role = tables.process(process).role
    work = work_of(tables).get(role)
    peers = sum(other.role == role for other in tables.processes)
    return max(wall_ns - ((work.import_ns + work.compile_ns) // peers if work else 0), 1)
