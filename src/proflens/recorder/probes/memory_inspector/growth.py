"""Traces growth that the native samples have found: to its holder, and then to the line that feeds it."""

from __future__ import annotations

from proflens.recorder.probes import device_name
from proflens.recorder.probes.memory_inspector import heap, holders
from proflens.recorder.probes.memory_inspector.arrays import Arrays
from proflens.recorder.probes.memory_inspector.containers import (
    WORTH_A_SEARCH,
    WORTH_THE_WHOLE_HEAP,
    ContainerSearch,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    from proflens.recorder._native import _Block, _Rise
    from proflens.recorder.context import Context
    from proflens.recorder.probes.memory_inspector.garbage import GarbageFinder
    from proflens.recorder.probes.memory_inspector.holders import Holder

_UNLISTED = ("small", "hidden")
_WORTH_SAMPLING = 1 << 20  # bytes of small objects
_RECENT = 8  # verdicts, of any loop
_LISTED_BLOCKS, _SOUGHT_BLOCKS = 4096, 256
_FRUITLESS_SEARCHES = 3
_FIRST_WATCH = 1000  # events; each further watch is four times as long
_MOST_WATCHES = 5
_GENERATOR = 0x20 | 0x200  # of co_flags


class _Trail:
    """What the searches for one line's blocks have found."""

    def __init__(self) -> None:
        self.holder: Holder | None = None
        self.capped = self.resized = self.is_garbage = self.is_far = False
        self.traced_back = 0  # how often the whole heap was searched
        self.newest = self.agreeing = self.largest = 0

    def conclude(self, holder: Holder | None, capped: bool) -> None:
        self.agreeing = self.agreeing + 1 if holder is self.holder else 1
        self.holder, self.capped = holder, capped


class _Watch:
    def __init__(self) -> None:
        self.rounds = self.events_left = 0
        self.state: int | None = None
        self.fired_on = 0
        self.small_changes: dict[int, int] = {}  # by line, since it last fired


class _Loop:
    def __init__(self, in_generator: bool) -> None:
        self.in_generator = in_generator
        self.holders: dict[int, Holder | None] = {}  # by allocating line; 0 for what is not listed
        self.containers: dict[bool, ContainerSearch] = {}  # for what is not listed, and for blocks
        self.capped = False
        self.verdicts = self.passes = 0
        self.unlisted_at = -_RECENT  # the latest verdict, of all loops, in which that was what rose
        self.sampled_at = 0  # its verdict at which objects began to be sampled
        self.sampled_passes = 0
        self.has_no_objects = False  # what stays is not Python's
        self.object_lines: dict[int, float] = {}  # each one's share of the small objects that stay
        self._selves: list[int] = []

    def note_call(self, variables: list[tuple[str, Any]]) -> None:
        self._selves += [id(value) for name, value in variables[:1] if name == "self"]

    def is_of_layers(self) -> bool:
        """A method that is called on ever new objects runs the layers of one step, not the steps."""
        return 1 < len(self._selves) == len(set(self._selves))


class GrowthTracer:
    def __init__(self, context: Context, garbage: GarbageFinder) -> None:
        self._context, self._session, self._garbage = context, context.session, garbage
        self._verdicts = 0
        self._sampling: _Loop | None = None
        self._loops: dict[int, _Loop] = {}
        self._holders: dict[tuple[heap.Origin, str], Holder] = {}
        self._trails: dict[int, _Trail] = {}  # by allocating line, so that nested loops search once
        self._watches: dict[Holder, _Watch] = {}
        self._small_level = 0
        self._arrays = Arrays()

    def suspect(self, number: int, frame: int) -> None:
        _, is_call, passes, serial, rises, sampled, _ = self._session.loop_verdict(number)
        loop = self._follow(number, frame, is_call=is_call)
        if passes < loop.passes:  # what were taken for passes all lay within the first
            loop.holders.clear()
            loop.containers.clear()
        loop.passes = passes
        rises = _telling(rises)
        rate, known = sum(rise[3] for rise in rises), dict(loop.holders)
        with Arrays() as self._arrays:
            if rises and rises[0][0] in _UNLISTED:
                self._search_unlisted(loop, rate, is_call=is_call)
            elif rate * passes >= WORTH_A_SEARCH:
                self._search_blocks(loop, rises, serial)
            if not sampled:  # else there are no line events, and the source must tell
                self._arm(loop, rises)
        if sampled:
            self._sample_objects(loop, rate if rises and rises[0][0] == "small" else 0)
        is_news = not rises or loop.holders != known
        if is_news or loop.verdicts & (loop.verdicts - 1) == 0:  # often enough for a run that gets killed
            self.report()

    def _follow(self, number: int, frame: int, *, is_call: bool) -> _Loop:
        """`frame` is -1 for a function that has returned."""
        _, code, _, variables = self._session.running_frames()[frame] if frame >= 0 else (0, None, {}, [])
        loop = self._loops.setdefault(number, _Loop(bool(code and code.co_flags & _GENERATOR)))
        loop.verdicts += 1
        self._verdicts += 1
        if is_call:
            loop.note_call(variables)
        return loop

    def _search_unlisted(self, loop: _Loop, rate: float, *, is_call: bool) -> None:
        """A function that is called within another's passes sees the same rise, and takes its word."""
        loop.unlisted_at = self._verdicts
        recent = (other for other in self._loops.values() if self._verdicts - other.unlisted_at < _RECENT)
        searching = next((other for other in recent if other is not loop and False in other.containers), None)
        if is_call and searching and False not in loop.containers:
            loop.holders[0] = searching.holders.get(0)
        else:
            loop.holders[0] = self._search_containers(loop, rate, for_blocks=False)

    def _search_containers(self, loop: _Loop, rate: float, *, for_blocks: bool) -> Holder | None:
        search = loop.containers.setdefault(for_blocks, ContainerSearch(self._session, near=not for_blocks))
        search.advance(self._arrays, loop.passes, rate)
        loop.capped = loop.capped if for_blocks else search.capped
        return search.holder and self._known(search.holder)

    def _sample_objects(self, loop: _Loop, rate: float) -> None:
        """For two verdicts; and then for one more it is seen which of them stay."""
        if self._sampling is not loop:
            is_worth_it = rate * loop.passes >= _WORTH_SAMPLING and not loop.sampled_at
            is_stale = self._sampling and self._verdicts - self._sampling.unlisted_at > _RECENT
            if is_worth_it and is_stale:  # that loop has ended
                self._session.take_object_samples()
            if is_worth_it and self._session.start_object_samples():
                self._sampling, loop.sampled_at, loop.sampled_passes = loop, loop.verdicts, loop.passes
        elif loop.verdicts == loop.sampled_at + 2:
            self._session.pause_object_samples()
            loop.sampled_passes = loop.passes - loop.sampled_passes
        elif loop.verdicts > loop.sampled_at + 2:
            found, self._sampling = self._session.take_object_samples(), None
            total = sum(size for _, size in found)
            loop.has_no_objects = total < rate * loop.sampled_passes / 50
            if not loop.has_no_objects:
                loop.object_lines = {line: size / total for line, size in found if line and size >= total / 5}

    def _search_blocks(self, loop: _Loop, rises: list[_Rise], serial: int) -> None:
        sought = {}
        for signal, _, line, _ in rises:
            trail = self._trails.setdefault(line, _Trail())
            if not self._needs_search(trail, serial):
                continue
            if blocks := self._session.blocks_born_after(serial, line, _LISTED_BLOCKS):
                trail.newest, trail.resized = blocks[0][3], signal == "resized"
                # The last step's blocks are still in its own variables, so only older ones are sought.
                older = [block for block in blocks if 3 * (block[3] - serial) <= 2 * (trail.newest - serial)]
                largest = max(blocks, key=lambda block: block[2])
                trail.largest = largest[2]
                # A line can make a scalar loss too, whose path would not show the graph that holds the rest.
                floor = sum(block[2] for block in older) / max(len(older), 1) / 16
                older = [block for block in older if block[2] >= floor]
                sought[line] = [largest] if trail.resized else (older or blocks)[:_SOUGHT_BLOCKS][::-1]
        if sought:
            self._conclude(heap.Walk(self._session, self._arrays, heap.SEARCHED_OBJECTS, graphs=True), sought)
        rate, fastest = sum(rise[3] for rise in rises), max(rises, key=lambda rise: rise[3])[2]
        trail = self._trails[fastest]
        is_lost = not trail.holder and not trail.is_garbage and rate * loop.passes >= WORTH_THE_WHOLE_HEAP
        if is_lost and fastest in sought and trail.traced_back < _FRUITLESS_SEARCHES - 1:
            self._trace_back(trail, fastest, sought[fastest])
        loop.holders |= {line: self._trails[line].holder for _, _, line, _ in rises}
        loop.capped = trail.capped
        if is_lost and not trail.holder and not trail.is_garbage:  # its blocks may be inside native objects
            holder = self._search_containers(loop, rate, for_blocks=True)
            loop.holders |= {line: holder for _, _, line, _ in rises if not self._trails[line].holder}

    def _conclude(self, walk: heap.Walk, sought: dict[int, list[_Block]]) -> None:
        found = walk.find({block[0] for blocks in sought.values() for block in blocks})
        for line, blocks in sought.items():
            held, holder = [block for block in blocks if block[0] in found], None
            if 2 * len(held) > len(blocks):
                positions, size = [found[block[0]] for block in held], held[(len(held) - 1) // 2][2]
                resized = self._trails[line].resized
                holder = self._known(holders.holder_of_blocks(walk, positions, size, resized=resized))
            self._trails[line].conclude(holder, walk.capped)

    def _trace_back(self, trail: _Trail, line: int, blocks: list[_Block]) -> None:
        trail.traced_back += 1
        capped = trail.capped
        if trail.resized:  # one block, which is likely to be near the function that extends it
            self._conclude(heap.Walk.from_all_functions(self._session, self._arrays), {line: blocks})
        if not trail.holder:
            ancestors, garbage = self._garbage.trace_back(blocks)
            trail.is_garbage = 2 * garbage > len(blocks)
            if not trail.is_garbage:
                self._conclude(heap.Walk.back(self._session, self._arrays, ancestors), {line: blocks})
        trail.is_far, trail.capped = bool(trail.holder), capped

    def _needs_search(self, trail: _Trail, serial: int) -> bool:
        """An early search can end inside one step, at its activations, so a later one must agree."""
        if trail.newest > serial or trail.is_far:  # the last search saw some of the blocks being judged
            return False
        if not trail.holder:
            return trail.agreeing < _FRUITLESS_SEARCHES
        return trail.agreeing < 2 or trail.holder.state(self._session, self._arrays) is None

    def _known(self, holder: Holder) -> Holder:
        return self._holders.setdefault((holder.origin, holder.text), holder)

    def _arm(self, loop: _Loop, rises: list[_Rise]) -> None:
        found = (loop.holders.get(line) for _, _, line, _ in rises)
        for holder in {holder for holder in found if holder and not holder.of_model and not holder.library}:
            watch = self._watches.setdefault(holder, _Watch())
            if not holder.retaining_line and watch.rounds < _MOST_WATCHES:
                watch.events_left, watch.rounds = _FIRST_WATCH * 4**watch.rounds, watch.rounds + 1
        watching = {holder: watch for holder, watch in self._watches.items() if watch.events_left}
        was_watching = self._session.watch_lines(bool(watching))
        for holder, watch in watching.items():
            watch.state = holder.state(self._session, self._arrays)
            watch.fired_on = watch.fired_on if was_watching else 0

    def watch(self, line: int, small_level: int) -> None:
        """`line` is the one that has been running since the last event."""
        change, self._small_level = small_level - self._small_level, small_level
        active = [(holder, watch) for holder, watch in self._watches.items() if watch.events_left]
        with self._arrays:
            for holder, watch in active:
                watch.events_left -= 1
                watch.small_changes[line] = watch.small_changes.get(line, 0) + change
                state, before = holder.state(self._session, self._arrays), watch.state
                watch.state = state
                if line and state is not None and before is not None and state != before:
                    self._fired(holder, watch, line)
        if not active:
            self._session.watch_lines(False)

    def _fired(self, holder: Holder, watch: _Watch, line: int) -> None:
        """Twice in a row on one line, since another thread can change the holder during any line."""
        if watch.fired_on == line:
            holder.retaining_line, watch.events_left = line, 0
            gained = sum(watch.small_changes.values())
            busiest = max(watch.small_changes, key=watch.small_changes.__getitem__)
            holder.allocating_line = (
                busiest if 0 < gained / 2 <= watch.small_changes[busiest] <= 2 * gained else 0
            )
            self.report()
        watch.fired_on, watch.small_changes = line, {}

    def report(self) -> None:
        self._context.add_rows("growth", [row for loop in list(self._loops) for row in self._rows(loop)])

    def _rows(self, number: int) -> Iterator[dict[str, Any]]:
        head, is_call, passes, _, rises, sampled, driver = self._session.loop_verdict(number)
        loop, place = self._loops[number], self._session.place_of_line
        if loop.is_of_layers():
            return
        groups: dict[tuple[int, Holder | None], list[_Rise]] = {}
        for rise in sorted(_telling(rises), key=lambda rise: -rise[3]):
            if rise[2] in loop.holders and not (rise[2] and self._trails[rise[2]].is_garbage):
                trail = self._trails.get(rise[2])  # another loop's search may have found it since
                holder = loop.holders[rise[2]] or (trail.holder if trail and trail.is_far else None)
                groups.setdefault((rise[1], holder), []).append(rise)
        for (device, holder), group in groups.items():
            signal, _, line, _ = group[0]
            row: dict[str, Any] = {
                "device": device_name(device),
                "signal": signal,
                "loop": head,
                "loop_kind": "call" if is_call else "generator" if loop.in_generator else "loop",
                "steps": passes,
                "bytes": round(sum(rate for *_, rate in group)),
                "allocations": [(*place(line), round(rate)) for _, _, line, rate in group if line],
                "searched": heap.SEARCHED_OBJECTS if loop.capped and not holder else None,
                "driver": driver or None,
            }
            if signal == "small" and not (holder and holder.graph):
                shares = sorted(loop.object_lines.items(), key=lambda pair: -pair[1])
                row["allocations"] = [(*place(line), round(share * row["bytes"])) for line, share in shares]
            if sampled:
                runs, left, span, pace = sampled
                row |= {"runs": runs, "steps_left": left if left >= 0 else None, "span_ns": span}
                row["bytes_per_second"] = round(row["bytes"] * pace) if pace else None
            is_one_of_many = signal == "resized" and 4 * self._trails[line].largest < row["bytes"] * passes
            if driver and is_one_of_many:  # a model's state, such as its keys and values
                continue
            if not holder:
                search = loop.containers.get(False)
                has_none = bool(search and search.found_no_container)
                yield row | {"native": has_none and (loop.has_no_objects or signal == "hidden")}
            elif not holder.of_model:
                if signal == "small" and holder.allocating_line and not holder.graph:
                    row["allocations"] = [(*place(holder.allocating_line), row["bytes"])]
                yield row | {
                    **{name: getattr(holder, name) for name in ("path", "bound", "graph", "view")},
                    **{name: getattr(holder, name) for name in ("library", "function", "owner")},
                    "holder": holder.text,
                    "variable": holder.origin[2],
                    "retained": place(holder.retaining_line) if holder.retaining_line else None,
                }


def _telling(rises: list[_Rise]) -> list[_Rise]:
    """Leaked blocks bring small objects along, and the reverse: only the larger part is traced."""
    listed = [rise for rise in rises if rise[0] not in _UNLISTED]
    parts = [listed, *([rise] for rise in rises if rise[0] in _UNLISTED)]
    # Hidden memory is the least exact, and also follows what a pool takes for its listed blocks.
    return max(
        parts, key=lambda part: sum(rate / (2 if signal == "hidden" else 1) for signal, *_, rate in part)
    )
