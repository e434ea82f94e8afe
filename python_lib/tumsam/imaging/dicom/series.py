"""Find one series in a DICOM folder, and the rectangular grid that holds its slices."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from pydicom import Dataset

from tumsam.errors import TumSamError, setting
from tumsam.imaging.dicom.datasets import Frame, frames_of, parsing, read_dataset
from tumsam.imaging.dicom.fields import identity_of_frames, number_in, text_in
from tumsam.imaging.dicom.index import Indexed, whole_index
from tumsam.imaging.identity import Identity, digest
from tumsam.imaging.lesions import label_lesions
from tumsam.imaging.space.geometry import MAX_MOVE_VOXELS, Grid, check_size, slab_edges
from tumsam.imaging.structures import Structure
from tumsam.imaging.suitability import DIXON_FAT, DIXON_IN_PHASE, DIXON_OPPOSED, DIXON_WATER

# Scanners round positions, some to 0.1 mm.
POSITION_TOLERANCE_MM = 0.15
_MOST_SIDEWAYS_MM = 1.0  # from the line along which a tilted gantry shifts its slices
_MOST_STRAY_PICTURES = 3
_NOT_MAGNITUDE = {"P", "PHASE", "R", "REAL", "I", "IMAGINARY"}


@dataclass(frozen=True)
class Series:
    """A scan's frames, in the order of its slices. `grid` is None for one image that has no place in the patient.

    `places` is for tilted or uneven slices, which are resampled onto the grid: it has the continuous index of each
    frame's first pixel there.
    """

    frames: list[Frame]
    grid: Grid | None
    identity: Identity
    places: np.ndarray | None = None

    @property
    def header(self) -> Dataset:
        return self.frames[0].header

    @property
    def thicknesses_mm(self) -> np.ndarray | None:
        """Give the thickness of the slab that each frame stands for, or None if the slices are evenly spaced."""
        if self.places is None or not self.grid or np.allclose(self.places[:, 0], range(len(self.places)), atol=0.05):
            return None
        return np.diff(slab_edges(self.places[:, 0])) * self.grid.spacing_mm[0]

    def planes_of(self, structure: Structure) -> Iterator[tuple[Frame, np.ndarray, np.ndarray]]:
        """Give each frame that a structure on this grid touches, its pixels there, and their first row and column."""
        places = np.outer(range(len(self.frames)), (1, 0, 0)) if self.places is None else self.places
        corners = [side.start for side in structure.box] - places
        nearest = np.rint(-corners[:, 0]).astype(int)
        planes = {frame: structure.voxels[k] for frame, k in enumerate(nearest) if 0 <= k < len(structure.voxels)}
        if self.places is not None:  # a lesion that lies between thick slices goes to the nearest
            lesions, _ = label_lesions(structure.voxels)
            missed = structure.voxels & ~np.isin(lesions, lesions[nearest[list(planes)]])
            for k in np.flatnonzero(missed.any(axis=(1, 2))):
                frame = int(np.abs(corners[:, 0] + k).argmin())
                planes[frame] = missed[k] | planes.get(frame, False)
        yield from (
            (self.frames[frame], planes[frame], corners[frame, 1:]) for frame in sorted(planes) if planes[frame].any()
        )


def find_series(source: Path, series: str | int | None = None, drawn_on: Iterable[Collection[str]] = ()) -> Series:
    """Find the one scan in `source`, or the series with that number or UID.

    Failing that, the first set in `drawn_on` that holds the UID of any series, or its digest, must hold just one.
    """
    chosen = _choose(source, series, drawn_on)
    with parsing(source):
        headers = {path: chosen.headers.get(path) or read_dataset(path, pixels=False) for path in chosen.files}
        return _stack([frame for path, header in headers.items() for frame in frames_of(path, header)], source)


def identity_of_files(paths: Sequence[Path]) -> Identity:
    """Read the identity of a series from all its files, as a program that has loaded them lists them."""
    frames = []
    for path in paths:
        with parsing(path):
            frames += frames_of(path, read_dataset(path, pixels=False))
    with parsing(paths[0]):
        return _identity(_slices_among(frames)[0], frames)


def in_order(frames: Sequence[Frame], source: Path) -> tuple[list[Frame], np.ndarray]:
    """Sort parallel frames along their normal. Give each one's offset from the first: in mm, in rows and in columns."""
    grids = list(filter(None, (frame.grid() for frame in frames)))
    if len(grids) < len(frames):
        raise TumSamError(
            f"{source} holds images with no position or pixel size, so they form no volume. Give one file."
        )
    if not (first := grids[0].squared()):
        raise TumSamError(f"{source} has an invalid slice orientation in its headers. Export it again.")
    spans = np.array([grid.affine[:3, 1:3] * grid.shape[1:] for grid in grids])
    moved_mm = np.linalg.norm(spans - spans[0], axis=1).max()
    layouts = {(grid.shape, frame.header.get("FrameOfReferenceUID")) for frame, grid in zip(frames, grids, strict=True)}
    if len(layouts) > 1 or moved_mm > max(POSITION_TOLERANCE_MM, MAX_MOVE_VOXELS * first.spacing_mm[1:].min()):
        raise TumSamError(
            f"{source} mixes slices of different size, orientation or frame of reference in one series. "
            "Put the slices of one volume in a folder of their own."
        )
    places = first.to_index(np.array([grid.affine[:3, 3] for grid in grids]))
    order = np.argsort(places[:, 0], kind="stable")
    return [frames[place] for place in order], places[order] - places[order[0]]


