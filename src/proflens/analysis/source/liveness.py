"""Where in a function a variable can be released."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from proflens.analysis.source import scopes
from proflens.analysis.source.flow import Flow, Gap, Node
from proflens.analysis.source.reflection import Reflection


class Liveness:
    def __init__(self, scope: scopes.Scope, text: Sequence[str], reflection: Reflection) -> None:
        flow = Flow(scope, text)
        self.gaps, self._nodes, self._entry = flow.gaps, flow.nodes, flow.entry
        hidden = reflection.hidden_uses(scope)
        self._parameters, self._pinned = scopes.parameters(scope), scopes.pinned(scope) | (hidden or set())
        self._opaque = hidden is None
        self._held: dict[tuple[Node, str], set[Node]] = {}
        self._after: dict[Node, set[Node]] = {}

    def is_dead(self, gap: Gap, name: str) -> bool:
        """Whether no path from the gap reads the variable's value."""
        known = name in self._parameters or any(name in node.binds for node in self._nodes)
        if self._opaque or name in self._pinned or not known:
            return False
        return not any(name in node.uses for node in self._with_same_value([gap.node], name))

    def can_delete(self, gap: Gap, name: str) -> bool:
        """Whether a `del` there never meets an unbound name, and never leaves one to a later `del`."""
        if any(name in node.deletes for node in self._with_same_value([gap.node], name)):
            return False
        starts = [] if name in self._parameters else [self._entry]
        starts += [later for node in self._nodes if name in node.deletes for later in _successors(node)]
        return gap.node not in self._with_same_value(starts + gap.node.next, name)

    def has_released(self, gap: Gap, name: str, line: int, *, settled: bool) -> bool:
        """Whether, while that line runs, the gap has always been passed since the variable got its value.

        `settled` says that the line has not yet stored its result.
        """
        running = [node for node in self._nodes if line in node.lines]
        if any(name in (node.binds - node.sets if settled else node.binds) for node in running):
            return False
        if (gap.node, name) not in self._held:
            starts = [self._entry] if name in self._parameters else []
            starts += [
                later for node in self._nodes if {name, "*"} & node.binds for later in _successors(node)
            ]
            self._held[gap.node, name] = _reach(starts, lambda n: () if n is gap.node else _successors(n))
        if gap.node not in self._after:
            self._after[gap.node] = _reach([gap.node], _successors)
        return self._held[gap.node, name].isdisjoint(running) and not self._after[gap.node].isdisjoint(
            running
        )

    def _with_same_value(self, starts: list[Node], name: str) -> set[Node]:
        return _reach(starts, lambda node: node.escapes if name in node.sets else _successors(node))


def _successors(node: Node) -> Iterator[Node]:
    yield from node.next
    yield from node.escapes


def _reach(starts: Iterable[Node], successors: Callable[[Node], Iterable[Node]]) -> set[Node]:
    reached, pending = set(starts), list(starts)
    while pending:
        fresh = set(successors(pending.pop())) - reached
        reached |= fresh
        pending += fresh
    return reached
