"""Build a binary DICOM segmentation, with pydicom alone: highdicom refuses the headers of many real scans."""

from collections.abc import Sequence

import numpy as np
from pydicom import Dataset, uid

from tumsam import __version__
from tumsam.imaging.dicom.datasets import Frame
from tumsam.imaging.dicom.fields import (
    MAKER,
    code_item,
    code_string,
    dicom_text,
    item,
    lab_of,
    terminology_item,
    text_in,
)
from tumsam.imaging.dicom.segment_record import UNKNOWN_ORIGIN, add_record, checksum_of, stated_type
from tumsam.imaging.dicom.series import Series
from tumsam.imaging.dicom.source_series import (
    DRAFT_NOTE,
    decimals,
    dicom_names,
    image_reference,
    new_dataset,
    series_reference,
)
from tumsam.imaging.segments import Code, Segment
from tumsam.imaging.space.alignment import TIE_BREAK_MM
from tumsam.imaging.structure_types import Origin
from tumsam.imaging.structures import Structure
from tumsam.imaging.tags import ALGORITHM_TAG

_SOURCE_IMAGE = Code("DCM", "121322", "Source image for image processing operation")
_SEGMENTATION = Code("DCM", "113076", "Segmentation")
_AI = Code("DCM", "123110", "Artificial Intelligence")
_DIMENSIONS = {
    "ReferencedSegmentNumber": "SegmentIdentificationSequence",
    "ImagePositionPatient": "PlanePositionSequence",
}


def build_dicom_seg(structures: Sequence[Structure], series: Series) -> Dataset:
    """Build a SEG from structures on the series' grid. DICOM numbers them 1, 2, ..., whatever their labels were."""
    source, dataset = series.header, new_dataset(series, uid.SegmentationStorage, "SEG")
    dataset.update(item(ImageType=["DERIVED", "PRIMARY"], SegmentationType="BINARY", LossyImageCompression="00"))
    dataset.update(item(Rows=source.Rows, Columns=source.Columns, SamplesPerPixel=1, PixelRepresentation=0))
    dataset.update(item(PhotometricInterpretation="MONOCHROME2", BitsAllocated=1, BitsStored=1, HighBit=0))
    dataset.update(item(ContentLabel="UNAPPROVED", ContentDescription=DRAFT_NOTE, ContentCreatorName=""))
    dataset.DeviceSerialNumber = "0"
    dataset.ContentDate, dataset.ContentTime = dataset.InstanceCreationDate, dataset.InstanceCreationTime
    named = enumerate(zip(structures, dicom_names(structures), strict=True), 1)
    dataset.SegmentSequence = [_describe(each.segment, number, name) for number, (each, name) in named]
    dataset.ReferencedSeriesSequence = [series_reference(series)]
    _add_layout(dataset, series)

    drawn = [(number, *plane) for number, each in enumerate(structures, 1) for plane in series.planes_of(each)]
    for number, (described, each) in enumerate(zip(dataset.SegmentSequence, structures, strict=True), 1):
        planes = (_whole_plane(frame, plane, corner) for owner, frame, plane, corner in drawn if owner == number)
        add_record(described, each.segment, "SegmentDescription", checksum_of(filter(np.any, planes)))
    drawn = drawn or [(1, series.frames[0], np.zeros((0, 0), bool), np.zeros(2))]  # a SEG needs a frame
    used = {frame for _, frame, *_ in drawn}
    rank = {frame: place for place, frame in enumerate(filter(used.__contains__, series.frames), 1)}
    dataset.NumberOfFrames = len(drawn)
    dataset.PerFrameFunctionalGroupsSequence = [
        _groups(number, frame, rank[frame], series) for number, frame, *_ in drawn
    ]
    packed = bytearray()
    for first in range(0, len(drawn), 8):  # frames follow each other bit by bit, and eight fill whole bytes
        eight = [_whole_plane(frame, plane, corner) for _, frame, plane, corner in drawn[first : first + 8]]
        packed += np.packbits(eight, bitorder="little").tobytes()
    dataset.add_new("PixelData", "OB", bytes(packed + bytes(len(packed) % 2)))
    return dataset


