"""Add a returning patient's visits to their follow-up. A row that a person has added, changed or removed stays so."""

from contextlib import ExitStack
from dataclasses import replace
from datetime import date
from pathlib import Path

from tumsam.cohorts.visits import Visit, change_visit, dated, read_visits
from tumsam.contouring.review import LOG
from tumsam.engine import Engine
from tumsam.errors import TumSamError
from tumsam.files.spelling import folded
from tumsam.followup.decisions import DECISIONS
from tumsam.followup.edits import added_visit
from tumsam.followup.histories import histories_of
from tumsam.followup.record import Run, courses_in, memory_of, run_of
from tumsam.followup.run import FollowJob
from tumsam.node.drafting import lesions_of
from tumsam.node.filing import may_show
from tumsam.node.folder import NodeFolder
from tumsam.node.planning import CONFLICT, visits_of
from tumsam.node.settings import NodeSettings
from tumsam.node.state import Job


def follow(job: Job, folder: NodeFolder, settings: NodeSettings, engine: Engine) -> None:
    found = _follow_ups(job.patient, folder)
    if len(found) > 2:
        raise TumSamError("Several follow-ups record this patient's treatment.", "Add the visit by hand.", "several")
    output, run, patient = found[-1]
    visits = visits_of(job.patient, folder)
    scans = {folder.scans / each.name: date.fromisoformat(each.identity.date) for each in visits}
    scans = {scan: day for scan, day in scans.items() if scan.exists()}
    rows = list(map(dated, _rows(run, patient)))
    if len(found) > 1 and not all(may_show(row.scan, each) for row in rows for each in visits[-1:]):
        raise TumSamError(CONFLICT, code="patient_conflict")
    if not rows and len(scans) < 2:
        raise TumSamError("It is the patient's first visit.", code="first_visit")
    stale = [row for row in rows if row.scan.resolve() not in scans and _is_untouched(row, folder)]
    if any(_has_another_id(row.scan.name, job.patient, folder) for row in rows if row not in stale):
        cause = "The scan of a visit that a person has edited has since come under another patient's ID."
        raise TumSamError(cause, "Remove that visit from the follow-up.", "patient_conflict")
    days = {row.date for row in rows if row not in stale}
    added = {name for (name,) in folder.state.read("SELECT scan FROM followed WHERE output = ?", str(output))}
    with ExitStack() as edits:  # which put the table back if the job fails
        for scan, day in scans.items():
            if day not in days and scan.name not in added:
                visit = Visit(patient=patient, date=day, scan=scan, mask=lesions_of(scan.name, folder))
                edits.enter_context(added_visit(output, visit, run.table))
        for row in rows:
            if row in stale:
                change_visit(run.table, row, None)
            elif (
                row.mask
                and _has_own_mask(row, folder)
                and (mask := lesions_of(row.scan.name, folder)) != row.mask.resolve()
            ):
                change_visit(run.table, row, {"mask": mask})
        engine.run(replace(FollowJob.again(run, output, settings.device), edited=patient))
    for scan in scans:
        folder.state.write("REPLACE INTO followed VALUES (?, ?)", scan.name, str(output))
    for row in stale:
        folder.state.write("DELETE FROM followed WHERE scan = ?", row.scan.name)


def follow_reviews(folder: NodeFolder, since: float) -> None:
    """Queue each follow-up again that was begun before one of its drafts was reviewed."""
    tried = "kind = 'follow' AND state IN ('done', 'failed') AND NOT planned"
    whose = "patient IN (SELECT patient FROM received WHERE name = ?)"
    for review in (*folder.reviews.glob("[!.]*"), *(log.parent for log in folder.results.glob(f"[!.]*/{LOG}"))):
        if (saved_at := review.stat().st_mtime) > since:
            for job in folder.state.jobs(f"{tried} AND at < ? AND {whose}", saved_at, review.name):
                folder.state.put(job.ended("waiting"))


def followed_scans(patient_key: str, folder: NodeFolder) -> set[str]:
    """Name the scans of each follow-up that a person has worked on, which cannot be opened without them."""
    names = set()
    for output, run, patient in _follow_ups(patient_key, folder):
        rows, has_decisions = _rows(run, patient), (memory_of(output, patient) / DECISIONS).exists()
        if has_decisions or not all(_is_untouched(row, folder) for row in rows):
            names |= {row.scan.name for row in rows}
    return names


def _follow_ups(patient_key: str, folder: NodeFolder) -> list[tuple[Path, Run, str]]:
    """Give the node's own follow-up, then any that record a treatment, each with its name for the patient."""
    patient_id = folder.state.received("patient = ?", patient_key)[0].identity.patient
    own = folder.follow_up / patient_key / "result"  # its name for the patient is the key too, since that names files
    found = [(own, run_of(own) if courses_in(own) else Run(own.with_name("VISITS.csv"), []), patient_key)]
    for output, course in histories_of(patient_id, ""):
        if course and course.treatments and output != own:
            found.append((output, run_of(output), course.patient))
    return found


def _rows(run: Run, patient: str) -> list[Visit]:
    patients = read_visits(run.table) if run.table.exists() else {}
    return [row for name, rows in patients.items() if folded(name) == folded(patient) for row in rows]


def _has_another_id(scan: str, patient_key: str, folder: NodeFolder) -> bool:
    versions = folder.state.received("series IN (SELECT series FROM received WHERE name = ?)", scan)
    return bool(versions) and versions[-1].patient != patient_key


def _has_own_mask(row: Visit, folder: NodeFolder) -> bool:
    return bool(row.mask and row.mask.resolve().parent.parent in (folder.results, folder.reviews, folder.replaced))


def _is_untouched(row: Visit, folder: NodeFolder) -> bool:
    plain = Visit(patient=row.patient, date=row.date, scan=row.scan, mask=row.mask, treated=False, notes=row.notes)
    return row == plain and _has_own_mask(row, folder)
