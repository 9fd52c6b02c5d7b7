"""Traces growth that the native samples have found: to its holder, and then to the line that feeds it."""

from __future__ import annotations

from proflens.recorder.probes import device_name
from proflens.recorder.probes.memory_inspector import heap, holders
from proflens.recorder.probes.memory_inspector.arrays import Arrays

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    from proflens.recorder._native import _Rise
    from proflens.recorder.context import Context
    from proflens.recorder.probes.memory_inspector.holders import Holder, Sizes

SEARCHED_OBJECTS = 60_000
_GLANCED_OBJECTS = 4_000  # while the growth is too small to matter, unless it is a graph's
_WORTH_A_SEARCH = 512 << 10  # bytes gained in all
_LISTED_BLOCKS, _SOUGHT_BLOCKS = 4096, 256
_FRUITLESS_SEARCHES = 3
_FIRST_WATCH = 1000  # events; each further watch is four times as long
_MOST_WATCHES = 5
_GENERATOR = 0x20 | 0x200  # of co_flags


class _Search:
    """What one loop knows of the holder of one line's blocks, or of its small objects."""

    def __init__(self) -> None:
        self.holder: Holder | None = None
        self.capped = self.thorough = False
        self.next_pass = 0
        self.sizes: tuple[int, Sizes] | None = None  # with the pass at which they were taken


class _Trail:
    """What the searches for one line's blocks have found."""

    def __init__(self) -> None:
        self.holder: Holder | None = None
        self.capped = self.resized = False
        self.newest = self.agreeing = 0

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
        self.searches: dict[int, _Search] = {}  # by allocating line; 0 for small objects
        self.rises_in_small = False
        self.verdicts = self.passes = 0
        self._selves: list[int] = []

    def note_call(self, variables: list[tuple[str, Any]]) -> None:
        self._selves += [id(value) for name, value in variables[:1] if name == "self"]

    def is_of_layers(self) -> bool:
        """A method that is called on ever new objects runs the layers of one step, not the steps."""
        return 1 < len(self._selves) == len(set(self._selves))


