"""The names that `wrap` takes, and the families of native functions behind them."""

from __future__ import annotations

from proflens.base.errors import ProflensError
from proflens.base.options import names_in

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

# A family's number is its place in `Family`, in native/profile/native_calls.h.
NAMES = ("mpi", "openmp", "malloc", "nccl")
TORCH_COLLECTIVES, TORCH_WAITS = len(NAMES), len(NAMES) + 1


def parse(given: Iterable[object]) -> list[str]:
    chosen = set()
    for name, written in names_in(given, NAMES):
        if name is None:
            raise ProflensError(f"cannot wrap {written!r}; choose from {', '.join(NAMES)}")
        chosen.add(name)
    return [name for name in NAMES if name in chosen]


def as_set(names: Iterable[str], *, torch: bool = False) -> int:
    """A bit for each family."""
    families = [*map(NAMES.index, names), *((TORCH_COLLECTIVES, TORCH_WAITS) if torch else ())]
    return sum(1 << family for family in families)
