"""A job that copies text, and logs its starts and runs. The text can tell it to fail, die or wait."""

import os
import signal
import time
from dataclasses import dataclass, field
from pathlib import Path

from tumsam.batch import Task
from tumsam.errors import TumSamError


@dataclass(frozen=True)
class CopyJob:
    log: Path = field(compare=False)
    ending: str = ""
    model: Path | None = None

    def start(self):
        if self.model and not self.model.exists():
            raise TumSamError("The model is missing.")
        self._note("start")
        return self._copy

    def noted(self):
        return [name for name, _ in self.notes()]

    def notes(self):
        """What started or ran, with the process that did it."""
        return sorted(tuple(path.name.split("+")[:2]) for path in self.log.glob("*+*"))

    def _note(self, what):
        self.log.mkdir(exist_ok=True)
        (self.log / f"{what.replace('/', '')}+{os.getpid()}+{time.time_ns()}").touch()

    def _copy(self, task, folder, progress):
        self._note(task.case)
        text = task.inputs["text"].read_text()
        (folder / "copy.txt").write_text(text + self.ending)
        if text == "bad":
            raise TumSamError("This case is bad.")
        if text == "bug":
            raise KeyError("surprise")
        if text == "full":
            raise OSError(28, "No space left on device")
        if text == "die" or (text == "die once" and self.noted().count(task.case) == 1):
            os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))
        while text == "wait" and not (self.log / "go").exists():
            time.sleep(0.02)
        return {"length": len(text), "pair": (1, float("inf"))}


def text_tasks(folder, **texts):
    for case, text in texts.items():
        (folder / f"{case}.txt").write_text(text)
    return [Task(case, {"text": folder / f"{case}.txt"}) for case in texts]