def _choose(source: Path, series: str | int | None, drawn_on: Iterable[Collection[str]]) -> Indexed:
    index = whole_index(source)
    if not (every := index.scans + index.pictures):
        raise TumSamError(f"{source} holds no DICOM images. Give a scan's own file, or the folder of its slices.")
    chosen = index.scans
    if series is not None:
        chosen = [each for each in every if str(series).strip() in (each.number, each.identity.series)]
    elif len(chosen) > 1:
        named = (
            [each for each in index.scans if {each.identity.series, digest(each.identity.series)} & set(uids)]
            for uids in drawn_on
        )
        chosen = next(filter(None, named), chosen)
    if len(chosen) != 1:
        problem = f"holds {len(chosen)} series" if chosen else f"has no series {series}"
        lines = "".join(sorted(f"\n  {each}" for each in chosen or every))
        remedy = f"Choose one with {setting('series')} and its number or UID:{lines}"
        raise TumSamError(f"{source} {problem}.", remedy, "several_series" if chosen else "no_series")
    return chosen[0]


def _slices_among(frames: Sequence[Frame]) -> list[Frame]:
    """Leave out what scanners store among a scan's slices: phase images, localisers and reference pictures.

    Of the images of a Dixon scan, take the water image, or else the one that is most like it.
    """
    terms_of = {frame: _terms(frame) for frame in frames}
    slices = [frame for frame in frames if DIXON_WATER & terms_of[frame]] or list(frames)
    for terms in (_NOT_MAGNITUDE, {"LOCALIZER"}, DIXON_FAT, DIXON_OPPOSED, DIXON_IN_PHASE):
        slices = [frame for frame in slices if not terms & terms_of[frame]] or slices
    groups: list[list[Frame]] = []
    for frame in slices:
        if not (group := next((each for each in groups if _alike(each[0], frame)), [])):
            groups.append(group)
        group.append(frame)
    largest = max(groups, key=len)
    strays = len(slices) - len(largest)
    return largest if strays <= _MOST_STRAY_PICTURES and len(largest) > 2 * strays else slices


def _terms(frame: Frame) -> set[str]:
    """Give DICOM's terms for what a frame shows. An enhanced file's image type sums up all its frames."""
    own = frame.value("MRImageFrameTypeSequence", "FrameType") or text_in(frame.header, "ImageType")
    component = frame.value("MRImageFrameTypeSequence", "ComplexImageComponent") or ""
    return {*(own if isinstance(own, str) else " ".join(own)).upper().split(), str(component)} - {""}


def _identity(first: Frame, stored: Sequence[Frame]) -> Identity:
    identity = identity_of_frames(first, stored)
    own = sorted(_terms(first) - set(identity.technique.upper().split()))
    return replace(identity, technique=" ".join([identity.technique, *own]).strip())


