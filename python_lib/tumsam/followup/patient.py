"""Follow one patient through their visits, and write that patient's folder."""

import base64
import hashlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from tumsam.anatomy import UNKNOWN_LOCATION
from tumsam.cohorts.visits import Visit
from tumsam.errors import TumSamError
from tumsam.followup.cache import Cache
from tumsam.followup.course import course_of
from tumsam.followup.decisions import Decisions
from tumsam.followup.examination import Examination
from tumsam.followup.examiner import Examiner
from tumsam.followup.findings import Finding, pack
from tumsam.followup.history import History, PlacedVisit, Seen
from tumsam.followup.names import lasting_names
from tumsam.followup.record import COURSE, REJECTED, REPORT, Course, TimePoint, number_of
from tumsam.imaging import BRAIN_MASS, lesion_colour, with_identity
from tumsam.imaging.files.seg_nrrd import write_layers
from tumsam.imaging.identity import check_same_patient
from tumsam.imaging.segments import merged
from tumsam.imaging.structure_types import ACCEPTED, ALGORITHM_TAG, GTV, LOCATION_TAG, TREATED_TAG
from tumsam.imaging.structures import Structure
from tumsam.progress import Progress
from tumsam.report.overlay import close_up
from tumsam.report.pictures import BRAIN_WINDOW_HU

_CANDIDATE_COLOUR = (0.6, 0.6, 0.6)


def follow_patient(
    visits: Sequence[tuple[Visit, str]],
    memory: Path,
    folder: Path,
    cache: Cache,
    examiner: Examiner,
    progress: Progress,
) -> Course:
    """Follow visits, each given with the fingerprint of its inputs, and write into the empty `folder`."""
    from tumsam.followup.report import write_patient_report  # Slicer builds the job, and has no Jinja

    decisions = Decisions.read(memory)
    history, inputs_ids = History(decisions, examiner.look), []
    for day in sorted({visit.date for visit, _ in visits}, key=str):
        today = [(visit, examiner.examine(visit, key), key) for visit, key in visits if visit.date == day]
        today.sort(key=lambda each: each[1].is_ct)
        if len({examination.is_ct for _, examination, _ in today}) < len(today):
            raise TumSamError(f"There are two scans of {day}. Keep one MR for each date, and at most one planning CT.")
        for visit, examination, key in today:
            _check_belongs(visit, examination, history.visits)
            history.add(examiner.place(visit, examination, history.visits))
            inputs_ids.append(key)

    names = lasting_names(memory, [history.places_of(lesion) for lesion in range(history.count)])
    course = course_of(visits[0][0].patient, history, names, decisions)
    _locate(course, history, names, examiner)
    progress("Writing the results")
    for index, (point, key) in enumerate(zip(course.visits, inputs_ids, strict=True)):
        drawn = {names[lesion]: seen for lesion, seen in history.seen[index].items() if seen.pieces}
        examination, aside = (
            history.visits[index].examination,
            history.visits[index].candidates(history.seen[index].values()),
        )
        _write_contours(folder / point.contours_file, point, drawn, aside, examination, cache)
        point.inputs_id, point.contours_id = key, digest_of(folder / point.contours_file)
    course.write(folder / COURSE)
    write_patient_report(course, _pictures(course, history, names, cache, examiner), folder / REPORT)
    return course


