"""Time in the cyclic garbage collector, which falls on whichever line happens to make a container."""

from collections.abc import Iterator

from proflens.analysis.source.nodes import called_name
from proflens.analysis.source.statements import statements_of
from proflens.analysis.time.sampled_run import sampled_run
from proflens.findings.rule import Evidence, Rule, Words
from proflens.model.tables import Tables
from proflens.wording import labels, units

_LEAST_SHARE = 0.25


class Collections(Evidence, kw_only=True):
    time_ns: int
    is_called: bool  # by `gc.collect()`


def detect(tables: Tables) -> Iterator[Collections]:
    run = sampled_run(tables)
    lines = run.by_line(lambda sampled: sampled.time(["gc"]))
    if not run.matters(ns := lines.total(), _LEAST_SHARE):
        return
    (place, _), *others = lines.most_common()
    statement = statements_of(tables).at(place)
    yield Collections(
        is_called=bool(statement and any(called_name(node) == "collect" for node in statement.heads())),
        file=place[0],
        line=place[1],
        victims=tuple(place for place, own in others if own >= _LEAST_SHARE * ns),
        gain=run.share(ns),
        time_ns=run.at_most(ns),
        saves_ns=run.at_most(ns),
    )


def describe(seen: Collections) -> Words:
    cost = f"Garbage collection takes {units.part_of_work(seen.time_ns, seen.gain)}"
    place = labels.place(seen.file, seen.line)
    if seen.is_called:
        return Words(
            f"{cost}, most of all where {place} asks for it. Each collection walks every live container.",
            "Call `gc.collect()` less often, or not at all: most objects are freed without it.",
        )
    return Words(
        f"{cost}, most of all in {place}. New containers set it off, and it walks those that are alive.",
        "Call `gc.disable()` while you build many objects, and `gc.freeze()` once long-lived data is loaded.",
    )


RULE = Rule(
    id="garbage_collection",
    needs=("samples",),
    detect=detect,
    describe=describe,
    checks="garbage collection",
    explains=("hot_line", "slowing_loop"),
)
