"""Turn the histories of a patient's lesions into named, measured and assessed visits."""

from collections.abc import Collection, Sequence
from functools import partial

import numpy as np

from tumsam.followup import rano
from tumsam.followup.decisions import ANSWER, CONFIRM, CONFIRM_GONE, REJECT, TARGETS, Decisions
from tumsam.followup.findings import Finding
from tumsam.followup.histories import patient_key
from tumsam.followup.history import History, PlacedVisit, Seen
from tumsam.followup.queries import assess_with_queries
from tumsam.followup.record import (
    GONE,
    MERGED,
    NOT_EVALUABLE,
    NOT_FOUND,
    PRESENT,
    REJECTED,
    Course,
    Sighting,
    TimePoint,
    number_of,
)
from tumsam.notes import Note, Signature, distinct, lesion_note


def course_of(patient: str, history: History, names: Sequence[str], decisions: Decisions) -> Course:
    return Course(patient, assess_with_queries(partial(_points, history, names, decisions)))


def _points(history: History, names: Sequence[str], decisions: Decisions, unfit: Collection[str]) -> list[TimePoint]:
    """Describe each visit. No later one takes the state of a lesion from those that are named as `unfit`."""
    points: list[TimePoint] = []
    for placed, seen in zip(history.visits, history.seen, strict=True):
        lesions = {}
        for lesion in sorted(seen, key=lambda each: number_of(names[each])):
            name, host = names[lesion], seen[lesion].merged_into
            before = [point for point in points if name in point.lesions]
            earlier = [point.lesions[name] for point in before if point.name not in unfit]
            if host is not None and seen[host].pieces:
                lesions[name] = Sighting(state=MERGED, merged_into=names[host], reviewed=True)
            elif seen[lesion].pieces:
                lesions[name] = _present(placed, seen[lesion], earlier)
            else:
                confirmed = any(name in each.lesions for each in decisions.at(placed.scan_id, CONFIRM_GONE))
                lesions[name] = _absent(placed, seen[lesion], earlier, confirmed)
            _complete(lesions[name], placed, seen[lesion], [point.lesions[name] for point in before])
        for guest in lesions.values():
            if host_lesion := lesions.get(guest.merged_into):
                host_lesion.treated_on = max(host_lesion.treated_on, guest.treated_on)
        points.append(_time_point(placed, lesions, decisions))
        if aside := placed.candidates(seen.values()):
            text = f"Candidates that were set aside, which are in the segmentation but not followed: {len(aside)}."
            points[-1].notes.append(Note("set_aside", text))
    return points


def _present(placed: PlacedVisit, seen: Seen, earlier: Sequence[Sighting]) -> Sighting:
    pieces = seen.pieces
    whole = Finding.joined(pieces, placed.examination.grid)
    checked = all(piece.reviewed for piece in pieces)
    was_unseen = any(each.unseen_before for each in earlier[-1:])
    sighting = Sighting(
        state=PRESENT,
        # The pieces of a lesion add up, as in RECIST, but the two arcs of a broken ring are no broader than the ring.
        axial_diameter_mm=round(min(sum(piece.axial_diameter_mm for piece in pieces), whole.axial_diameter_mm), 1),
        perpendicular_mm=round(max(piece.perpendicular_mm for piece in pieces), 1),
        slices=whole.slices,
        volume_ml=round(whole.volume_ml, 4),
        reviewed=checked or bool(seen.confirmed),
        checked_in_mask=checked,
        cut=any(placed.examination.coverage.cuts(piece.grid) for piece in pieces),
        unseen_before=(seen.unseen_before or was_unseen) and not seen.confirmed,
        centre_mm=whole.centre_mm.round(2).tolist(),
    )
    if len(pieces) > 1:
        sighting.notes.append(
            lesion_note("split", f"It has split into {len(pieces)} pieces, which are measured together.")
        )
    if sighting.cut:
        sighting.notes.append(lesion_note("cut_by_scan", "It reaches the end of the scan, so it may be larger."))
    if sighting.unseen_before:
        sighting.notes.append(lesion_note("unseen_before", "No earlier scan shows this place."))
    return sighting


