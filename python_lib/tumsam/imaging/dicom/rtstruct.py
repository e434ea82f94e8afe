"""Read a DICOM RT structure set."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from pydicom import Dataset
from pydicom.dataelem import RawDataElement

from tumsam.errors import TumSamError
from tumsam.imaging.dicom.contour_stacks import Stack, add_traced_voxels, fill_stack
from tumsam.imaging.dicom.datasets import Frame
from tumsam.imaging.dicom.fields import named_series, number_in, read_terminology, scan_of, text_in
from tumsam.imaging.dicom.images import read_series
from tumsam.imaging.dicom.index import index_dicom
from tumsam.imaging.dicom.segment_record import Stated, described
from tumsam.imaging.dicom.series import find_series
from tumsam.imaging.files.mask_file import MaskFile, is_among
from tumsam.imaging.files.volume_files import damaged
from tumsam.imaging.identity import fingerprint_of, with_identity
from tumsam.imaging.segments import Segment, lesion_colour
from tumsam.imaging.space.geometry import Grid

_CLOSED = ("CLOSED_PLANAR", "CLOSEDPLANAR_XOR", "INTERPOLATED_PLANAR")


def open_rtstruct(dataset: Dataset, path: Path, folder: Path | None) -> MaskFile:
    """Open the closed contours of a structure set, and not its points and lines. `folder` may hold the scan too."""
    drawn = defaultdict[int, list[Dataset]](list)  # a structure may be spread over several items
    for item in dataset.ROIContourSequence:
        drawn[int(item.ReferencedROINumber)].append(item)
    observations = dataset.get("RTROIObservationsSequence") or ()
    observed = {number_in(item, "ReferencedROINumber"): item for item in observations}
    series_uids, scan = named_series(dataset), scan_of(dataset, "")
    segments, stacks, identities = [], [], []
    for roi in dataset.StructureSetROISequence:
        items = drawn[int(roi.ROINumber)] or [Dataset()]
        stack = _stack(items, path)
        if stack.contours or not any(item.get("ContourSequence") for item in items):
            segments.append(_segment(roi, items[0], observed.get(int(roi.ROINumber), Dataset()), dataset, stack))
            stacks.append(stack)
            identities.append(replace(scan, frame=text_in(roi, "ReferencedFrameOfReferenceUID") or scan.frame))
    if dataset.StructureSetROISequence and not segments:
        raise TumSamError(f"{path} holds only points and lines, and no closed contour. Export the structures too.")

    grids = list(filter(None, (_source_grid(each, path) for each in dataset.ROIContourSequence)))

    def draw(places: Sequence[int], scan: sitk.Image) -> list[tuple[np.ndarray, Grid]]:
        own = is_among(scan, series_uids)
        other = not own and bool(series_uids and fingerprint_of(scan).series)
        filled = []
        for place in (place for place in places if stacks[place].contours):
            mask, grid = fill_stack(stacks[place], stacks, scan, own, f'"{segments[place].name}" in {path}')
            if not other and not stacks[place].slice_gap_mm:
                add_traced_voxels(mask, grid, stacks[place])
            filled.append((mask, grid))
        return filled

    def own_grid() -> sitk.Image:
        if grids:
            return with_identity(grids[0].image(), replace(identities[0], series=""))
        if folder and any(scan.identity.series in series_uids for scan in index_dicom(folder).scans):
            return read_series(find_series(folder, drawn_on=[series_uids]))
        raise TumSamError(f"{path} is an RTSTRUCT, which has contours but no voxels. Give its scan too.")

    return MaskFile(
        path,
        segments,
        draw,
        own_grid,
        grids=grids,
        identities=identities or [scan],
        series_uids=series_uids,
        outlines_mm=[stack.contours for stack in stacks],
    )


def _segment(roi: Dataset, drawn: Dataset, observed: Dataset, dataset: Dataset, stack: Stack) -> Segment:
    number, parts = int(roi.ROINumber), re.findall(r"\d+(?:\.\d*)?", text_in(drawn, "ROIDisplayColor"))
    colour = tuple(min(float(part) / 255, 1) for part in parts) if len(parts) == 3 else lesion_colour(number)
    terminology = read_terminology(observed, "RTROIIdentificationCodeSequence")
    segment = Segment(text_in(roi, "ROIName") or f"ROI {number}", number, colour, {}, terminology)
    algorithm = text_in(roi, "ROIGenerationDescription") or text_in(dataset, "Manufacturer")
    origin, roi_type = text_in(roi, "ROIGenerationAlgorithm").upper(), text_in(observed, "RTROIInterpretedType")
    return described(
        segment, roi, dataset, Stated(origin, roi_type, algorithm, text_in(roi, "ROIDescription")), stack.contours
    )


def _stack(items: Sequence[Dataset], path: Path) -> Stack:
    every = (each for item in items for each in item.get("ContourSequence") or ())
    closed = [each for each in every if each.ContourGeometricType in _CLOSED]
    contours = [points for each in closed if len(points := _points_mm(each, path))]
    planes = (items[0].get("SourcePixelPlanesCharacteristicsSequence") or [Dataset()])[0]
    gap_mm = abs(number_in(planes, "SpacingBetweenSlices")) or None
    return Stack(contours, any(each.ContourGeometricType == _CLOSED[1] for each in closed), gap_mm)


def _points_mm(contour: Dataset, path: Path) -> np.ndarray:
    # pydicom would make an object of each number, of which a body outline has a million.
    element = contour.get_item("ContourData")
    values = element.value if element is not None else None
    if values and isinstance(element, RawDataElement):
        values = values.rstrip(b"\0 ").split(b"\\")
    points = np.array(values or [], float).reshape(-1, 3)
    if not np.isfinite(points).all() or len(points) < int(contour.get("NumberOfContourPoints") or 0):
        raise damaged(path)
    return points


def _source_grid(item: Dataset, path: Path) -> Grid | None:
    """Give the grid that a structure was drawn on, which newer files state."""
    planes = (item.get("SourcePixelPlanesCharacteristicsSequence") or [Dataset()])[0]
    count, gap_mm = planes.get("NumberOfFrames"), number_in(planes, "SpacingBetweenSlices")
    return Frame(path, planes, 0).grid(count, gap_mm) if count and gap_mm else None
