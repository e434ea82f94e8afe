"""The engine, which keeps the models loaded and runs jobs. Importing it costs nothing, so every command has one."""

import logging
import re
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Generic, NamedTuple, TypeVar

from tumsam.errors import explained
from tumsam.kept import Kept
from tumsam.progress import Progress, silent

if TYPE_CHECKING:
    from tumsam.anatomy import Placement
    from tumsam.networks.store import ModelStore
    from tumsam.notes import Note
    from tumsam.scan import Scan

Result = TypeVar("Result")
_WHOLE_FILES = (".nrrd", ".nii", ".nii.gz", ".mha")
_log = logging.getLogger(__name__)


class Outcome(NamedTuple):
    """What a caller in another process is told of a result. The rest is in the result's files."""

    message: str = ""
    notes: "Sequence[Note]" = ()
    problems: Sequence[str] = ()  # one for each case of a cohort that failed


class EngineJob(ABC, Generic[Result]):
    """A frozen dataclass that holds all the inputs and settings of one piece of work."""

    kind: ClassVar[str]  # its name in the log, and in a request to `tumsam serve`

    @abstractmethod
    def perform(self, engine: "Engine", progress: Progress) -> Result:
        """Do the work. Only `Engine.run` calls this."""

    def outcome(self, result: Result) -> Outcome:
        return Outcome()


class Engine:
    """Runs one job at a time, and keeps its models and its last scans for the next. Two engines share nothing."""

    def __init__(self) -> None:
        self._busy = threading.RLock()
        self._store: ModelStore | None = None
        self.kept = Kept()

    def __reduce__(self) -> tuple[object, ...]:
        return Engine, ()  # a batch's worker gets an empty one, and loads its own models

    def run(self, job: EngineJob[Result], progress: Progress = silent) -> Result:
        """Run a job, and log its stages and how it ended. Only codes are logged, since a message may name a patient."""
        with self._busy:
            stages = _StageLog(job.kind, progress)
            try:
                result = job.perform(self, stages)
            except BaseException as error:
                code = explained(error).code if isinstance(error, Exception) else "cancelled"
                stages.finish(f"outcome=failed code={code} error={type(error).__name__}")
                raise
            _, notes, problems = job.outcome(result)
            stages.finish(f"outcome=done problems={len(problems)} notes={','.join(note.code for note in notes)}")
            return result

    def models(self, device: str = "auto", full_precision: bool = False) -> "ModelStore":
        """Give the loaded models. This starts PyTorch, and asking for other hardware drops them."""
        from tumsam.networks.store import open_store

        store = open_store(device, full_precision)
        if not self._store or self._store.hardware != store.hardware:
            self._store = store
        return self._store

    def read(self, path: Path, series: str | None = None) -> "Scan":
        """Read a scan. One that is a whole file is kept until that changes, so that many clicks read it once."""
        from tumsam.scan import Scan

        if not path.is_file() or not path.name.lower().endswith(_WHOLE_FILES):
            return Scan.read(path, series)
        status = path.stat()
        version = path, path.resolve(), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        return self.kept("scan", version, lambda: Scan.read(path))

    def placement(self, scan: "Scan") -> "Placement | None":
        """Place a brain once for all the clicks on it, though each may bring its own copy of the scan."""
        image = scan.image
        key = scan.digest, image.GetOrigin(), image.GetSpacing(), image.GetDirection()  # the digest rounds these
        return self.kept("placement", key, lambda: scan.placement)


class _StageLog:
    """A job's progress, which also logs how long each stage took."""

    def __init__(self, job: str, progress: Progress) -> None:
        self._job, self._progress, self._stage = job, progress, ""
        self._job_began = self._stage_began = time.perf_counter()
        _log.info("job=%s started", job)

    def __call__(self, stage: str, done: int = 0, total: int = 0) -> None:
        self._begin(re.sub(r" ?\d[\d-]*", "", stage))  # without a visit's date
        self._progress(stage, done, total)

    def finish(self, outcome: str) -> None:
        self._begin("")
        _log.info("job=%s seconds=%.2f %s", self._job, time.perf_counter() - self._job_began, outcome)

    def _begin(self, stage: str) -> None:
        if stage != self._stage:
            if self._stage:
                seconds = time.perf_counter() - self._stage_began
                _log.info('job=%s seconds=%.2f stage="%s"', self._job, seconds, self._stage)
            self._stage, self._stage_began = stage, time.perf_counter()
