"""The user's `for` loops, with the passes that the sampler saw them make."""

from typing import NamedTuple

from proflens.analysis.caching import once_per_profile
from proflens.analysis.source.statements import ForLoop, statements_of
from proflens.analysis.time.sampled_run import sampled_run
from proflens.model.tables import Tables


class Passes(NamedTuple):
    """Of one process, on average."""

    number: int = 0  # at least
    quarters_ns: tuple[int, ...] = (0, 0, 0, 0)  # see LoopPasses; as parts of the run's length


@once_per_profile
def passes_of(tables: Tables) -> dict[ForLoop, Passes]:
    weights = sampled_run(tables).weights
    found: dict[ForLoop, Passes] = {}
    for row in tables.loop_passes:
        statement = statements_of(tables).at((row.file, row.line)) if row.process in weights else None
        # An iterator beyond the loops around its line was only left on the stack.
        if statement and row.depth < len(statement.loops):
            loop, weight = statement.loops[row.depth], weights[row.process]
            count, quarters = found.get(loop, Passes())
            added = zip(quarters, row.quarters_ns or (0, 0, 0, 0), strict=True)
            found[loop] = Passes(
                count + round(weight * row.passes), tuple(ns + round(weight * more) for ns, more in added)
            )
    return found
