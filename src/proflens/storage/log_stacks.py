"""The stacks of a log, and what each of them stands for."""

from collections.abc import Collection

import numpy as np

from proflens.model.nesting import Mask
from proflens.model.samples import CATEGORIES, Category, Stacks
from proflens.model.streams import ABSENT, Column
from proflens.storage.log_context import LogContext
from proflens.storage.log_trees import Tree, by_id


class LogStacks:
    """Every array is indexed by a stack's id."""

    def __init__(self, context: LogContext) -> None:
        self._context = context
        parent, self.label, self.number, self.line, self.node = (
            by_id(context.log.column("stacks", name))
            for name in ("parent", "label", "number", "line", "node")
        )
        self.tree = Tree(parent)
        self._category = by_id(context.log.column("labels", "category"))[self.label]
        self._user_frame = self.tree.nearest(self.line > 0)
        self.user_line = self.line[self._user_frame]  # the innermost
        self.python_frame = self.tree.nearest(~self._is("thread", "range"))  # the innermost
        setup = self._below_user_line(self._is("import", "compile"))
        self.importing, self.compiling = self._is("import")[setup], self._is("compile")[setup]

    def _is(self, *categories: Category) -> Mask:
        found: Mask = np.array([name in categories for name in CATEGORIES])[self._category]
        return found

    def _below_user_line(self, marked: Mask) -> Column:
        """The innermost marked frame, if no line of the user's lies deeper."""
        found = self.tree.nearest(marked)
        return np.where(found > self._user_frame, found, 0)

    def inside(self, labels: Mask) -> Mask:
        """Whether its innermost user line has called a function with one of these labels."""
        return self._below_user_line(labels[self.label]) > 0

    def stream(self, calls: Collection[int]) -> Stacks:
        """`calls` are the ids of the nodes that have a row."""
        context, parent, node = self._context, self.tree.parent[1:], self.node[1:]
        # A root has no label, and goes by its thread.
        keys, function = np.unique(np.where(parent > 0, self.label[1:], -node), return_inverse=True)

        def described(key: int) -> tuple[Category, str, str, int]:
            if key <= 0:
                return "thread", context.thread_name(-key), "", 0
            label = context.labels[key - 1]
            return CATEGORIES[label.category], label.name, label.file, label.line

        return Stacks(
            process=context.process,
            parent=parent - 1,
            function=function.astype(np.int64),
            line=self.number[1:],
            call=np.where(np.isin(node, list(calls)), node, ABSENT),
            functions=tuple(map(described, keys.tolist())),
        )
