"""What a batch is made of: one job, and one task for each case."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, TypeAlias

from tumsam.notes import Note
from tumsam.progress import Progress


@dataclass(frozen=True)
class Task:
    """One case and every file or folder that its result depends on. A task with a `problem` fails without running."""

    case: str
    inputs: Mapping[str, Path] = field(default_factory=dict)
    problem: str = ""
    notes: tuple[Note, ...] = field(default=(), compare=False)  # on the table that lists it


Work: TypeAlias = Callable[[Task, Path, Progress], Any]
"""Does one task: writes any files into the empty folder that it is given, and returns something that JSON can hold."""


class BatchJob(Protocol):
    """A frozen dataclass of settings, defined at the top of a module so that it can be sent to workers.

    A change to any field, or to the file or folder that a Path field names, makes earlier results out of date.
    Declare a field that cannot change the result with `field(compare=False)`.
    """

    def start(self) -> Work:
        """Load what all cases need. Called once in each worker; an error here stops the batch."""


@dataclass(frozen=True)
class Outcome:
    case: str
    result: Any = None
    problem: str = ""
