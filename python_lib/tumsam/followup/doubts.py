"""Doubt a patient's scans, masks and dates before any response rests on them."""

from collections.abc import Iterator, Sequence
from datetime import date, timedelta

from tumsam.errors import TumSamError
from tumsam.followup import rano
from tumsam.followup.examination import Examination
from tumsam.followup.record import Query, TimePoint
from tumsam.followup.terms import MERGED, PRESENT
from tumsam.imaging.suitability import other_sequence
from tumsam.notes import Note, NoteCode, lesion_note
from tumsam.wording import counted, listed

_LONGEST_GAP_DAYS = 5 * 365
# Registration accepts a fit from 40% of the regions, and counts a region as fitting within 2 mm.
_LEAST_AGREEMENT, _MOST_RESIDUAL_MM = 0.6, 2.0
_SAME_CONTRAST = 0.05
_QUESTIONS: dict[NoteCode, str] = {
    "same_scan": "Is it the right scan for this date?",
    "same_mask": "Were they drawn on this scan?",
    "date_doubtful": "Is the table's date right?",
    "other_sequence": "Is it a T1 after contrast, and fit to measure on?",
    "too_soon": "Was it taken after treatment had started? If not, it is the baseline.",
}
Doubt = tuple[NoteCode, str, str]
"""A query's code, its text, and the facts on which an answer rests besides the visit's scan."""


def doubt_visits(points: Sequence[TimePoint], examinations: Sequence[Examination]) -> None:
    """Give each visit the notes and queries on its input, or refuse dates that cannot be right."""
    _check_not_in_future(points, examinations)
    starts = rano.baselines(points)
    for index, (point, own) in enumerate(zip(points, examinations, strict=True)):
        point.queries = [
            Query(**vars(note), visit=point.name, evidence=note.text) for note in point.notes if note.question
        ]
        doubts = list(_on_reuse(point, own, examinations[:index]))
        if not own.repeats:
            doubts += _on_date(index, points, examinations)
        if index > starts[0] and index not in starts:
            doubts += _on_interval(point, points[max(at for at in starts if at < index) : index])
        if kind := other_sequence(own.identity):
            doubts.append(("other_sequence", f"The scan is {kind} by its header.", ""))
        for code, text, facts in doubts:
            if all(each.code != code for each in point.queries):
                point.queries.append(Query(code, text, _QUESTIONS[code], visit=point.name, evidence=facts))
        point.notes += _on_sequence(own, examinations[:index])
        _doubt_registration(point, points[:index])


def _check_not_in_future(points: Sequence[TimePoint], examinations: Sequence[Examination]) -> None:
    """A treatment may be planned ahead, and anonymisation may have moved a whole course."""
    if points[0].days_after(str(date.today())) > 1:
        return
    for point, own in zip(points, examinations, strict=True):
        latest = date.today() + timedelta(rano.BASELINE_DAYS if point.treatment else 1)
        if point.date > str(latest) and point.date != own.identity.date:
            raise TumSamError(f"The visit of {point.date} lies in the future.", "Correct its date in the table.")


def _on_reuse(point: TimePoint, own: Examination, earlier: Sequence[Examination]) -> Iterator[Doubt]:
    for other in earlier:
        day = str(other.visit.date)
        if own.digest == other.digest or (own.identity.series and own.identity.series == other.identity.series):
            if not (own.treatment and point.days_after(day) <= rano.BASELINE_DAYS):
                yield "same_scan", f"This is the scan of {day}.", f"{day} {point.date}"
        elif _seems_copied(own, other):
            shapes = " ".join(each.checksum for each in own.findings)
            yield "same_mask", f"The contours are those of {day}, voxel for voxel.", f"{other.digest} {shapes}"


def _seems_copied(own: Examination, other: Examination) -> bool:
    """Equal contours are believed only if they are two files, and both scans show the same at their edges."""
    if not (own.findings and own.visit.mask) or len(own.findings) != len(other.findings):
        return False
    pairs = list(zip(own.findings, other.findings, strict=True))
    if not all(a.box == b.box and a.checksum == b.checksum for a, b in pairs):
        return False
    return own.visit.mask == other.visit.mask or any(abs(a.contrast - b.contrast) > _SAME_CONTRAST for a, b in pairs)


