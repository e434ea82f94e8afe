"""How long jobs say where they are."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol


class Progress(Protocol):
    def __call__(self, stage: str, done: int = 0, total: int = 0) -> None:
        """Report that `done` of `total` steps of `stage` are finished; `total` is 0 where steps are not counted."""


def silent(stage: str, done: int = 0, total: int = 0) -> None:
    """The progress of a caller that does not watch."""


@contextmanager
def timed(seconds: dict[str, float], key: str, stage: str, progress: Progress) -> Iterator[None]:
    """Announce a stage, and record how long it took."""
    progress(stage)
    start = time.perf_counter()
    yield
    seconds[key] = round(time.perf_counter() - start, 3)
