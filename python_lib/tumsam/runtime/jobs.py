"""Work in a child process that reports as JSON lines: a command on its own, or a job in a worker that stays warm."""

import json
from collections import deque
from collections.abc import Sequence
from typing import Any

from tumsam.engine import EngineJob
from tumsam.engine.request import request_for
from tumsam.errors import TumSamError
from tumsam.notes import Note
from tumsam.runtime.child import Child, Python

_LAST_LINES = 12
_LAUNCHERS_CRASH_LINE = "exit abnormally - Report the problem"  # all that PythonSlicer says of a killed Python
_KILLED = (-9, 137)


class Job:
    """One running command. Call `poll` until `status`, its exit status, is no longer None.

    The jobs of a warm worker share a `queue`, and what the worker prints belongs to the first that has not finished.
    """

    def __init__(self, child: Child, queue: "deque[Job] | None" = None) -> None:
        self.stage, self.done, self.total = "Starting", 0, 0
        self.messages: list[str] = []
        self.notes: list[Note] = []
        self.status: int | None = None
        self.failure: TumSamError | None = None
        self._child, self._warm, self._queue = child, queue is not None, deque() if queue is None else queue
        self._queue.append(self)
        self._last_lines: deque[str] = deque(maxlen=_LAST_LINES)

    @property
    def error(self) -> str:
        """The command's own message or, if it died without one, its last words."""
        return str(self.failure or "")

    def poll(self) -> None:
        if self.status is None:
            self._read()
        if self.status and not self.failure:
            self.failure = TumSamError(self._last_words(), code="crashed")

    def _read(self) -> None:
        status = self._child.status  # before reading, so that no last line is missed
        for line in self._child.new_lines():
            while len(self._queue) > 1 and self._queue[0].status is not None:
                self._queue.popleft()
            self._queue[0]._take(line)
        if status is not None:
            self._child.end()
            if self.status is None:
                self.status = status or int(self._warm)  # a worker that leaves has not done its job

    def cancel(self) -> None:
        if self.status is None:
            self._child.end(politely=not self._warm)
            self.status, self.failure = 1, TumSamError("Cancelled.", code="cancelled")

    def _last_words(self) -> str:
        last_words = [line for line in self._last_lines if _LAUNCHERS_CRASH_LINE not in line]
        killed = self.status in _KILLED or len(last_words) < len(self._last_lines) or not last_words
        guess = " Most often the computer has run out of memory." if killed else ""
        return "\n".join([f"The background process stopped with status {self.status}.{guess}", *last_words])

    def _take(self, line: str) -> None:
        match _event_in(line):
            case {"event": "progress", "stage": stage, "done": done, "total": total}:
                self.stage, self.done, self.total = stage, done, total
            case {"event": "message", "plain": message}:
                self.messages.append(message)
            case {"event": "result", "message": message, "notes": notes}:
                self.messages.append(message)
                self.notes = list(map(Note.from_stored, notes))
            case {"event": "error", "code": code, "cause": cause, "remedy": remedy}:
                self.failure = TumSamError(cause, remedy, code)
            case {"event": "finished", "status": status}:
                self.status = status
            case None:
                self._last_lines.append(line)


class Worker:
    """Runs one job after another in `tumsam serve`, which keeps its models loaded. Starts again whenever it has to."""

    def __init__(self) -> None:
        self._child: Child | None = None
        self._python: Python | None = None
        self._queue: deque[Job] = deque()

    def submit(self, python: Python, job: EngineJob[Any]) -> Job:
        if self._child is None or self._child.status is not None or python != self._python:
            self.stop()
            self._child, self._python, self._queue = Child(python, ["serve"]), python, deque()
        self._child.send(request_for(job))
        return Job(self._child, self._queue)

    def stop(self) -> None:
        if self._child:
            self._child.end()
        self._child = None


def run_once(python: Python, arguments: Sequence[object]) -> Job:
    return Job(Child(python, [*map(str, arguments), "--progress", "json"]))


def _event_in(line: str) -> Any:
    # Another library's unfinished line, such as a progress bar, may come before it.
    start = line.find('{"event"')
    try:
        return json.loads(line[start:]) if start >= 0 else None
    except ValueError:
        return None
