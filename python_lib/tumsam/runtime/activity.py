"""Work of several steps, written as a generator that yields each job that it waits for.

A panel advances it from a timer, so that the window stays alive and MRML is touched on the main thread only. A script
passes it to `finish`. Either way a failed job raises inside the generator, and cancelling runs its clean-up.
"""

import time
from collections.abc import Generator
from typing import Generic, TypeAlias, TypeVar

from tumsam.errors import TumSamError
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
            failed = self.job and self.job.status
            self.job = self._steps.throw(TumSamError(self.job.error)) if self.job and failed else next(self._steps)
        except StopIteration as stop:
            self.result = stop.value
            return True
        return False

    def cancel(self) -> None:
        if self.job:
            self.job.cancel()
        self._steps.close()


class Desk:
    """What a panel is busy with, if anything, and how the last piece of work ended."""

    def __init__(self) -> None:
        self.notice = ""
        self.failed = False
        self._activity: Activity[str] | None = None
        self._advancing = False

    @property
    def busy(self) -> bool:
        return self._activity is not None

    @property
    def progress(self) -> tuple[str, int, int]:
        job = self._activity.job if self._activity else None
        return (job.stage, job.done, job.total) if job else ("", 0, 0)

    def begin(self, steps: Steps[str]) -> None:
        """The steps' result becomes the notice. Ignored while busy."""
        if not self.busy:
            self.say("")
            self._activity = Activity(steps)
            self.tick()

    def tick(self) -> None:
        # While a step asks a question, timers go on firing.
        if self._activity is None or self._advancing:
            return
        activity, self._advancing = self._activity, True
        finished = True
        try:
            if finished := activity.advance():
                self.say(activity.result)
        except (TumSamError, OSError) as error:
            self.say(str(error), failed=True)
        except Exception as error:
            self.say(f"Unexpected {type(error).__name__}: {error}. The Python console has the details.", failed=True)
            raise
        finally:
            self._advancing = False
            if finished:
                self._activity = None

    def cancel(self, notice: str = "Cancelled.") -> None:
        if self._activity and not self._advancing:
            self._activity.cancel()
            self._activity = None
            self.say(notice)

    def say(self, notice: str, failed: bool = False) -> None:
        self.notice, self.failed = notice, failed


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
