"""A DataLoader's worker that hangs on an item, while the program waits for that batch."""

from collections.abc import Iterator

from proflens.analysis.time.stalls import A_WHILE_NS, stalls_of, still_ns
from proflens.analysis.time.threads import Thread
from proflens.findings.rule import Rule, Words
from proflens.findings.stuck.evidence import SEE_STACKS, SYMPTOMS, TOPIC, Stuck, about
from proflens.model.tables import Tables
from proflens.wording import threads as words
from proflens.wording import units


class StuckLoader(Stuck, kw_only=True):
    consumer: Thread


def detect(tables: Tables) -> Iterator[StuckLoader]:
    stalls = stalls_of(tables)
    consumers = {(t.process.host, t.process.pid): t for t in stalls.threads if _waits_for_batch(t)}
    # A forkserver stands between a rank and its workers.
    parents = {(p.host, p.pid): (p.host, p.parent_pid) for p in tables.processes}
    hung = []
    for worker in filter(_is_fetching, stalls.mains):
        parent = worker.process.host, worker.process.parent_pid
        consumer = consumers.get(parent) or consumers.get(parents.get(parent, parent))
        # A child process of its own, such as ffmpeg, may be at work.
        if (
            consumer
            and worker.wait != "child"
            and still_ns(stalls.by_process[worker.process.id]) >= A_WHILE_NS
        ):
            hung.append((worker, consumer))
    if hung:
        workers = [worker for worker, _ in hung]
        yield StuckLoader(**about(workers, still_ns(workers), in_job=True), consumer=hung[0][1])


def _waits_for_batch(thread: Thread) -> bool:
    is_there = any(f.name == "_MultiProcessingDataLoaderIter._get_data" for f in thread.library_frames)
    return is_there and thread.on_line_ns >= A_WHILE_NS // 2


def _is_fetching(thread: Thread) -> bool:
    is_there = any(frame.file.endswith("/torch/utils/data/_utils/fetch.py") for frame in thread.frames)
    return is_there and not thread.is_in("/subprocess.py")


def describe(found: StuckLoader) -> Words:
    assert found.time_ns is not None
    worker, consumer = found.threads[0], found.consumer
    who = words.capitalized(words.processes([consumer.process]))
    return Words(
        f"A DataLoader's worker is stuck on an item: {words.places(found.threads, in_job=True, most=2)}, "
        f"{words.activity(worker)} for {units.duration(found.time_ns)}. "
        f"{who} waits for that batch {words.place(consumer)}.",
        "Give that call a timeout, and open connections and files in each worker, not before the fork. "
        f"`DataLoader(timeout=...)` turns the hang into an error. {SEE_STACKS}",
    )


RULE = Rule(
    id="stuck_loader",
    needs=("positions",),
    detect=detect,
    describe=describe,
    checks=TOPIC,
    explains_anywhere=("stuck", "stuck_ranks", *SYMPTOMS),
)
