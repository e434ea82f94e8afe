"""Running one task, in whichever process."""

import gc
import os

from tumsam.batch.fingerprint import fingerprint
from tumsam.batch.results import BatchFolder, Record
from tumsam.batch.tasks import Outcome, Task, Work
from tumsam.errors import TumSamError, explained, is_disk_full
from tumsam.files.output import fresh_folder
from tumsam.progress import Progress

WORKER_DIED = "Its worker died on each try, which usually means too little memory. Run again with fewer workers."


def run_task(work: Work, task: Task, batch: BatchFolder, progress: Progress) -> Outcome:
    """Run one task. A bad case gives an outcome with a problem; only what would fail every case is raised."""
    target, marker = batch.of(task.case), batch.attempt_marker(task.case)
    try:
        # Taken before the work, so that an input replaced meanwhile is noticed on the next run.
        inputs = fingerprint(task)
        record = Record.read(target)  # left by a worker that died before it could answer
        if not record or (record.settings, record.inputs) != (batch.settings, inputs):
            marker.touch()
            with fresh_folder(target) as folder:
                result = work(task, folder, progress)
                Record(batch.settings, inputs, sorted(path.name for path in folder.iterdir()), result).write(folder)
            record = Record.read(target)  # so that a new result and a resumed one have the same types
        assert record
        batch.forget_outdated(target.name)
        return Outcome(task.case, record.result)
    except Exception as error:
        debugging = os.environ.get("TUMSAM_DEBUG") and not _is_known(error)
        if is_disk_full(error) or isinstance(error, ImportError) or debugging:
            raise
        return Outcome(task.case, problem=problem_of(error))
    finally:
        gc.collect(1)  # Python counts objects, not bytes, so it would let many cases' images pile up in cycles
        if os.path.isfile(marker):  # noqa: PTH113 (Path.is_file raises if the case's name is too long)
            marker.unlink(missing_ok=True)


def problem_of(error: Exception) -> str:
    return str(explained(error, "Run again with fewer workers."))


def _is_known(error: Exception) -> bool:
    return isinstance(error, TumSamError | OSError | MemoryError)
