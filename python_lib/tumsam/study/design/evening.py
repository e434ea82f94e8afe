"""Evening out style: every source's contour of a lesion is made as smooth as the others, without specks or pinholes.

Smoothing exchanges the voxels that stick out most for as many in the deepest dents. So each piece keeps its volume,
and a limit on their number keeps its Dice with the original. No step depends on which source drew a contour.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from tumsam.boxes import nested, widen
from tumsam.imaging.boxed import BoxedMask
from tumsam.imaging.lesions import label_lesions
from tumsam.metrics import dice, hd95
from tumsam.metrics.masks import Mask
from tumsam.study.design.items import Drawings, lesions_across
from tumsam.study.design.style import fine_axes, holes_in_slices, roughness
from tumsam.study.reader.voxels import enclosing_box

LEAST_DICE = 0.95
# The Gaussians that are tried, in mm. One width for all would leave the rougher source a little rougher every time.
_WIDTHS = (0.5, 0.65, 0.8, 1, 1.15, 1.3, 1.6, 2)
_USUAL = _WIDTHS.index(1)
_MOST_VOXELS_PER_MM = 3  # finer pixels show finer things, so the millimetres here shrink with them
_SPECK = 3.2  # in mm3, or in mm2 of a thick slice or a 2-D image: under 2 mm across
_WIDTH_PER_STEP = 0.6


class Movement(NamedTuple):
    """How far a contour that readers see is from the original."""

    dice: float
    hd95_mm: float
    centre_mm: float


def evened(drawings: Drawings, shape: Sequence[int], spacing_mm: Sequence[float]) -> Drawings:
    """Even out the contours of one lesion, or those of a whole image lesion by lesion."""
    evening, box = _Evening(shape, spacing_mm), enclosing_box(drawings.values(), shape)
    lesions = [
        {source: BoxedMask(nested(part.box, box), part.voxels).pieces() for source, part in lesion.items()}
        for lesion in lesions_across({source: contour.within(box) for source, contour in drawings.items()})
    ]
    # A speck's voxels go to its source's largest piece. A source's main piece of a lesion that others drew is none.
    owed: dict[BoxedMask, int] = {}
    for source in (source for source, contour in drawings.items() if contour.count):
        own = [(lesion[source], len(lesion) > 1) for lesion in lesions if source in lesion]
        largest = max((piece for pieces, _ in own for piece in pieces), key=_count)
        owed[largest] = 0
        for pieces, shared in own:
            main = max(pieces, key=_count) if shared else largest
            for piece in [each for each in pieces if each.count < evening.speck and each not in (main, largest)]:
                if owed[largest] + piece.count <= _most_moved(largest):
                    owed[largest] += piece.count
                    pieces.remove(piece)
    results = [evening.of_lesion({name: own for name, own in each.items() if own}, owed) for each in lesions]
    return {
        source: BoxedMask.union(each[source] for each in results if source in each) if contour.count else contour
        for source, contour in drawings.items()
    }


def movement(before: BoxedMask, after: BoxedMask, spacing_mm: Sequence[float]) -> Movement:
    box = enclosing_box((before, after), (1,) * len(spacing_mm))
    old, new = before.within(box), after.within(box)
    if np.array_equal(old, new):
        return Movement(1, 0, 0)
    shift_mm = (np.argwhere(new).mean(axis=0) - np.argwhere(old).mean(axis=0)) * spacing_mm
    axes = [axis for axis, length in enumerate(old.shape) if length > 1 or old.ndim == 2]
    flat = np.take(old.shape, axes)
    moved_mm = hd95(old.reshape(flat), new.reshape(flat), np.take(spacing_mm, axes).tolist())
    return Movement(dice(old, new), moved_mm, float(np.linalg.norm(shift_mm)))


@dataclass(frozen=True)
class _Evening:
    shape: Sequence[int]
    spacing_mm: Sequence[float]

    @cached_property
    def _voxels_per_mm(self) -> np.ndarray:
        return min(1, _MOST_VOXELS_PER_MM * min(self.spacing_mm)) / np.array(self.spacing_mm)

    @cached_property
    def speck(self) -> float:
        """The number of voxels under which a piece is a speck, and a hole a pinhole."""
        return _SPECK * self._voxels_per_mm[fine_axes(self.spacing_mm)].prod()

    def of_lesion(self, lesion: dict[str, list[BoxedMask]], owed: dict[BoxedMask, int]) -> Drawings:
        """Make all as smooth as the usual Gaussian makes the smoothest, or else as smooth as all can become."""
        if not lesion:
            return {}
        steps = np.max([_steps(max(pieces, key=_count).voxels) for pieces in lesion.values()], axis=0)
        per_mm = self._voxels_per_mm / min(1, self._voxels_per_mm.max())  # at least a voxel, on a coarse grid
        sigmas = [np.maximum(width * per_mm, _WIDTH_PER_STEP * steps) for width in _WIDTHS]

        def smoothed(source: str, sigma: np.ndarray, passes: int) -> BoxedMask:
            return BoxedMask.union(self._smoothed(each, sigma, owed.get(each, 0), passes) for each in lesion[source])

        rough = np.nan_to_num(
            [[roughness(smoothed(source, sigma, 0).voxels, self.spacing_mm) for sigma in sigmas] for source in lesion]
        )
        target = max(rough[:, _USUAL].min(), rough.min(axis=1).max())
        nearest = np.abs(rough - target).argmin(axis=1)
        return {source: smoothed(source, sigmas[place], 2) for source, place in zip(lesion, nearest, strict=True)}

    def _smoothed(self, piece: BoxedMask, sigma: np.ndarray, owed: int, passes: int) -> BoxedMask:
        """Smooth a piece and add the voxels that it is owed. Each pass clears the specks and pinholes that are left."""
        if not (most := _most_moved(piece)):
            return piece
        box = widen(piece.box, np.ceil(sigma) + 1, self.shape)
        mask = piece.within(box)
        depth = ndimage.gaussian_filter(mask.astype(np.float32), sigma, mode="nearest", truncate=3)
        result = _exchanged(mask, depth, most, owed)
        for _ in range(passes):
            depth[self._small(label_lesions(result)[0])] = -1
            depth[self._small(holes_in_slices(result, self.spacing_mm))] = 2
            result = _exchanged(mask, depth, most, owed)
        return BoxedMask.around(result, box)

    def _small(self, labels: np.ndarray) -> Mask:
        return (np.bincount(labels.ravel()) < self.speck)[labels] & (labels > 0)


def _exchanged(mask: Mask, depth: np.ndarray, most: int, owed: int) -> Mask:
    """Exchange a mask's shallowest voxels for deeper ones outside it, after adding `owed`. At most `most` are added."""
    depths = depth.ravel()
    inside, outside = np.flatnonzero(mask & (depth < 0.9)), np.flatnonzero(~mask & (depth > 0.01))
    lost = inside[np.argsort(depths[inside], kind="stable")]
    gained = outside[np.argsort(-depths[outside], kind="stable")][:most]
    count = np.count_nonzero(depths[gained[owed : owed + len(lost)]] > depths[lost[: len(gained[owed:])]])
    result = mask.copy()
    result.flat[lost[:count]], result.flat[gained[: owed + count]] = False, True
    return result


def _steps(crop: Mask) -> np.ndarray:
    """Give, for each axis, how many voxels long the steps of a mask from a coarser grid are, or else 0."""
    steps = np.zeros(crop.ndim)
    for axis, length in enumerate(crop.shape):
        planes = np.moveaxis(crop, axis, 0).reshape(length, -1)
        runs = np.diff([-1, *np.flatnonzero((planes[1:] != planes[:-1]).any(axis=1)), length - 1])
        steps[axis] = runs.min() if len(runs) > 2 and runs.min() > 1 else 0
    return steps


def _most_moved(piece: BoxedMask) -> int:
    return math.ceil((1 - LEAST_DICE) * piece.count - 1e-6) - 1


def _count(piece: BoxedMask) -> int:
    return piece.count
