"""The features of shape by which a reader could tell one source's contours from another's."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from tumsam.imaging.boxed import BoxedMask
from tumsam.imaging.files.volume_files import stored_header
from tumsam.imaging.headers import PIXELS_ONLY
from tumsam.imaging.lesions import label_lesions
from tumsam.metrics.masks import Mask

_COARSER = 1.2
_THICK = 2.5  # times the finest spacing
_LEAST_PLANES = 4


class Cue(NamedTuple):
    description: str
    remedy: str
    visible: float  # the difference between two contours that a reader is taken to see


_STEPS = "It may have been drawn on a coarser grid: export it again on the scan's."
CUES = {
    "roughness": Cue("a rougher outline", "", 0.04),
    "steps": Cue("coarser steps", _STEPS, 0.25),
    "holes": Cue("more holes", "If that is not what the study is about, fill the holes of all sources.", math.log(1.9)),
    "pieces": Cue("more separate pieces", "", math.log(1.9)),
    "empty": Cue("more empty masks", "Check its 'segment' or 'labels'.", 0.5),
    "size": Cue("a contour over 30% larger", "Check that it holds no margin or other structure.", math.log(1.3)),
}
# Size is what readers are there to judge. So it is reported, but never evened out or adjusted for.
STYLE_CUES = tuple(name for name in CUES if name != "size")


def style_of(contour: BoxedMask, spacing_mm: Sequence[float]) -> dict[str, float]:
    """Measure a contour's cues. One that it is too small to have is NaN or is left out."""
    if not (crop := contour.voxels).size:
        return {"empty": 1}
    repeated = []  # enlarging a mask repeats its planes
    for axis in range(crop.ndim):
        planes = np.moveaxis(crop, axis, 0).reshape(crop.shape[axis], -1)
        filled = planes[1:].sum(axis=1) > 2  # a thin spur repeats by nature
        if filled.sum() >= _LEAST_PLANES:
            repeated.append(float((planes[1:] == planes[:-1]).all(axis=1)[filled].mean()))
    return {
        "roughness": roughness(crop, spacing_mm),
        "steps": max(repeated, default=math.nan),
        "holes": math.log1p(holes_in_slices(crop, spacing_mm).max()),
        "pieces": math.log(label_lesions(crop)[1]),
        "empty": 0,
        "size": math.log(contour.count),
    }


def roughness(crop: Mask, spacing_mm: Sequence[float]) -> float:
    """Give the logarithm of a cropped mask's voxel faces over those of its majority among 3 x 3 x 3 voxels.

    That majority is smaller, the more so for a small lesion, which is allowed for. Thick slices are taken one by one.
    """
    axes = np.flatnonzero(fine_axes(spacing_mm) & (np.array(crop.shape) > 1)).tolist()
    if not axes:
        return math.nan
    mask = np.pad(crop, 1).astype(np.float32)
    smooth = ndimage.uniform_filter(mask, 3, mode="constant", axes=axes) > 0.5
    if smooth.sum() <= mask.sum() / 4:  # too small or thin for a majority, so take as many voxels from its core
        depth = ndimage.gaussian_filter(mask, 1, mode="constant", axes=axes)
        smooth.flat[np.argsort(-depth, axis=None, kind="stable")[: np.count_nonzero(crop)]] = True
    kept = smooth.sum() / mask.sum()
    own, least = (sum(np.count_nonzero(np.diff(each, axis=axis)) for axis in axes) for each in (mask, smooth))
    return math.log(own / least) + (1 - 1 / len(axes)) * math.log(kept)


def fine_axes(spacing_mm: Sequence[float]) -> np.ndarray:
    """Tell for each axis whether it lies within thick slices, as all do if the slices are thin."""
    return np.array(spacing_mm) < _THICK * min(spacing_mm)


def holes_in_slices(mask: Mask, spacing_mm: Sequence[float]) -> np.ndarray:
    """Number, from 1, the holes that each of the scan's own slices shows."""
    within_slice = ndimage.generate_binary_structure(mask.ndim, 1)
    if mask.ndim == 3:
        np.moveaxis(within_slice, int(np.argmax(spacing_mm)), 0)[[0, 2]] = False
    return ndimage.label(ndimage.binary_fill_holes(mask, within_slice) & ~mask, within_slice)[0]


def coarser_spacing_mm(mask: Path, scan: sitk.Image) -> tuple[float, ...] | None:
    """Give the spacing in a mask's header if it is coarser than the scan's. Some formats store no spacing."""
    if scan.HasMetaDataKey(PIXELS_ONLY) or not (header := stored_header(mask)):
        return None
    spacing_mm = header.GetSpacing()[: scan.GetDimension()]
    pairs = zip(sorted(spacing_mm), sorted(scan.GetSpacing()), strict=False)
    return spacing_mm if any(own > _COARSER * scans for own, scans in pairs) else None
