"""What every metric asks of its arrays, and the box that holds them."""

from collections.abc import Iterable, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tumsam.boxes import Box, bounding_box, enclosing
from tumsam.errors import TumSamError

Mask: TypeAlias = NDArray[np.bool_]


def as_masks(arrays: Iterable[ArrayLike]) -> list[Mask]:
    """Turn arrays into boolean ones of one shape. In a label array, every label but 0 is inside."""
    masks = [_as_mask(array) for array in arrays]
    if len({mask.shape for mask in masks}) > 1:
        shapes = " and ".join(str(mask.shape) for mask in masks)
        raise TumSamError(f"The masks have different shapes: {shapes}. Put them on one grid with read_mask(like=...).")
    return masks


def as_spacing(spacing: ArrayLike, dimensions: int) -> NDArray[np.float64]:
    spacing_mm = np.asarray(spacing, dtype=np.float64)
    if spacing_mm.shape not in ((), (dimensions,)) or not np.all(np.isfinite(spacing_mm) & (spacing_mm > 0)):
        raise TumSamError(f"The spacing must be {dimensions} positive numbers in array axis order, not {spacing!s}.")
    return np.broadcast_to(spacing_mm, (dimensions,))


def joint_box(masks: Sequence[Mask]) -> Box:
    """Give the smallest box that holds all the masks; one voxel if they are empty."""
    boxes = [box for box in map(bounding_box, masks) if box[0].stop]
    return enclosing(boxes) if boxes else (slice(0, 1),) * masks[0].ndim


def _as_mask(array: ArrayLike) -> Mask:
    if hasattr(array, "GetSpacing"):
        raise TumSamError("Metrics take arrays, not images. Pass SimpleITK.GetArrayFromImage(mask).")
    values = np.asarray(array)
    if values.ndim not in (2, 3):
        raise TumSamError(f"A mask must be a 2-D or 3-D array, not one of shape {values.shape}.")
    if values.dtype.kind == "f" and np.any(values != np.rint(values)):
        raise TumSamError("A mask holds fractions or NaN. If it is a probability map, threshold it first.")
    return values.astype(bool, copy=False)