def _on_date(index: int, points: Sequence[TimePoint], examinations: Sequence[Examination]) -> Iterator[Doubt]:
    point, stated = points[index], examinations[index].identity.date
    if stated:
        pairs = zip(points, examinations, strict=True)
        shifts = [at.days_after(each.identity.date) for at, each in pairs if each.identity.date]
        anonymised = len(shifts) > 1 and len(set(shifts)) == 1
        if not (anonymised or 0 <= point.days_after(stated) <= rano.BASELINE_DAYS * point.treatment):
            yield "date_doubtful", f"The table says {point.date}, and the scan's header {stated}.", point.date
        return
    gap = min((abs(point.days_after(each.date)) for each in points if each.date != point.date), default=0)
    if gap > _LONGEST_GAP_DAYS:
        yield "date_doubtful", f"No other visit lies within {gap // 365} years of it.", point.date


def _on_interval(point: TimePoint, since_baseline: Sequence[TimePoint]) -> Iterator[Doubt]:
    """Ask about a scan that may be a planning MR, as the baseline is the last scan before treatment starts."""
    baseline, days = since_baseline[0], point.days_after(since_baseline[0].date)
    treated = any(each.treatment for each in since_baseline)
    if not point.is_plan and days < (rano.PLANNING_DAYS if treated else rano.BASELINE_DAYS):
        text = f"This scan follows the baseline by only {counted(days, 'day')}."
        yield "too_soon", text, f"{baseline.date} {point.date}"


def _on_sequence(own: Examination, earlier: Sequence[Examination]) -> Iterator[Note]:
    last = next((each for each in earlier[::-1] if not each.is_ct), None)
    if last and not own.is_ct:
        pairs = zip(_sequence_of(last), _sequence_of(own), strict=True)
        if changes := [f"from {then} to {now}" for then, now in pairs if then and now and then != now]:
            text = f"The sequence has changed since {last.visit.date}: {'; '.join(changes)}."
            yield Note("sequence_changed", f"{text} That alone can change a size, and hide or show a small lesion.")


def _sequence_of(examination: Examination) -> tuple[str, ...]:
    identity = examination.identity
    kinds = {"IR": "inversion recovery", "SE": "spin echo", "GR": "gradient echo"}
    return (
        identity.description and f'"{identity.description}"',
        " ".join(words for term, words in kinds.items() if term in identity.technique.split()),
        f"{round(examination.grid.spacing_mm.max(), 1):g} mm slices",
    )


def _doubt_registration(point: TimePoint, earlier: Sequence[TimePoint]) -> None:
    """After a poor fit, a lesion that seems new may be a known one in another place."""
    agreement, residual_mm = point.agreement, point.residual_mm or 0
    if agreement is None or (agreement >= _LEAST_AGREEMENT and residual_mm <= _MOST_RESIDUAL_MM):
        return
    text = f"The registration is poor: {agreement:.0%} of the head fits, typically to {residual_mm:.1f} mm."
    point.notes.append(Note("poor_registration", f"{text} Check that each lesion is linked to the right earlier one."))
    shown = {name for name, lesion in point.lesions.items() if lesion.state in (PRESENT, MERGED)}
    new = sorted(shown.difference(earlier[-1].lesions))
    for lesion in (point.lesions[name] for name in new):
        lesion.unseen_before = True
        lesion.notes.append(lesion_note("unseen_before", "The registration is too poor to show that it is new."))
    lost = [name for name, lesion in earlier[-1].lesions.items() if lesion.state == PRESENT and name not in shown]
    if new and lost:
        text = f"{listed(new)} may be {listed(lost)} in another place, since the registration is poor."
        question = "Are they different lesions? If not, link them."
        point.queries.append(Query("poor_registration", text, question, visit=point.name, evidence=text))
