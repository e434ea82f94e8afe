"""Which jobs follow from all that has arrived of one patient. The order of arrival changes nothing."""

import time
from collections.abc import Iterator, Sequence
from datetime import date

from tumsam.files.staging import move
from tumsam.imaging.suitability import shows_contrast
from tumsam.node.folder import NodeFolder
from tumsam.node.state import Job, JobState, Received, key_of
from tumsam.treatment.doubts import MOST_DAYS_APART

CONFLICT = "This patient's ID has come with another name, birth date or issuer, so the scans were not put together."
_REPLACED = "Images that came later have replaced it. If it was sent, delete it at its destination."


def replan(patient: str, folder: NodeFolder) -> None:
    """Bring a patient's jobs into line with their series. Work that is no longer right is marked as replaced."""
    stored = {(job.kind, job.name): job for job in folder.state.jobs("patient = ? AND kind != 'send'", patient)}
    series, changed = _newest_versions(patient, folder), []
    # By the files too, since a kill may have come before the job was recorded as done.
    made = {key for key, job in stored.items() if job.state == "replaced" or _has_result(job, folder)}
    drafted = {job.name for job in stored.values() if job.kind == "draft" and job.state == "done"}
    withdrawn = {name for kind, name in made if kind == "draft"} - {each.name for each in series}
    for job in _plan(series, drafted, sorted(withdrawn)):
        if job.planned and (job.kind, job.name) in made:
            continue
        job, old = job._replace(patient=patient, at=time.time()), stored.pop((job.kind, job.name), None)
        if not old or ((old.state == "replaced" or old.planned or job.planned) and old._replace(at=job.at) != job):
            changed.append(job)
    for key, old in stored.items():
        if key not in made:
            folder.state.forget(*key)
        elif old.state != "replaced":
            changed.append(old.ended("replaced", "replaced", _REPLACED))
    folder.state.put(*changed)
    for old in folder.state.jobs("patient = ? AND kind = 'draft' AND state = 'replaced'", patient):
        if (result := folder.results / old.name).exists():
            move(result, folder.replaced / old.name)
    folder.state.write("DELETE FROM unplanned WHERE patient = ?", patient)


def visits_of(patient: str, folder: NodeFolder) -> list[Received]:
    """Give the contoured series that stands for each day's examination."""
    drafted = {job.name for job in folder.state.jobs("patient = ? AND kind = 'draft' AND state = 'done'", patient)}
    return _visits([each for each in _newest_versions(patient, folder) if each.name in drafted])


def _has_result(job: Job, folder: NodeFolder) -> bool:
    place = {"draft": folder.results, "targets": folder.targets}.get(job.kind)
    return bool(place and (job.state == "done" or (place / job.name).exists()))


def _newest_versions(patient: str, folder: NodeFolder) -> list[Received]:
    """Give each series' latest version. It holds all earlier images, unless those were deleted."""
    rows = folder.state.received("series IN (SELECT series FROM received WHERE patient = ?)", patient)
    whole = {each.series: each for each in sorted(rows, key=lambda each: each.images)}
    text = "It is only a part of a series whose other images have been deleted."
    parts = [
        each._replace(state="failed", code="missing_slices", message=text)
        for each in {each.series: each for each in rows}.values()
        if each != whole[each.series]
    ]
    return [each for each in (*whole.values(), *parts) if each.patient == patient]


def _plan(series: Sequence[Received], drafted: set[str], withdrawn: list[str]) -> Iterator[Job]:
    mrs = [each for each in series if each.identity.modality == "MR"]
    with_contrast = {each.identity.study for each in mrs if each.state != "skipped" and shows_contrast(each.identity)}
    cts, wanted = [], [each for each in mrs if each.state == "failed"]
    for each in series:
        job = Job("draft" if each in mrs else "series", each.name, scan=each.name)
        if each.state != "waiting":
            yield _decided(job, each.state, each.code, each.message)
        elif each not in mrs:
            cts.append(each)
        elif each.identity.study in with_contrast and not shows_contrast(each.identity):
            yield _decided(job, "skipped", "no_contrast", "Another series of its study shows contrast.")
        else:
            wanted.append(each)
            yield job
    drafts = [each for each in wanted if each.state == "waiting" and each.name in drafted]
    yield from (_targets(ct, drafts, wanted) for ct in cts)
    if (visits := _visits(drafts)) or withdrawn:
        job = Job("follow", key_of([each.name for each in visits], withdrawn), scan=visits[-1].name if visits else "")
        is_one = all(one.is_same_person(other) for one in visits for other in visits)
        yield job if is_one else _decided(job, "failed", "patient_conflict", CONFLICT)


def _targets(ct: Received, drafts: Sequence[Received], wanted: Sequence[Received]) -> Job:
    """Pair a CT with the examination that is nearest in time. A scan without a date counts as made when it arrived.

    `wanted` are the MRs that should have a draft. If the nearest has none, an older one must not stand in for it.
    """
    days = {each: abs(_day(each) - _day(ct)).days for each in wanted}
    nearest = [each for each in drafts if days[each] == min(days.values()) <= MOST_DAYS_APART]
    alone = Job("series", ct.name, scan=ct.name)
    if not nearest:
        return _decided(alone, "skipped", "no_draft", f"It needs a draft of its nearest MR in {MOST_DAYS_APART} days.")
    if not all(each.is_same_person(ct) for each in nearest):
        return _decided(alone, "failed", "patient_conflict", CONFLICT)
    if len({each.identity.study for each in nearest}) > 1:
        return _decided(alone, "failed", "several_scans", "Two examinations are equally near it. Run `tumsam targets`.")
    mr = max(nearest, key=_merit)
    return Job("targets", f"{mr.name}-{ct.name}", scan=mr.name, ct=ct.name)


def _visits(drafts: Sequence[Received]) -> list[Received]:
    best = {each.identity.date: each for each in sorted(drafts, key=_merit) if each.identity.date}
    return [best[day] for day in sorted(best)]


def _merit(scan: Received) -> tuple[object, ...]:
    """Of one examination's drafts, prefer contrast, then an original to a reformat, and then the thinner slices."""
    return shows_contrast(scan.identity), "DERIVED" not in scan.identity.technique, scan.slices, scan.series


def _day(scan: Received) -> date:
    return date.fromisoformat(scan.identity.date) if scan.identity.date else date.fromtimestamp(scan.at)


def _decided(job: Job, state: JobState, code: str, message: str) -> Job:
    return job._replace(state=state, code=code, message=message, planned=True)
