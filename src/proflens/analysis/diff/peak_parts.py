"""The parts of a run's peak of RAM that a comparison treats apart."""

from proflens.analysis.memory.peaks import blocks_at, highest_peaks
from proflens.model.rows import Call
from proflens.model.tables import Tables


def library_imports(run: Tables) -> list[Call]:
    """Not those of the user's own modules, which have calls below them."""
    parents = {(call.process, call.parent) for call in run.calls}
    return [call for call in run.calls if call.is_import and (call.process, call.id) not in parents]


def held_by_imports(run: Tables) -> int:
    process = highest_peaks(run.peaks)["cpu"].process
    own = (call.memory.get("cpu") for call in library_imports(run) if call.process == process)
    return sum(memory.net for memory in own if memory)


def in_small_blocks(run: Tables) -> int:
    """Without those of imports."""
    if not (peak := highest_peaks(run.peaks).get("cpu")):
        return 0
    return max(peak.bytes - sum(block.bytes for block in blocks_at(run, peak)) - held_by_imports(run), 0)
