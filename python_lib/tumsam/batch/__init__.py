"""Run a job on many cases, past bad ones, and resume it."""

from tumsam.batch.processes import usable_cores
from tumsam.batch.results import folder_name
from tumsam.batch.runner import BatchOptions, BatchResult, run_batch
from tumsam.batch.tasks import Task, Work
from tumsam.batch.worker import problem_of

__all__ = ["BatchOptions", "BatchResult", "Task", "Work", "folder_name", "problem_of", "run_batch", "usable_cores"]
