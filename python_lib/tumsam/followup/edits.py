"""Change a follow-up's table of visits. Each edit gives the job that brings the result up to date.

Run that job inside the `with` block. If the block fails, the table is put back as it was.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import date
from pathlib import Path

from tumsam.cohorts.visits import Visit, change_visit, put_visit
from tumsam.errors import TumSamError
from tumsam.files.output import fresh_file
from tumsam.followup.record import course_in
from tumsam.followup.run import FollowJob, job_of

_FIELDS = {
    "mask",
    "segments",
    "reviewed",
    "treated",
    "immunotherapy",
    "resected",
    "baseline",
    "steroids",
    "clinical_status",
}


def added_visit(output: Path, visit: Visit, table: Path | None = None) -> AbstractContextManager[FollowJob]:
    """Add a visit, or give the visit of that scan and date new contours. `table` starts a new follow-up."""
    job = job_of(output, table, edited=visit.patient)
    return _edited(job, lambda: put_visit(job.table, visit))


def changed_visit(output: Path, patient: str, visit: str, **changes: object) -> AbstractContextManager[FollowJob]:
    """Set fields of a `Visit`, such as `steroids` or `mask`, for the visit of this name."""
    if unknown := changes.keys() - _FIELDS:
        raise TypeError(f"A visit's {min(unknown)} cannot be changed.")
    job, row = job_of(output, edited=patient), _row_of(output, patient, visit)
    return _edited(job, lambda: change_visit(job.table, row, changes))


def removed_visit(output: Path, patient: str, visit: str) -> AbstractContextManager[FollowJob]:
    """Take a visit out of the table. Its files and the decisions on it are kept, in case it is added again."""
    job, row = job_of(output, edited=patient), _row_of(output, patient, visit)
    if len(course_in(output, patient).visits) == 1:
        raise TumSamError(f"This is the only visit of {patient}.", "Add the right one first.")
    return _edited(job, lambda: change_visit(job.table, row, None))


def _row_of(output: Path, patient: str, name: str) -> Visit:
    visit = course_in(output, patient).visit(name)
    return Visit(patient=patient, date=date.fromisoformat(visit.date), scan=Path(visit.scan), series=visit.series)


@contextmanager
def _edited(job: FollowJob, edit: Callable[[], None]) -> Iterator[FollowJob]:
    before = job.table.read_bytes() if job.table.exists() else None
    edit()
    try:
        yield job
    except BaseException:
        if before is None:
            job.table.unlink()
        else:
            with fresh_file(job.table, overwrite=True) as restored:
                restored.write_bytes(before)
        raise
