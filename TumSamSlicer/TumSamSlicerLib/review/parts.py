"""A lesion in separate parts, as a stray dab of the brush leaves it."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from tumsam.imaging.lesions import label_lesions
from tumsam.imaging.space.geometry import LPS_TO_RAS
from TumSamSlicerLib.scene.segments import Voxels, to_world


class Parts(NamedTuple):
    largest: Voxels
    others: int
    others_ml: float
    apart_mm: float  # from the largest part to the farthest voxel of any other
    farthest_world: tuple[float, ...]


def parts_of(voxels: Voxels) -> Parts | None:
    """Tell a lesion's largest part from the others, if it has any. Voxels that meet at a corner are one part."""
    pieces, count = label_lesions(voxels.mask)
    if count < 2:
        return None
    largest, grid = pieces == np.bincount(pieces[voxels.mask]).argmax(), voxels.grid
    others_mm = grid.to_mm(np.argwhere(voxels.mask & ~largest))
    apart_mm, _ = KDTree(grid.to_mm(np.argwhere(largest))).query(others_mm)
    farthest = to_world(voxels.node, LPS_TO_RAS * others_mm[apart_mm.argmax()])
    others_ml = len(others_mm) * grid.spacing_mm.prod() / 1000
    return Parts(Voxels.cropped(voxels.node, largest, grid), count - 1, others_ml, apart_mm.max(), farthest)
