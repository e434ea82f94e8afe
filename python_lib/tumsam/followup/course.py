"""Turn the histories of a patient's lesions into named, measured and assessed visits."""

from collections.abc import Mapping, Sequence

from tumsam.errors import TumSamError
from tumsam.followup import rano
from tumsam.followup.decisions import CONFIRM, CONFIRM_GONE, REJECT, TARGETS, Decisions
from tumsam.followup.doubts import doubt_visits
from tumsam.followup.examination import Examination
from tumsam.followup.findings import MASK, Finding
from tumsam.followup.histories import patient_key
from tumsam.followup.history import History
from tumsam.followup.queries import assess
from tumsam.followup.record import Course, Sighting, TimePoint, number_of
from tumsam.followup.terms import GONE, MERGED, NOT_EVALUABLE, NOT_FOUND, PRESENT, REJECTED
from tumsam.notes import Note, distinct, lesion_note

# Zeros cut a lesion if they border this share of it, and hide this share of its contour at another visit.
_BLANK_SHARE = 0.15


def course_of(patient: str, history: History, names: Mapping[str, str], decisions: Decisions) -> Course:
    """Complete the sightings of a history, whose lesions get these names, and assess its visits."""
    points: list[TimePoint] = []
    for index, (examination, seen) in enumerate(zip(history.visits, history.seen, strict=True)):
        gone = {name for each in decisions.at(examination.scan_id, CONFIRM_GONE) for name in each.lesions}
        lesions = {}
        for key in sorted(seen, key=lambda each: number_of(names[each])):
            lesions[name := names[key]] = lesion = seen[key]
            host, last = lesion.merged_into, points[-1].lesions.get(name) if points else None
            lesion.merged_into = names[host] if host and seen[host].pieces else ""
            lesion.resected = name in examination.visit.resected or bool(last and last.resected)
            if lesion.merged_into:
                lesion.state, lesion.reviewed = MERGED, True
            elif lesion.pieces:
                _measure(lesion, examination, _is_cut_by_blank(history, key, index))
            elif last.state == REJECTED if last else lesion.rejected:
                lesion.state, lesion.reviewed = REJECTED, True
            else:
                _account_for(lesion, examination, name in gone)
            _complete(lesion, examination, last)
        for guest in lesions.values():
            if host_lesion := lesions.get(guest.merged_into):
                host_lesion.treated_on = max(host_lesion.treated_on, guest.treated_on)
        points.append(_time_point(examination, lesions, decisions, points))
    doubt_visits(points, history.visits)
    patient_id = next(filter(None, (each.identity.patient for each in history.visits)), "")
    course = Course(patient, points, assess(points, decisions.answered), patient_id)
    _check_targets_used(course, history.visits)
    return course


def candidates(examination: Examination, lesions: Mapping[str, Sighting]) -> list[Finding]:
    """Give the findings that were set aside, but for those that a second look has made part of a lesion."""
    pieces = [piece for each in lesions.values() for piece in each.pieces]
    aside = (each for each in examination.findings if each.set_aside)
    return [each for each in aside if not any(piece.share_in(each) for piece in pieces)]


def _check_targets_used(course: Course, examinations: Sequence[Examination]) -> None:
    """Refuse targets in the row of a visit that is no baseline, unless they are its baseline's."""
    given = {point.name: set(each.visit.targets) for point, each in zip(course.visits, examinations, strict=True)}
    for point in course.visits:
        baseline = course.baseline_of(point)
        used = {name for name, lesion in baseline.lesions.items() if lesion.target}
        if given[point.name] not in (set(), used, given[baseline.name]):
            raise TumSamError(
                f"The targets in the row of {point.name} would not be used, since the baseline is {baseline.name}.",
                "Move them to the baseline's row, or write yes under 'baseline' in theirs.",
            )


def _measure(lesion: Sighting, examination: Examination, cut_by_blank: bool) -> None:
    pieces = lesion.pieces
    whole = Finding.joined(pieces, examination.grid)
    # The pieces of a lesion add up, as in RECIST, but the two arcs of a broken ring are no broader than the ring.
    measured = min([whole], pieces, key=lambda parts: sum(each.axial_diameter_mm for each in parts))
    widest = max(pieces, key=lambda piece: piece.perpendicular_mm)
    lesion.state, lesion.centre_mm = PRESENT, whole.centre_mm.round(2).tolist()
    lesion.axial_diameter_mm = round(sum(each.axial_diameter_mm for each in measured), 1)
    lesion.callipers_mm = [each.calliper_mm for each in measured]
    lesion.perpendicular_mm, lesion.across_mm = round(widest.perpendicular_mm, 1), widest.across_mm
    lesion.slices, lesion.slice_mm = whole.slices, round(float(examination.grid.spacing_mm.max()), 1)
    lesion.volume_ml = round(whole.volume_ml, 4)
    lesion.checked_in_mask = all(piece.reviewed for piece in pieces)
    lesion.reviewed = lesion.checked_in_mask or bool(lesion.confirmed)
    lesion.cut = cut_by_blank or any(examination.coverage.cuts(piece.grid) for piece in pieces)
    if len(pieces) > 1:
        text = f"It has split into {len(pieces)} pieces, which are measured together."
        lesion.notes.append(lesion_note("split", text))
    if lesion.cut:
        reaches = "a part of the scan that is blank" if cut_by_blank else "the end of the scan"
        lesion.notes.append(lesion_note("cut_by_scan", f"It reaches {reaches}, so it may be larger."))


