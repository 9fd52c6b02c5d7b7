"""A container that the kernel keeps stopping, because it has used its quota of CPU time."""

from collections.abc import Iterator

from proflens.analysis.time.sampled_run import sampled_run
from proflens.findings.rule import Evidence, Rule, Words
from proflens.model.tables import Tables
from proflens.wording import units

_LEAST_PERIODS, _LEAST_PERIOD_SHARE = 5, 0.3
_LEAST_SHARE = 0.2  # of the run, without a core


class Throttled(Evidence, kw_only=True):
    time_ns: int
    quota: float
    period_share: float

    def details(self) -> dict[str, object]:
        return {"quota": self.quota}


def detect(tables: Tables) -> Iterator[Throttled]:
    demand = max(tables.core_demand, key=lambda row: int(row.throttled.sum()))
    throttled, periods = int(demand.throttled.sum()), int(demand.periods.sum())
    if not demand.quota or throttled < max(_LEAST_PERIODS, _LEAST_PERIOD_SHARE * periods):
        return
    run = sampled_run(tables)
    starved_ns = max((sampled.starved_ns for sampled in run.processes), default=0)
    ns = min(starved_ns, run.wall_ns * throttled // periods)
    if ns >= max(_LEAST_SHARE * run.wall_ns, 1):
        yield Throttled(
            quota=demand.quota,
            period_share=throttled / periods,
            gain=ns / run.wall_ns,
            time_ns=ns,
            saves_ns=ns,
        )


def describe(slow: Throttled) -> Words:
    limit = f"{slow.quota:.3g} {'core' if slow.quota == 1 else 'cores'}"
    return Words(
        f"The container is throttled: it ran into its CPU limit of {limit} in {slow.period_share:.0%} of the "
        f"kernel's periods. The program waited for a core for {units.duration(slow.time_ns)}, "
        f"{slow.gain:.0%} of the run.",
        "Raise the limit (`--cpus`, `limits.cpu`), or run no more threads and workers than it allows.",
    )


RULE = Rule(
    id="throttled", needs=("samples", "core_demand"), detect=detect, describe=describe, checks="CPU limits"
)
