"""Combine a lesion's first contour with the refiner's, unless the refiner erased it or ran over."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from tumsam.imaging import label_lesions
from tumsam.segmentation.brain import WORKING_SPACING_MM
from tumsam.segmentation.candidates import Candidate, main_parts
from tumsam.segmentation.grid import Patch

_FLOODED_SHARE = 0.97  # an ellipse covers 0.79 of its box


def combine(candidate: Candidate, first: Patch, redrawn: Patch, share_of_boxes: float, weight: float) -> Candidate:
    """`first` is the candidate on the working grid, and `weight` the refiner's share in the probability."""
    blend = Patch.total(
        [replace(first, values=first.values * (1 - weight)), replace(redrawn, values=redrawn.values * weight)]
    )
    before = first.within(blend.region).values > 0.5
    parts, _ = label_lesions(blend.values > 0.5)
    kept = main_parts(np.isin(parts, parts[before]) & (parts > 0))

    old_mm, new_mm = _radius_mm(before), _radius_mm(kept)
    if new_mm < max(0.5 * old_mm, 0.85 * old_mm - 1.5):
        return replace(candidate, contoured_by=f"{candidate.contoured_by} (the refiner's contour was too small)")
    if new_mm > 1.3 * old_mm + 1.5 or share_of_boxes > _FLOODED_SHARE:
        return replace(candidate, contoured_by=f"{candidate.contoured_by} (the refiner's contour was too large)")
    values = blend.values * (ndimage.maximum_filter(kept, 3) & (kept | (parts == 0)))
    contoured_by = "refiner" if weight == 1 else f"{candidate.contoured_by} and refiner"
    return replace(candidate, probability=replace(blend, values=values), contoured_by=contoured_by)


def _radius_mm(mask: np.ndarray) -> float:
    """Of a ball with the same volume."""
    return float(np.cbrt(np.count_nonzero(mask) * np.prod(WORKING_SPACING_MM) * 3 / (4 * np.pi)))