def _whole_plane(frame: Frame, plane: np.ndarray, corner: np.ndarray) -> np.ndarray:
    whole = np.zeros((frame.header.Rows, frame.header.Columns), bool)
    if frame.directions is not None:  # a tilted slice may lie half a pixel off the grid: round as reading does
        corner = corner + frame.directions @ TIE_BREAK_MM
    pixels = np.argwhere(plane) + np.rint(corner).astype(int)
    whole[tuple(pixels[((pixels >= 0) & (pixels < whole.shape)).all(axis=1)].T)] = True
    return whole


def _add_layout(dataset: Dataset, series: Series) -> None:
    shared, organisation = Dataset(), uid.generate_uid(None)
    if grid := series.grid:
        gap, *pixel = decimals(grid.spacing_mm, 10)
        if series.thicknesses_mm is None:
            shared.PixelMeasuresSequence = [item(PixelSpacing=pixel, SliceThickness=gap, SpacingBetweenSlices=gap)]
        shared.PlaneOrientationSequence = [item(ImageOrientationPatient=decimals(grid.directions[:0:-1].ravel(), 10))]
    else:
        dataset.PatientOrientation = text_in(series.header, "PatientOrientation").split()
        if (spacing := series.frames[0].pixel_spacing_mm) is not None:
            shared.PixelMeasuresSequence = [item(PixelSpacing=decimals(spacing, 10), SliceThickness=1)]
    dataset.SharedFunctionalGroupsSequence = [shared]
    dataset.DimensionOrganizationSequence = [item(DimensionOrganizationUID=organisation)]
    dataset.DimensionIndexSequence = [
        item(DimensionOrganizationUID=organisation, DimensionIndexPointer=key, FunctionalGroupPointer=group)
        for key, group in list(_DIMENSIONS.items())[: 2 if grid else 1]
    ]


def _groups(number: int, frame: Frame, rank: int, series: Series) -> Dataset:
    image = image_reference(frame)
    image.PurposeOfReferenceCodeSequence, image.SpatialLocationsPreserved = [code_item(_SOURCE_IMAGE)], "YES"
    groups = item(
        DerivationImageSequence=[item(SourceImageSequence=[image], DerivationCodeSequence=[code_item(_SEGMENTATION)])],
        FrameContentSequence=[item(DimensionIndexValues=[number, rank] if series.grid else number)],
        SegmentIdentificationSequence=[item(ReferencedSegmentNumber=number)],
    )
    if series.grid and (position := frame.position_mm) is not None:
        groups.PlanePositionSequence = [item(ImagePositionPatient=decimals(position))]
    if series.grid and (thicknesses := series.thicknesses_mm) is not None:
        thickness, *pixel = decimals([thicknesses[series.frames.index(frame)], *series.grid.spacing_mm[1:]], 10)
        groups.PixelMeasuresSequence = [item(PixelSpacing=pixel, SliceThickness=thickness)]
    return groups


def _describe(segment: Segment, number: int, name: str) -> Dataset:
    """Describe a segment. A SEG must state an origin, so an unknown one claims neither a person nor a program."""
    described = terminology_item(segment.terminology, "SegmentedPropertyTypeCodeSequence")
    described.SegmentNumber, described.SegmentLabel = number, name
    described.RecommendedDisplayCIELabValue = lab_of(segment.colour)
    described.SegmentAlgorithmType = str(segment.origin or Origin.SEMIAUTOMATIC)
    if segment.origin != Origin.MANUAL:
        described.SegmentAlgorithmName = (
            dicom_text(segment.tags.get(ALGORITHM_TAG) or MAKER) if segment.origin else UNKNOWN_ORIGIN
        )
    if segment.is_by_ai:
        ours = item(AlgorithmFamilyCodeSequence=[code_item(_AI)], AlgorithmName=MAKER, AlgorithmVersion=__version__)
        described.SegmentationAlgorithmIdentificationSequence = [ours]
    if roi_type := stated_type(segment):
        described.RTROIInterpretedType = code_string(roi_type)
    return described
