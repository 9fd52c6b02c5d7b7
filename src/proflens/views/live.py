"""What `watch` shows of a running job. Findings are of the whole run, and all else of its last seconds."""

from collections import Counter
from collections.abc import Iterator, Sequence

from proflens.analysis import vitals
from proflens.analysis.time.threads import tasks_of, threads_of
from proflens.analysis.vitals import Vitals
from proflens.findings import ranked
from proflens.model.findings import Finding
from proflens.model.rows import Process
from proflens.model.tables import Tables
from proflens.views import overview
from proflens.views.parts import Code, Column, Drawing, Heading, Paragraph, Part, Row, Table
from proflens.views.sources import Sources
from proflens.views.time import stacks
from proflens.wording import labels, states, units
from proflens.wording import threads as words

_STEADY = 0.01  # of the level, by which it may change over the stretch
_BARS, _ASCII_BARS = "▁▂▃▄▅▆▇█", "_.-~^"
_LEAST_SHARE = 0.005


class Live:
    """A `chosen` process stands for the job, wherever it is not None."""

    def __init__(self, whole: Tables, recent: Tables) -> None:
        self._whole, self._recent, self._sources = whole, recent, Sources(whole)
        self._vitals = vitals.vitals_of(recent)
        self.processes = [one.process for one in self._vitals]
        # That a job has not finished is no news here.
        self.alarms: list[Finding] = [
            finding
            for finding in ranked(whole)
            if finding.alarm and finding.kind != "hot_line" and not self._is_just_running(finding)
        ]

    def _is_just_running(self, finding: Finding) -> bool:
        running = {(p.rank, p.wall_ns) for p in self._whole.processes if p.is_running}
        return finding.kind == "killed" and (finding.rank, finding.time_ns) in running

    @property
    def length_ns(self) -> int:
        return max(end for process in self.processes for end in process.stretch_ns or (0,))

    def _of(self, chosen: Process | None) -> list[Vitals]:
        return [one for one in self._vitals if chosen is None or one.process.id == chosen.id]

    def title(self) -> str:
        return overview.title(self._whole).removeprefix("Profile of ")

    def extent(self) -> str:
        count = units.counted(len(self.processes), "process", "processes") if self.processes[1:] else None
        return labels.joined(f"recorded for {units.duration(self.length_ns)}", count)

    def findings(self) -> Iterator[Part]:
        for finding in self.alarms:
            yield Paragraph(f"! {finding.message}", "warning", indent=2, hanging=True, quotes=finding.quotes)

    def figures(self, chosen: Process | None) -> Iterator[Part]:
        own = self._of(chosen)
        last = units.duration(max(one.process.wall_ns or 0 for one in own))
        yield Heading(f"Last {last}" + (f" of {words.processes([chosen])}" if chosen else ""), level=2)
        yield Drawing(lambda width, ascii_only: [f"Time    {self._time(own)}"])
        if fullest := vitals.fullest(own):
            yield Drawing(lambda width, ascii_only: [f"Memory  {self._memory(fullest, own, ascii_only)}"])
        if step := _step(own):
            yield Drawing(lambda width, ascii_only: [f"Step    {step}"])

    def _time(self, own: Sequence[Vitals]) -> str:
        times = vitals.together(own)
        shares = [f"{ns / times.total():.0%} {states.name(state)}" for state, ns in times.most_common(4)]
        busy = f"{sum(one.cores for one in own):.1f} cores busy"
        return f"{', '.join(s for s in shares if not s.startswith('0%'))}; {busy}" if shares else busy

    def _memory(self, one: Vitals, own: Sequence[Vitals], ascii_only: bool) -> str:
        assert one.levels is not None
        bars, low, high = _ASCII_BARS if ascii_only else _BARS, int(one.levels.min()), int(one.levels.max())
        span = max(high - low, 10 * _STEADY * high, 1)  # or the noise of a flat line would fill it
        curve = "".join(bars[int((level - low) / span * (len(bars) - 1))] for level in one.levels.tolist())
        owner = f" in {words.processes([one.process])}" if own[1:] else ""
        return f"{units.size(one.levels[-1])}{owner}, {_trend(one)}  {curve}"

    def lines(self, chosen: Process | None, most: int) -> Part:
        hottest = vitals.hottest(self._recent, chosen)
        if not hottest:
            return Paragraph("No line has been at work. Enter shows where the threads are.", "faint")
        columns = Column("Share", "share"), Column("State", "label"), Column("Where", "place")
        rows = [
            Row(
                [hot.share, _state(hot.states), self._sources.place(hot.file, hot.line), Code.alone(hot.text)]
            )
            for hot in hottest[:most]
            if hot.share >= _LEAST_SHARE
        ]
        return Table([*columns, Column("Source", "code", clip=True)], rows)

    def table(self, chosen: Process | None) -> Table:
        """A row for each of `processes`."""
        columns = [Column("", "label"), Column("Process", "label"), Column("Cores", "figure")]
        columns += [Column("State", "label"), Column("Memory", "size"), Column("Step", "duration")]
        rows = []
        for one in self._vitals:
            is_chosen = chosen is not None and one.process.id == chosen.id
            cells = [">" if is_chosen else " ", _name(one.process), f"{one.cores:.2f}", _state(one.states)]
            size = None if one.levels is None else int(one.levels[-1])
            step = one.steps_ns // one.steps if one.steps else None
            rows.append(Row([*cells, size, step, self._now(one)], "strong" if is_chosen else "plain"))
        return Table([*columns, Column("Now", "code", clip=True)], rows)

    def _now(self, one: Vitals) -> Code | None:
        if not one.process.is_running:
            return Code.alone("ended")
        if not one.thread or not (frame := one.thread.frame):
            return None
        place = self._sources.place(frame.file, frame.line)
        return Code.alone(f"{place} in {one.thread.collective}" if one.thread.collective else place)

    def stacks(self, chosen: Process | None) -> Iterator[Part]:
        def is_shown(process: Process) -> bool:
            return chosen is None or process.id == chosen.id

        threads = [thread for thread in threads_of(self._whole) if is_shown(thread.process)]
        tasks = [tasks for tasks in tasks_of(self._whole) if is_shown(tasks.process)]
        yield from (
            stacks.grouped(self._whole, threads, tasks) if threads else [Paragraph("It has no threads.")]
        )

    def in_a_line(self) -> str:
        fullest, hottest = vitals.fullest(self._vitals), vitals.hottest(self._recent)
        phrases = [self._time(self._vitals)]
        if fullest and fullest.levels is not None:
            phrases.append(f"memory {units.size(fullest.levels[-1])}, {_trend(fullest)}")
        if step := _step(self._vitals):
            phrases.append(f"step {step}")
        phrases += (f"{hot.share:.0%} in {self._sources.place(hot.file, hot.line)}" for hot in hottest[:1])
        return f"[{units.duration(self.length_ns)}] {' | '.join(phrases)}"


def _name(process: Process) -> str:
    if process.role == "main":
        return f"pid {process.pid}" if process.rank is None else f"rank {process.rank}"
    return f"{process.role} {process.pid}" + ("" if process.rank is None else f" of {process.rank}")


def _state(times: Counter[str]) -> str | None:
    return next(
        (f"{ns / times.total():.0%} {states.name(state)}" for state, ns in times.most_common(1)), None
    )


def _trend(one: Vitals) -> str:
    rate = vitals.bytes_per_second(one) or 0
    is_steady = one.levels is None or abs(rate) * (one.process.wall_ns or 0) / 1e9 < _STEADY * one.levels[-1]
    return "steady" if is_steady else f"{units.change(rate)}/s"


def _step(own: Sequence[Vitals]) -> str | None:
    """Ranks keep pace with each other."""
    leader = max(own, key=lambda one: one.steps)
    if not leader.steps:
        return None
    return f"{units.duration(leader.steps_ns / leader.steps)}, the mean of {leader.steps:,}"
