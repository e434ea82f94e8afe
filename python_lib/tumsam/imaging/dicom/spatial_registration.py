"""Read and build DICOM's Spatial Registration object, by which a planning system shows an MR on its CT."""

from functools import reduce
from pathlib import Path

import numpy as np
from pydicom import Dataset, uid

from tumsam.errors import TumSamError
from tumsam.imaging.dicom.datasets import parsing, read_dataset
from tumsam.imaging.dicom.fields import code_item, identity_in, item, text_in
from tumsam.imaging.dicom.series import Series
from tumsam.imaging.dicom.source_series import new_dataset, series_reference
from tumsam.imaging.identity import Identity, check_same_patient
from tumsam.imaging.segments import Code

_UNMOVED = Code("DCM", "125021", "Frame of Reference Identity")
_BY_IMAGE = Code("DCM", "125024", "Image Content-based Alignment")


def read_spatial_registration(path: Path, moving: Identity, fixed: Identity) -> np.ndarray:
    """Give the 4 x 4 matrix from one scan's LPS millimetres to another's, whichever way round the object has them."""
    with parsing(path):
        dataset = read_dataset(path, pixels=False)
        if dataset.get("SOPClassUID") != uid.SpatialRegistrationStorage:
            raise TumSamError(f"{path} is not a rigid DICOM registration object. Export the registration as one.")
        check_same_patient(identity_in(dataset), fixed, f"{path} and the CT")
        return np.linalg.solve(_to_own_frame(dataset, fixed, path), _to_own_frame(dataset, moving, path))


def build_spatial_registration(matrix: np.ndarray, moving: Series, fixed: Series, by_image: bool) -> Dataset:
    """Build the object for a rigid `matrix`, which takes LPS millimetres of `moving` to those of `fixed`."""
    dataset = new_dataset(fixed, uid.SpatialRegistrationStorage, "REG")
    dataset.SeriesDescription = dataset.ContentDescription = "TumSam registration, not approved"
    dataset.ContentDate, dataset.ContentTime = dataset.InstanceCreationDate, dataset.InstanceCreationTime
    dataset.ContentLabel, dataset.ContentCreatorName = "REGISTRATION", ""
    dataset.BodyPartExamined = "HEAD"
    dataset.RegistrationSequence = [
        _registration(np.eye(4), fixed, [_UNMOVED]),
        _registration(matrix, moving, [_BY_IMAGE] if by_image else []),
    ]
    dataset.RegistrationSequence[0].FrameOfReferenceUID = dataset.FrameOfReferenceUID
    if moving.identity.frame not in ("", dataset.FrameOfReferenceUID):  # or else its images alone name it
        dataset.RegistrationSequence[1].FrameOfReferenceUID = moving.identity.frame
    listed = [series_reference(fixed), series_reference(moving)]
    if moving.header.StudyInstanceUID != fixed.header.StudyInstanceUID:
        study = item(StudyInstanceUID=moving.header.StudyInstanceUID, ReferencedSeriesSequence=[listed.pop()])
        dataset.StudiesContainingOtherReferencedInstancesSequence = [study]
    dataset.ReferencedSeriesSequence = listed
    return dataset


def _to_own_frame(dataset: Dataset, scan: Identity, path: Path) -> np.ndarray:
    """Give the matrix from a scan to the object's frame of reference."""
    studies = [dataset, *(dataset.get("StudiesContainingOtherReferencedInstancesSequence") or ())]
    images = {
        image.ReferencedSOPInstanceUID
        for study in studies
        for series in study.get("ReferencedSeriesSequence") or ()
        if series.SeriesInstanceUID == scan.series
        for image in series.get("ReferencedInstanceSequence") or ()
    }
    entries = dataset.RegistrationSequence
    items = [
        entry
        for entry in entries
        if any(image.ReferencedSOPInstanceUID in images for image in entry.get("ReferencedImageSequence") or ())
    ]
    if scan.frame and not items:
        items = [entry for entry in entries if text_in(entry, "FrameOfReferenceUID") == scan.frame]
        if not items and scan.frame == text_in(dataset, "FrameOfReferenceUID"):
            return np.eye(4)
    if len(items) != 1:
        raise TumSamError(
            f"{path} does not register these two scans. Give the DICOM scans that it was made for, or leave it out so "
            "that TumSam registers them."
        )
    steps = items[0].MatrixRegistrationSequence[0].MatrixSequence
    matrices = [np.array(step.FrameOfReferenceTransformationMatrix, float).reshape(4, 4) for step in steps]
    return reduce(np.matmul, reversed(matrices))  # the first is applied first


def _registration(matrix: np.ndarray, series: Series, methods: list[Code]) -> Dataset:
    step = item(
        FrameOfReferenceTransformationMatrixType="RIGID",
        FrameOfReferenceTransformationMatrix=[f"{number:.9f}" for number in matrix.ravel()],
    )
    made = item(MatrixSequence=[step], RegistrationTypeCodeSequence=list(map(code_item, methods)))
    images = series_reference(series).ReferencedInstanceSequence
    return item(ReferencedImageSequence=images, MatrixRegistrationSequence=[made])
