"""Include and Exclude clicks, as prompts for the model and as changes to a contour."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from tumsam.errors import TumSamError
from tumsam.prompting.request import LesionPrompt, Voxel
from tumsam.scene.volumes import volume_grid
from TumSamSlicerLib.scene import ScanNode
from TumSamSlicerLib.scene.segments import Voxels

_REACH_MM = 4  # beyond the contour's edge, as seen from the click


def with_click(earlier: LesionPrompt, click: Voxel, include: bool) -> LesionPrompt:
    """Add a click to the prompt that made a lesion. It overrules an earlier one on the same voxel."""
    inside, outside = (tuple(each for each in voxels if each != click) for voxels in (earlier.inside, earlier.outside))
    if include:
        return replace(earlier, inside=(*inside, click), outside=outside)
    return replace(earlier, inside=inside, outside=(*outside, click))


def prompt_round(lesion: Voxels, scan: ScanNode, click: Voxel, include: bool) -> LesionPrompt:
    """Make a prompt for a lesion that no prompt made: its own box, and the click."""
    mask = lesion.within(scan, "The lesion")
    first, last = [side.start for side in mask.box[::-1]], [side.stop - 1 for side in mask.box[::-1]]
    if include == mask.within([slice(at, at + 1) for at in click[::-1]]).any():
        raise TumSamError(f"That click is {'inside' if include else 'outside'} the contour already.")
    if not mask.count:
        return LesionPrompt(inside=(click,))
    return with_click(LesionPrompt(box=(*first, *last)), click, include)


def changed_near(lesion: Voxels, answer: Voxels, click: Voxel, include: bool) -> Voxels:
    """Take over from the model's answer only what adjoins the click, so that the rest of the contour stays."""
    scan = answer.node
    parts = [each.within(scan, "The lesion") for each in (lesion, answer)]
    if not lesion.mask.size:
        return answer
    low = np.min([click[::-1], *([side.start for side in each.box] for each in parts)], axis=0) - 1
    high = np.max([click[::-1], *([side.stop for side in each.box] for each in parts)], axis=0) + 2
    box = tuple(map(slice, low, high))
    old, new = (each.within(box) for each in parts)
    grid, voxel = volume_grid(scan).part(box), tuple(click[::-1] - low)

    differs = (old != new) & (new == include)
    differs[voxel] = True
    apart_mm = np.linalg.norm((np.moveaxis(np.indices(old.shape), 0, -1) - voxel) * grid.spacing_mm, axis=-1)
    near = apart_mm <= apart_mm[old == include].min() + _REACH_MM
    # Two outlines of one lesion differ by a thin rind all round. Only a thick part is followed beyond the reach.
    pieces, _ = ndimage.label(differs & (near | ndimage.binary_opening(differs)))
    old[pieces == pieces[voxel]] = include
    if not old.any():
        raise TumSamError("That click would leave nothing of the lesion. If it is none, reject it.")
    return Voxels.cropped(scan, old, grid)