def digest_of(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()[:20]


def _check_belongs(visit: Visit, examination: Examination, earlier: Sequence[PlacedVisit]) -> None:
    for other in earlier:
        own, theirs = examination.identity, other.examination.identity
        check_same_patient(theirs, own, f"The scans of {other.visit.date} and {visit.date}")
        if own.date and own.date < theirs.date and visit.date != other.visit.date:
            raise TumSamError(
                f"The table puts {visit.scan} after {other.visit.scan}, but their headers give the dates {own.date} "
                f"and {theirs.date}. Correct the table's dates."
            )


def _locate(course: Course, history: History, names: Sequence[str], examiner: Examiner) -> None:
    """Name each lesion's location, once, from where it was first seen."""
    reference = next((each for each in history.visits if not each.examination.is_ct), None)
    if not names or not reference or not (placement := examiner.placement(reference)):
        return
    locations: dict[str, str] = {}
    for placed, seen, point in zip(history.visits, history.seen, course.visits, strict=True):
        for lesion, each in seen.items():
            name = names[lesion]
            if name not in locations:
                points_mm = placed.to(reference).move((each.pieces or each.rejected)[0].points_mm)
                locations[name] = placement.location(points_mm).removeprefix(UNKNOWN_LOCATION)
            point.lesions[name].location = locations[name]


def _write_contours(
    path: Path,
    point: TimePoint,
    seen: dict[str, Seen],
    aside: Sequence[Finding],
    examination: Examination,
    cache: Cache,
) -> None:
    structures = []
    for name in sorted(seen, key=number_of):
        lesion, whole = point.lesions[name], Finding.joined(seen[name].pieces, examination.grid)
        drawn = merged([piece.segment for piece in seen[name].pieces], name)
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
        signature = seen[name].confirmed
        structures.append(Structure.of(segment.decided(ACCEPTED, signature) if signature else segment, whole))
    first_free = max(map(number_of, point.lesions), default=0) + 1
    for index, finding in enumerate(aside):
        segment = replace(
            finding.segment, name=f"Candidate {index + 1}", label=first_free + index, colour=_CANDIDATE_COLOUR
        )
        structures.append(Structure.of(segment, finding))

    notes = [note for note in point.notes if note.code != "unused_columns"]  # which concerns no contour

    def write() -> str:
        write_layers(structures, with_identity(examination.grid.image(), examination.identity), path, notes)
        return base64.b64encode(path.read_bytes()).decode()

    content = [(repr(each.segment), str(each.box), pack(each.voxels)) for each in structures]
    key = ("contours", examination.scan_id, examination.identity, content, notes)
    path.write_bytes(base64.b64decode(cache.value(key, write)))


def _pictures(
    course: Course, history: History, names: Sequence[str], cache: Cache, examiner: Examiner
) -> dict[tuple[str, str], tuple[str, int]]:
    """Draw each lesion from the visit before its first one. Give the picture and its width by lesion and visit."""
    widths_mm = {}
    for name in names:
        sightings = [point.lesions[name] for point in course.visits if name in point.lesions]
        if any(each.state != REJECTED for each in sightings):
            widths_mm[name] = 50 if max(each.axial_diameter_mm or 0 for each in sightings) <= 35 else 100

    def draw(placed: PlacedVisit, centre_mm: list[float], width_mm: int, pieces: list[Finding]) -> str:
        window = BRAIN_WINDOW_HU if placed.examination.is_ct else None
        return close_up(examiner.scan(placed.visit).image, centre_mm, width_mm, pieces, window)

    pictures, last = {}, len(course.visits) - 1
    # The latest first, since its scan is still in memory.
    for index in range(last, -1, -1):
        placed, point, following = history.visits[index], course.visits[index], min(index + 1, last)
        for lesion, name in enumerate(names):
            if name not in widths_mm or name not in course.visits[following].lesions:
                continue
            if name in point.lesions:
                centre_mm, pieces = point.lesions[name].centre_mm, history.seen[index][lesion].pieces
            else:
                back = history.visits[following].to(placed)
                centre_mm, pieces = back.move(course.visits[following].lesions[name].centre_mm).tolist(), []
            view = ([round(mm, 1) + 0.0 for mm in centre_mm], widths_mm[name])
            key = ("picture", placed.examination.scan_id, view, [pack(each.voxels) for each in pieces])
            pictures[name, point.name] = (cache.value(key, partial(draw, placed, *view, pieces)), widths_mm[name])
    return pictures
