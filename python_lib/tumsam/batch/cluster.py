"""Workers of a Dask cluster that shares this machine's files."""

import threading
import uuid
from collections.abc import Generator, Sequence
from contextlib import suppress

from distributed import Client, KilledWorker, as_completed

import tumsam
from tumsam.batch.results import BatchFolder
from tumsam.batch.tasks import BatchJob, Outcome, Task, Work
from tumsam.batch.worker import WORKER_DIED, run_task
from tumsam.errors import TumSamError
from tumsam.progress import Progress, silent

_CONNECT_S = 10
_FIRST_WORKER_S = 600

# In a worker: the loaded models of each run. They are not made for threads, so a process takes one case at a time.
_started: dict[str, Work] = {}
_one_at_a_time = threading.Lock()


def run_on_cluster(
    job: BatchJob, tasks: Sequence[Task], batch: BatchFolder, address: str, progress: Progress
) -> Generator[Outcome, None, None]:
    try:
        client = Client(address, timeout=_CONNECT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise TumSamError(
            f"Cannot reach a Dask scheduler at {address}. Give the address that `dask scheduler` printed."
        ) from error
    run = uuid.uuid4().hex
    with client:
        progress("Waiting for a Dask worker")
        try:
            client.wait_for_workers(1, timeout=_FIRST_WORKER_S)
        except TimeoutError as error:
            raise TumSamError(f"The scheduler has no workers. Start some with: dask worker {address}") from error
        # As one object, or Dask would look through the settings for tasks of its own.
        call = _Call(job, batch, run, tumsam.__version__)
        try:
            blamed = yield from _together(client, call, tasks)
            # Dask also blames tasks that only waited at a worker that died. Run each alone, to find the cause.
            for task in blamed:
                if (yield from _together(client, call, [task])):
                    yield Outcome(task.case, problem=WORKER_DIED)
        finally:
            with suppress(OSError):
                client.run(_unload, run, on_error="ignore")


class _Call:
    def __init__(self, job: BatchJob, batch: BatchFolder, run: str, version: str) -> None:
        self.job, self.batch, self.run, self.version = job, batch, run, version

    def __call__(self, task: Task) -> Outcome:
        if self.version != tumsam.__version__:
            raise TumSamError(f"A Dask worker has TumSam {tumsam.__version__}. Install {self.version} on every worker.")
        if not self.batch.is_open():
            raise TumSamError(f"A Dask worker cannot see {self.batch.path}. Use paths that all workers share.")
        return _run(self, task)


def _together(client: Client, call: _Call, tasks: Sequence[Task]) -> Generator[Outcome, None, list[Task]]:
    """Yield the outcomes as they come, and return the tasks that the scheduler gave up on."""
    task_of = {f"tumsam-{uuid.uuid4().hex}": task for task in tasks}
    blamed = []
    for future in as_completed(client.map(call, tasks, key=list(task_of)), loop=client.loop):
        try:
            yield future.result()
        except KilledWorker:
            blamed.append(task_of[future.key])
        future.release()
    return blamed


def _run(call: _Call, task: Task) -> Outcome:
    with _one_at_a_time:
        if call.run not in _started:
            _started.clear()  # a run that was killed could not unload its own
            _started[call.run] = call.job.start()
        return run_task(_started[call.run], task, call.batch, silent)


def _unload(run: str) -> None:
    _started.pop(run, None)
