"""Where each patient's follow-up lies, so that other work can consult it.

The folder holds one small file for each patient and follow-up. It has no name, ID or date: patients are known by a
digest of their ID or, for scans that have none, by the digests of those scans.
"""

import hashlib
import os
from pathlib import Path
from typing import NamedTuple

from tumsam.errors import TumSamError
from tumsam.files.records import write_record
from tumsam.followup.record import Course, courses_in, read_stored

_FORMAT_VERSION = 1


class Found(NamedTuple):
    output: Path  # the result of `tumsam follow`
    course: Course | None  # None if it is no longer there


def histories_folder() -> Path:
    return Path(os.environ.get("TUMSAM_HISTORIES") or Path.home() / ".tumsam" / "histories")


def patient_key(patient_id: str) -> str:
    return patient_id and _digest(patient_id.casefold())


def remember(course: Course, output: Path) -> None:
    """Note where a course lies. It replaces a follow-up that is gone only if it holds all of that one's treatments."""
    days = {lesion.treated_on for visit in course.visits for lesion in visit.lesions.values()}
    treated = sorted({visit.scan_id for visit in course.visits if visit.treatment and visit.date in days})
    entry = {"follow_up": str(output.resolve()), "patient": _digest(course.folder_name)}
    # Where no scan has an ID, the table's name for the patient may be it.
    keys = {visit.patient_key for visit in course.visits} - {""} or {patient_key(course.patient)}
    keys |= {visit.scan_id for visit in course.visits if not visit.patient_key}
    try:
        histories_folder().mkdir(0o700, parents=True, exist_ok=True)
        for key in keys:
            _note(histories_folder() / key, entry, treated)
    except OSError as error:
        if not treated:
            return
        raise TumSamError(
            f"The follow-up is written, but its place cannot be noted in {histories_folder()} ({error.strerror}), so "
            "`tumsam targets` will not know what was treated.",
            "Set TUMSAM_HISTORIES to a folder that you can write to.",
        ) from error


def histories_of(patient_id: str, scan_digest: str) -> list[Found]:
    """Read each follow-up of a patient that has been noted. One that is gone is given only if it held a treatment."""
    keys = filter(None, (patient_key(patient_id), scan_digest))
    paths = {path.name: path for key in keys for path in (histories_folder() / key).glob("*.json")}
    entries = (read_stored(path, _FORMAT_VERSION) for _, path in sorted(paths.items()))
    files = ((each, _course_file(each)) for each in entries)
    return [
        Found(Path(each["follow_up"]), Course.read(file) if file else None)
        for each, file in files
        if file or each["treated"]
    ]


def _note(folder: Path, entry: dict[str, str], treated: list[str]) -> None:
    path = folder / f"{_digest(str(entry))}.json"
    if path.exists() and read_stored(path, _FORMAT_VERSION)["treated"] == treated:
        return
    folder.mkdir(exist_ok=True)
    for other in folder.glob("*.json"):
        stored = read_stored(other, _FORMAT_VERSION)
        if not _course_file(stored) and set(treated).issuperset(stored["treated"]):
            other.unlink(missing_ok=True)
    write_record(path, _FORMAT_VERSION, {**entry, "treated": treated})


def _course_file(entry: dict[str, str]) -> Path | None:
    courses = courses_in(Path(entry["follow_up"]))
    return next((path for name, path in courses.items() if _digest(name) == entry["patient"]), None)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:24]