def _alike(a: Frame, b: Frame) -> bool:
    if any(a.header.get(key) != b.header.get(key) for key in ("Rows", "Columns", "SamplesPerPixel")):
        return False
    if a.directions is None or b.directions is None:
        return a.directions is b.directions
    return bool(np.abs(a.directions - b.directions).max() < 0.1)


def _stack(stored: Sequence[Frame], source: Path) -> Series:
    frames = _slices_among(stored)
    first, identity = frames[0], _identity(frames[0], stored)
    if "MOSAIC" in _terms(first):
        raise TumSamError(f"{source} is a mosaic series. Convert it to NIfTI first, for example with dcm2niix.")
    if len(frames) == 1:
        grid = first.grid(1, abs(first.number("PixelMeasuresSequence", "SliceThickness")) or 1.0)
        return Series([first], grid and grid.squared(), identity)
    check_size((first.header.Columns, first.header.Rows, len(frames)), source)
    frames, places = in_order(frames, source)
    count = _slice_count(places[:, 0], frames, source)
    gap_mm = places[-1, 0] / (count - 1)
    places[:, 0] /= gap_mm
    grid = (grid := frames[0].grid(count, gap_mm)) and grid.squared()
    assert grid
    tolerance = np.clip(POSITION_TOLERANCE_MM / grid.spacing_mm, 0.1, (0.2, MAX_MOVE_VOXELS, MAX_MOVE_VOXELS))
    if count == len(frames) and (np.abs(places - np.outer(range(count), (1, 0, 0))) <= tolerance).all():
        return Series(frames, grid, identity)
    off_line = places[:, 1:] - np.outer(places[:, 0] / places[-1, 0], places[-1, 1:])
    if np.abs(off_line * grid.spacing_mm[1:]).max() > _MOST_SIDEWAYS_MM:
        raise TumSamError(
            f"{source} has slices that are shifted against each other, as those of several stacks are. "
            "Put the slices of one volume in a folder of their own."
        )
    low, high = np.floor(places.min(axis=0) + 0.01), np.ceil(places.max(axis=0) - 0.01) + np.array((1, *grid.shape[1:]))
    grid = grid.part([slice(int(start), int(stop)) for start, stop in zip(low, high, strict=True)])
    check_size(grid.shape[::-1], source)
    return Series(frames, grid, identity, places - low)


def _slice_count(heights_mm: np.ndarray, frames: Sequence[Frame], source: Path) -> int:
    """Give the number of even slices that lose no detail. Slices may vary in thickness, but none may be missing."""
    gaps = np.diff(heights_mm)
    if gaps.min() < max(0.01, np.median(gaps) / 20):
        raise TumSamError(
            f"{source} has several images at the same position: duplicate slices, or a 4-D series such as several "
            "echoes or time points.",
            "Export one volume on its own, or split the file into volumes, for example with dcm2niix."
            if len({frame.path for frame in frames}) == 1
            else "Put the slices of one volume in a folder of their own.",
        )
    beside = np.pad(gaps, 1, mode="reflect")
    steps = np.diff([number_in(frame.header, "InstanceNumber") for frame in frames])
    skips = (np.abs(steps) > np.abs(steps).min()) & ((steps > 0).all() or (steps < 0).all())
    usual = np.where(skips, np.minimum(beside[:-2], beside[2:]), np.maximum(beside[:-2], beside[2:]))
    # Two wide gaps in a row are more likely lost slices than a stretch of thick ones.
    wide = gaps > 1.6 * np.median(gaps)
    if (gaps > 1.6 * usual).any() or 0 < wide.sum() < 3:
        raise TumSamError(
            f"{source} has missing slices: gaps run from {gaps.min():.2f} to {gaps.max():.2f} mm. "
            "Export the whole series again."
        )
    if gaps.max() < 1.25 * gaps.min() or np.allclose(heights_mm / gaps.mean(), range(len(frames)), atol=0.4):
        return len(frames)
    return round(heights_mm[-1] / max(gaps.min(), np.median(gaps) / 4)) + 1
