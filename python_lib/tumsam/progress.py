"""How long jobs say where they are."""

from typing import Protocol


class Progress(Protocol):
    def __call__(self, stage: str, done: int = 0, total: int = 0) -> None:
        """Report that `done` of `total` steps of `stage` are finished; `total` is 0 where steps are not counted."""


def silent(stage: str, done: int = 0, total: int = 0) -> None:
    """The progress of a caller that does not watch."""
