"""Which parts of a candidate's mask belong to which lesion of the reference."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage

from tumsam.metrics.masks import Box, Mask, as_masks, as_spacing, enclosing, joint_box, shifted
from tumsam.metrics.surface import ROUNDING_MM, boundary, nearest_mm


@dataclass(frozen=True)
class LesionMatch:
    """One lesion as both sides drew it, cropped to `box`. The side that lacks it has an empty mask."""

    box: Box
    reference: Mask
    candidate: Mask
    pieces: int  # how many of the candidate's components contribute
    merged: bool  # whether one of them also covers another lesion

    @property
    def detected(self) -> bool:
        return self.pieces > 0


@dataclass(frozen=True)
class Matching:
    lesions: list[LesionMatch]  # every lesion of the reference, in an order that depends on the reference alone
    false_positives: list[LesionMatch]


def match_lesions(reference: ArrayLike, candidate: ArrayLike, spacing: ArrayLike) -> Matching:
    """Match 26-connected components (8-connected in 2-D) that share at least one voxel.

    Several components on one lesion are scored together. One component on several lesions detects each, and each of
    its voxels goes to the nearest of them (to both, if they are equally near). A component on no lesion is a false
    positive.
    """
    masks = as_masks([reference, candidate])
    spacing_mm = as_spacing(spacing, masks[0].ndim)
    crop = joint_box(masks)
    (lesions, lesion_boxes), (pieces, piece_boxes) = (_components(mask[crop]) for mask in masks)

    parts: dict[int, list[tuple[NDArray[np.intp], bool]]] = {number: [] for number in lesion_boxes}
    false_positives = []
    for piece, box in piece_boxes.items():
        inside = pieces[box] == piece
        touched = [int(number) for number in np.unique(lesions[box][inside]) if number]
        if not touched:
            false_positives.append(LesionMatch(shifted(box, crop), np.zeros_like(inside), inside, 1, False))
            continue
        box = enclosing([box, *(lesion_boxes[number] for number in touched)])
        inside = pieces[box] == piece
        voxels = np.argwhere(inside) + _corner(box)
        for number, share in zip(touched, _shares(inside, lesions[box], touched, spacing_mm), strict=True):
            parts[number].append((voxels[share], len(touched) > 1))

    matches = []
    for number, own in parts.items():
        box = enclosing([lesion_boxes[number], *(_box_of(voxels) for voxels, _ in own)])
        lesion = lesions[box] == number
        drawn = np.zeros_like(lesion)
        for voxels, _ in own:
            drawn[tuple((voxels - _corner(box)).T)] = True
        matches.append(LesionMatch(shifted(box, crop), lesion, drawn, len(own), any(merged for _, merged in own)))
    return Matching(matches, false_positives)


def _components(mask: Mask) -> tuple[NDArray[np.int32], dict[int, Box]]:
    labels, _ = ndimage.label(mask, np.ones((3,) * mask.ndim))
    return labels, dict(enumerate(ndimage.find_objects(labels), start=1))


def _shares(piece: Mask, lesions: NDArray[np.int32], touched: list[int], spacing_mm: NDArray[np.float64]) -> list[Mask]:
    """For each touched lesion, which of the piece's voxels are nearest to it."""
    if len(touched) == 1:
        return [np.ones(np.count_nonzero(piece), dtype=bool)]
    least_mm = np.full(np.count_nonzero(piece), np.inf)
    shares: list[Mask] = []
    for number in touched:
        lesion = lesions == number
        distances_mm = np.zeros_like(least_mm)
        distances_mm[~lesion[piece]] = nearest_mm(piece & ~lesion, boundary(lesion, range(lesion.ndim)), spacing_mm)
        lost = distances_mm < least_mm - ROUNDING_MM
        for share in shares:
            share &= ~lost
        shares.append(distances_mm <= least_mm + ROUNDING_MM)
        np.minimum(least_mm, distances_mm, out=least_mm)
    return shares


def _corner(box: Box) -> list[int]:
    return [side.start for side in box]


def _box_of(voxels: NDArray[np.intp]) -> Box:
    return tuple(slice(int(along.min()), int(along.max()) + 1) for along in voxels.T)
