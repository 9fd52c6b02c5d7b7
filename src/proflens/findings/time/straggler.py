"""The rank that the others wait for, and the line in which it falls behind."""

from collections import Counter
from collections.abc import Iterator
from statistics import median, median_high

from proflens.analysis.time import hotspots
from proflens.analysis.time.ranks import ranks_of, waiting_times
from proflens.analysis.time.stacks import Place, is_sampled, stacks_of
from proflens.analysis.time.work import lines_with_work
from proflens.findings.rule import Evidence, Rule, Words
from proflens.model.rows import Line
from proflens.model.tables import Tables
from proflens.wording import labels, units

_LEAST_SHARE = 0.15  # of the time, that the others wait more than it does
_LEAST_NS, _LEAST_NS_PER_STEP = 200e6, 3e6
_CAUSE_SHARE = 0.4  # of that wait, which one line must explain
_PROOF_SHARE = 0.8  # of that line's time, which the others must not spend there if all ranks wait long


class Straggler(Evidence, kw_only=True):
    function: str | None
    waiting_ranks: tuple[int, ...]
    step_ns: int | None

    def details(self) -> dict[str, object]:
        return {"step_ns": self.step_ns}


def detect(tables: Tables) -> Iterator[Straggler]:
    waits, measured, whole, steps = _waiting(tables)
    if len(waits) < 2:
        return
    rank = min(waits, key=waits.__getitem__)
    # Several ranks can be slow, so the victims are those that wait at least as long as most.
    usual = median_high(ns for other, ns in waits.items() if other != rank)
    lost = usual - waits[rank]
    least = max(_LEAST_SHARE * whole, _LEAST_NS, _LEAST_NS_PER_STEP * steps)
    if lost < least:
        return
    victims = [other for other, ns in waits.items() if ns >= waits[rank] + lost / 2]
    line, excess = _cause(tables, rank, victims, whole if steps else 0, _CAUSE_SHARE * lost)
    # A slow network or a busy machine makes every rank wait, and unevenly. Then only a line is proof.
    if lost < usual / 2 and not (line and excess >= max(lost / 2, _PROOF_SHARE * hotspots.self_time(line))):
        return
    lost_in_all = median_high(ns for other, ns in measured.items() if other != rank) - measured[rank]
    if excess < _CAUSE_SHARE * lost:
        if not steps or lost_in_all < least:  # it may be no more than a slow start, or stalls on both sides
            return
        line = None
    lost = max(lost, lost_in_all)  # which is less if a stall elsewhere made this rank wait too
    waiting_line = _waiting_line(tables)
    yield Straggler(
        function=line.function if line else None,
        waiting_ranks=tuple(victims),
        step_ns=round(lost / steps) if steps else None,
        victims=(waiting_line,) if waiting_line else (),
        file=line.file if line else None,
        line=line.line if line else None,
        gain=lost / whole,
        saves_ns=round(lost),
        time_ns=round(lost),
        rank=rank,
    )


def _waiting(tables: Tables) -> tuple[dict[int, float], dict[int, float], float, int]:
    """Each rank's wait, without its longest and with it; the time around it; and its steps, 0 for a run."""
    ranks = {rank.rank: rank for rank in ranks_of(tables) if rank.waiting_ns is not None}
    rank_of = {p.id: p.rank for p in tables.processes if p.role == "main" and p.rank in ranks}
    stepped = {rank: row for row in tables.steps if (rank := rank_of.get(row.process)) is not None}
    if stepped and stepped.keys() == ranks.keys():
        count = max(min(row.count for row in stepped.values()), 1)
        scale = {rank: count / max(row.count, 1) for rank, row in stepped.items()}
        waits = {rank: row.usual("communication") * scale[rank] for rank, row in stepped.items()}
        measured = {rank: row.split.get("communication", 0) * scale[rank] for rank, row in stepped.items()}
        return waits, measured, median(row.time_ns * scale[rank] for rank, row in stepped.items()), count
    whole = max((rank.time_ns or 0 for rank in ranks.values()), default=0)
    imports = sum(line.import_ns or 0 for line in lines_with_work(tables))
    waits = {number: rank.waiting_ns or 0 for number, rank in ranks.items()}
    return waits, waits, max(whole - imports / max(len(tables.processes), 1), 1), 0


def _cause(
    tables: Tables, rank: int, victims: list[int], steps_ns: float, least: float
) -> tuple[Line | None, float]:
    """The line on which the rank and its workers work the most beyond what the victims do.

    A line of the steps, if they took `steps_ns`, needs only `least` to come before those of the start-up.
    """
    times: dict[Place, Counter[int | None]] = {}
    rows: dict[Place, Line] = {}
    for line in filter(hotspots.work_time, lines_with_work(tables)):
        place, owner = (line.file, line.line), tables.process(line.process).rank
        times.setdefault(place, Counter())[owner] += hotspots.work_time(line)
        if owner == rank:
            rows[place] = line
    excess = {place: times[place][rank] - median(times[place][v] for v in victims) for place in rows}
    # What ran once cannot delay each step, however long it took, unless the loop is inside it.
    in_steps = _lines_of_steps(tables, rank, steps_ns) if steps_ns else set()
    repeated = [place for place, ns in excess.items() if place in in_steps and ns >= least]
    worst = max(repeated or excess, key=excess.__getitem__, default=None)
    return (rows[worst], excess[worst]) if worst else (None, 0)


def _lines_of_steps(tables: Tables, rank: int, steps_ns: float) -> set[Place]:
    """Those that the rank ran more than once or, when sampled, in the later half of the steps."""
    own = {process.id for process in tables.processes if process.rank == rank}
    found = {(line.file, line.line) for line in tables.lines if line.process in own and (line.hits or 0) > 1}
    if not is_sampled(tables):
        return found
    spans = [
        (process, place, began + first, began + last)
        for process, stacks in stacks_of(tables).items()
        for began in [tables.process(process).started_ns or 0]
        for place, (first, last) in stacks.spans().items()
    ]
    waiting = _waiting_line(tables)  # it is part of every step, so they end when it was last seen
    end = max((last for _, place, _, last in spans if place == waiting), default=0)
    return {
        place for process, place, first, last in spans if process in own and first < end < last + steps_ns / 2
    }


def _waiting_line(tables: Tables) -> Place | None:
    waiting = waiting_times(tables)
    return max(waiting, key=lambda place: sum(waiting[place].values()), default=None)


def describe(slow: Straggler) -> Words:
    waiting = slow.waiting_ranks
    who = f"Rank {waiting[0]} waits" if len(waiting) == 1 else f"{len(waiting):,} ranks wait"
    amount = f"{units.duration(slow.step_ns)} a step" if slow.step_ns else units.duration(slow.time_ns or 0)
    message = f"Rank {slow.rank} holds up the job"
    if slow.function:
        message += f" in {labels.function_name(slow.function)} ({labels.place(slow.file, slow.line)})"
    message += f". {who} {amount} for it, {units.share(min(slow.gain, 1))} of the time"
    if slow.victims:
        message += f", which makes {labels.place(*slow.victims[0])} look slow"
    return Words(
        f"{message}.",
        f"Even out the work, or check the data and host of rank {slow.rank}; `--view ranks` compares them.",
    )


RULE = Rule(id="straggler", needs=("processes",), detect=detect, describe=describe)
