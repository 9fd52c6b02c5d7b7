"""The call tree behind the exports that hold totals."""

from proflens.analysis.time.span_trees import with_span_trees
from proflens.analysis.time.trees import Node, call_tree
from proflens.base.errors import ProflensError
from proflens.model.tables import Tables


def measured_tree(tables: Tables, format: str, *, memory_will_do: bool = False) -> list[Node]:
    """Without launchers, which only wait for the program."""
    nodes = call_tree(with_span_trees(tables), timeline=False)
    nodes = [node for node in nodes if node.role != "launcher"]  # they come last, so indices stay right
    if not any(node.call.time_ns is not None or (memory_will_do and node.call.memory) for node in nodes):
        raise no_calls(format)
    return nodes


def no_calls(format: str) -> ProflensError:
    return ProflensError(
        f"the profile has no timed calls to export to {format}; record them with "
        '`proflens run --measure calls`, or `proflens.record("calls")`'
    )
