"""Whether the passes of a loop could wait at the same time, as far as its source shows."""

import ast

from proflens.analysis.source import scopes
from proflens.analysis.source.nodes import names_in
from proflens.analysis.source.statements import ForLoop, Statement, assignments, spread


def may_overlap(loop: ForLoop, statement: Statement) -> bool:
    """No pass ends the loop but by an error, and the statement reads nothing from its own last result."""
    if any(isinstance(node, ast.Break | ast.Return) for node in scopes.own_nodes(loop.node)):
        return False
    if loop.node is statement.node:  # the wait is for the next item
        return False
    flows = (flow for head in _with_targets(statement) for flow in assignments(head))
    results = {name for stored, _ in flows for name in stored}
    # What the pass has set afresh by then is not carried over.
    before = [node for node in getattr(loop.node, "body", ()) if node.lineno < statement.node.lineno]
    fresh = {name for node in before for stored, read in assignments(node) for name in stored - read}
    carried = spread(results, assignments(loop.node)) - fresh - names_in([loop.target])
    return not carried & _arguments(statement)


def is_a_lookup(loop: ForLoop, statement: Statement) -> bool:
    """It passes the loop's item on, and uses the result. A bare call may be a write whose order matters."""
    calls = sum(isinstance(node, ast.Call) for node in statement.nodes())
    uses_the_result = calls > 1 or not isinstance(statement.node, ast.Expr)
    return uses_the_result and bool(_arguments(statement) & loop.from_items())


def _with_targets(statement: Statement) -> list[ast.AST]:
    return statement.heads() if hasattr(statement.node, "body") else [statement.node]


def _arguments(statement: Statement) -> set[str]:
    calls = [node for node in statement.nodes() if isinstance(node, ast.Call)]
    return names_in(part for call in calls for part in (*call.args, *call.keywords))
