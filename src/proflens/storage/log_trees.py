"""Sums and searches over a whole tree at once, such as a log's stacks or nodes."""

import numpy as np

from proflens.model.nesting import Mask, sums
from proflens.model.streams import Column


def by_id(column: Column) -> Column:
    """A table's column, with a 0 in front: ids count from 1, and 0 is none."""
    return np.concatenate(([0], column))


class Tree:
    """Every array here is indexed by id. The work is a few passes, however deep the tree."""

    def __init__(self, parent: Column) -> None:
        self.parent, self.ids = parent, np.arange(len(parent))
        if ((parent < 0) | (parent >= self.ids))[1:].any():
            raise ValueError("a child comes before its parent")
        self._jumps = []  # to the ancestor 1, 2, 4, ... levels up
        while parent.any():
            self._jumps.append(parent)
            parent = parent[parent]

    def nearest(self, marked: Mask) -> Column:
        """The innermost marked id on the path to each, itself included. The deeper of two is the larger."""
        found = np.where(marked, self.ids, self.parent)
        for _ in self._jumps:
            found = found[found]
        return found

    def subtree_sums(self, values: Column) -> Column:
        total = values.copy()
        for jump in self._jumps:
            total += sums(jump, total, len(total))
        total[0] = 0
        return total

    def outermost(self, keys: Column) -> Column:
        """The ids that have a key, and no ancestor with the same one."""
        first, size = self._preorder()
        keyed = np.flatnonzero(keys)
        # Each key gets a stretch of its own, in which an ancestor's interval covers its descendants.
        starts = keys[keyed] * len(keys) + first[keyed]
        order = np.argsort(starts)
        starts, keyed = starts[order], keyed[order]
        covered = np.maximum.accumulate(by_id(starts + size[keyed]))[:-1]
        return keyed[starts >= covered]

    def _preorder(self) -> tuple[Column, Column]:
        """The position of each in a walk by depth, and the size of its subtree."""
        size = self.subtree_sums(np.ones_like(self.ids))
        order = np.argsort(self.parent, kind="stable")
        before = np.cumsum(size[order]) - size[order]
        eldest = np.searchsorted(self.parent[order], self.parent[order])
        position = np.empty_like(size)
        position[order] = before - before[eldest] + (self.parent[order] > 0)
        for jump in self._jumps:
            position += position[jump]
        return position, size
