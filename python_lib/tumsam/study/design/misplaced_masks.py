"""Masks that belong to another scan, as shown by contours in the air."""

from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from tumsam.imaging.boxed import BoxedMask
from tumsam.imaging.space.geometry import axial_axis
from tumsam.metrics.masks import Mask

_DARK = 0.05  # of the range of intensities
_LEAST_TISSUE = 0.05  # of the image; with less, it is not a picture of a body
_OUTSIDE, _REACHING_OUT = 0.9, 0.03  # of a contour's voxels
_SEVERAL = 3


class Misplaced(NamedTuple):
    description: str
    certain: bool  # it is not if few sources reach beyond a stripped brain, which may be their own error


def contours_in_the_air(scan: sitk.Image, masks: Mapping[str, Mask]) -> Misplaced | None:
    """Describe the contours outside the patient, if there are any but one stray, which is its source's own error."""
    voxels = sitk.GetArrayViewFromImage(scan)
    if scan.GetNumberOfComponentsPerPixel() > 1:
        return None
    sample = voxels[(slice(None, None, 1 + int((voxels.size / 50_000) ** (1 / voxels.ndim))),) * voxels.ndim]
    corner = np.median(voxels[np.ix_(*[[0, -1]] * voxels.ndim)])
    # A stripped scan has one value round the brain. Otherwise the air is nearly zero, or -1000 HU.
    stripped, (black, white) = np.mean(sample == corner) > 0.2, np.percentile(sample, [1, 99])
    black = np.clip(black, -1000, 0)

    def is_air(values: np.ndarray) -> Mask:
        return values == corner if stripped and corner > -500 else values < black + _DARK * (white - black)

    if np.mean(~is_air(sample)) < _LEAST_TISSUE:
        return None

    @cache
    def body() -> Mask:
        """Air that tissue encloses in an axial slice, as in a lung, is inside the patient."""
        neighbours = ndimage.generate_binary_structure(voxels.ndim, 1)
        if voxels.ndim == 3:
            np.moveaxis(neighbours, axial_axis(scan), 0)[[0, 2]] = False
        return ndimage.binary_fill_holes(~is_air(voxels), neighbours)

    def share_outside(lesion: BoxedMask) -> float:
        box, inside = lesion.box, lesion.voxels
        in_air = is_air(voxels[box][inside]).mean()
        return 1 - body()[box][inside].mean() if in_air >= (_REACHING_OUT if stripped else _OUTSIDE) else 0

    shares = {name: np.array([*map(share_outside, BoxedMask.around(mask).pieces())]) for name, mask in masks.items()}
    outside, reaching = ([int(np.sum(own >= least)) for own in shares.values()] for least in (_OUTSIDE, _REACHING_OUT))

    def listed(counts: list[int]) -> str:
        sources = zip(counts, shares.items(), strict=True)
        return ", ".join(f"{count} of {len(own)} by {source!r}" for count, (source, own) in sources if count)

    if max(outside) > 1 or np.count_nonzero(outside) > max(1, len(masks) / 2):
        return Misplaced(f"Contours lie outside the patient ({listed(outside)}), as another scan's would.", True)
    if max(reaching) >= _SEVERAL:
        by_most = sum(count >= _SEVERAL for count in reaching) > len(masks) / 2
        return Misplaced(f"Contours reach outside the patient ({listed(reaching)}), as another scan's would.", by_most)
    return None
