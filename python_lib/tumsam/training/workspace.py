"""The folder of a model in training: resumed only by the same job, and emptied of scans when the model is done."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from tumsam.errors import TumSamError, check_format_version
from tumsam.files.output import FILE_BROWSER_LITTER, discard, fresh_file, write_json
from tumsam.files.staging import clear_abandoned
from tumsam.models.entry import ENTRY_FILE, Entry, RefinerEntry, sha256
from tumsam.training.data.labelled import checksum_of
from tumsam.training.job import TrainingJob

_FORMAT_VERSION = 3
_FREE_TO_CHANGE = (
    *("output", "epochs", "device", "aligned", "plain_trainer"),
    *("public_cases", "name", "data_description", "validation_note", "terms"),
)


@contextmanager
def workspace(job: TrainingJob, kind: str, base: Entry | None = None, detector: Entry | None = None) -> Iterator[Path]:
    """Open and lock the job's work folder, and remove it when the job succeeds."""
    work = job.output.resolve() / "work"
    record = work / "job.json"
    clear_abandoned(work)
    if (job.output / ENTRY_FILE).exists():
        if record.exists():  # the last run was killed before it could remove the patients' scans
            discard(work)
        raise TumSamError(f"{job.output} already holds a trained model. Choose another folder.")
    if not record.exists() and _holds_files(job.output):
        raise TumSamError(f"{job.output} holds other files. Choose a new or empty folder.")
    settings = _settings(job, kind) | {"base_weights": _weights_of(base), "detector_weights": _weights_of(detector)}
    work.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(work / ".lock").acquire(timeout=0)
    except Timeout:
        raise TumSamError(f"Another run is training in {job.output}. Wait for it, or choose another folder.") from None
    disposable = False
    try:
        with lock:
            _check_same_job(job, settings, record)
            try:
                yield work
            except TumSamError:
                # Bad input before any training: leave nothing that would refuse the corrected command.
                disposable = not any(work.rglob("*.pth"))
                raise
            disposable = True
    finally:
        if disposable:  # after the lock is released, or Windows would keep its file
            discard(work)


def _weights_of(entry: Entry | None) -> dict[str, str] | None:
    """Give the checksums of a model's files, also of those for which its entry has none."""
    if not entry:
        return None
    guide = {"guide": entry.guide_sha256} if isinstance(entry, RefinerEntry) else {}
    unlisted = {file.relative_to(entry.folder).as_posix(): sha256(file) for file in entry.unverified_files()}
    return entry.files | guide | unlisted


def _holds_files(folder: Path) -> bool:
    """Tell whether a folder holds more than the empty work folder that a run leaves if it is stopped at once."""
    names = (path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.name not in FILE_BROWSER_LITTER)
    return folder.is_file() or any(name != "work" and not name.startswith("work/.") for name in names)


def _check_same_job(job: TrainingJob, settings: dict[str, Any], record: Path) -> None:
    if not record.exists():
        with fresh_file(record) as path:
            write_json(path, settings)
    earlier = json.loads(record.read_bytes())
    check_format_version(earlier["format_version"], _FORMAT_VERSION, record)
    if earlier["format_version"] < _FORMAT_VERSION:
        raise TumSamError(
            f"{job.output} holds an unfinished training of an earlier release. Finish it with that release, or choose "
            "another folder."
        )
    if changed := [key for key, value in settings.items() if earlier.get(key) != value]:
        raise TumSamError(
            f"{job.output} holds an unfinished training that differs in: {', '.join(changed)}. "
            "Repeat its command to resume it, or choose another folder."
        )


def _settings(job: TrainingJob, kind: str) -> dict[str, Any]:
    settings = {key: value for key, value in asdict(job).items() if key not in _FREE_TO_CHANGE}
    for part in ("scans", "negatives"):  # by content, since dates change when a cluster's job copies its data
        settings[part] = [(s.name, s.patient, s.parts, *map(checksum_of, s.files.values())) for s in getattr(job, part)]
    return json.loads(json.dumps({"format_version": _FORMAT_VERSION, "kind": kind} | settings))
