"""Work of several steps, written as a generator that yields each job that it waits for.

A panel advances it from a timer, so that the window stays alive and MRML is touched on the main thread only. A script
passes it to `finish`. Either way a failed job raises inside the generator, and cancelling runs its clean-up.
"""

import time
from collections.abc import Generator
from typing import Generic, TypeAlias, TypeVar

from tumsam.progress import Progress, silent
from tumsam.runtime.jobs import Job

Result = TypeVar("Result")
Steps: TypeAlias = Generator[Job, None, Result]
_POLL_S = 0.02


class Activity(Generic[Result]):
    result: Result

    def __init__(self, steps: Steps[Result]) -> None:
        self.job: Job | None = None
        self._steps = steps

    def advance(self) -> bool:
        """Go on as far as possible without waiting. True once `result` is there."""
        if self.job:
            self.job.poll()
            if self.job.status is None:
                return False
        try:
            failure = self.job.failure if self.job and self.job.status else None
            self.job = self._steps.throw(failure) if failure else next(self._steps)
        except StopIteration as stop:
            self.result = stop.value
            return True
        return False

    def cancel(self) -> None:
        if self.job:
            self.job.cancel()
        self._steps.close()


def finish(steps: Steps[Result], progress: Progress = silent) -> Result:
    """Wait for the steps' result."""
    activity, reported = Activity(steps), None
    try:
        while not activity.advance():
            if activity.job and reported != (now := (activity.job.stage, activity.job.done, activity.job.total)):
                progress(*now)
                reported = now
            time.sleep(_POLL_S)
        return activity.result
    finally:
        activity.cancel()
