"""Which one new line of code would lower a peak most, and by how much at least.

Left alone are variables of closures, globals that a function mentions or that are not the script's own, and
any that `source.reflection` finds. pandas frames and Arrow tables are judged by column. A dead `loss` gets no
credit for its graph. The margin does not cover memory that varies by threads or by the garbage collector, nor
a GPU allocator's rounding.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from proflens.analysis.memory.dead_frames import frame_savings
from proflens.analysis.memory.peaks import highest_peaks
from proflens.analysis.merge import FunctionKey
from proflens.analysis.source import scopes
from proflens.analysis.source.flow import Gap
from proflens.analysis.source.liveness import Liveness
from proflens.analysis.source.reflection import Reflection
from proflens.model.evidence import High, Owned, Saving, Variable
from proflens.model.rows import Peak
from proflens.model.samples import ARENA_BYTES
from proflens.model.tables import Tables

# The blocks that an edit releases are known exactly, but the rest of a peak differs between two runs. Small
# objects move it by some KiB, with the state of free lists and of the garbage collector. And a table of the
# interpreter's own, such as that of all classes, may be rebuilt in one run alone, which takes tens of KiB.
# Every promise is lower by this much.
MARGIN = 256 * 1024
_PAGE = 4096  # promises are rounded down to it
_TIE = 16 * _PAGE
_MOST_GAPS = 40  # that are tried in one function
_NEGLIGIBLE = 0.01  # of a saving: a variable that adds no more is left out


def all_savings(tables: Tables) -> Iterator[Saving]:
    """At the peaks that a report can be about: the highest of each rank."""
    by_rank = defaultdict(list)
    for peak in tables.peaks:
        by_rank[tables.process(peak.process).rank].append(peak)
    for peaks in by_rank.values():
        for peak in highest_peaks(peaks).values():
            yield from savings_at(tables, peak)
    yield from frame_savings(tables)


def savings_at(tables: Tables, peak: Peak) -> list[Saving]:
    """At most one for each function, the largest first. Each holds by itself, with no other edit."""
    proven = (row for row in tables.savings if row.is_proven)
    if stored := [row for row in proven if (row.process, row.device) == (peak.process, peak.device)]:
        return stored
    highs = [high for high in tables.highs if (high.process, high.device) == (peak.process, peak.device)]
    top = max(highs, key=lambda high: high.bytes, default=None)
    if top is None or top.bytes < peak.bytes:  # the evidence does not cover the peak
        return []
    if not top.owned or any(source.omitted for source in tables.sources):
        return []
    texts = {source.file: source.text for source in tables.sources}
    modules = {file: module for file, text in texts.items() if (module := scopes.parse(text))}
    reflection = Reflection(modules.values())
    by_arenas = peak.device == "cpu" and "memory" not in tables.process(peak.process).measures
    margin = MARGIN + (ARENA_BYTES if by_arenas else 0)  # one run may need one more
    found = []
    for key in dict.fromkeys(_function_of(variable) for block in top.owned for variable in block.variables):
        module = modules.get(key[0])
        if scope := module and scopes.find_scope(module, key[2], key[1]):
            options = _Options(
                Liveness(scope, texts[key[0]].split("\n"), reflection), key, highs, top, margin
            )
            found += sorted(options.savings(), key=_preference)[:1]
    return sorted(found, key=lambda saving: -saving.bytes)


def _function_of(variable: Variable) -> FunctionKey:
    return variable.file, variable.function_line, variable.function


def _preference(saving: Saving) -> tuple[int, bool, bool, int]:
    return -(saving.bytes >> 18), not saving.deletable, saving.side != "after", saving.line


class _Options:
    def __init__(
        self, liveness: Liveness, key: FunctionKey, highs: Sequence[High], top: High, margin: int
    ) -> None:
        self._margin = margin
        self._liveness, self._key, self._highs, self._top = liveness, key, highs, top
        self._at_top = [v for block in top.owned for v in block.variables if _function_of(v) == key]

    def savings(self) -> Iterator[Saving]:
        names, lines = {v.name for v in self._at_top}, {v.line for v in self._at_top}
        gaps = [
            gap
            for gap in self._liveness.gaps
            if gap.follows & names
            or (gap.side == "before" and any(gap.line <= n <= (gap.statement.end_lineno or 0) for n in lines))
        ]
        for gap in sorted(gaps, key=lambda gap: abs(gap.line - min(lines)))[:_MOST_GAPS]:
            if saving := self._at(gap, {name for name in names if self._liveness.is_dead(gap, name)}):
                yield saving

    def _at(self, gap: Gap, names: set[str]) -> Saving | None:
        freed = [[block for block in high.owned if self._releases(gap, block, names)] for high in self._highs]

        def peak_without(released: set[str]) -> tuple[int, int]:
            return max(
                (
                    high.bytes - sum(b.bytes for b in blocks if all(v.name in released for v in b.variables)),
                    index,
                )
                for index, (high, blocks) in enumerate(zip(self._highs, freed, strict=True))
            )

        lowest = peak_without(names)[0]
        if self._top.bytes - lowest <= self._margin + MARGIN:
            return None
        for name in sorted(names):
            if peak_without(names - {name})[0] - lowest <= _NEGLIGIBLE * (self._top.bytes - lowest):
                names = names - {name}
        level, index = peak_without(names)
        deletable = all(self._liveness.can_delete(gap, name) for name in names)
        saved = self._top.bytes - level
        # If the peak only sinks, a few small objects must not move it to another line.
        released = sum(block.bytes for block in self._top.owned if self._releases(gap, block, names))
        then = self._top if released - saved <= _TIE else self._highs[index]
        promised = (saved - self._margin) // _PAGE * _PAGE
        return Saving(
            process=self._top.process,
            device=self._top.device,
            file=self._key[0],
            side=gap.side,
            line=gap.line,
            variables=tuple(sorted(names)),
            deletable=deletable,
            bytes=promised,
            next_file=then.file,
            next_line=then.line,
        )

    def _releases(self, gap: Gap, block: Owned, names: set[str]) -> bool:
        return all(
            _function_of(v) == self._key
            and v.name in names
            and self._liveness.has_released(gap, v.name, v.line, settled=v.settled)
            for v in block.variables
        )
