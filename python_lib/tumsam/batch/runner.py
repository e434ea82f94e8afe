"""Run a job on many cases, past bad ones, and from where an earlier run stopped."""

import os
from collections import Counter
from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tumsam.batch.fingerprint import fingerprint
from tumsam.batch.processes import run_in_processes
from tumsam.batch.results import TABLE, BatchFolder, folder_name
from tumsam.batch.tasks import BatchJob, Outcome, Task
from tumsam.batch.worker import run_task
from tumsam.errors import TumSamError
from tumsam.files.output import fresh_file, write_csv
from tumsam.files.spelling import case_key
from tumsam.notes import Note, distinct
from tumsam.progress import Progress, silent

_STAGE = "Cases"


@dataclass(frozen=True)
class BatchOptions:
    """Where a batch runs. With several workers, a script must guard its call with `if __name__ == "__main__":`."""

    workers: int = 1
    scheduler: str | None = None  # a Dask scheduler's address; its workers are used instead
    overwrite: bool = False  # redo results that are out of date; those that still hold are always kept


@dataclass(frozen=True)
class BatchResult:
    """What a batch gave. Every case is in `results` or in `problems`, in the order of the tasks."""

    folder: Path
    results: dict[str, Any]
    problems: dict[str, str]
    resumed: int  # how many of the results an earlier run made
    notes: tuple[Note, ...] = ()  # those of the tasks

    def lines(self, case: str) -> list[str]:
        """Give a result that is text: its first line sums the case up, and any others are notes for the user."""
        result = self.results.get(case)
        return result.splitlines() if isinstance(result, str) else []

    def problem_lines(self) -> list[str]:
        return [f"{case}: {problem}" for case, problem in self.problems.items()]


def run_batch(
    job: BatchJob,
    tasks: Sequence[Task],
    folder: Path,
    options: BatchOptions | None = None,
    progress: Progress = silent,
    *,
    keep_earlier: bool = False,
) -> BatchResult:
    """Run a job on each task, into `folder`/<case>, and list all in batch.csv.

    A case that fails or is cancelled has no subfolder, unless `keep_earlier` leaves it the result that it had.
    """
    options = options or BatchOptions()
    names = Counter(case_key(folder_name(task.case)) for task in tasks)
    if repeated := next((name for name, count in names.items() if count > 1), None):
        raise TumSamError(f"Two cases are named {repeated}. Give each case its own name.")
    tasks = [replace(task, inputs={role: path.absolute() for role, path in task.inputs.items()}) for task in tasks]
    batch = BatchFolder(folder.resolve(), fingerprint(job))
    with batch.opened(), ExitStack() as afterwards:
        if keep_earlier:
            afterwards.callback(batch.restore_outdated, tasks)
        results = batch.finished(tasks, options.overwrite, progress)
        resumed = len(results)
        problems = {task.case: task.problem for task in tasks if task.problem}
        waiting = [task for task in tasks if task.case not in results and task.case not in problems]
        # A case that took the last run down with it must not keep the others from their turn.
        waiting.sort(key=lambda task: _last_attempt(batch, task))
        (batch.path / TABLE).unlink(missing_ok=True)

        def report(stage: str = "", done: int = 0, total: int = 0) -> None:
            """Report progress by cases. A step within a case changes only the name of the stage."""
            progress(f"{_STAGE} ({stage})" if stage else _STAGE, len(results) + len(problems), len(tasks))

        report()
        with closing(_outcomes(job, waiting, batch, options, progress, report)) as outcomes:
            for outcome in outcomes:
                if outcome.problem:
                    problems[outcome.case] = outcome.problem
                else:
                    results[outcome.case] = outcome.result
                report()
        finished = BatchResult(
            folder,
            {task.case: results[task.case] for task in tasks if task.case in results},
            {task.case: problems[task.case] for task in tasks if task.case in problems},
            resumed,
            distinct(note for task in tasks for note in task.notes),
        )
        _write_table(batch, tasks, finished)
    return finished


def _outcomes(
    job: BatchJob,
    tasks: list[Task],
    batch: BatchFolder,
    options: BatchOptions,
    progress: Progress,
    within_case: Progress,
) -> Generator[Outcome, None, None]:
    if not tasks:
        return
    if options.scheduler:
        from tumsam.batch.cluster import run_on_cluster

        yield from run_on_cluster(job, tasks, batch, options.scheduler, progress)
    elif min(options.workers, len(tasks)) > 1:
        yield from run_in_processes(job, tasks, batch, min(options.workers, len(tasks)))
    else:
        work = job.start()
        for task in tasks:
            yield run_task(work, task, batch, within_case)


def _last_attempt(batch: BatchFolder, task: Task) -> float:
    marker = batch.attempt_marker(task.case)
    return marker.stat().st_mtime if os.path.isfile(marker) else 0  # noqa: PTH113 (the name may be too long)


def _write_table(batch: BatchFolder, tasks: Sequence[Task], finished: BatchResult) -> None:
    inputs = dict.fromkeys(role for task in tasks for role in task.inputs)
    rows = []
    for task in tasks:
        problem, (result, *notes) = finished.problems.get(task.case), finished.lines(task.case) or [""]
        row = {"case": task.case, "status": "failed" if problem else "done", "problem": problem}
        rows.append(
            row
            | {"result": result, "notes": " ".join([*notes, *map(str, task.notes)])}
            | {role: task.inputs.get(role) for role in inputs}
        )
    with fresh_file(batch.path / TABLE) as path:
        write_csv(path, list(dict.fromkeys(("case", "status", "problem", *inputs, "result", "notes"))), rows)
