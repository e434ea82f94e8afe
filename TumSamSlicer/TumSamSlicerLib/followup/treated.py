"""What the patient's follow-ups tell a review of earlier treatments, so that no lesion is treated twice unawares."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from tumsam.errors import TumSamError
from tumsam.followup.histories import histories_of
from tumsam.followup.record import Course, TimePoint
from tumsam.imaging.tags import TREATED_TAG
from tumsam.wording import listed
from TumSamSlicerLib.review.lesions import Lesion, Review
from TumSamSlicerLib.review.parts import parts_of
from TumSamSlicerLib.scene import ScanNode
from TumSamSlicerLib.scene.scan_identity import identity_in


def mark_treated(review: Review, lesions: Sequence[Lesion], visit: TimePoint) -> None:
    """Tag the lesions of a review of this visit's scan. A tag may also go, since a link may have been corrected."""
    for lesion in lesions:
        known = lesion.shape and visit.lesion_at(lesion.shape.centre_lps_mm, lesion.shape.diameter_mm / 2)
        if known and parts_of(review.voxels(lesion.key)):
            continue  # some of its parts may be new. Making the targets compares each.
        review.describe(lesion.key, {TREATED_TAG: known.treated_on if known and visit.treated_before(known) else ""})


def follow_ups_of(scan: ScanNode) -> list[tuple[Path, Course]]:
    """Give the folder and the course of each follow-up that is noted under the scan's patient ID."""
    return _follow_ups(identity_in(scan).patient, id(scan))


def caution_without_follow_up(scan: ScanNode) -> str:
    """Say what the patient's follow-ups know, though none is open."""
    try:
        days = _days_treated([course for _, course in follow_ups_of(scan)])
    except (TumSamError, OSError) as error:
        return f"This patient's earlier treatments are not known. {error}"
    return days and f"This patient was treated on {days}. Open the follow-up to see which lesions."


def caution_without_visit(course: Course) -> str:
    """Warn of a scan that may be this patient's, and whose treated lesions are unmarked since it is no visit."""
    days = _days_treated([course])
    return days and (
        f"{course.patient} was treated on {days}. Add this scan as a visit under Follow-up first, "
        "or a treated lesion may become a target again."
    )


def _days_treated(courses: Sequence[Course]) -> str:
    days = sorted({visit.date for course in courses for visit in course.visits if visit.treatment})
    return listed(days) if days else ""


@lru_cache(maxsize=1)
def _follow_ups(patient_id: str, _scan: int) -> list[tuple[Path, Course]]:
    """Read them once for each scan."""
    return [(output, course) for output, course in histories_of(patient_id, "") if course]
