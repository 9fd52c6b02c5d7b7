"""Activations that are most of the peak, and the repeated blocks whose checkpointing would free them."""

import math
from collections import defaultdict
from collections.abc import Iterator

from proflens.analysis.memory.peaks import highest_peaks, memory_split
from proflens.analysis.torch.modules import ModuleNode, all_nodes, module_trees
from proflens.findings.rule import Evidence, Rule, Words
from proflens.model.tables import Tables
from proflens.wording import labels, units

_LEAST_BYTES, _LEAST_SHARE = 128 * 2**20, 0.45  # that checkpointing takes off the peak
_LEAST_BLOCKS = 3
_ELEMENT_BYTES = 4  # of a block's input; with half precision the saving is a little larger


class Activations(Evidence, kw_only=True):
    peak_bytes: int
    blocks: int
    block_class: str
    container: str
    forward_share: float  # of the model's time, which running the blocks again adds


def detect(tables: Tables) -> Iterator[Activations]:
    roots = [root for root in module_trees(tables) if root.role == "main" and root.module.backward_ns]
    for device, peak in highest_peaks(tables.peaks).items():
        activations = (memory_split(tables, peak)[0] or {}).get("activations", 0)
        found = [blocks for blocks in _repeated_blocks(roots) if (blocks[0].module.device or "cpu") == device]
        blocks = max(found, key=_saving, default=None)
        saving = min(_saving(blocks), activations) if blocks else 0
        if not blocks or saving < max(_LEAST_BYTES, _LEAST_SHARE * peak.bytes):
            continue
        first, root = blocks[0].module, list(blocks[0].ancestors())[-1].module
        container = first.path.rpartition(".")[0]
        again_ns = sum(block.module.forward_ns or 0 for block in blocks)
        yield Activations(
            peak_bytes=peak.bytes,
            blocks=len(blocks),
            block_class=first.class_name,
            container=labels.module_name(first.model, container, with_model=True),
            forward_share=again_ns / max((root.forward_ns or 0) + (root.backward_ns or 0), 1),
            file=peak.file,
            line=peak.line,
            gain=saving / peak.bytes,
            bytes=activations,
            saves_bytes=saving,
            module=container,
            device=device,
        )


def _repeated_blocks(roots: list[ModuleNode]) -> Iterator[list[ModuleNode]]:
    for node in all_nodes(roots):
        by_class = defaultdict(list)
        for child in node.children:
            if child.module.calls and child.module.saved_bytes:
                by_class[child.module.class_name].append(child)
        yield from (blocks for blocks in by_class.values() if len(blocks) >= _LEAST_BLOCKS)


def _saving(blocks: list[ModuleNode]) -> int:
    """Each block's input stays, and one block at a time has all of its activations again."""
    saved = [block.module.saved_bytes or 0 for block in blocks]
    inputs = sum(math.prod(shape) for block in blocks for shape in (block.module.input_shapes or ())[:1])
    return sum(saved) - max(saved) - inputs * _ELEMENT_BYTES


def describe(found: Activations) -> Words:
    return Words(
        f"Activations kept for the backward pass are {units.size(found.bytes or 0)} of the "
        f"{units.size(found.peak_bytes)} peak, mostly in the {found.blocks} {found.block_class} blocks of "
        f"{found.container}.",
        "If memory is short, run each of those blocks through `torch.utils.checkpoint.checkpoint`, for about "
        f"{units.share(found.forward_share)} more time, or accumulate gradients over smaller batches.",
    )


RULE = Rule(
    id="activations",
    needs=("memory_splits", "modules"),
    detect=detect,
    describe=describe,
    checks="activations",
)
