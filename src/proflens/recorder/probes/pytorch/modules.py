"""The Python half of the `modules` measure. The native watch sees every call; this names and inspects them.

Shapes and saved tensors cost too much to read each time. They come from detailed passes: a model's
first call, its 4th, its 16th and so on.
"""

from __future__ import annotations

import sys
from collections import Counter
from types import BuiltinFunctionType
from typing import TYPE_CHECKING, Any

from proflens.base import notices
from proflens.recorder import _native, self_checks
from proflens.recorder.probes.pytorch import flops, tensors
from proflens.recorder.probes.pytorch.model_calls import ModelCalls
from proflens.recorder.probes.pytorch.module_index import ModuleIndex, ModuleInfo

if TYPE_CHECKING:
    from proflens.base.metadata import ModuleDetails
    from proflens.recorder.context import Context

IGNORE, MEASURE, DETAILED = range(3)

_MOST_SHAPES = 8
_LABEL = "proflens"  # in an autograd node's metadata: the thread that made it
_NODE_ATTRIBUTES = ("_sequence_nr", "next_functions", "register_prehook")  # read by backward_pass.cpp
_followers: list[Modules] = []


class Modules:
    def __init__(self, torch: Any, watch: _native.TorchWatch, context: Context, counts_flops: bool) -> None:
        self._torch, self._watch, self._context = torch, watch, context
        self._counts_flops = counts_flops
        # A search would touch every object, and so copy the whole heap of a forked worker.
        self.index = ModuleIndex(torch, may_search=context.role == "main")
        self.takes_details = True
        self.backward_passes = 0
        self.most_saved = 0  # bytes, by the graph of one detailed pass
        self._node_infos: list[ModuleInfo] = []
        self._root_calls: Counter[int] = Counter()
        self._model_calls = ModelCalls(torch, watch)
        self._open_roots = 0
        self._details: dict[int, ModuleDetails] = {}
        self._multiplying: set[int] = set()  # nodes of layers that exist to multiply matrices
        self._graph_is_due = False
        self._saved: dict[int, int] = {}
        self._published_version = -1  # a backward pass without any module needs them too

        base = torch.nn.Module
        engine = torch.autograd.Variable._execution_engine
        is_paced = not context.request.asked & {"exact", "modules", "operators", "gpu_time"}
        numbered = watch.follow_modules(base._wrapped_call_impl, base._call_impl, engine, is_paced)
        self._home_thread = watch.thread_number()
        walkable = all(hasattr(torch._C._FunctionBase, name) for name in _NODE_ATTRIBUTES)
        if numbered and walkable and hasattr(torch.autograd, "_engine_run_backward"):
            if not _followers:
                torch.autograd._engine_run_backward = watch.wrap_backward(torch.autograd._engine_run_backward)
            _followers.append(self)
        else:
            context.notice(notices.BACKWARD_UNSUPPORTED(version=torch.__version__))

    @property
    def follows_backward(self) -> bool:
        return self in _followers

    def stop(self) -> None:
        self._model_calls.stop()
        if self.follows_backward:
            _followers.remove(self)
            autograd = self._torch.autograd
            if not _followers and isinstance(autograd._engine_run_backward, BuiltinFunctionType):
                autograd._engine_run_backward = autograd._engine_run_backward.__self__

    def find_row(self, caller: int, module: Any) -> tuple[int, bool] | None:
        if not isinstance(module, self._torch.nn.Module) or self._is_tracing():
            return None
        info = self.index.find(self.index.all[caller], module)
        return (info.number, info.compiled) if info else None

    def _is_tracing(self) -> bool:
        """A compiler is calling modules, with stand-ins for tensors."""
        torch = self._torch
        fx = sys.modules.get("torch.fx._symbolic_trace")
        guards = sys.modules.get("torch._guards")
        context = guards and guards.TracingContext
        return bool(
            torch._C._get_tracing_state()
            or getattr(fx, "_is_fx_tracing_flag", False)
            or (context and context.try_get())
        )

    def _info_of(self, node: int) -> ModuleInfo:
        while node >= len(self._node_infos):
            self._node_infos.append(self.index.all[self._watch.row_of(len(self._node_infos))])
        return self._node_infos[node]

    def device_of(self, node: int) -> str | None:
        info = self._info_of(node) if node > 0 else None
        while info and not info.device:
            info = info.parent
        return info.device if info else None

    def root_begins(self, node: int, inputs: tuple[Any, ...], module: Any) -> int:
        if self._is_tracing():
            return IGNORE
        self._open_roots += 1
        thread = self._watch.thread_number()
        if thread != self._home_thread:
            _native.call_recorded(self._label, inputs, self._home_thread)
        if self.takes_details and self.follows_backward:
            self._model_calls.root_begins(node, inputs, module, thread)
        self._root_calls[node] = number = self._root_calls[node] + 1
        if number & (number - 1) or not number.bit_length() % 2:  # not a power of four
            return MEASURE
        self._note_device(node, inputs)
        if not self.takes_details:
            return MEASURE
        self._graph_is_due = True
        return DETAILED

    def root_ends(self, node: int, output: Any) -> None:
        self._open_roots -= 1
        thread = self._watch.thread_number()
        self._model_calls.root_ends(output, thread)
        info = self._info_of(node)
        if self._graph_is_due and (module := info.module()) is not None and self._root_calls[node] == 1:
            self.index.describe(info, module)  # lazy parameters have their sizes now
        if thread != self._home_thread:
            _native.call_recorded(self._label, output, thread)

    def _label(self, value: Any, thread: int) -> None:
        for tensor in tensors.tensors_in(value, self._torch.Tensor):
            if tensor.grad_fn is not None:
                tensor.grad_fn.metadata.setdefault(_LABEL, thread)

    def _note_device(self, node: int, inputs: tuple[Any, ...]) -> None:
        """The model may have been moved or changed since it was first seen."""
        info = self._info_of(node)
        if self._root_calls[node] > 1 and (module := info.module()) is not None:
            self.index.describe(info, module)
        if not info.parameters:
            first = next(tensors.tensors_in(inputs, self._torch.Tensor), None)
            info.device = None if first is None else str(first.device)
            self.index.version += 1

    def inspect_inputs(self, node: int, inputs: tuple[Any, ...]) -> None:
        if node not in self._details:
            self._details[node] = {"inputs": self._shapes(inputs), "outputs": []}

    def inspect_output(self, node: int, output: Any) -> None:
        details = self._details.setdefault(node, {"inputs": [], "outputs": []})
        details["outputs"] = details["outputs"] or self._shapes(output)
        info = self._info_of(node)
        if output is not None and not info.compiled and flops.must_multiply(type(info.module())):
            self._multiplying.add(node)

    def _shapes(self, value: Any) -> list[tuple[int, ...]]:
        with self._torch._C.DisableTorchFunction():
            return tensors.shapes_in(value, self._torch)[:_MOST_SHAPES]

    def backward_begins(self) -> int:
        compiled_autograd = sys.modules.get("torch._dynamo.compiled_autograd")
        if getattr(compiled_autograd, "compiled_autograd_enabled", False):
            self._context.notice(notices.COMPILED_AUTOGRAD())
            return IGNORE
        if self._is_tracing():
            return IGNORE
        self.backward_passes += 1
        self._model_calls.backward_begins(self.backward_passes)
        # A gradient that a model takes inside its forward pass covers only part of the graph.
        due, self._graph_is_due = self._graph_is_due, self._graph_is_due and self._open_roots > 0
        return DETAILED if due else MEASURE

    def inspect_graph(self, operations: list[tuple[Any, int]]) -> None:
        with self._torch._C.DisableTorchFunction():
            sizes = tensors.saved_bytes(operations, self._torch)
        if sizes is None:
            self._context.notice(notices.SAVED_TENSORS_UNSUPPORTED())
            return
        self.most_saved = max(self.most_saved, sum(sizes.values()))
        for node in {maker for _, maker in operations}:
            self._saved[node] = max(self._saved.get(node, 0), sizes.get(node, 0))

    @property
    def has_unpublished_rows(self) -> bool:
        return self._published_version != self.index.version

    def publish(self) -> None:
        """storage/log_modules.py reads these."""
        context, index = self._context, self.index
        parents = self._watch.parents()
        if len(parents) == 1 and not self.backward_passes:
            return
        if self.has_unpublished_rows:
            self._published_version = index.version
            context.set_metadata(module_rows=[info.row() for info in index.all])
        context.set_metadata(
            module_facts={
                "details": dict(self._details),
                "saved": self._saved,
                "without_flops": self._without_flops(parents) if self._counts_flops else None,
            }
        )
        context.set_metadata(model_uses=self._model_calls.uses())
        for sentence in self_checks.host_times(context):
            context.notice(sentence)
        if index.full:
            context.notice(notices.TOO_MANY_MODULES())

    def _without_flops(self, parents: list[int]) -> list[int]:
        counts, multiplied_elsewhere = self._watch.products()
        del counts[len(parents) :]
        for node in flops.without_formula(parents, counts, self._multiplying):
            counts[node] = None
        for kind in sorted(
            {self._info_of(node).class_name for node, own in enumerate(counts) if own is None}
        ):
            self._context.notice(notices.NO_FLOP_FORMULA(class_name=kind))
        if multiplied_elsewhere:
            self._context.notice(notices.FLOPS_ON_OTHER_THREAD())
        return [node for node, own in enumerate(counts) if own is None]
