"""All that a probe sees of its recording."""

from __future__ import annotations

from proflens.recorder.metadata import MetadataWriter

TYPE_CHECKING = False
if TYPE_CHECKING:
    from proflens.recorder._native import Session
    from proflens.recorder.request import Request


class Context(MetadataWriter):
    session: Session

    def __init__(self, session: Session, request: Request, role: str, forked: bool) -> None:
        super().__init__(session)
        self.request, self.role, self.forked = request, role, forked
