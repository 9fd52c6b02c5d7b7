"""Which of the surveyed frames and containers is behind each holder of the resident peak."""

import re
from collections.abc import Sequence

from proflens.model.evidence import Holding

_LEAST, _MOST = 0.4, 1.5  # of a holder's bytes; an allocator keeps scratch too, and a container is estimated


def is_frame(holding: Holding) -> bool:
    return "." in holding.type


def matched(holdings: Sequence[Holding], holders: Sequence[tuple[str, int, str]]) -> list[Holding | None]:
    """Each holder is a kind, its bytes, and its line's text.

    Nothing ties such memory to an object, so the size must fit, and either the line mentions the variable or
    no other pairing would do.
    """

    def fits(holding: Holding, kind: str, size: int) -> bool:
        kinds = ("untracked",) if holding.type.startswith("polars") else ("objects", "untracked", "shared")
        is_unlisted = holding.type.startswith("polars") or not is_frame(holding)
        return is_unlisted and kind in kinds and _LEAST * size <= holding.bytes <= _MOST * size

    options = [[holding for holding in holdings if fits(holding, kind, size)] for kind, size, _ in holders]
    found: list[Holding | None] = []
    for (*_, text), fitting in zip(holders, options, strict=True):
        # What a line assigns or adds to comes before what it reads.
        target = re.split(r"=|\(", text)[0]
        words = set(re.findall(r"\w+", target))
        mentioned = [holding for holding in fitting if re.findall(r"\w+", holding.name)[-1] in words]
        is_sole = len(fitting) == 1 and sum(fitting[0] in others for others in options) == 1
        found.append(mentioned[0] if len(mentioned) == 1 else fitting[0] if is_sole else None)
    return found
