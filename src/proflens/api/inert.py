"""Stand-ins for where the extension does not load: annotations do nothing, and recording is an error."""

from __future__ import annotations

from proflens.recorder import extension

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import TypeVar

    T = TypeVar("T")


class Range:
    def __init__(
        self,
        name: str | None = None,
        methods: object = None,
        append_method_name: bool | None = None,
        recursive: bool = False,
        *,
        metrics: object = (),
    ) -> None:
        self.name = name

    def start(self) -> None:
        pass

    def stop(self) -> None:
        pass

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        pass

    def __call__(self, obj: T) -> T:
        return obj


def mark(name: str) -> None:
    pass


def record(*arguments: object, **options: object) -> None:
    extension.require()


profile_model = record
