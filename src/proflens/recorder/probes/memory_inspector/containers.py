"""Finds the holder of memory that is not listed by address, by comparing two looks to see what has grown."""

from __future__ import annotations

from _collections import deque  # type: ignore[import-not-found]

from proflens.recorder import _native
from proflens.recorder.probes.memory_inspector import heap, references, weights
from proflens.recorder.probes.memory_inspector.arrays import TENSOR, Arrays
from proflens.recorder.probes.memory_inspector.holders import Holder, is_model_part

TYPE_CHECKING = False
if TYPE_CHECKING:
    from proflens.recorder._native import Session

    Sizes = dict[int | str, tuple[int, int]]  # see `_sizes_in`

WORTH_A_SEARCH = 512 << 10  # bytes gained in all
WORTH_THE_WHOLE_HEAP = 4 << 20
_GLANCED_OBJECTS = 4_000  # while the growth is too small to matter, unless it is a graph's
_ENTERED = 100  # of a container's items, the newest
_MOST_CARRIED = 32
_MOST_WEIGHED = 24
_LEAST_SHARE = 1 / 4  # of the bytes gained, that a holder must account for
_WHOLE_SEARCHES = 2


class ContainerSearch:
    """It looks near the user's variables first, and then in the whole heap."""

    def __init__(self, session: Session, *, near: bool) -> None:
        self._session, self._near = session, near
        self.holder: Holder | None = None
        self.capped = self._thorough = False
        self.found_no_container = False  # in the whole heap, not even one that has no name
        self._next_pass = 0
        self._whole_searches = 0
        self._before: tuple[int, Sizes | bytes] | None = None  # with the pass at which they were taken
        self._state: int | None = None
        self._rivals: set[int] = set()  # the ids of containers that could each explain the last rise

    def advance(self, arrays: Arrays, passes: int, rate: float) -> None:
        if self.holder and not self._has_stopped(arrays, passes):
            return
        if self._before:
            if passes - self._before[0] >= passes // 12:  # a holder may take something only now and then
                self._compare(arrays, passes, rate)
            return
        thorough = rate * passes >= WORTH_A_SEARCH
        if self._near and (passes >= self._next_pass or thorough > self._thorough):
            self._thorough = thorough
            self._before = passes, _sizes_in(self._walk(arrays))[0]
        elif not self._near and passes >= self._next_pass:
            self._measure_whole_heap(passes, rate)

    def _has_stopped(self, arrays: Arrays, passes: int) -> bool:
        """What grew during a warm-up, such as a queue of work, is not what grows now."""
        if not self.holder or passes < self._next_pass:
            return False
        before, self._state = self._state, self.holder.state(self._session, arrays)
        if before is None or self._state is None or self._state > before:
            self._next_pass = 2 * passes
            return False
        self.holder = None
        return True

    def _walk(self, arrays: Arrays) -> heap.Walk:
        limit = heap.SEARCHED_OBJECTS // 4 if self._thorough else _GLANCED_OBJECTS
        return heap.Walk(self._session, arrays, limit, graphs=False, items=_ENTERED)

    def _measure_whole_heap(self, passes: int, rate: float) -> None:
        if rate * passes >= WORTH_THE_WHOLE_HEAP and self._whole_searches < _WHOLE_SEARCHES:
            self._whole_searches += 1
            self._before = passes, _native.measure_containers()

    def _compare(self, arrays: Arrays, passes: int, rate: float) -> None:
        assert self._before
        (earlier, before), self._before = self._before, None
        gained, self._next_pass = rate * (passes - earlier), 2 * passes
        if isinstance(before, bytes):
            self._choose(arrays, passes, _heavy_in_whole_heap(self._session, arrays, before, gained))
        else:
            walk = self._walk(arrays)
            self.holder = _near_variables(self._session, walk, before, passes - earlier, gained)
            self.capped = walk.capped
            if not self.holder:
                self._measure_whole_heap(passes, rate)
        self._state = self.holder.state(self._session, arrays) if self.holder else None

    def _choose(self, arrays: Arrays, passes: int, heavy: list[tuple[object, bool]]) -> None:
        """The newest item may still be filling its own dicts. Only the holder grows a second time."""
        rivals, self._rivals = self._rivals, set()
        if len(heavy) > 1 and not rivals:
            self._rivals = {id(container) for container, _ in heavy}
            self._before = passes, _native.measure_containers()
            return
        self.found_no_container = not heavy and not rivals
        best = next((found for found in heavy if not rivals or id(found[0]) in rivals), None)
        self.holder = best and _traced_back(self._session, arrays, *best)


