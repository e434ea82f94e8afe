"""The notes and queries that arise when lesions become targets."""

from collections.abc import Iterator, Sequence
from datetime import date

import numpy as np

from tumsam.followup.examination import Coverage
from tumsam.imaging.files.mask_file import MaskFile
from tumsam.imaging.identity import digest
from tumsam.imaging.space.geometry import Grid
from tumsam.imaging.structures import Structure
from tumsam.imaging.suitability import distortion_notes
from tumsam.notes import Note, lesion_note
from tumsam.scan import Scan
from tumsam.treatment.fusion import Fusion, Offset, in_directions, shares_frame

# The measurement itself can be this far off, so that a smaller offset is no query even where there is no margin.
LEAST_QUERIED_MM = 1.0
MOST_DAYS_APART = 14  # beyond this, lesions may have grown, or the CT may be that of an earlier course
_THICKEST_MM = 1.5


def cut_query(lesion: Structure, grid: Grid, coverage: Coverage) -> Iterator[Note]:
    at_end = any(side.start == 0 or side.stop == length for side, length in zip(lesion.box, grid.shape, strict=True))
    if at_end or coverage.cuts(grid.part(lesion.box)):
        text = "It reaches the end of the scan, so the lesion may go on beyond its contour."
        yield Note("cut_by_scan", text, "Is it to be a target as it is drawn?", of_scan=False)


def offset_notes(offset: Offset, margin_mm: float | None) -> Iterator[Note]:
    """Ask about an offset beyond the margin."""
    shift_mm, by = offset.shift_mm, "The tissue round it"
    if offset.local_mm is None:
        by = "The brain as a whole"
        yield lesion_note("offset_unknown", "Its offset cannot be measured: the CT shows too little structure there.")
    if (length_mm := round(float(np.linalg.norm(shift_mm)), 1)) > max(margin_mm or 0, LEAST_QUERIED_MM):
        beyond = f"more than its margin of {margin_mm:g} mm" if margin_mm else "and it has no margin"
        text = f"{by} matches the CT best {length_mm:.1f} mm away ({in_directions(shift_mm)}), {beyond}."
        yield Note("local_offset", text, "Have you checked the fusion there, and is it good enough?", of_scan=False)


def notes_on_scan(scan: Scan, mask: MaskFile, carried: Sequence[Note]) -> Iterator[Note]:
    """State what limits the contours, whoever drew them."""
    yield from distortion_notes(scan.identity)
    slice_mm = round(max(scan.image.GetSpacing()), 1)
    if slice_mm > _THICKEST_MM and all(note.code != "thick_slices" for note in carried):
        text = f"The scan's slices are {slice_mm:g} mm thick, so a lesion's ends may be {slice_mm / 2:g} mm off."
        yield Note("thick_slices", text)
    named = {*map(digest, mask.series_uids), mask.fingerprint.series} - {""}
    if scan.identity.series and named and scan.identity.fingerprint.series not in named:
        yield Note(
            "other_series",
            "The lesions were drawn on another series than this scan. If the patient moved between the two, or only "
            "one is corrected for distortion, they lie elsewhere on this one.",
        )


def notes_on_margins(margins_mm: Sequence[float | None], planning: Scan) -> Iterator[Note]:
    slice_mm = round(float(Grid.of(planning.image).spacing_mm[0]), 1)
    if thin_mm := [each for each in margins_mm if each and each < slice_mm]:
        yield Note(
            "thin_margin",
            f"Contours lie on slices {slice_mm:g} mm apart, so a margin of {max(thin_mm):g} mm may add nothing above "
            "or below a GTV.",
        )


def notes_on_pair(scan: Scan, ct: Scan, fusion: Fusion) -> Iterator[Note]:
    identities = scan.identity, ct.identity
    if not all(each.patient for each in identities):
        text = "A scan has no patient ID, so only the anatomy shows that the two are of one patient."
        yield Note("no_patient_id", text)
    days = [date.fromisoformat(each.date) for each in identities if each.date]
    if days and (apart := (max(days) - min(days)).days) > MOST_DAYS_APART:
        text = f"The scan and the CT were taken {apart} days apart. Check that both belong to this course."
        yield Note("days_apart", text)
    if not (fusion.fit.by_brain or scan.is_ct):
        yield Note(
            "fit_by_scalp",
            "The CT shows too little of the brain, so TumSam's fit rests on the skull and the scalp. An MR displaces "
            "their fat, which can put that fit 2 mm off.",
        )
    if shares_frame(scan, ct) and not np.allclose(fusion.registration.matrix, np.eye(4)):
        yield Note(
            "shared_frame",
            "The scans share a frame of reference, so a planning system shows the scan unmoved, though the targets "
            "were moved. A DICOM registration object cannot state that, so there is none.",
        )
    if not ct.series:
        yield Note("not_exported", "The CT is not DICOM, so there is no RTSTRUCT.")
    elif not (scan.series or shares_frame(scan, ct)):
        text = "The scan does not come straight from DICOM files, so there is no DICOM registration object."
        yield Note("not_exported", text)