def _absent(placed: PlacedVisit, seen: Seen, earlier: Sequence[Sighting], confirmed: bool) -> Sighting:
    examination = placed.examination
    if all(each.state == REJECTED for each in earlier) and (earlier or seen.rejected):
        return Sighting(state=REJECTED, reviewed=True)
    was_gone = next((each.state for each in earlier[::-1] if each.state != NOT_EVALUABLE), "") == GONE
    if not seen.covered and not (was_gone and examination.is_ct):
        note = "It is not contoured on this CT." if examination.is_ct else "Its place is outside this scan."
        return Sighting(state=NOT_EVALUABLE, reviewed=True, notes=[lesion_note("not_covered", note)])
    # The contours of a treatment hold only what was treated.
    complete = examination.reviewed and not (examination.from_drafts or placed.treatment)
    if confirmed or was_gone or (complete and not seen.candidate_there):
        return Sighting(state=GONE, axial_diameter_mm=0.0, volume_ml=0.0, reviewed=True)
    notes = [lesion_note("set_aside", "A candidate that was set aside lies there.")] if seen.candidate_there else []
    notes.append(lesion_note("not_found", "Look at its place, and confirm that it is gone or give its contour."))
    return Sighting(state=NOT_FOUND, notes=notes)


def _complete(sighting: Sighting, placed: PlacedVisit, seen: Seen, earlier: Sequence[Sighting]) -> None:
    """Fill in what a lesion has in every state."""
    findings = seen.pieces or seen.rejected
    sighting.places = [placed.place_of(each) for each in findings]
    if findings:
        sighting.source = findings[0].source
        sighting.contour_name = "; ".join(dict.fromkeys(each.segment.name for each in findings))
    centre_mm = findings[0].centre_mm if findings else seen.centre_mm
    sighting.centre_mm = sighting.centre_mm or np.round(np.asarray(centre_mm), 2).tolist()
    treated_now = placed.treatment and sighting.state in (PRESENT, MERGED)
    today, last_treated_on = str(placed.visit.date), earlier[-1].treated_on if earlier else ""
    sighting.treated_on = today if treated_now else last_treated_on
    sighting.retreated = treated_now and "" < last_treated_on < today
    carried = (note for each in findings for note in each.segment.without_scan_notes().notes)
    sighting.notes = list(distinct([*carried, *seen.notes, *sighting.notes]))


def _time_point(placed: PlacedVisit, lesions: dict[str, Sighting], decisions: Decisions) -> TimePoint:
    visit, examination = placed.visit, placed.examination
    looked_at = examination.reviewed or bool(decisions.at(placed.scan_id, CONFIRM, CONFIRM_GONE, REJECT))
    targets = list(visit.targets) or None
    for decision in decisions.at(placed.scan_id, TARGETS)[:1]:
        # A target may have been rejected since.
        targets = [name for name in decision.lesions if name in lesions and rano.is_measurable(lesions[name])]
    notes = [*examination.notes, *visit.notes]
    for decision in decisions.at(placed.scan_id, ANSWER)[::-1]:
        signature = Signature(decision.by, decision.at)
        notes = [
            each.answered(decision.answer, signature) if each.question and each.code == decision.query else each
            for each in notes
        ]
    return TimePoint(
        date=str(visit.date),
        name=f"{visit.date}-ct" if examination.is_ct else str(visit.date),
        lesions=lesions,
        is_ct=examination.is_ct,
        treatment=placed.treatment,
        baseline=visit.baseline,
        reviewed=looked_at and all(each.reviewed for each in lesions.values()),
        chosen_targets=targets,
        steroids=visit.steroids,
        clinical_status=visit.clinical_status,
        notes=notes,
        scan=str(visit.scan),
        series=examination.identity.series or None,
        scan_id=placed.scan_id,
        patient_key=patient_key(examination.identity.patient),
        to_first=placed.to_first.matrix.tolist(),
        agreement=placed.to_first.agreement,
        residual_mm=placed.to_first.residual_mm,
    )
