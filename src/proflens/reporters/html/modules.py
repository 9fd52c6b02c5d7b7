"""Module trees: folded as in the terminal, and whole for the selector box."""

from proflens.analysis.torch.modules import ModuleNode
from proflens.model.tables import Tables
from proflens.reporters.html.parts import encoded, table
from proflens.views.parts import Row, Table
from proflens.views.records import Record
from proflens.views.torch import module_tree


def trees(tables: Tables) -> list[Record]:
    """One for each role."""
    return [_tree(tree) for tree in module_tree.unfolded(tables)]


def _tree(tree: module_tree.Unfolded) -> Record:
    rows: dict[ModuleNode | None, int] = {node: row for row, node in enumerate(tree.times)}
    nodes = [
        {
            "parent": rows.get(node.parent),
            "name": node.name,
            "path": node.module.path,
            "className": node.module.class_name,
            "timeNs": ns,
        }
        for node, ns in tree.times.items()
    ]
    return {
        "detail": tree.detail,
        "folded": table(_without_text_bars(tree.folded)),
        "footer": encoded(tree.footer),
        "whole": table(_without_text_bars(tree.whole)),
        "nodes": nodes,
        "selector": _selector(list(tree.times)),
        "wholeNs": tree.whole_ns,
    }


def selector_of(path: str) -> str:
    """A bare name would be a class, and a path would also match the end of a longer one."""
    return f"root.{path}" if path else "#root"


def _selector(nodes: list[ModuleNode]) -> str:
    """One that chooses what `--select` chose, whose own text the tables do not keep."""
    partly = {node.module.class_name for node in nodes if not node.module.selected}
    chosen = (node.module for node in nodes if node.module.selected)
    words = (selector_of(m.path) if m.class_name in partly else m.class_name for m in chosen)
    return ", ".join(dict.fromkeys(words))


def _without_text_bars(found: Table) -> Table:
    kept = [n for n, column in enumerate(found.columns) if column.title]
    rows = [Row([row.cells[n] for n in kept], row.tone, row.depth) for row in found.rows]
    return Table([found.columns[n] for n in kept], rows)
