"""The findings in a mask that the user gave for a visit."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import SimpleITK as sitk

from tumsam.cohorts.visits import Visit
from tumsam.errors import TumSamError, setting
from tumsam.followup.findings import Finding
from tumsam.imaging import Segment
from tumsam.imaging.choosing import MAX_LESIONS, Reason, choose, in_words
from tumsam.imaging.masks import on_grid
from tumsam.imaging.selection import Selection, Want
from tumsam.imaging.space.geometry import Grid
from tumsam.imaging.structure_types import ACCEPTED, CANDIDATE, DRAFT, REJECTED, RoiType
from tumsam.imaging.structures import Structure
from tumsam.notes import Note


class VisitContours(NamedTuple):
    findings: list[Finding]
    reviewed: bool
    from_drafts: bool
    """Whether it is a review in TumSam, which judges each contour and says nothing of what the detector missed."""
    notes: Sequence[Note]


def read_findings(visit: Visit, scan: sitk.Image) -> VisitContours:
    """Read a visit's mask as findings, and say whether a person has checked all of it.

    A contour counts as checked unless it is a draft, or the table says otherwise.
    """
    assert visit.mask
    selection = Selection(visit.labels, visit.segments, Want.LESIONS, candidates=True, aligned=visit.aligned)
    selection = replace(
        selection, shared=visit.shares_choice, labels_checked=True, may_lack_lesions=bool(visit.reviewed)
    )
    chosen = choose(visit.mask, scan, selection)
    others = [each.segment.type for each in chosen.left_out if each.reason == Reason.OTHER_TYPE]
    if not chosen.places and {RoiType.PTV, RoiType.CTV}.intersection(others):  # no sign that all lesions are gone
        cause = f"{visit.mask} holds no GTV, only {in_words(chosen.left_out)}."
        raise TumSamError(cause, f"Name the lesions with {setting('segment')}.")
    file, grid = chosen.file, Grid.of(scan)
    rejected = [
        Structure.of(segment, on_grid(file, [place], scan, crop=True))
        for place, segment in enumerate(file.segments)
        if segment.status == REJECTED
    ]
    # Lesions that were drawn apart stay apart where they touch.
    pieces = [
        Structure.of(_as_checked(each.segment, visit.reviewed), piece)
        for each in (*chosen.lesions(), *rejected)
        for piece in each.pieces()
    ]
    if len(pieces) > MAX_LESIONS:
        raise TumSamError(f"{file.path} holds {len(pieces)} lesions, and the limit is {MAX_LESIONS}. Check the mask.")
    statuses = {each.segment.status for each in pieces} - {CANDIDATE}
    # Where TumSam found nothing, no contour shows whether anyone has looked.
    reviewed = DRAFT not in statuses and bool(statuses or not file.ours) if visit.reviewed is None else visit.reviewed
    from_drafts = visit.reviewed is None and file.ours and any(each.status for each in file.segments)
    return VisitContours([Finding.of(each, grid) for each in pieces], reviewed, from_drafts, chosen.notes)


def _as_checked(segment: Segment, reviewed: bool | None) -> Segment:
    """Apply the table's word on whether a mask was checked."""
    if reviewed is None or segment.status in (CANDIDATE, REJECTED):
        return segment
    return segment.decided(ACCEPTED if reviewed else DRAFT, segment.decision)
