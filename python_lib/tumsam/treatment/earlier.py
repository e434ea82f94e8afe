"""Mark the lesions that the patient's follow-up knows as treated."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tumsam.errors import TumSamError
from tumsam.followup.histories import histories_of
from tumsam.followup.record import Course, TimePoint
from tumsam.imaging.space.geometry import Grid
from tumsam.imaging.space.registration import Registration, RegistrationError, register
from tumsam.imaging.structures import Structure
from tumsam.imaging.tags import TREATED_TAG
from tumsam.notes import Note
from tumsam.progress import Progress
from tumsam.scan import Scan
from tumsam.treatment.targets import balls_of
from tumsam.wording import listed

_SCANS_TRIED = 3
_Views = Sequence[tuple[TimePoint, np.ndarray]]  # visits, each with the matrix from the scan to it
_NEVER = "9999"  # later than any date
_QUESTION = "Have you checked which lesions were treated before?"


def with_earlier_treatments(
    lesions: Sequence[Structure], scan: Scan, planning: Scan, progress: Progress
) -> tuple[list[Structure], list[Note]]:
    """Tag each lesion with the day on which it was last treated before the later of the two scans, and say what
    was consulted. One MR may serve several sessions. A history that cannot be compared with the lesions is a query.
    """
    marked, notes = list(lesions), []
    for output, course in histories_of(scan.identity.patient or planning.identity.patient, scan.digest):
        if not course:
            text = f"This patient had a follow-up with treatments in {output}. It is gone, and was not consulted."
            notes.append(Note("history_unknown", text, _QUESTION))
            continue
        own, of_planning = _visit_of(scan, course), _visit_of(planning, course)
        day = max(own.date if own else scan.identity.date or _NEVER, (of_planning or planning.identity).date)
        recorded = sorted({each for name in course.lesions for each in _treatments(course, name, _NEVER)})
        if later := [each for each in recorded if each >= day]:
            text = f"The follow-up in {output.name} records treatment on {listed(later)}"
            notes.append(Note("treated_since", f"{text}. That is not before these scans, so it left no lesion out."))
        if not (days := [each for each in recorded if each < day]):
            continue
        progress("Comparing with the earlier treatments")
        treated = f"The follow-up in {output.name} records treatment on {listed(days)}"
        try:
            # The last visit knows every lesion. The scan's own visit knows best where those until then lie.
            last = course.visits[-1]
            views = [(each, own.to(each)) for each in (own, last)] if own else [(last, _to_last(scan, course))]
        except RegistrationError:
            text = f"{treated} under this patient's ID. Its scans do not fit this head, so it was not consulted."
            notes.append(Note("history_unknown", text, _QUESTION))
        except FileNotFoundError:
            text = f"{treated}. Its scans have been moved or changed, so TumSam cannot tell which lesions those were."
            notes.append(Note("history_unknown", text, _QUESTION))
        else:
            marked = [_marked(each, Grid.of(scan.image), views, course, day) for each in marked]
            notes.append(Note("history", f"{treated}, and each lesion was compared with it."))
    return marked, notes


def _visit_of(scan: Scan, course: Course) -> TimePoint | None:
    return next((visit for visit in course.visits if visit.scan_id.startswith(scan.digest)), None)


def _treatments(course: Course, lesion: str, before: str) -> list[str]:
    days = (visit.lesions[lesion].treated_on for visit in course.visits if lesion in visit.lesions)
    return [day for day in days if "" < day < before]


def _to_last(scan: Scan, course: Course) -> np.ndarray:
    """Give the matrix from the scan to the last visit, by way of any visit's scan."""
    last, failures = course.visits[-1], list[RegistrationError]()
    for visit in sorted(course.visits, key=lambda each: (not each.is_ct, each.date), reverse=True):
        try:
            earlier = Scan.read(Path(visit.scan), visit.series)
            if visit.scan_id.startswith(earlier.digest):
                return visit.to(last) @ register(scan.image, earlier.image).matrix
        except RegistrationError as failure:
            failures.append(failure)
            if len(failures) == _SCANS_TRIED:
                break
        except (TumSamError, OSError):
            continue
    raise failures[0] if failures else FileNotFoundError


def _marked(lesion: Structure, grid: Grid, views: _Views, course: Course, day: str) -> Structure:
    """Tag a lesion that was treated. If only some of its separate parts were, that is a query."""
    parts = [_treatments(course, _name_at(*ball, views), day) for ball in balls_of(lesion, grid)]
    if not (days := [max(each) for each in parts if each]):
        return lesion
    if len(days) < len(parts):
        which = f"{len(days)} {'were' if days[1:] else 'was'}"
        text = f"Of its {len(parts)} parts, {which} treated on {listed(sorted(set(days)))}."
        query = Note("treated_before", text, "Are all its parts to be treated now?", of_scan=False)
        return Structure.of(lesion.segment.with_notes([query]), lesion)
    tags = lesion.segment.tags
    return lesion.described(tags={**tags, TREATED_TAG: max(tags.get(TREATED_TAG, ""), *days)})


def _name_at(centre_mm: np.ndarray, radius_mm: float, views: _Views) -> str:
    """Name the follow-up's lesion at a place of the scan, if there is one."""
    for visit, matrix in views:
        if name := visit.name_at(Registration(matrix).move(centre_mm).tolist(), radius_mm):
            return name
    return ""
