"""Recognising a head by its outline, which serves for any sequence and for a slab.

Nothing here takes the header's word for where the face is, since a file can lose its orientation.
"""

from itertools import permutations

import numpy as np
from scipy import ndimage

from tumsam.anatomy.coarse import CoarseScan
from tumsam.anatomy.skull import CLEARLY_DARK, SOME_DARK, dark_under_surface, depth_below_skin_mm
from tumsam.boxes import bounding_box
from tumsam.metrics.masks import Mask

LEAST_HEAD_WIDTH_MM = 100
_WIDEST_HEAD_MM, _LONGEST_HEAD_MM = 200, 260
_NARROWEST_TRUNK_MM = 300
_ROUNDING_MM = 40  # the radius of a ball that fits everywhere in the cranium, and in no nose, lip or ear
_SKIN_MM, _LEAST_HEAD_MM = 3, 30
_LEAST_BONE = 0.08  # of a head in a CT; a chest has half as much
_SHORTEST_PART_MM = 120  # the longer of a partial head's length and width
_CUT_THROUGH = 0.8  # of the largest cross-section


def beyond_rounded_mm(coarse: CoarseScan) -> np.ndarray | None:
    """Measure how far each coarse voxel lies beyond the tissue rounded off on all sides. None if nothing is left."""
    spacing_mm = coarse.grid.spacing_mm
    reach = np.ceil(_ROUNDING_MM / spacing_mm).astype(int)
    tissue = coarse.tissue
    for axis in range(3):  # a slab leaves the dark skull and the sinuses open to the air, except in its own plane
        tissue = ndimage.binary_fill_holes(tissue, np.expand_dims(ndimage.generate_binary_structure(2, 1), axis))
    tissue = np.pad(tissue, np.column_stack([reach, reach]), "edge")  # a head goes on where a slab ends
    centres = depth_below_skin_mm(tissue, spacing_mm) > _ROUNDING_MM
    if not centres.any():
        return None
    from_centres_mm = ndimage.distance_transform_edt(~centres, spacing_mm)[tuple(slice(n, -n) for n in reach)]
    return from_centres_mm - _ROUNDING_MM + _SKIN_MM


def is_head(coarse: CoarseScan, beyond_mm: np.ndarray, bone: Mask | None) -> bool:
    """Tell whether the rounded tissue has the cross-sections of a head, across any axis.

    `beyond_mm` is from `beyond_rounded_mm`. `bone` is given for a CT, on the coarse grid.
    """
    for axes in permutations(range(3)):
        rounded, spacing_mm = beyond_mm.transpose(axes) < _SKIN_MM, coarse.grid.spacing_mm[list(axes)]
        length_mm, width_mm = (rounded.any(axis=3 - axis).sum(axis=1) * spacing_mm[axis] for axis in (1, 2))
        fits = (width_mm > LEAST_HEAD_WIDTH_MM) & (width_mm < _WIDEST_HEAD_MM)
        fits &= (length_mm > 0.95 * width_mm) & (length_mm < _LONGEST_HEAD_MM)
        # A crop of a trunk may have a head's width, but the scan then ends in the tissue.
        fits &= rounded[:, :, [0, -1]].sum(axis=1).max(axis=1) * spacing_mm[1] < _CUT_THROUGH * length_mm
        head = (rounded & fits[:, None, None]).transpose(np.argsort(axes))
        if fits.sum() >= min(len(fits) / 2, _LEAST_HEAD_MM / spacing_mm[0]) and not _lacks_bone(bone, head):
            return True
    return False


def may_hold_a_face(coarse: CoarseScan, bone: Mask | None) -> bool:
    """Tell whether the tissue may be a small head, or a part of a head such as a sagittal slab.

    That has a head's size and a skull, and ends in air along two axes: at the top and the front.
    """
    areas = [coarse.tissue.sum(axis=others) for others in ((1, 2), (0, 2), (0, 1))]
    in_air = [min(area[0], area[-1]) <= _CUT_THROUGH * area.max() for area in areas]
    whole_mm, solid_mm = coarse.thickness_mm, _solid_size_mm(coarse)
    for up, front, side in permutations(range(3)):
        large_enough = whole_mm[up] > LEAST_HEAD_WIDTH_MM and whole_mm[[front, side]].max() > _SHORTEST_PART_MM
        # A head with its neck may be of any height, but what is that long from side to side is a trunk.
        too_large = solid_mm[[front, side]].max() > _LONGEST_HEAD_MM or (up > 0 and solid_mm[up] > _NARROWEST_TRUNK_MM)
        if large_enough and not too_large and in_air[up] and in_air[front]:
            least_dark = SOME_DARK if coarse.exceeds_a_brain else CLEARLY_DARK
            return dark_under_surface(coarse) > least_dark and not _lacks_bone(bone, coarse.tissue)
    return False


def _solid_size_mm(coarse: CoarseScan) -> np.ndarray:
    """Measure the largest solid piece of tissue along each axis, which leaves out a couch and the straps to it."""
    pieces, _ = ndimage.label(ndimage.binary_erosion(coarse.tissue, border_value=1))
    largest = pieces == np.bincount(pieces.ravel(), pieces.ravel() > 0).argmax()
    return coarse.grid.spacing_mm * [side.stop - side.start for side in bounding_box(largest)]


def _lacks_bone(bone: Mask | None, part: Mask) -> bool:
    return bone is not None and bone[part].mean() < _LEAST_BONE
