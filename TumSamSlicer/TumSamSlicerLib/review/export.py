"""The structures of a review as a table, as a segmentation file, or as DICOM for a planning system."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import SimpleITK as sitk
import slicer

from tumsam.errors import TumSamError
from tumsam.files.output import fresh_file, write_csv
from tumsam.imaging import BRAIN_MASS, MASS, TISSUE, Segment, read_image
from tumsam.imaging.dicom.export import write_dicom
from tumsam.imaging.files.seg_nrrd import write_layers
from tumsam.imaging.space.geometry import Grid
from tumsam.imaging.structure_types import ACCEPTED, GTV, LOCATION_TAG
from tumsam.imaging.structures import Structure
from TumSamSlicerLib.review.lesions import Lesion, Review
from TumSamSlicerLib.scene.scan_identity import identified_image, identity_in
from TumSamSlicerLib.scene.segments import tags_of

FORMATS = ("rtstruct", "seg", "csv")
_COLUMNS = (
    *("name", "status", "volume_ml", "diameter_mm", "axial_diameter_mm", "right_mm", "anterior_mm", "superior_mm"),
    *("confidence", "probability", "location", "type", "origin", "reviewed_by", "reviewed_at", "patient", "date"),
)
_SAME_SCAN_CORRELATION = 0.999


def to_export(review: Review, drafts: bool) -> list[Lesion]:
    """The accepted lesions, the drafts if they are wanted, and the other structures. Never what is set aside."""
    present = (each for each in review.lesions() if each.shape and not each.key.set_aside)
    return [each for each in present if drafts or each.status == ACCEPTED or each.type != GTV]


def export_table(review: Review, lesions: list[Lesion], path: Path) -> None:
    rows, identity = [], identity_in(review.scan) if review.scan else None
    for lesion in lesions:
        shape, centre = lesion.shape, review.centre_world(lesion.key)
        assert shape
        assert centre
        lengths_mm = (round(length, 2) for length in (shape.diameter_mm, shape.axial_diameter_mm, *centre))
        measures = dict(zip(_COLUMNS[2:8], (round(shape.volume_ml, 4), *lengths_mm), strict=True))
        whose = {"patient": identity and identity.patient, "date": identity and identity.date}
        rows.append(vars(lesion) | measures | whose)
    with fresh_file(path, overwrite=True) as new:
        write_csv(new, _COLUMNS, rows)


def write_lesions(review: Review, lesions: list[Lesion], scan: slicer.vtkMRMLScalarVolumeNode, path: Path) -> None:
    """Write some of a review's structures as a .seg.nrrd on the scan's grid, with their names, types and tags."""
    write_layers(_structures(review, lesions, scan), identified_image(scan), path)


def export_dicom(
    review: Review,
    lesions: list[Lesion],
    scan: slicer.vtkMRMLScalarVolumeNode,
    path: Path,
    format: str,
    origin: tuple[Path, str | None],
) -> None:
    image, (folder, series) = identified_image(scan), origin
    series = series_holding(image, scan.GetName(), folder, series or identity_in(scan).series)
    write_dicom(_structures(review, lesions, scan), image, folder, path, series, format)


def _structures(review: Review, lesions: list[Lesion], scan: slicer.vtkMRMLScalarVolumeNode) -> list[Structure]:
    structures = []
    for label, lesion in enumerate(lesions, start=1):
        tags = tags_of(review.segment(lesion.key)) | {LOCATION_TAG: lesion.location}
        segment = Segment.from_tags(lesion.name, label, lesion.colour, tags)
        terminology = segment.terminology
        if lesion.type == GTV and terminology == TISSUE:
            terminology = MASS
        elif lesion.type != GTV and terminology in (MASS, BRAIN_MASS):
            terminology = TISSUE
        segment = replace(
            segment, terminology=terminology, origin=lesion.origin, roi_type=lesion.type, status=lesion.status
        )
        structures.append(Structure(segment, *review.voxels(lesion.key).within(scan, lesion.name)))
    return structures


def series_holding(image: sitk.Image, name: str, folder: Path, series: str | None) -> str:
    """The series that holds this very scan. Another patient's series may well lie at the same coordinates."""
    from tumsam.imaging.dicom.index import index_dicom

    for uid in [series] if series else [each.identity.series for each in index_dicom(folder).scans]:
        try:
            if _same_scan(image, read_image(folder, uid)):
                return uid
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
