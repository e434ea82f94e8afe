"""Build an RT structure set."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
from pydicom import Dataset, uid

from tumsam.imaging.dicom.datasets import Frame
from tumsam.imaging.dicom.fields import code_string, dicom_text, item, terminology_item
from tumsam.imaging.dicom.outlines import trace_outlines
from tumsam.imaging.dicom.segment_record import UNKNOWN_ORIGIN, add_record, checksum_of, stated_type
from tumsam.imaging.dicom.series import Series
from tumsam.imaging.dicom.source_series import DRAFT_NOTE, decimals, dicom_names, image_reference, new_dataset
from tumsam.imaging.structure_types import Origin
from tumsam.imaging.structures import Structure
from tumsam.imaging.tags import ALGORITHM_TAG

_DETACHED_STUDY_MANAGEMENT = "1.2.840.10008.3.1.2.3.1"
Outliner = Callable[[Structure, Series], Iterable[tuple[Frame, np.ndarray]]]


def along_voxel_edges(structure: Structure, series: Series) -> Iterator[tuple[Frame, np.ndarray]]:
    """Give each polygon of a structure as LPS points, with the slice that it lies on."""
    for frame, plane, corner in series.planes_of(structure):
        for outline in trace_outlines(plane):
            # From each image's own position, since planning systems reject a contour that is slightly off its slice.
            yield frame, (outline + corner) @ frame.steps_mm + frame.position_mm


def build_rtstruct(structures: Sequence[Structure], series: Series, outline: Outliner = along_voxel_edges) -> Dataset:
    """Build an unapproved structure set from structures on the series' grid. `outline` makes their polygons."""
    dataset = new_dataset(series, uid.RTStructureSetStorage, "RTSTRUCT")
    dataset.StructureSetLabel, dataset.StructureSetName = "TumSam draft", DRAFT_NOTE
    dataset.StructureSetDate, dataset.StructureSetTime = dataset.InstanceCreationDate, dataset.InstanceCreationTime
    dataset.OperatorsName, dataset.ApprovalStatus = "", "UNAPPROVED"
    images = list(map(image_reference, series.frames))
    study = item(ReferencedSOPClassUID=_DETACHED_STUDY_MANAGEMENT, ReferencedSOPInstanceUID=dataset.StudyInstanceUID)
    study.RTReferencedSeriesSequence = [
        item(SeriesInstanceUID=series.header.SeriesInstanceUID, ContourImageSequence=images)
    ]
    frame = item(FrameOfReferenceUID=dataset.FrameOfReferenceUID, RTReferencedStudySequence=[study])
    dataset.ReferencedFrameOfReferenceSequence = [frame]
    dataset.StructureSetROISequence, dataset.ROIContourSequence, dataset.RTROIObservationsSequence = [], [], []
    for each, name in zip(structures, dicom_names(structures), strict=True):
        add_structure(dataset, each, name, series, outline)
    return dataset


def add_structure(dataset: Dataset, structure: Structure, name: str, series: Series, outline: Outliner) -> None:
    """Add a structure to a structure set, with its label as its number."""
    segment, frame_uid = structure.segment, dataset.ReferencedFrameOfReferenceSequence[0].FrameOfReferenceUID
    roi = item(ROINumber=segment.label, ROIName=name, ReferencedFrameOfReferenceUID=frame_uid)
    roi.ROIGenerationAlgorithm = str(segment.origin or Origin.SEMIAUTOMATIC)  # IHE-RO wants one of the three
    if algorithm := segment.tags.get(ALGORITHM_TAG) if segment.origin else UNKNOWN_ORIGIN:
        roi.ROIGenerationDescription = dicom_text(algorithm)
    drawn = item(ReferencedROINumber=segment.label, ROIDisplayColor=[round(255 * part) for part in segment.colour])
    if contours := [_contour(frame, points) for frame, points in outline(structure, series)]:
        drawn.ContourSequence = contours
    add_record(roi, segment, "ROIDescription", checksum_of(np.array(each.ContourData, float) for each in contours))
    # So that a reader need not guess how thick a lesion on one slice is.
    if (grid := series.grid) and series.thicknesses_mm is None:
        planes = item(
            PixelSpacing=decimals(grid.spacing_mm[1:], 10),
            SpacingBetweenSlices=decimals(grid.spacing_mm[:1], 10),
            ImageOrientationPatient=decimals(grid.directions[:0:-1].ravel(), 10),
            ImagePositionPatient=decimals(grid.affine[:3, 3]),
            **dict(zip(("NumberOfFrames", "Rows", "Columns"), grid.shape, strict=True)),
        )
        drawn.SourcePixelPlanesCharacteristicsSequence = [planes]
    observed = terminology_item(segment.terminology, "RTROIIdentificationCodeSequence")
    observed.ObservationNumber, observed.ReferencedROINumber, observed.ROIInterpreter = segment.label, segment.label, ""
    observed.RTROIInterpretedType = code_string(stated_type(segment))
    dataset.StructureSetROISequence.append(roi)
    dataset.ROIContourSequence.append(drawn)
    dataset.RTROIObservationsSequence.append(observed)


def _contour(frame: Frame, points_mm: np.ndarray) -> Dataset:
    contour = item(ContourImageSequence=[image_reference(frame)], ContourGeometricType="CLOSED_PLANAR")
    contour.NumberOfContourPoints, contour.ContourData = len(points_mm), decimals(points_mm.ravel())
    return contour
