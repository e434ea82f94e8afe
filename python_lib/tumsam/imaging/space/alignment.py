"""Put a mask on another grid by physical position, losing no lesion on the way."""

import numpy as np
import scipy

from tumsam.boxes import bounding_box
from tumsam.errors import TumSamError
from tumsam.imaging.boxed import BoxedMask
from tumsam.imaging.lesions import label_lesions
from tumsam.imaging.space.geometry import Grid

# Settles which voxel is nearest when two are equally near, the same way whatever order the axes are stored in.
TIE_BREAK_MM = np.array([1.1e-3, 1.3e-3, 1.7e-3])


def align(mask: np.ndarray, grid: Grid, target: Grid, source: object) -> np.ndarray:
    """Put a mask on the target grid by nearest voxel. A lesion that falls between all voxels keeps one."""
    return mask if grid.matches(target) else place(mask, grid, target, source).whole(target.shape)


def place(mask: np.ndarray, grid: Grid, target: Grid, source: object, *, crop: bool = False) -> BoxedMask:
    """As `align`, but give only the box of the target that the mask fills.

    Unless `crop` is set, a mask is refused if a whole lesion or over half of it lies outside the target.
    """
    if crop:
        box = grid.box_reaching(target)
        mask, grid = mask[box], grid.part(box)
    box = bounding_box(mask)
    mask, grid = mask[box], grid.part(box)
    if not mask.size:
        return BoxedMask.around(mask)
    if (inner := target.box_of(grid)) and np.allclose(grid.spacing_mm, target.spacing_mm, rtol=0.01):
        return BoxedMask(inner, mask != 0)
    lesions, count = label_lesions(mask)
    indices = np.argwhere(mask)
    owners = lesions[mask]
    nearest = np.rint(target.to_index(grid.to_mm(indices) - TIE_BREAK_MM)).astype(int)
    inside = ((nearest >= 0) & (nearest < target.shape)).all(axis=1)
    if not crop and (inside.mean() < 0.5 or len(np.unique(owners[inside])) < count):
        raise outside_the_scan(source)

    if not inside.any():
        return BoxedMask.union([])
    reach = target.box_reaching(grid)
    part = target.part(reach)
    matrix = np.linalg.solve(grid.affine[:3, :3], part.affine[:3, :3])
    offset = grid.to_index(part.affine[:3, 3] + TIE_BREAK_MM)
    moved = scipy.ndimage.affine_transform(lesions, matrix, offset, part.shape, order=0, mode="grid-constant")
    parts = [BoxedMask.around(moved, reach)]
    for lost in np.setdiff1d(owners[inside], moved[moved != 0]):
        voxels, votes = np.unique(nearest[inside & (owners == lost)], axis=0, return_counts=True)
        box = tuple(slice(index, index + 1) for index in voxels[votes.argmax()].tolist())
        parts.append(BoxedMask(box, np.ones((1, 1, 1), bool)))
    return BoxedMask.union(parts)


def outside_the_scan(source: object) -> TumSamError:
    return TumSamError(
        f"{source} reaches outside the scan, so it belongs to another scan or frame of reference. "
        "Give the scan that it was drawn on, or register the two first."
    )
