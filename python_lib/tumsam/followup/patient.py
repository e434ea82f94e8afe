"""Follow one patient through their visits, and write that patient's folder."""

import base64
import hashlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tumsam.anatomy import UNKNOWN_LOCATION
from tumsam.cohorts.visits import Visit
from tumsam.errors import TumSamError
from tumsam.followup.cache import Cache
from tumsam.followup.corrections import corrected
from tumsam.followup.course import candidates, course_of
from tumsam.followup.decisions import Decisions
from tumsam.followup.examination import Examination
from tumsam.followup.examiner import Examiner
from tumsam.followup.findings import pack
from tumsam.followup.history import History
from tumsam.followup.names import lasting_names
from tumsam.followup.record import COURSE, REPORT, Course, TimePoint, number_of
from tumsam.imaging import BRAIN_MASS, lesion_colour, with_identity
from tumsam.imaging.boxed import BoxedMask
from tumsam.imaging.files.seg_nrrd import write_layers
from tumsam.imaging.identity import check_same_patient
from tumsam.imaging.segments import merged
from tumsam.imaging.structure_types import ACCEPTED, GTV
from tumsam.imaging.structures import Structure
from tumsam.imaging.tags import ALGORITHM_TAG, LOCATION_TAG, TREATED_TAG

_CANDIDATE_COLOUR = (0.6, 0.6, 0.6)


def follow_patient(visits: Sequence[Visit], memory: Path, folder: Path, examiner: Examiner) -> Course:
    """Follow a patient's visits, with the names and decisions in `memory`, and write into the empty `folder`."""
    from tumsam.followup.pictures import Pictures
    from tumsam.followup.report import write_patient_report  # Slicer builds the job, and has no Jinja

    decisions = Decisions.read(memory)
    history = History(decisions, examiner.look, examiner.link)
    for day in sorted({visit.date for visit in visits}, key=str):
        today = [examiner.examine(visit) for visit in visits if visit.date == day]
        if len({each.is_ct for each in today}) < len(today):
            raise TumSamError(f"There are two scans of {day}. Keep one MR for each date, and at most one planning CT.")
        for examination in sorted(today, key=lambda each: each.is_ct):
            _check_belongs(examination, history.visits)
            history.add(corrected(examiner.place(examination, history.visits), decisions, examiner))

    names = lasting_names(memory, list(map(history.places_of, history.lesions)))
    course = course_of(visits[0].patient, history, dict(zip(history.lesions, names, strict=True)), decisions)
    _locate(course, history.visits, examiner)
    examiner.progress("Writing the results")
    for point, examination in zip(course.visits, history.visits, strict=True):
        _write_contours(folder / point.contours_file, point, examination, examiner.cache)
        point.contours_id = digest_of(folder / point.contours_file)
    course.write(folder / COURSE)
    rows = {point.name: each.visit for point, each in zip(course.visits, history.visits, strict=True)}
    pictures = Pictures(course, lambda point: examiner.scan(rows[point.name]), examiner.cache)
    write_patient_report(course, pictures, folder / REPORT)
    return course


def digest_of(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()[:20]


def _check_belongs(examination: Examination, earlier: Sequence[Examination]) -> None:
    for other in earlier:
        visit, own, theirs = examination.visit, examination.identity, other.identity
        check_same_patient(theirs, own, f"The scans of {other.visit.date} and {visit.date}")
        if own.date and own.date < theirs.date and visit.date != other.visit.date:
            raise TumSamError(
                f"The table puts {visit.scan} after {other.visit.scan}, but their headers give the dates {own.date} "
                f"and {theirs.date}. Correct the table's dates."
            )


def _locate(course: Course, examinations: Sequence[Examination], examiner: Examiner) -> None:
    """Name each lesion's location, once, from where it was first seen."""
    reference = next((each for each in examinations if not each.is_ct), None)
    if not course.lesions or not reference or not (placement := examiner.placement(reference)):
        return
    if placement.sides_known:
        course.to_template = (placement.matrix @ reference.to_first.inverse().matrix).tolist()
    locations: dict[str, str] = {}
    for examination, point in zip(examinations, course.visits, strict=True):
        for name, lesion in point.lesions.items():
            if name not in locations:
                points_mm = examination.to(reference).move((lesion.pieces or lesion.rejected)[0].points_mm)
                locations[name] = placement.location(points_mm).removeprefix(UNKNOWN_LOCATION)
            lesion.location = locations[name]


def _write_contours(path: Path, point: TimePoint, examination: Examination, cache: Cache) -> None:
    structures = []
    for name, lesion in ((name, each) for name, each in point.lesions.items() if each.pieces):
        drawn = merged([piece.segment for piece in lesion.pieces], name)
        tags = {
            LOCATION_TAG: lesion.location,
            **{tag: text for tag, text in drawn.tags.items() if tag == ALGORITHM_TAG},
        }
        if point.treated_before(lesion):
            tags[TREATED_TAG] = lesion.treated_on
        number = number_of(name)
        segment = replace(
            drawn, label=number, colour=lesion_colour(number), tags=tags, terminology=BRAIN_MASS, roi_type=GTV
        )
        segment = segment.with_notes([note for note in lesion.notes if note.code != "decision"])
        segment = segment.decided(ACCEPTED, lesion.confirmed) if lesion.confirmed else segment
        structures.append(Structure.of(segment, BoxedMask.union(lesion.pieces)))
    first_free = max(map(number_of, point.lesions), default=0) + 1
    for index, finding in enumerate(candidates(examination, point.lesions)):
        segment = replace(
            finding.segment, name=f"Candidate {index + 1}", label=first_free + index, colour=_CANDIDATE_COLOUR
        )
        structures.append(Structure.of(segment, finding))

    notes = [note for note in point.notes if note.code != "unused_columns"]  # which concerns no contour

    def write() -> str:
        write_layers(structures, with_identity(examination.grid.image(), examination.identity), path, notes)
        return base64.b64encode(path.read_bytes()).decode()

    content = [(repr(each.segment), str(each.box), pack(each.voxels)) for each in structures]
    key = str(("contours", examination.scan_id, examination.identity, content, notes))
    path.write_bytes(base64.b64decode(cache.value(key, write)))
