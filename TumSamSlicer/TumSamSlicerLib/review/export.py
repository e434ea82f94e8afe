"""The structures of a review as a table, as a segmentation file, as DICOM, or as a case for `tumsam train`."""

from dataclasses import asdict
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from tumsam.contouring import training_case
from tumsam.errors import TumSamError
from tumsam.files.output import fresh_file, write_csv
from tumsam.imaging import BRAIN_MASS, MASS, TISSUE
from tumsam.imaging.choosing import Chosen
from tumsam.imaging.dicom.export import write_on_series
from tumsam.imaging.files.seg_nrrd import write_layers
from tumsam.imaging.selection import Selection, Want
from tumsam.imaging.space.geometry import Grid
from tumsam.imaging.structure_types import GTV, REJECTED
from tumsam.imaging.structures import Structure
from tumsam.notes import codes
from tumsam.scan import Scan
from TumSamSlicerLib.review.lesions import Lesion, Review, lesions_in
from TumSamSlicerLib.scene import ScanNode
from TumSamSlicerLib.scene.scan_identity import identity_in

FORMATS = ("rtstruct", "seg", "csv")
_COLUMNS = (
    *("name", "status", "volume_ml", "diameter_mm", "axial_diameter_mm", "right_mm", "anterior_mm", "superior_mm"),
    *("confidence", "probability", "location", "type", "origin", "reviewed_by", "reviewed_at", "patient", "date"),
    "notes",
)
_TRAINING_FIELDS = ("name", "type", "status", "origin", "reviewed_by", "reviewed_at")
_SAME_SCAN_CORRELATION = 0.999


def to_export(review: Review, scan: ScanNode | None, drafts: bool) -> Chosen:
    """Choose the accepted lesions, the drafts if they are wanted, and the other structures."""
    chosen = review.choose(Selection(want=Want.EVERY_KIND, drafts=drafts), scan)
    # Or the file would say that there are no lesions.
    if review.kept() and not any(each.type == GTV for each in chosen.segments):
        raise TumSamError("No lesion is accepted yet.", "Accept some, or give drafts=True.", "not_accepted")
    return chosen


def export_table(review: Review, chosen: Chosen, path: Path) -> None:
    rows, identity = [], identity_in(review.scan) if review.scan else None
    for lesion in lesions_in(chosen):
        shape, centre = lesion.shape, review.centre_world(lesion.key)
        assert shape
        assert centre
        lengths_mm = (round(length, 2) for length in (shape.diameter_mm, shape.axial_diameter_mm, *centre))
        measures = dict(zip(_COLUMNS[2:8], (round(shape.volume_ml, 4), *lengths_mm), strict=True))
        whose = {"patient": identity and identity.patient, "date": identity and identity.date}
        own = {column: getattr(lesion, column, None) for column in _COLUMNS}
        rows.append(own | measures | whose | {"notes": codes(lesion.notes)})
    with fresh_file(path, overwrite=True) as new:
        write_csv(new, _COLUMNS, rows)


def write_lesions(review: Review, lesions: list[Lesion], scan: ScanNode, path: Path) -> None:
    """Write some of a review's structures as a .seg.nrrd on the scan's grid, for a job that chooses among them."""
    chosen = review.choose(Selection(want=Want.AS_STORED), scan, lesions)
    others = [place for place, each in enumerate(lesions_in(chosen)) if not each.counts]
    write_layers(list(map(_coded, chosen.structures(may_crop=others))), chosen.like, path, chosen.notes)


def export_dicom(chosen: Chosen, scan: ScanNode, path: Path, format: str, folder: Path, series: str | None) -> None:
    source = _stored_scan(chosen.like, scan.GetName(), folder, series or identity_in(scan).series).series_for(format)
    write_on_series(list(map(_coded, chosen.structures())), chosen.like, source, path, format, notes=chosen.notes)


def save_case(review: Review, scan: ScanNode, folder: Path, name: str = "") -> Path:
    """Write a scan whose every lesion is decided on, since training would take a draft for healthy tissue."""
    chosen, identity = review.require_decided(scan), identity_in(scan)
    findings = [lesion for lesion in review.lesions() if lesion.shape]
    rejected = [each for each in findings if each.type == GTV and each.status == REJECTED]
    return training_case.save_case(
        chosen.like,
        chosen.union(),
        [review.voxels(each.key).within(scan, each.name) for each in rejected],
        folder,
        identity.patient,
        date=identity.date,
        name=name,
        findings=[
            {key: getattr(each, key) for key in _TRAINING_FIELDS} | {"notes": codes(each.notes)} for each in findings
        ],
        # Without those that name a file, and so perhaps the patient.
        notes=[asdict(note) for note in review.notes() if note.code not in ("left_out", "labels")],
    )


def _coded(structure: Structure) -> Structure:
    """State a structure's type, with a terminology that agrees."""
    type, terminology = structure.segment.type, structure.segment.terminology
    if type == GTV and terminology == TISSUE:
        terminology = MASS
    elif type != GTV and terminology in (MASS, BRAIN_MASS):
        terminology = TISSUE
    return structure.described(terminology=terminology, roi_type=type)


def _stored_scan(image: sitk.Image, name: str, folder: Path, series: str | None) -> Scan:
    """The series that holds this very scan. Another patient's series may well lie at the same coordinates."""
    from tumsam.imaging.dicom.index import index_dicom

    for uid in [series] if series else [each.identity.series for each in index_dicom(folder).scans]:
        try:
            if _same_scan(image, (stored := Scan.read(folder, uid)).image):
                return stored
        except TumSamError:
            continue  # a localiser, a dose or a screenshot
    raise TumSamError(
        f'No DICOM series in {folder} has the voxels and position of "{name}". Choose the folder that it was loaded '
        "from. If it has since been resampled or had a transform hardened, contour the original."
    )


def _same_scan(image: sitk.Image, stored: sitk.Image) -> bool:
    if stored.GetDimension() != 3 or not Grid.of(image).holds_same_voxels(Grid.of(stored)):
        return False
    stored = sitk.Resample(stored, image, sitk.Transform(), sitk.sitkNearestNeighbor)
    # Not equality: a program that converts DICOM may rescale the intensities.
    samples = [sitk.GetArrayViewFromImage(each).ravel()[::7] for each in (image, stored)]
    with np.errstate(invalid="ignore"):
        return bool(np.corrcoef(samples)[0, 1] > _SAME_SCAN_CORRELATION)
