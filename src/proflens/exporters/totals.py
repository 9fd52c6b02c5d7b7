"""The call tree behind the exports that hold totals."""

from collections.abc import Iterable

from proflens.analysis.time.span_trees import with_span_trees
from proflens.analysis.time.trees import Node, call_tree
from proflens.base.errors import ProflensError
from proflens.model.rows import Call
from proflens.model.tables import Tables


def measured_tree(tables: Tables, format: str, *, memory_will_do: bool = False) -> list[Node]:
    """Without launchers, which only wait for the program."""
    nodes = call_tree(with_span_trees(tables), timeline=False)
    nodes = [node for node in nodes if node.role != "launcher"]  # they come last, so indices stay right
    if not any(node.call.time_ns is not None or (memory_will_do and node.call.memory) for node in nodes):
        raise no_calls(format)
    return nodes


def rests_on_samples(tables: Tables) -> set[int]:
    """The processes whose functions were sampled, and not traced."""
    traced = {call.process for call in tables.calls if call.kind == "function" and call.count is not None}
    return {samples.process for samples in tables.samples} - traced


def check_counted(calls: Iterable[Call], format: str) -> None:
    if any(call.count is None for call in calls):
        raise ProflensError(
            f"a {format} file needs the number of calls, which a sampled profile lacks; record with "
            '`proflens run --measure exact`, or `proflens.record("exact")`'
        )


def no_calls(format: str) -> ProflensError:
    return ProflensError(
        f"the profile has no timed calls to export to {format}; record them with "
        '`proflens run --measure calls`, or `proflens.record("calls")`'
    )