def _is_cut_by_blank(history: History, lesion: str, index: int) -> bool:
    """Tell a defacing's cut from the edge of a stripped brain: another visit shows the lesion beyond it."""
    own, pieces = history.visits[index], history.seen[index][lesion].pieces
    if max(piece.blank_share for piece in pieces) < _BLANK_SHARE:
        return False
    showing = [at for at, seen in enumerate(history.seen) if lesion in seen and seen[lesion].pieces]
    for at in [at for at in showing if at < index][-1:] + [at for at in showing if at > index][:1]:
        points_mm = history.visits[at].to(own).move(history.seen[at][lesion].pieces[0].points_mm)
        if (own.coverage.is_blank(points_mm) & ~pieces[0].holds(points_mm)).mean() >= _BLANK_SHARE:
            return True
    return False


def _account_for(lesion: Sighting, examination: Examination, confirmed_gone: bool) -> None:
    """Say why a lesion has no contour."""
    nothing_there = examination.complete and all(note.code != "set_aside" for note in lesion.notes)
    if confirmed_gone or lesion.resected or (lesion.state == NOT_FOUND and nothing_there):
        lesion.state, lesion.axial_diameter_mm, lesion.volume_ml, lesion.reviewed = GONE, 0.0, 0.0, True
    elif lesion.state == NOT_EVALUABLE:
        text = "It is not contoured on this CT." if examination.is_ct else "This scan does not show its place."
        lesion.reviewed = True
        lesion.notes.append(lesion_note("not_covered", text))
    else:
        lesion.reviewed = examination.treatment and examination.reviewed
        lesion.notes.append(lesion_note("not_found", "Look at its place, and confirm that it is gone or contour it."))


def _complete(lesion: Sighting, examination: Examination, last: Sighting | None) -> None:
    """Fill in what a lesion has in every state."""
    findings = lesion.pieces or lesion.rejected
    lesion.places = list(map(examination.place_of, findings))
    if findings:
        lesion.source = findings[0].source
        lesion.contour_name = "; ".join(dict.fromkeys(each.segment.name for each in findings))
        lesion.centre_mm = lesion.centre_mm if lesion.pieces else lesion.places[0].centre_mm
    # What only a look has found was not among the treatment's contours.
    treated_now = examination.treatment and (lesion.state == MERGED or (lesion.pieces and lesion.source == MASK))
    today, last_treated_on = str(examination.visit.date), last.treated_on if last else ""
    lesion.treated_on = today if treated_now else last_treated_on
    lesion.retreated = bool(treated_now) and "" < last_treated_on < today
    carried = (note for each in findings if each.segment.notes for note in each.segment.without_scan_notes().notes)
    lesion.notes = list(distinct([*carried, *lesion.notes]))


def _time_point(
    examination: Examination, lesions: dict[str, Sighting], decisions: Decisions, earlier: Sequence[TimePoint]
) -> TimePoint:
    visit, scan_id = examination.visit, examination.scan_id
    if unknown := [name for name in visit.resected if name not in lesions]:
        raise TumSamError(
            f"{unknown[0]} is marked as resected on {visit.date}, but no such lesion has been seen by then.",
            "Follow the visits without that cell first, and take the lesion's number from the report.",
        )
    targets = list(visit.targets) or None
    for decision in decisions.at(scan_id, TARGETS)[:1]:
        # A target may have been rejected since.
        targets = [name for name in decision.lesions if name in lesions and rano.is_measurable(lesions[name])]
    notes = [*examination.notes, *visit.notes]
    if aside := candidates(examination, lesions):
        text = f"Candidates that were set aside, which are in the segmentation but not followed: {len(aside)}."
        notes.append(Note("set_aside", text))
    was_on_immunotherapy = any(each.immunotherapy for each in earlier[-1:])
    return TimePoint(
        date=str(visit.date),
        name=f"{visit.date}-ct" if examination.is_ct else str(visit.date),
        lesions=lesions,
        is_ct=examination.is_ct,
        treatment=examination.treatment,
        repeated=bool(examination.repeats),
        immunotherapy=was_on_immunotherapy if visit.immunotherapy is None else visit.immunotherapy,
        resected=list(visit.resected),
        baseline=visit.baseline,
        reviewed=examination.reviewed or bool(decisions.at(scan_id, CONFIRM, CONFIRM_GONE, REJECT)),
        chosen_targets=targets,
        steroids=visit.steroids,
        clinical_status=visit.clinical_status,
        notes=notes,
        scan=str(visit.scan),
        series=examination.identity.series or None,
        scan_id=scan_id,
        inputs_id=visit.inputs_id,
        patient_key=patient_key(examination.identity.patient),
        to_first=examination.to_first.matrix.tolist(),
        agreement=examination.to_first.agreement,
        residual_mm=examination.to_first.residual_mm,
    )
