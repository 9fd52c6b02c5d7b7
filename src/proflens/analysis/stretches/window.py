"""A stretch on the clock of one process."""

from typing import NamedTuple

import numpy as np

from proflens.model.nesting import Mask
from proflens.model.streams import Column


class Window(NamedTuple):
    start_ns: int
    end_ns: int

    @property
    def length_ns(self) -> int:
        return self.end_ns - self.start_ns

    def touches(self, start_ns: Column, end_ns: Column) -> Mask:
        return (start_ns < self.end_ns) & (np.maximum(end_ns, start_ns + 1) > self.start_ns)

    def takes(self, start_ns: Column, end_ns: Column) -> Mask:
        """The buckets that lie mostly inside it, or else the one that it lies in. None can be divided."""
        middle = (start_ns + end_ns) // 2
        inside: Mask = (self.start_ns <= middle) & (middle < self.end_ns)
        own_middle = (self.start_ns + self.end_ns) // 2
        return inside if inside.any() else (start_ns <= own_middle) & (own_middle < end_ns)

    def shifted(self, time_ns: Column) -> Column:
        return np.clip(time_ns - self.start_ns, 0, self.length_ns)
