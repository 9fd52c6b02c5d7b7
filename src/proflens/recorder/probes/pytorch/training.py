"""Follows a training loop, wherever it is written, by the calls that every loop makes into torch.

The native watch times the steps. This gives it what needs torch's API, and keeps the split of memory.
"""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

from proflens.recorder import _native
from proflens.recorder.probes.pytorch.memory_split import MemorySplit
from proflens.recorder.probes.pytorch.tensors import field_of

if TYPE_CHECKING:
    from proflens.recorder.context import Context

BY_BATCH, BY_BACKWARD, BY_OPTIMIZER = range(1, 4)  # what ends a step; StepSign in step_clock.h

# The functions that save a checkpoint: how the file's path ends, and the qualified name. Any file may have
# the first few: transformers, accelerate, Lightning, DeepSpeed and many a program use those names.
_SAVERS = (
    ("", "save_checkpoint"),
    ("", "_save_checkpoint"),
    ("", "save_pretrained"),
    ("/torch/serialization.py", "save"),
    ("/torch/jit/_serialization.py", "save"),
    ("/torch/distributed/checkpoint/state_dict_saver.py", "save"),
    ("/torch/distributed/checkpoint/state_dict_saver.py", "async_save"),
    ("/safetensors/torch.py", "save_file"),
    ("/safetensors/torch.py", "save_model"),
    ("/accelerate/accelerator.py", "save_state"),
    ("/accelerate/accelerator.py", "save_model"),
    ("/transformers/trainer.py", "save_model"),
    ("/ignite/handlers/checkpoint.py", "Checkpoint.__call__"),
)
_DEEPEST_BATCH = 4


class OptimizerHooks:
    """One pair for all recordings. torch goes through its hooks as it calls them, so none can come or go
    in one; whoever stops and starts recordings there holds the pair meanwhile."""

    def __init__(self) -> None:
        self._holders = 0
        self._handles: list[Any] = []

    def hold(self) -> None:
        if not self._holders:
            optimizers = sys.modules["torch.optim.optimizer"]
            self._is_compiling = sys.modules["torch"].compiler.is_compiling
            self._handles = [
                optimizers.register_optimizer_step_pre_hook(self._before_step),
                optimizers.register_optimizer_step_post_hook(self._after_step),
            ]
        self._holders += 1

    def release(self) -> None:
        self._holders -= 1
        while self._handles and not self._holders:
            self._handles.pop().remove()

    # torch.compile traces an optimizer's hooks, and must find nothing in them.
    def _before_step(self, optimizer: Any, arguments: Any, keywords: Any) -> None:
        if not self._is_compiling():
            _native.TorchWatch.optimizer_begins()

    def _after_step(self, optimizer: Any, arguments: Any, keywords: Any) -> None:
        if not self._is_compiling():
            _native.TorchWatch.optimizer_ends(optimizer)


optimizer_hooks = OptimizerHooks()


class Training:
    def __init__(self, torch: Any, watch: _native.TorchWatch) -> None:
        self._torch, self._watch = torch, watch
        measured = watch.memory_splits() or torch.backends.cuda.is_built()
        self._memory = MemorySplit(torch, watch) if measured else None
        self.has_optimizer = False
        self._matched_size = 0
        loaders = sys.modules["torch.utils.data.dataloader"]
        advance = loaders._BaseDataLoaderIter.__next__
        # Python 3.11 inlines an explicit `loader.__iter__()`, as accelerate has, but not making the iterator.
        starts = (loaders.DataLoader.__iter__, loaders._MultiProcessingDataLoaderIter.__init__)
        optimizer_hooks.hold()
        watch.follow_steps(starts, advance, _SAVERS)

    def stop(self) -> None:
        self._watch.ignore_steps()
        optimizer_hooks.release()

    def keep_hooks(self) -> None:
        """For the rest of the process, so that this recording can be stopped inside one."""
        optimizer_hooks.hold()

    def is_final(self, sign: int) -> bool:
        """False if these may be no steps, but batches that an optimizer's first step is waiting for."""
        if sign == BY_OPTIMIZER or self.has_optimizer:
            return True
        kinds = [self._torch.optim.Optimizer]
        for kind in kinds:
            if getattr(vars(kind).get("step"), "hooked", False):  # torch marks it when the first one is made
                return False
            kinds += type.__subclasses__(kind)
        return True

    def note_model(self, model: Any) -> None:
        """For a detailed pass, which may take time."""
        if self._memory:
            self._memory.note_model(model)

    def optimizer_stepped(self, optimizer: Any) -> None:
        self.has_optimizer = True
        if self._memory:
            self._memory.optimizer_stepped(optimizer)

    def step_ended(self, sign: int) -> None:
        if self._memory and sign == BY_BACKWARD and not self.has_optimizer:
            self._memory.step_ended_without_optimizer()

    def batch_size(self, iterator: Any, batch: Any) -> int:
        """0 if the loader does not make the batches itself. An epoch's last one may be short."""
        fields = vars(iterator)
        if not fields.get("_auto_collation"):
            return 0
        full = field_of(fields.get("_index_sampler"), "batch_size")
        rows = self._rows_of(batch)
        if type(full) is not int:
            return rows
        # Time may come first in a batch, so its shape is believed only once it has matched the loader.
        if rows == full:
            self._matched_size = full
        return rows if self._matched_size == full and 0 < rows < full else full

    def _rows_of(self, batch: Any) -> int:
        """The length of its first tensor. No method of the program's is called."""
        for _ in range(_DEEPEST_BATCH):
            if issubclass(type(batch), self._torch.Tensor):
                with self._torch._C.DisableTorchFunction():
                    return 0 if batch.is_nested or not batch.shape else int(batch.shape[0])
            if issubclass(type(batch), dict):
                batch = next(iter(dict.values(batch)), None)
            elif type(batch) in (list, tuple):
                batch = batch[0] if batch else None
            else:  # a UserDict, as transformers' batches are
                batch = field_of(batch, "data")
        return 0

    def publish(self, context: Context, most_saved: int) -> None:
        if self._memory and (splits := self._memory.rows(most_saved)):
            context.add_rows("memory_splits", splits)
