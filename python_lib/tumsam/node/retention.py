"""Delete images whose time is up. Contours, reviews and anything that work still needs are never deleted."""

import json
import shutil
import time
from functools import cache, partial

from tumsam.contouring.worklist import case_of
from tumsam.errors import TumSamError
from tumsam.files.staging import clear_unlocked, move
from tumsam.node.folder import NodeFolder
from tumsam.node.following import followed_scans
from tumsam.node.planning import visits_of
from tumsam.node.sending import drop_parcel, parcels_in
from tumsam.node.settings import NodeSettings
from tumsam.treatment.doubts import MOST_DAYS_APART

DAY_SECONDS = 86_400


def shown_since(settings: NodeSettings) -> float:
    """Give the time of the oldest record that is kept. However soon images go, a CT's must last until its MR comes."""
    return time.time() - max(settings.keep_days, MOST_DAYS_APART) * DAY_SECONDS


def delete_expired(folder: NodeFolder, settings: NodeSettings) -> None:
    state, limit = folder.state, time.time() - settings.keep_days * DAY_SECONDS
    since = shown_since(settings)
    for job, title, _ in parcels_in(folder):
        if job.at < since and title not in folder.offer().destinations:  # it would hold its patient's images for ever
            state.forget("send", job.name)
            drop_parcel(job, folder)
    unsent = {job.patient for job, _, _ in parcels_in(folder) if job.state == "waiting"}
    busy = unsent | {job.patient for job in state.jobs("state = 'waiting'")}
    drafted = {job.patient for job in state.jobs("kind = 'draft' AND state IN ('done', 'replaced')")}
    present, needed = {path.name for path in folder.scans.iterdir()}, cache(partial(_needed, folder, settings))
    for each in (each for each in state.received("at < ?", limit) if each.patient not in busy):
        if each.name in present and not (each.patient in drafted and each.name in needed(each.patient)):
            move(folder.scans / each.name, folder.scans / f".waste-{each.name}")  # one step, which needs no room
        if each.patient not in drafted:  # of whom nothing stays
            (folder.returned / f"{each.name}.dcm").unlink(missing_ok=True)
    for waste in list(folder.scans.glob(".waste-*")):
        shutil.rmtree(waste, ignore_errors=True)
    for place in (folder.results, folder.targets, folder.returned):
        clear_unlocked(place)
    state.write("DELETE FROM jobs WHERE kind IN ('watch', 'refusal') AND at < ?", since)
    kept = json.dumps([*busy, *drafted])
    state.write("DELETE FROM received WHERE at < ? AND patient NOT IN (SELECT value FROM json_each(?))", since, kept)
    state.write("DELETE FROM jobs WHERE scan != '' AND scan NOT IN (SELECT name FROM received)")


def _needed(folder: NodeFolder, settings: NodeSettings, patient: str) -> set[str]:
    """Name a patient's scans that a review or a follow-up still needs."""
    drafts = {job.name for job in folder.state.jobs("patient = ? AND kind = 'draft'", patient)}
    visits, since = visits_of(patient, folder), time.time() - settings.follow_up_days * DAY_SECONDS
    try:
        needed = {name for name in drafts if (case := case_of(folder.results / name)).record and not case.done}
        is_current = any(each.at > since for each in visits)
        return needed | {each.name for each in visits if is_current} | followed_scans(patient, folder)
    except TumSamError:  # a review or a table that cannot be read may need any of them
        return drafts
