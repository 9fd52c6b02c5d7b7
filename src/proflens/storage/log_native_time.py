"""Which compiled functions ran, from the instruction pointers that were taken under each Python line."""

from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np

from proflens.model.nesting import sums
from proflens.model.samples import NativeTime
from proflens.model.streams import Column
from proflens.storage import log_symbols
from proflens.storage.log_context import LogContext
from proflens.storage.log_stacks import LogStacks

_MOST_FUNCTIONS = 20  # for one stack; the others go by their library alone

_Function = tuple[str, str | None]  # the library and the name


class NativeSamples:
    """A site is a Python function and a line of it. Sites are numbered from 1; 0 has no native samples."""

    def __init__(self, context: LogContext, stacks: LogStacks) -> None:
        self._context = context
        label, number, holds_gil, self._library, self._offset, self._count = (
            context.log.column("native_samples", name)
            for name in ("label", "number", "holds_gil", "library", "offset", "count")
        )
        keys = _site_key(label, number)
        known = np.unique(np.append(keys, -1))
        of_stack = _site_key(stacks.label, stacks.number)[stacks.python_frame]
        found = np.searchsorted(known, of_stack) % len(known)
        self._site = np.where(known[found] == of_stack, found, 0)  # by stack
        # Each site has two groups of samples: without the GIL, and with it.
        self._group = 2 * np.searchsorted(known, keys) + (holds_gil > 0)
        taken = sums(self._group, self._count, 2 * len(known))
        outside = sums(self._group, self._count * (self._library > 0), 2 * len(known))
        # By stack: how much of its time with the GIL was spent outside the interpreter.
        self.share = np.clip(outside / np.maximum(taken, 1), 0, 1)[2 * self._site + 1]
        # The interpreter's samples with the GIL are no native time. Those without it are, but have no row.
        self._whole: list[int] = np.where(np.arange(len(taken)) % 2, outside, taken).tolist()

    def divide(self, with_gil: Column, without_gil: Column) -> Iterator[NativeTime]:
        """The arguments are the native time of each stack."""
        stacks = np.flatnonzero((with_gil + without_gil) * self._site)
        functions = self._functions() if len(stacks) else {}
        columns = (stacks, self._site[stacks], with_gil[stacks], without_gil[stacks])
        for stack, site, held, released in np.column_stack(columns).tolist():
            times: dict[_Function, int] = defaultdict(int)
            with_gil_ns: dict[_Function, int] = defaultdict(int)
            for group, time in ((2 * site + 1, held), (2 * site, released)):
                reached = given = 0
                for function, count in functions.get(group, ()) if time else ():
                    reached += count
                    part = time * reached // self._whole[group] - given
                    times[function] += part
                    with_gil_ns[function] += part * (group % 2)
                    given += part
            for (library, name), time in times.items():
                if time > 0:
                    yield NativeTime(
                        process=self._context.process,
                        stack=stack - 1,
                        library=library,
                        function=name,
                        time_ns=time,
                        with_gil_ns=with_gil_ns[library, name],
                    )

    def _functions(self) -> dict[int, list[tuple[_Function, int]]]:
        """The counts of each group, largest first."""
        counts: dict[int, Counter[_Function]] = defaultdict(Counter)
        for id, library in enumerate(self._context.log.rows("libraries"), 1):
            rows = self._library == id
            names = log_symbols.functions_at(library.path, self._offset[rows])
            for group, name, count in zip(
                self._group[rows].tolist(), names, self._count[rows].tolist(), strict=True
            ):
                counts[group][library.path, name] += count
        for found in counts.values():
            for function, _ in found.most_common()[_MOST_FUNCTIONS:]:
                count = found.pop(function)
                found[function[0], None] += count
        return {group: found.most_common() for group, found in counts.items()}


def _site_key(label: Column, number: Column) -> Column:
    return label << 32 | number & 0xFFFFFFFF
