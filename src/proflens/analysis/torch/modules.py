"""The modules of all processes as trees: one for each model and role."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from proflens.analysis.merge import combined
from proflens.model.figures import total
from proflens.model.modules import Module
from proflens.model.rows import ROLES, Role
from proflens.model.tables import Tables


@dataclass(eq=False)
class ModuleNode:
    module: Module
    role: Role
    parent: ModuleNode | None = None
    children: list[ModuleNode] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.module.path.rpartition(".")[2] or "root"

    def walk(self) -> Iterator[ModuleNode]:
        yield self
        for child in self.children:
            yield from child.walk()

    def ancestors(self) -> Iterator[ModuleNode]:
        node = self.parent
        while node:
            yield node
            node = node.parent


def module_trees(tables: Tables) -> list[ModuleNode]:
    """Within a role, the model with the most parameters comes first."""
    groups: dict[tuple[Role, str, str], list[Module]] = defaultdict(list)
    for row in tables.modules:
        groups[tables.process(row.process).role, row.model, row.path].append(row)
    nodes = {key: ModuleNode(combined(rows), key[0]) for key, rows in groups.items()}
    roots: list[ModuleNode] = []
    for (role, model, path), node in nodes.items():
        node.parent = nodes.get((role, model, path.rpartition(".")[0])) if path else None
        (node.parent.children if node.parent else roots).append(node)
    return sorted(roots, key=lambda root: (ROLES.index(root.role), -root.module.parameters))


def all_nodes(roots: Iterable[ModuleNode]) -> list[ModuleNode]:
    return [node for root in roots for node in root.walk()]


def host_time(module: Module) -> int | None:
    return total((module.forward_ns, module.backward_ns))


def self_time(module: Module) -> int:
    return total((module.forward_self_ns, module.backward_self_ns)) or 0


def outermost_selected(nodes: Iterable[ModuleNode]) -> list[ModuleNode]:
    """Those whose figures add up, because none includes another."""
    return [n for n in nodes if n.module.selected and not any(a.module.selected for a in n.ancestors())]