class GrowthTracer:
    def __init__(self, context: Context) -> None:
        self._context, self._session = context, context.session
        self._loops: dict[int, _Loop] = {}
        self._holders: dict[tuple[heap.Origin, str], Holder] = {}
        self._trails: dict[int, _Trail] = {}  # by allocating line, so that nested loops search once
        self._watches: dict[Holder, _Watch] = {}
        self._small_level = 0
        self._arrays = Arrays()

    def suspect(self, number: int, frame: int) -> None:
        _, is_call, passes, serial, rises, sampled = self._session.loop_verdict(number)
        _, code, _, variables = self._session.running_frames()[frame]
        loop = self._loops.setdefault(number, _Loop(bool(code.co_flags & _GENERATOR)))
        loop.verdicts += 1
        if passes < loop.passes:  # what were taken for passes all lay within the first
            loop.searches.clear()
        loop.passes = passes
        if is_call:
            loop.note_call(variables)
        rises = _telling(rises)
        loop.rises_in_small = any(signal == "small" for signal, *_ in rises)
        with Arrays() as self._arrays:
            if not loop.rises_in_small:
                if sum(rate for *_, rate in rises) * passes >= _WORTH_A_SEARCH:
                    self._search_blocks(loop, rises, serial)
            elif not is_call or sum(other.rises_in_small for other in self._loops.values()) == 1:
                self._search_objects(loop.searches.setdefault(0, _Search()), passes, rises[0][3])
            if not sampled:  # else there are no line events, and the source must tell
                self._arm(loop, rises)
        if loop.verdicts & (loop.verdicts - 1) == 0 or not rises:  # often enough for a run that gets killed
            self.report()

    def _walk(self, limit: int, *, graphs: bool) -> heap.Walk:
        return heap.Walk(self._session, self._arrays, limit, graphs=graphs)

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
                # A line can make a scalar loss too, whose path would not show the graph that holds the rest.
                floor = sum(block[2] for block in older) / max(len(older), 1) / 16
                older = [block for block in older if block[2] >= floor]
                sought[line] = [largest] if trail.resized else (older or blocks)[:_SOUGHT_BLOCKS][::-1]
        if sought:
            walk = self._walk(SEARCHED_OBJECTS, graphs=True)
            found = walk.find({block[0] for blocks in sought.values() for block in blocks})
            for line, blocks in sought.items():
                held, holder = [block for block in blocks if block[0] in found], None
                if 2 * len(held) > len(blocks):
                    positions, size = [found[block[0]] for block in held], held[(len(held) - 1) // 2][2]
                    resized = self._trails[line].resized
                    holder = self._known(holders.holder_of_blocks(walk, positions, size, resized=resized))
                self._trails[line].conclude(holder, walk.capped)
        for _, _, line, _ in rises:
            search = loop.searches.setdefault(line, _Search())
            search.holder, search.capped = self._trails[line].holder, self._trails[line].capped

    def _needs_search(self, trail: _Trail, serial: int) -> bool:
        """An early search can end inside one step, at its activations, so a later one must agree."""
        if trail.newest > serial:  # the last search saw some of the blocks that are now being judged
            return False
        if not trail.holder:
            return trail.agreeing < _FRUITLESS_SEARCHES
        return trail.agreeing < 2 or trail.holder.state(self._session, self._arrays) is None

    def _search_objects(self, search: _Search, passes: int, rate: float) -> None:
        """Small objects are not listed, so two looks are compared to see what has grown."""
        thorough = rate * passes >= _WORTH_A_SEARCH
        if search.holder or not (search.sizes or passes >= search.next_pass or thorough > search.thorough):
            return
        if not search.sizes:
            search.thorough = thorough
        walk = self._walk(SEARCHED_OBJECTS if search.thorough else _GLANCED_OBJECTS, graphs=False)
        if not search.sizes:
            search.sizes = passes, holders.sizes_in(walk)[0]
            return
        (earlier, sizes), search.sizes = search.sizes, None
        holder = holders.holder_of_objects(walk, sizes, passes - earlier, rate * (passes - earlier))
        search.holder, search.capped, search.next_pass = (
            holder and self._known(holder),
            walk.capped,
            2 * passes,
        )

    def _known(self, holder: Holder) -> Holder:
        return self._holders.setdefault((holder.origin, holder.text), holder)

    def _arm(self, loop: _Loop, rises: list[_Rise]) -> None:
        searches = (loop.searches[line] for _, _, line, _ in rises if line in loop.searches)
        for holder in {search.holder for search in searches if search.holder and not search.holder.of_model}:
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
        head, is_call, passes, _, rises, sampled = self._session.loop_verdict(number)
        loop, place = self._loops[number], self._session.place_of_line
        if loop.is_of_layers():
            return
        groups: dict[tuple[int, Holder | None], list[_Rise]] = {}
        for rise in sorted(_telling(rises), key=lambda rise: -rise[3]):
            if rise[2] in loop.searches:
                groups.setdefault((rise[1], loop.searches[rise[2]].holder), []).append(rise)
        for (device, holder), group in groups.items():
            signal, _, largest, _ = group[0]
            row: dict[str, Any] = {
                "device": device_name(device),
                "signal": signal,
                "loop": head,
                "loop_kind": "call" if is_call else "generator" if loop.in_generator else "loop",
                "steps": passes,
                "bytes": round(sum(rate for *_, rate in group)),
                "allocations": [(*place(line), round(rate)) for _, _, line, rate in group if line],
                "searched": SEARCHED_OBJECTS if loop.searches[largest].capped and not holder else None,
            }
            if sampled:
                runs, left, span, pace = sampled
                row |= {"runs": runs, "steps_left": left if left >= 0 else None, "span_ns": span}
                row["bytes_per_second"] = round(row["bytes"] * pace) if pace else None
            if not holder:
                yield row
            elif not holder.of_model:
                if signal == "small" and holder.allocating_line and not holder.graph:
                    row["allocations"] = [(*place(holder.allocating_line), row["bytes"])]
                yield row | {
                    **{name: getattr(holder, name) for name in ("path", "bound", "graph", "view")},
                    "holder": holder.text,
                    "variable": holder.origin[2],
                    "retained": place(holder.retaining_line) if holder.retaining_line else None,
                }


def _telling(rises: list[_Rise]) -> list[_Rise]:
    """Leaked blocks bring small objects along, and the reverse: only the larger part is traced."""
    small = [rise for rise in rises if rise[0] == "small"]
    listed = [rise for rise in rises if rise[0] != "small"]
    return small if sum(rise[3] for rise in small) > sum(rise[3] for rise in listed) else listed