def _sizes_in(walk: heap.Walk) -> tuple[Sizes, dict[int | str, int]]:
    """What could grow, and the position of each.

    A container is known by its id, and has its length. A tensor is known by its path, since each step may
    make a new one, and has the length and the oldest node of its graph.
    """
    sizes: Sizes = {}
    positions: dict[int | str, int] = {}
    carried = 0
    for index, value in walk:
        if length := references.length_of(value):
            sizes[id(value)], positions[id(value)] = (length, 0), index
        elif walk.arrays.kind(value) is TENSOR and carried < _MOST_CARRIED:
            parent = walk.parents[index]
            in_a_list = parent >= 0 and references.container_type(walk.values[parent]) in (list, deque)
            if not in_a_list and (node := walk.arrays.node_of(value)) is not None:
                carried += 1
                sizes[walk.text(index)], positions[walk.text(index)] = weights.oldest_chain(node), index
    return sizes, positions


def _near_variables(
    session: Session, walk: heap.Walk, before: Sizes, passes: int, gained: float
) -> Holder | None:
    sizes, positions = _sizes_in(walk)
    best, most = None, gained * _LEAST_SHARE
    siblings: dict[int, list[tuple[int, int]]] = {}  # by parent: the items that each gained, and its position
    for key, (length, oldest) in sizes.items():
        old_length, old_oldest = before.get(key, (length, oldest))
        if length <= old_length or oldest != old_oldest:
            continue
        if not isinstance(key, str):
            siblings.setdefault(walk.parents[positions[key]], []).append(
                (length - old_length, positions[key])
            )
        elif length - old_length >= passes and not best:
            # One chain is a small part of each step's graph, so it is given the benefit of the doubt.
            best, most = Holder(walk, positions[key]), gained
            best.graph, best.path = True, best.path + ".grad_fn"
    candidates = []  # items gained, a container, and the one whose many items grow alike or -1
    for parent, grown in siblings.items():
        if parent >= 0 and len(grown) > 4 and (alike := references.length_of(walk.values[parent])):
            in_all = sum(items for items, _ in grown) * max(alike, _ENTERED) // _ENTERED
            candidates.append((in_all, max(grown)[1], parent))
        else:
            candidates += [(items, index, -1) for items, index in grown]
    for items, index, parent in sorted(candidates, key=lambda candidate: -candidate[0])[:_MOST_WEIGHED]:
        each, graph = weights.per_item(session, walk.arrays, walk.values[index], items)
        weight = items * each * (4 if graph else 1)
        if weight > most:
            best, most = _holder_of_items(walk, index, parent, graph=graph), weight
    return best


def _heavy_in_whole_heap(
    session: Session, arrays: Arrays, before: bytes, gained: float
) -> list[tuple[object, bool]]:
    """The containers that have gained enough, the heaviest first, and whether each holds graphs."""
    weighed = []
    for container, items in _native.grown_containers(before):
        each, graph = weights.per_item(session, arrays, container, items)
        if items * each > gained * _LEAST_SHARE:
            weighed.append((items * each, container, graph))
    return [(container, graph) for _, container, graph in sorted(weighed, key=lambda row: -row[0])]


def _traced_back(session: Session, arrays: Arrays, container: object, has_graph: bool) -> Holder | None:
    walk = heap.Walk.back(session, arrays, _native.trace_back([container], [])[0])
    index = next((index for index, value in walk if value is container), None)
    return None if index is None else _holder_of_items(walk, index, -1, graph=has_graph)


def _holder_of_items(walk: heap.Walk, index: int, any_item_of: int, *, graph: bool) -> Holder:
    holder = Holder(walk, index)
    holder.text = walk.text(index, any_item_of)
    holder.graph, holder.path = graph, holder.text + "[*]" + (".grad_fn" if graph else "")
    holder.of_model = any(map(is_model_part, references.last_items(walk.values[index], 1)))
    return holder
