"""Arguments and closing words of the commands that take many cases."""

import argparse
from collections.abc import Sequence
from typing import TYPE_CHECKING

from tumsam.cli.arguments import positive_integer
from tumsam.cli.console import Console
from tumsam.errors import TumSamError

if TYPE_CHECKING:
    from tumsam.batch import BatchOptions, BatchResult

INCOMPLETE = 3  # the exit status when results were written, but not for every case
_LINES_SHOWN = 10


def add_batch_arguments(parser: argparse.ArgumentParser, default_workers: str = "1") -> None:
    """`default_workers` says, for the help text, what the command passes to `batch_options`."""
    where = parser.add_argument_group("many cases").add_mutually_exclusive_group()
    where.add_argument(
        "--workers", type=positive_integer, metavar="N", help=f"processes on this machine (default: {default_workers})"
    )
    where.add_argument("--scheduler", metavar="ADDRESS", help="run on the Dask cluster with this scheduler")


def batch_options(arguments: argparse.Namespace, default_workers: int = 1) -> "BatchOptions":
    from tumsam.batch import BatchOptions

    return BatchOptions(arguments.workers or default_workers, arguments.scheduler, arguments.overwrite)


def finish_batch(batch: "BatchResult", console: Console) -> int:
    """Say how the batch went, and give the exit status."""
    earlier = f", {batch.resumed} of them in an earlier run" if batch.resumed else ""
    total = len(batch.results) + len(batch.problems)
    console.say(f"{len(batch.results)} of {total} cases are done{earlier}. Their results are in {batch.folder}")
    where = f"They are listed in {batch.folder / 'batch.csv'}"
    if notes := [f"{case}: {' '.join(lines)}" for case in batch.results if (lines := batch.lines(case)[1:])]:
        console.say(_listed(f"{len(notes)} case(s) have notes. {where}", notes))
    for note in batch.notes:
        console.say(note.labelled())
    return report_problems(batch.problem_lines(), where, console)


def report_problems(problems: Sequence[str], where: str, console: Console) -> int:
    if not problems:
        return 0
    cause = _listed(f"Finished, but with {len(problems)} problem(s). {where}", problems)
    console.fail(TumSamError(cause, code="incomplete"))
    return INCOMPLETE


def _listed(heading: str, lines: Sequence[str]) -> str:
    if len(lines) > _LINES_SHOWN:
        lines = [*lines[:_LINES_SHOWN], "..."]
    return "\n  ".join([heading, *lines])
