"""Read a DICOM segmentation."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from pydicom import Dataset

from tumsam.errors import TumSamError
from tumsam.imaging.dicom.datasets import Frame, frames_of, parsing, stored_pixels
from tumsam.imaging.dicom.fields import colour_of, named_series, read_terminology, scan_of, text_in
from tumsam.imaging.dicom.segment_record import Stated, described
from tumsam.imaging.dicom.series import POSITION_TOLERANCE_MM, in_order
from tumsam.imaging.files.mask_file import MaskFile, is_among
from tumsam.imaging.headers import PIXELS_ONLY, SOURCE_SLICES
from tumsam.imaging.identity import with_identity
from tumsam.imaging.segments import Segment, lesion_colour
from tumsam.imaging.space.geometry import Grid, source_slabs_mm


def open_dicom_seg(dataset: Dataset, path: Path) -> MaskFile:
    """Open a binary, label map or fractional segmentation. A fraction of a half or more is inside."""
    frames = frames_of(path, dataset)
    pixels = stored_pixels(dataset)
    label_map = dataset.SegmentationType == "LABELMAP"
    threshold = _threshold(dataset, pixels, path)
    padding = dataset.get("PixelPaddingValue") or 0
    background = (padding if padding in pixels else 0) if label_map else None  # some programs state one and use 0
    items = {int(item.SegmentNumber): item for item in dataset.SegmentSequence}
    only = min(items) if len(items) == 1 else None
    owners = [frame.value("SegmentIdentificationSequence", "ReferencedSegmentNumber") or only for frame in frames]

    def planes_of(labels: Sequence[int]) -> Iterator[tuple[int, np.ndarray]]:
        for number in (number for number, owner in enumerate(owners) if label_map or owner in labels):
            yield number, np.isin(pixels[number], labels) if label_map else pixels[number] >= threshold

    listed = {label: _segment(item, dataset, planes_of([label])) for label, item in items.items()}
    segments = [each for each in listed.values() if each.label != background and not _is_background(each)]
    if not label_map and not listed.keys() >= set(owners):
        raise TumSamError(f"{path} has frames that belong to none of its segments. Export it again.")
    series_uids, identity = named_series(dataset), scan_of(dataset, "")
    flat = all(frame.position_mm is None for frame in frames)

    def layout(scan: Grid | None) -> tuple[Grid, list[int]] | None:
        with parsing(path):
            return (_flat_grid(frames, path), [0] * len(frames)) if flat else _grid(frames, scan, path)

    def draw(places: Sequence[int], scan: sitk.Image) -> list[tuple[np.ndarray, Grid]]:
        planes, own = planes_of([segments[place].label for place in places]), is_among(scan, series_uids)
        regular = layout(Grid.in_patient(scan) if own else None)
        if not regular or (own and scan.HasMetaDataKey(SOURCE_SLICES)):
            return [(plane[None], _slab(frames[number], scan if own else None)) for number, plane in planes]
        grid, slices = regular
        mask = np.zeros(grid.shape, bool)
        for number, plane in planes:
            mask[slices[number]] |= plane
        return [(mask, grid)]

    def own_grid() -> sitk.Image:
        if not (regular := layout(None)):
            raise TumSamError(f"{path} has tilted or uneven slices, which form no grid. Give its scan too.")
        image = regular[0].image()
        if flat:
            image = image[:, :, 0]
            image.SetMetaData(PIXELS_ONLY, "yes")
        return with_identity(image, identity if flat else replace(identity, series=""))

    identities = [identity] * max(len(segments), 1)
    grids = [grid] if (grid := frames[0].grid()) else []
    return MaskFile(
        path, segments, draw, own_grid, flat=flat, grids=grids, identities=identities, series_uids=series_uids
    )


def _threshold(dataset: Dataset, pixels: np.ndarray, path: Path) -> int:
    """Give the least value that is inside. Some programs store a mask of 0 and 1, and declare a maximum of 255."""
    if dataset.SegmentationType != "FRACTIONAL" or (top := int(pixels.max())) <= 1:
        return 1
    whole = int(dataset.get("MaximumFractionalValue") or 255)
    if not whole / 2 <= top <= whole:
        raise TumSamError(
            f"{path} has fractions up to {top} on a scale of {whole}, so it is not clear what is inside. "
            "Export it as a binary segmentation."
        )
    return (whole + 1) // 2


def _is_background(segment: Segment) -> bool:
    return segment.name.casefold() == "background" or segment.terminology.type[:2] == ("DCM", "125040")


def _segment(item: Dataset, dataset: Dataset, planes: Iterable[tuple[int, np.ndarray]]) -> Segment:
    number, lab = int(item.SegmentNumber), item.get("RecommendedDisplayCIELabValue")
    colour = colour_of(lab) if np.size(lab) == 3 else lesion_colour(number)
    terminology = read_terminology(item, "SegmentedPropertyTypeCodeSequence")
    segment = Segment(text_in(item, "SegmentLabel") or f"Segment {number}", number, colour, {}, terminology)
    keywords = ("SegmentAlgorithmType", "RTROIInterpretedType", "SegmentAlgorithmName", "SegmentDescription")
    stated = Stated(*(text_in(item, keyword) for keyword in keywords))
    return described(segment, item, dataset, stated, (plane for _, plane in planes if plane.any()))


def _slab(frame: Frame, own_scan: sitk.Image | None) -> Grid:
    """Give the grid of one frame, as thick as the slice that it was drawn on."""
    stated = (abs(frame.number("PixelMeasuresSequence", key)) for key in ("SpacingBetweenSlices", "SliceThickness"))
    grid = frame.grid(1, next(filter(None, stated), 1.0))
    assert grid
    if own_scan is None or (bounds := source_slabs_mm(own_scan, grid.affine[None, :3, 3])) is None:
        return grid
    normal = Grid.of(own_scan).directions[0]
    steps = [normal * np.ptp(bounds), *grid.affine[:3, 1:3].T]
    return Grid.from_axes(grid.shape, steps, grid.affine[:3, 3] + normal * bounds.mean())


def _flat_grid(frames: Sequence[Frame], path: Path) -> Grid:
    with parsing(path):
        derivations = (frame.value("DerivationImageSequence", "SourceImageSequence") or () for frame in frames)
        images = {
            (item.ReferencedSOPInstanceUID, str(item.get("ReferencedFrameNumber")))
            for items in derivations
            for item in items
        }
        spacing = frames[0].pixel_spacing_mm
    if len(images) > 1:
        raise TumSamError(f"{path} covers several images but gives no positions. Export one segmentation per image.")
    steps = np.eye(3)[::-1] * np.append(1.0, (1.0, 1.0) if spacing is None else spacing)[:, None]
    return Grid.from_axes((1, frames[0].header.Rows, frames[0].header.Columns), list(steps), np.zeros(3))


def _gap_on(scan: Grid, frame: Frame, smallest_gaps_mm: np.ndarray, path: Path) -> float:
    """Give the spacing of frames that name a scan: its own, unless they show that they are thicker than its slices."""
    slice_mm, thickness_mm = float(scan.spacing_mm[0]), frame.number("PixelMeasuresSequence", "SliceThickness")
    gap_mm = smallest_gaps_mm.mean() if len(smallest_gaps_mm) else np.inf
    if gap_mm < 1.5 * slice_mm:
        return slice_mm
    if not thickness_mm and len(smallest_gaps_mm) > 1:
        raise TumSamError(
            f"{path} skips slices of the scan, and does not say how thick its frames are. Export it again, with its "
            "slice thickness or on the scan's own slices."
        )
    own_pixels = (frame.header.Rows, frame.header.Columns) == scan.shape[1:]
    fills_gaps = abs(gap_mm - thickness_mm) < POSITION_TOLERANCE_MM
    return max(thickness_mm, slice_mm) if fills_gaps or not own_pixels else slice_mm


def _grid(frames: Sequence[Frame], scan: Grid | None, path: Path) -> tuple[Grid, list[int]] | None:
    """Give the grid that the frames lie on, if any, and each frame's slice. Empty slices usually have no frame."""
    ordered, places = in_order(frames, path)
    heights = places[:, 0]
    gaps = np.diff(heights)
    gaps = gaps[gaps > POSITION_TOLERANCE_MM / 3]
    smallest = gaps[gaps < gaps.min(initial=np.inf) + POSITION_TOLERANCE_MM]
    guesses = (
        frames[0].number("PixelMeasuresSequence", "SpacingBetweenSlices"),
        scan and _gap_on(scan, frames[0], smallest, path),
        smallest.mean() if len(smallest) > 1 else None,
        frames[0].number("PixelMeasuresSequence", "SliceThickness"),
        smallest.mean() if len(smallest) else 1.0,
    )
    for gap_mm in (abs(float(guess)) for guess in guesses if guess):
        slices = np.rint(heights / gap_mm).astype(int)
        if slices.any() and abs(heights.max() / slices.max() - gap_mm) < 0.02 * gap_mm:
            gap_mm = heights.max() / slices.max()  # the stated one is rounded
        off_mm = np.column_stack([heights - slices * gap_mm, places[:, 1:] * frames[0].pixel_spacing_mm])
        if np.abs(off_mm).max() <= POSITION_TOLERANCE_MM and (grid := ordered[0].grid(slices.max() + 1, gap_mm)):
            slice_of = dict(zip(ordered, slices.tolist(), strict=True))
            return grid.squared() or grid, [slice_of[frame] for frame in frames]
    return None
