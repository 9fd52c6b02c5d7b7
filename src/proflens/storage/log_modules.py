"""The modules of a log, which has each node's own figures; a node is a module under one chain of callers."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from proflens.base.metadata import ModuleRow, ModuleTotals, PassTotals
from proflens.model.figures import total
from proflens.model.modules import Module, ModuleRun
from proflens.model.rows import Memory
from proflens.storage.log_context import LogContext


class _Node(NamedTuple):
    parent: int
    row: int
    calls: int
    forward: PassTotals
    backward: PassTotals


def read_modules(context: LogContext) -> Iterator[Module | ModuleRun]:
    metadata = context.log.metadata
    if "module_totals" in metadata:
        yield from _Reader(context, metadata["module_rows"], metadata["module_totals"]).rows()


def module_names(context: LogContext) -> dict[int, tuple[str, str]]:
    """The model and path of each node."""
    metadata = context.log.metadata
    nodes = metadata["module_totals"]["nodes"] if "module_totals" in metadata else []
    rows = {id: metadata["module_rows"][_Node(*node).row] for id, node in enumerate(nodes) if id}
    return {id: (row["model"], row["path"]) for id, row in rows.items()}


class _Reader:
    def __init__(self, context: LogContext, rows: list[ModuleRow], totals: ModuleTotals) -> None:
        self._context = context
        self._rows = rows
        self._nodes = [_Node(*node) for node in totals["nodes"]]
        self._details, self._saved = totals["details"], totals["saved"]
        self._passes = totals["backward_passes"]
        self._own_flops = dict(enumerate(totals["flops"]))
        self._all_passes, self._timed_passes = totals["passes"]
        self._gpu = context.log.metadata.get("module_gpu", {})

        numbers = {(row["model"], row["path"]): n for n, row in enumerate(self._rows) if n}
        self._parents = {
            n: numbers[model, path.rpartition(".")[0]] for (model, path), n in numbers.items() if path
        }
        self._own: dict[int, list[int]] = defaultdict(list)  # nodes, by row
        for id, node in enumerate(self._nodes[1:], 1):
            if node.calls or node.backward:
                self._own[node.row].append(id)
        self._within: dict[int, list[int]] = defaultdict(list)
        for id in sorted(id for ids in self._own.values() for id in ids):
            for row in self._rows_that_include(id):
                self._within[row].append(id)

    def _rows_that_include(self, id: int) -> set[int]:
        """Its callers, and their containers. A parent that is called itself has only what ran inside it."""
        found = set()
        while id:
            row, id = self._nodes[id].row, self._nodes[id].parent
            found.add(row)
            while (row := self._parents.get(row, 0)) and (row not in self._own or not id):
                found.add(row)
        return found

    def rows(self) -> Iterator[Module | ModuleRun]:
        outside = self._nodes[0].backward
        yield ModuleRun(
            process=self._context.process,
            backward_passes=self._passes,
            outside_backward_ns=self._context.ns(outside[0]) if outside else None,
            outside_saved_bytes=self._saved.get(0),
            passes=self._all_passes,
            timed_passes=self._timed_passes,
        )
        ran = {self._rows[row]["model"] for row in self._own}
        yield from (self._module(n) for n, row in enumerate(self._rows) if n and row["model"] in ran)

    def _module(self, number: int) -> Module:
        row, own, within = self._rows[number], self._own.get(number, []), self._within[number]
        forward = [self._nodes[id].forward for id in within]
        backward = [self._nodes[id].backward for id in within]
        differentiated = bool(within and self._passes)
        details = next((self._details[id] for id in own if id in self._details), None)
        return Module(
            process=self._context.process,
            **(row | {"device": self._device(number)}),
            calls=sum(self._nodes[id].calls for id in own),
            forward_ns=self._ns(forward) if within else None,
            backward_ns=self._ns(backward) if differentiated else None,
            forward_self_ns=self._ns([self._nodes[id].forward for id in own]) if within else None,
            backward_self_ns=self._ns([self._nodes[id].backward for id in own]) if differentiated else None,
            forward_outlier_ns=self._longest([self._nodes[id].forward for id in own]),
            backward_outlier_ns=self._longest([self._nodes[id].backward for id in own]),
            gpu_time_ns=total(map(self._gpu.get, within)),
            flops=self._flops(within),
            input_shapes=tuple(details["inputs"]) if details else None,
            output_shapes=tuple(details["outputs"]) if details else None,
            memory=self._memory(forward),
            backward_memory=self._memory(backward),
            saved_bytes=sum(self._saved.get(id, 0) for id in within) if within and self._saved else None,
        )

    def _device(self, number: int) -> str | None:
        while number and not self._rows[number]["device"]:
            number = self._parents.get(number, 0)
        return self._rows[number]["device"]

    def _ns(self, totals: list[PassTotals]) -> int:
        return sum(self._context.ns(found[0]) for found in totals if found)

    def _longest(self, totals: list[PassTotals]) -> int | None:
        return max((self._context.ns(found[2]) for found in totals if found), default=None)

    def _flops(self, ids: list[int]) -> int | None:
        """None if any part is unknown, as a partial sum would pass for the whole."""
        counts = [self._own_flops.get(id) for id in ids]
        is_hidden = any(self._nodes[id].calls and self._rows[self._nodes[id].row]["compiled"] for id in ids)
        return None if is_hidden or None in counts else total(counts)

    def _memory(self, totals: list[PassTotals]) -> dict[str, Memory]:
        found = {}
        for index, device in self._context.followed_devices.items():
            if figures := [entry[1][index] for entry in totals if entry and index < len(entry[1])]:
                allocated, net, peak, rise, reserved = zip(*figures, strict=True)
                found[device] = Memory(
                    max(sum(allocated), 0), sum(net), max(peak), max(rise), max(reserved) if index else None
                )
        return found
