"""The edges of a CT by which a fusion is checked by eye."""

import numpy as np
from scipy import ndimage

BONE_COLOUR, FLUID_COLOUR = (1.0, 0.82, 0.25), (0.36, 0.88, 0.54)
_BONE_HU, _FLUID_HU = 300, 18


def bone_and_fluid(hounsfield: np.ndarray, spacing_mm: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give masks of the bone, and of the fluid in the ventricles and the wider sulci."""
    per_mm = np.where(np.array(hounsfield.shape) > 2, 1 / spacing_mm, 0)  # a picture's plane is not smoothed across
    smooth = ndimage.gaussian_filter(hounsfield.clip(-100, 100), per_mm, output=np.float32, truncate=2)
    # The rim between fat or air and tissue passes through the values of fluid, but is too thin to stay.
    fluid = ndimage.grey_opening(np.abs(smooth) < _FLUID_HU, 2 * np.rint(0.75 * per_mm).astype(int) + 1)
    return hounsfield > _BONE_HU, fluid
