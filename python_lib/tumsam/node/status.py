"""What a node has done, is doing and could not do."""

import re
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from tumsam.errors import TumSamError
from tumsam.files.staging import held
from tumsam.imaging.dicom.datasets import parsing, read_dataset
from tumsam.imaging.dicom.fields import identity_in
from tumsam.imaging.identity import Identity
from tumsam.node.folder import NodeFolder
from tumsam.node.inbox import UNFINISHED
from tumsam.node.retention import shown_since
from tumsam.node.sending import parcels_in
from tumsam.node.settings import NodeSettings
from tumsam.node.state import Job
from tumsam.wording import counted

_ORDER = ("done", "skipped", "replaced", "waiting", "failed")  # so that what matters most stays on the screen


def jobs_of(settings: NodeSettings) -> list[Job]:
    """List all that waits, and what has ended lately."""
    folder = _used_folder(settings)
    jobs = {
        (job.kind, job.name): job
        for job in folder.state.jobs("state = 'waiting' OR at > ? AND code != 'first_visit'", shown_since(settings))
    }
    for job, title, _ in parcels_in(folder):
        is_known = job.state == "done" or title in folder.offer().destinations
        jobs[job.kind, job.name] = (
            job if is_known else job.ended("failed", "no_destination", f"{title} is no destination now.")
        )
    for series in (*folder.arriving.glob("*/*"), *folder.arrived.glob("*/*")):
        text = "It is not yet known to be complete."
        if any(series.glob(f"{UNFINISHED}*")):
            text = f"Its transfer is running or broke off. The node waits {settings.resend_seconds:g} s for the rest."
        jobs["", series.name] = Job("arrival", series.name, message=_arriving(series) + text, at=time.time())
    return sorted(jobs.values(), key=lambda job: (_ORDER.index(job.state), job.at))


def status_lines(settings: NodeSettings) -> Iterator[str]:
    folder, jobs = _used_folder(settings), jobs_of(settings)
    for job in jobs:
        scans = folder.state.received("name = ?", job.ct or job.scan)
        whose = "".join(_described(scan.identity, scan.images) for scan in scans)
        line = (
            f"{job.state:8} {datetime.fromtimestamp(job.at):%Y-%m-%d %H:%M} {job.kind} {job.name}: {whose}{job.message}"
        )
        yield re.sub(r"[\x00-\x1f\x7f-\x9f]+", " ", line).strip()  # a sender's text must not steer a terminal
    counts = ", ".join(f"{sum(job.state == state for job in jobs)} {state}" for state in _ORDER)
    try:
        with held(folder.path, "running") as is_free:
            yield f"The node {'is not' if is_free else 'may be'} running: {counts}."
    except TumSamError:
        yield f"The node is running: {counts}."


def retry_failed(settings: NodeSettings) -> None:
    """Put each job whose try failed back into the queue, and forget the refusals."""
    state = _used_folder(settings).state
    state.write("DELETE FROM jobs WHERE kind IN ('refusal', 'watch')")
    state.write("UPDATE jobs SET state = 'waiting', code = '', message = '' WHERE state = 'failed' AND NOT planned")


def _arriving(series: Path) -> str:
    with suppress(TumSamError), parsing(series):  # the node may have moved it meanwhile
        files = list(series.glob("*.dcm"))
        return _described(identity_in(read_dataset(files[0], pixels=False)), len(files))
    return ""


def _described(about: Identity, files: int) -> str:
    what = f'{about.modality} "{about.description}", {counted(files, "file")}'
    return f"Patient {about.patient or 'without ID'}, {about.date or 'no date'}, {what}. "


def _used_folder(settings: NodeSettings) -> NodeFolder:
    if not (folder := NodeFolder(settings.folder)).state.path.exists():
        raise TumSamError(f"No node has run on {folder.path} yet.", "Start it first.")
    return folder
