"""The modules of a log, which has each node's own figures; a node is a module under one chain of callers."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import takewhile
from typing import Any

from proflens.model.figures import total
from proflens.model.modules import ModelUse, Module, ModuleRun
from proflens.model.rows import Memory
from proflens.storage.log_context import LogContext

_ABSENT = -1  # the longest stretch of a pass that never ran, and FLOPs that have no formula


def read_modules(context: LogContext) -> Iterator[Module | ModuleRun]:
    if "module_facts" in context.log.metadata and context.log.count("module_nodes"):
        yield from _Reader(context).rows()


def read_model_uses(context: LogContext) -> Iterator[ModelUse]:
    names = module_names(context)
    for use in context.log.metadata.get("model_uses", []):
        fields: dict[str, Any] = dict(use)
        if name := names.get(fields.pop("node")):
            fields["file"], fields["line"] = context.place(use["line"])
            fields["backward_file"], fields["backward_line"] = context.place(use["backward_line"])
            yield ModelUse(process=context.process, model=name[0], path=name[1], **fields)


def module_names(context: LogContext) -> dict[int, tuple[str, str]]:
    """The model and path of each node."""
    rows = {
        id: context.log.metadata["module_rows"][node.row] for id, node in enumerate(_nodes(context)) if id
    }
    return {id: (row["model"], row["path"]) for id, row in rows.items()}


def _nodes(context: LogContext) -> list[Any]:
    """In the log of a running job, the newest may have no names yet."""
    named = len(context.log.metadata.get("module_rows", ()))
    return list(takewhile(lambda node: node.row < named, context.log.rows("module_nodes")))


class _Reader:
    def __init__(self, context: LogContext) -> None:
        log, facts = context.log, context.log.metadata["module_facts"]
        self._context = context
        self._rows, self._nodes = log.metadata["module_rows"], _nodes(context)
        self._details, self._saved = facts["details"], facts["saved"]
        (self._passes,) = log.rows("module_passes")
        unknown = set(range(len(self._nodes)) if facts["without_flops"] is None else facts["without_flops"])
        self._own_flops = {
            id: node.flops
            for id, node in enumerate(self._nodes)
            if id not in unknown and node.flops != _ABSENT
        }
        self._own_memory = {
            (row.node, bool(row.backward), row.device): row for row in log.rows("module_memory")
        }
        self._gpu = context.log.metadata.get("module_gpu", {})

        numbers = {(row["model"], row["path"]): n for n, row in enumerate(self._rows) if n}
        self._parents = {
            n: numbers[model, path.rpartition(".")[0]] for (model, path), n in numbers.items() if path
        }
        self._own: dict[int, list[int]] = defaultdict(list)  # nodes, by row
        for id, node in enumerate(self._nodes[1:], 1):
            if node.calls or node.backward_longest != _ABSENT:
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
        outside = self._nodes[0]
        yield ModuleRun(
            process=self._context.process,
            backward_passes=self._passes.backward,
            outside_backward_ns=self._ns([0], "backward") if outside.backward_longest != _ABSENT else None,
            outside_saved_bytes=self._saved.get(0),
            passes=self._passes.all,
            timed_passes=self._passes.timed,
        )
        ran = {self._rows[row]["model"] for row in self._own}
        yield from (self._module(n) for n, row in enumerate(self._rows) if n and row["model"] in ran)

    def _module(self, number: int) -> Module:
        row, own, within = self._rows[number], self._own.get(number, []), self._within[number]
        differentiated = bool(within and self._passes.backward)
        details = next((self._details[id] for id in own if id in self._details), None)
        return Module(
            process=self._context.process,
            **(row | {"device": self._device(number)}),
            calls=sum(self._nodes[id].calls for id in own),
            forward_ns=self._ns(within, "forward") if within else None,
            backward_ns=self._ns(within, "backward") if differentiated else None,
            forward_self_ns=self._ns(own, "forward") if within else None,
            backward_self_ns=self._ns(own, "backward") if differentiated else None,
            forward_outlier_ns=self._longest(own, "forward"),
            backward_outlier_ns=self._longest(own, "backward"),
            evaluation_calls=sum(self._nodes[id].evaluation_calls for id in own),
            evaluation_ns=self._ns(within, "evaluation") if within else None,
            gpu_time_ns=total(map(self._gpu.get, within)),
            flops=self._flops(within),
            input_shapes=tuple(details["inputs"]) if details else None,
            output_shapes=tuple(details["outputs"]) if details else None,
            memory=self._memory(within, backward=False),
            backward_memory=self._memory(within, backward=True),
            saved_bytes=sum(self._saved.get(id, 0) for id in within) if within and self._saved else None,
        )

    def _device(self, number: int) -> str | None:
        while number and not self._rows[number]["device"]:
            number = self._parents.get(number, 0)
        return self._rows[number]["device"]

    def _ns(self, ids: list[int], column: str) -> int:
        return sum(self._context.ns(getattr(self._nodes[id], column)) for id in ids)

    def _longest(self, ids: list[int], phase: str) -> int | None:
        longest = max((getattr(self._nodes[id], f"{phase}_longest") for id in ids), default=_ABSENT)
        return None if longest == _ABSENT else self._context.ns(longest)

    def _flops(self, ids: list[int]) -> int | None:
        """None if any part is unknown, as a partial sum would pass for the whole."""
        counts = [self._own_flops.get(id) for id in ids]
        is_hidden = any(self._nodes[id].calls and self._rows[self._nodes[id].row]["compiled"] for id in ids)
        return None if is_hidden or None in counts else total(counts)

    def _memory(self, ids: list[int], *, backward: bool) -> dict[str, Memory]:
        found = {}
        for index, device in self._context.followed_devices.items():
            if figures := [row for id in ids if (row := self._own_memory.get((id, backward, index)))]:
                *_, allocated, net, peak, rise, reserved = zip(*figures, strict=True)
                found[device] = Memory(
                    max(sum(allocated), 0), sum(net), max(peak), max(rise), max(reserved) if index else None
                )
        return found
