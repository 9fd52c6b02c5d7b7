"""Ranks that wait in collectives which the others will never join."""

from collections import Counter
from collections.abc import Iterator

from proflens.analysis.time.interruption import end_of, stopped_at
from proflens.analysis.time.stalls import A_WHILE_NS, PROOF_NS, Stalls, stalls_of, still_ns
from proflens.analysis.time.threads import Thread
from proflens.findings.rule import Rule, Words
from proflens.findings.stuck.evidence import SEE_STACKS, SYMPTOMS, TOPIC, Stuck, about
from proflens.model.tables import Tables
from proflens.wording import threads as words
from proflens.wording import units

# Where a long transfer, or a busy rank that was not recorded, would look the same.
_UNEXPLAINED_NS = 60 * 10**9


class StuckRanks(Stuck, kw_only=True):
    exited: tuple[int, ...] = ()
    unseen: int = 0


def detect(tables: Tables) -> Iterator[StuckRanks]:
    stalls = stalls_of(tables)
    ranks = _ranks(stalls)
    waiting = [rank for rank in ranks if _is_communicating(rank)]
    if not waiting or any(rank.wait == "child" for rank in ranks):
        return
    time_ns = min(_waited_ns(stalls, rank) for rank in ranks)
    seen = {rank.process.rank for rank in ranks}
    ended = [p for p in tables.processes if p.role == "main" and p.rank not in {*seen, None} and p.wall_ns]
    exited = sorted({process.rank or 0 for process in ended})
    now = stopped_at(tables) or max(end_of(rank.process) for rank in ranks)
    time_ns = min([time_ns, *(now - end_of(process) for process in ended)])
    unseen = max(max(rank.process.world_size or 0 for rank in ranks) - len(ranks) - len(exited), 0)
    differ = len({(rank.collective, rank.frame) for rank in ranks}) > 1
    if unseen or not (differ or exited):
        least_ns = _UNEXPLAINED_NS
    else:
        least_ns = PROOF_NS if len(waiting) == len(ranks) else A_WHILE_NS
    if time_ns >= least_ns:
        by_blame = _by_blame(tables, ranks)
        yield StuckRanks(**about(by_blame, time_ns, in_job=True), exited=tuple(exited), unseen=unseen)


def _ranks(stalls: Stalls) -> list[Thread]:
    """From outside, ranks that the program starts itself have no numbers. They are siblings, or a parent."""
    numbered = [m for m in stalls.mains if m.process.role == "main" and m.process.rank is not None]
    parents = {m.process.parent_pid for m in stalls.mains if m.collective} - {None}

    def is_rank(main: Thread) -> bool:
        is_launcher = main.wait == "child" or stalls.waits_for_the_job(main)
        if main.process.pid in parents:
            return not is_launcher
        return main.process.parent_pid in parents and not main.is_in("/multiprocessing/resource_tracker.py")

    return numbered or list(filter(is_rank, stalls.mains))


def _is_communicating(rank: Thread) -> bool:
    """DDP waits inside backward, and NCCL wherever the host next needs the GPU."""
    in_backward = rank.state == "lock" and rank.is_in("/torch/autograd/")
    return bool(rank.collective) or in_backward or rank.state == "gpu"


def _waited_ns(stalls: Stalls, rank: Thread) -> int:
    """MPI and CUDA spin, and gloo wakes now and then. A rank that is elsewhere must not have run at all."""
    if _is_communicating(rank):
        return rank.on_line_ns if rank.state in ("native", "gpu") else rank.blocked_ns
    family = [rank, *(child for child in stalls.children_of(rank) if not _is_communicating(child))]
    own = [thread for main in family for thread in stalls.by_process[main.process.id]]
    if any(frame.name == "_MultiProcessingDataLoaderIter._get_data" for frame in rank.library_frames):
        return min(rank.on_line_ns, still_ns(thread for thread in own if thread is not rank))
    return still_ns(own)


def _by_blame(tables: Tables, ranks: list[Thread]) -> list[Thread]:
    """First one that is in no collective, then the minority, then the collective that the job calls least."""
    alike = Counter((rank.collective, rank.frame) for rank in ranks)
    calls: Counter[str | None] = Counter()
    for row in tables.communication:
        calls[row.name] += row.count

    def order(rank: Thread) -> tuple[bool, int, bool, int]:
        in_backward = rank.is_in("/torch/autograd/")
        return (
            _is_communicating(rank),
            alike[rank.collective, rank.frame],
            in_backward,
            calls[rank.collective],
        )

    return sorted(ranks, key=order)


def describe(found: StuckRanks) -> Words:
    assert found.time_ns is not None
    first, time = found.threads[0], units.duration(found.time_ns)
    places = words.places(found.threads, in_job=True)
    if found.exited:
        message = (
            f"The job is stuck: {words.ranks(found.exited)} exited, and for {time} the others have waited"
        )
        advice = "Give all ranks the same number of batches, or use DDP's `join()`."
    elif not _is_communicating(first):
        message = (
            f"The job is stuck: for {time} its ranks have waited for one that is {words.activity(first)}"
        )
        advice = f"Find out why {words.processes([first.process])} does not get past that line."
    elif len({(rank.collective, rank.frame) for rank in found.threads}) > 1:
        message = f"The ranks are stuck in different collectives, and have been for {time}"
        advice = (
            "Every rank must call the same collectives in the same order. Look for one that runs under "
            "`if rank == 0`, or for ranks with different numbers of batches."
        )
    else:
        message = f"The ranks have been stuck in one place for {time}"
        advice = "Check that they pass the same shapes, make equally many calls, and can reach each other."
    unseen = f" {units.counted(found.unseen, 'other rank')} could not be seen." if found.unseen else ""
    return Words(f"{message}: {places}.{unseen}", f"{advice} {SEE_STACKS}")


RULE = Rule(
    id="stuck_ranks",
    needs=("positions",),
    detect=detect,
    describe=describe,
    checks=TOPIC,
    explains_anywhere=("stuck", *SYMPTOMS),
)
