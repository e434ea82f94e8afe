"""Whether a scan shows a skull, by its size and by dark bone under its surface."""

from typing import Literal, TypeAlias

import numpy as np
from scipy import ndimage

from tumsam.anatomy.coarse import CoarseScan

Skull: TypeAlias = Literal["absent", "possible", "present"]
CLEARLY_DARK, SOME_DARK = 0.2, 0.04  # shares of the voxels under the surface; a stripped brain has about 0.01
_DARKEST_BRAIN = 0.065  # nine in ten of the stripped training scans have less
_WIDEST_BRAIN_MM, _LONGEST_BRAIN_MM = 155, 200
_SKULL_MM = 8


def skull_in(coarse: CoarseScan) -> Skull:
    """Tell a head from a stripped brain, even if its air was set to zero."""
    dark = dark_under_surface(coarse)
    large = coarse.thickness_mm[2] > _WIDEST_BRAIN_MM or coarse.thickness_mm.max() > _LONGEST_BRAIN_MM
    # Size alone is not enough, since a speck that stripping left behind makes a brain look large.
    if dark > CLEARLY_DARK or (large and (coarse.exceeds_a_brain or dark > SOME_DARK)):
        return "present"
    return "possible" if large or coarse.exceeds_a_brain or dark > _DARKEST_BRAIN else "absent"


def dark_under_surface(coarse: CoarseScan) -> float:
    """Measure the share of dark voxels where a head has its skull."""
    if coarse.exceeds_a_brain:  # where the scan cuts through dark bone, that is open to the air and not in the tissue
        depth_mm = depth_below_skin_mm(coarse.tissue, coarse.grid.spacing_mm)
    else:
        depth_mm = ndimage.distance_transform_edt(coarse.tissue, coarse.grid.spacing_mm)
    shallow, deep = coarse.values[(depth_mm > 5) & (depth_mm <= 15)], coarse.values[depth_mm > 20]
    return float(np.mean(shallow < 0.5 * np.median(deep))) if deep.size and shallow.size else 0


def depth_below_skin_mm(tissue: np.ndarray, spacing_mm: np.ndarray) -> np.ndarray:
    """Measure the depth below the skin, bridging dark bone."""
    near = ndimage.distance_transform_edt(~tissue, spacing_mm) <= _SKULL_MM
    return ndimage.distance_transform_edt(near, spacing_mm) - _SKULL_MM
