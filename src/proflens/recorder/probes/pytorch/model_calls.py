"""How each model is called: from where, with what, and whether a backward pass ever uses its graph.

Every call is counted. The first few of each kind are looked at, and then ever fewer.
"""

from __future__ import annotations

from collections import Counter
from functools import partial
from typing import TYPE_CHECKING, Any

from proflens.recorder import _native
from proflens.recorder.probes.pytorch import registered, tensors

if TYPE_CHECKING:
    from proflens.base.metadata import ModelUse

_MOST_KINDS = 1024
_FIRST_LOOKS = 4
_MOST_OUTPUTS = 16
_MOST_OPERATIONS = 20_000  # of one graph, that are searched for saved tensors


class _Kind:
    def __init__(self) -> None:
        self.calls = 0
        self.graphs = self.graph_bytes = 0
        self.unused: dict[int, None] = {}  # the graphs that no backward pass has reached
        self.hooks: list[Any] = []
        self.batch: int | None = 0  # the largest
        self.offsets: set[tuple[int, ...]] = set()  # of the inputs in their storage
        self.versions: set[tuple[int, ...]] = set()
        self.dtype: str | None = None


class ModelCalls:
    def __init__(self, torch: Any, watch: _native.TorchWatch) -> None:
        self._torch, self._watch = torch, watch
        self._has_graph = torch.is_grad_enabled
        self._kinds: dict[tuple[int, int, bool, bool], _Kind] = {}
        self._lines: dict[_Kind, int] = {}
        self._looking: dict[int, tuple[_Kind, int]] = {}  # by thread, with autograd's count at the start
        self._backward_lines: Counter[int] = Counter()

    def root_begins(self, node: int, inputs: tuple[Any, ...], module: Any, thread: int) -> None:
        fields = module.__dict__
        # Only calls with a graph are told apart by line, since reading it takes a microsecond.
        line = self._watch.running_line() if self._has_graph() else -1
        key = node, line, fields.get("training") is True, fields.get("require_backward_grad_sync") is True
        kind = self._kinds.get(key)
        if kind is None:
            if len(self._kinds) >= _MOST_KINDS:
                return
            kind = self._kinds[key] = _Kind()
        kind.calls = calls = kind.calls + 1
        if calls <= _FIRST_LOOKS or not calls & (calls - 1):
            self._lines[kind] = self._watch.running_line()
            with self._torch._C.DisableTorchFunction():
                self._look_at_inputs(kind, inputs, module)
            self._looking[thread] = kind, self._torch.autograd._get_sequence_nr()

    def _look_at_inputs(self, kind: _Kind, inputs: tuple[Any, ...], module: Any) -> None:
        given = list(tensors.tensors_in(inputs, self._torch.Tensor))
        if given and kind.batch is not None and all(_is_plain(self._torch, tensor) for tensor in given):
            # A vector is one sample without its batch's axis, unless it holds indices.
            rows = [1 if t.dim() == 1 and t.is_floating_point() else t.shape[0] for t in given if t.dim()]
            kind.batch = max(kind.batch, *rows, 1)
            kind.offsets.add(tuple(tensor.storage_offset() for tensor in given))
            kind.versions.add(tuple(0 if tensor.is_inference() else tensor._version for tensor in given))
        else:
            kind.batch = None
        if kind.calls <= 2:  # lazy parameters come with the first call
            sizes: Counter[Any] = Counter()
            for parameter in registered.parameters(module):
                if not self._torch.nn.parameter.is_lazy(parameter):
                    sizes[parameter.dtype] += parameter.numel()
            kind.dtype = str(sizes.most_common(1)[0][0]).removeprefix("torch.") if sizes else None

    def root_ends(self, output: Any, thread: int) -> None:
        if thread in self._looking:
            kind, first_operation = self._looking.pop(thread)
            with self._torch._C.DisableTorchFunction():
                # The graph frees part of what this allocates, so the tracker must see it made.
                _native.call_recorded(self._look_at_graph, kind, output, first_operation)

    def _look_at_graph(self, kind: _Kind, output: Any, first_operation: int) -> None:
        made = (tensor.grad_fn for tensor in tensors.tensors_in(output, self._torch.Tensor))
        ends = [end for end in made if end is not None and end._sequence_nr() >= first_operation]
        if not ends or len(kind.unused) < kind.graphs:  # one that was used settles it
            return
        kind.graphs += 1
        kind.unused[kind.graphs] = None
        # It returns None or the gradients that it is given, and has no frame for a tracer or compiler to see.
        mark_used = partial(kind.unused.pop, kind.graphs)
        kind.hooks += [end.register_prehook(mark_used) for end in ends[:_MOST_OUTPUTS]]
        if kind.graphs in (1, _FIRST_LOOKS):
            saved = tensors.saved_bytes(_operations_since(ends, first_operation), self._torch)
            kind.graph_bytes = max(kind.graph_bytes, sum((saved or {}).values()))

    def backward_begins(self, number: int) -> None:
        if not number & (number - 1):
            self._backward_lines[self._watch.running_line()] += 1

    def uses(self) -> list[ModelUse]:
        backward_line = max(self._backward_lines, key=self._backward_lines.__getitem__, default=0)
        has_float64_default = self._torch.get_default_dtype() is self._torch.float64
        return [
            {
                "node": node,
                "line": self._lines.get(kind, 0),
                "backward_line": backward_line,
                "calls": kind.calls,
                "training": training,
                "synchronises": synchronises and line >= 0,
                "graph_used": len(kind.unused) < kind.graphs if kind.graphs else None,
                "graph_bytes": kind.graph_bytes or None,
                "batch": kind.batch or None,
                "takes_slices": _takes_slices(kind),
                "dtype": kind.dtype,
                "dtype_is_default": has_float64_default
                if kind.dtype == "float64"
                else kind.dtype == "float32",
            }
            for (node, line, training, synchronises), kind in list(self._kinds.items())
        ]

    def stop(self) -> None:
        for kind in list(self._kinds.values()):
            while kind.hooks:
                kind.hooks.pop().remove()


def _is_plain(torch: Any, tensor: Any) -> bool:
    return type(tensor) is torch.Tensor and tensor.layout is torch.strided and not tensor.is_nested


def _takes_slices(kind: _Kind) -> bool:
    """Whether every input moves through a larger tensor, which nothing writes to meanwhile."""
    places = [len(set(offsets)) for offsets in zip(*kind.offsets, strict=False)]
    return bool(places) and min(places) >= _FIRST_LOOKS and len(kind.versions) == 1


def _operations_since(ends: list[Any], first: int) -> list[tuple[Any, int]]:
    found = {id(end): end for end in ends}
    waiting = list(found.values())
    while waiting and len(found) < _MOST_OPERATIONS:
        for operation, _ in waiting.pop().next_functions:
            if operation is not None and id(operation) not in found and operation._sequence_nr() >= first:
                found[id(operation)] = operation
                waiting.append(operation)
    return [(operation, 0) for operation in found.values()]
