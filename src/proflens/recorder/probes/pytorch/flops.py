"""Which modules have no FLOPs. native/profile/flop_formulas.cpp counts them, for every call."""

from __future__ import annotations

import functools
import re

_PRODUCT_LAYER = re.compile(
    r"^Linear$|^_?Conv(Nd|\dd)|RNN|LSTM|GRU|^MultiheadAttention|^TransformerEncoderLayer"
)


@functools.lru_cache(maxsize=1024)
def _is_product_layer(package: str, name: str) -> bool:
    return package.startswith("torch.") and bool(_PRODUCT_LAYER.search(name))


def must_multiply(kind: type) -> bool:
    """Whether it is, or derives from, one of torch's layers that exist to multiply matrices."""
    return any(_is_product_layer(base.__module__, base.__name__) for base in kind.__mro__)


def without_formula(parents: list[int], flops: list[int | None], multiplying: set[int]) -> set[int]:
    """The innermost of the `multiplying` nodes in and below which no product was seen."""
    explained = [own != 0 for own in flops]
    found = set()
    for node in reversed(range(1, len(parents))):  # callees come after their callers
        if node in multiplying and not explained[node]:
            found.add(node)
        explained[parents[node]] |= explained[node] or node in found
    return found
