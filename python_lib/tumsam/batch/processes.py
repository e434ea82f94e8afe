"""Workers on this machine.

A pool of the standard library breaks as a whole when one of its processes dies. So each worker is a pool of its own,
and its death costs one case one try.
"""

import multiprocessing
import os
import pickle
import signal
import threading
from collections import deque
from collections.abc import Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from contextlib import ExitStack, suppress
from typing import Any

from tumsam.batch.results import BatchFolder
from tumsam.batch.tasks import BatchJob, Outcome, Task, Work
from tumsam.batch.worker import WORKER_DIED, run_task
from tumsam.errors import TumSamError, setting
from tumsam.progress import silent

_work: Work  # in a worker: the job, with its models loaded


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def run_in_processes(
    job: BatchJob, tasks: Sequence[Task], batch: BatchFolder, count: int
) -> Generator[Outcome, None, None]:
    context = multiprocessing.get_context("spawn")  # forking is unsafe once CUDA or ITK has started threads
    lifeline, held = context.Pipe(duplex=False)
    waiting, tried, failed_starts = deque(tasks), set(), 0
    running: dict[Future, tuple[ProcessPoolExecutor, Task | None]] = {}
    with lifeline, held, ExitStack() as workers:
        try:
            while waiting or any(task for _, task in running.values()):
                while waiting and len(running) < count:
                    worker = ProcessPoolExecutor(1, context, _prepare, (lifeline, max(1, usable_cores() // count)))
                    running[workers.enter_context(worker).submit(_start, pickle.dumps(job))] = worker, None
                for future in wait(running, 0.5, FIRST_COMPLETED).done:  # Windows sees Ctrl-C only between waits
                    worker, task = running.pop(future)
                    if not isinstance(future.exception(), BrokenProcessPool):
                        outcome = future.result()
                        with suppress(IndexError, BrokenProcessPool):  # no task is left, or it has died since
                            running[worker.submit(_run, waiting[0], batch)] = worker, waiting[0]
                            waiting.popleft()
                        yield from [outcome] if task else []
                    elif task and task.case in tried:
                        yield Outcome(task.case, problem=WORKER_DIED)
                    elif task:
                        tried.add(task.case)
                        waiting.append(task)
                    elif (failed_starts := failed_starts + 1) > count:
                        raise TumSamError(
                            "The worker processes die as they start.", f"Run again with {setting('workers', '1')}."
                        )
        finally:
            if running:  # otherwise they leave by themselves, and their libraries tidy up
                held.close()


def _prepare(lifeline: Any, threads: int) -> None:
    def end_with_run() -> None:
        """A worker that outlived its run would keep its memory, and write into the next run's folder."""
        with suppress(OSError):
            lifeline.poll(None)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    threading.Thread(target=end_with_run, daemon=True).start()
    for variable in ("OMP_NUM_THREADS", "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS"):
        os.environ.setdefault(variable, str(threads))


def _start(pickled_job: bytes) -> None:
    """Load the job. It arrives pickled, so that its libraries are imported after their threads have been limited."""
    global _work
    _work = pickle.loads(pickled_job).start()


def _run(task: Task, batch: BatchFolder) -> Outcome:
    return run_task(_work, task, batch, silent)
