"""From a network's outline to a mask of the scan's voxels that obeys the box and every click."""

import numpy as np
from scipy import ndimage

from tumsam.imaging import bounding_box, label_lesions
from tumsam.networks.arrays import Patch, Region
from tumsam.prompting.marked_scan import MarkedScan, Outline
from tumsam.prompting.request import NoLesionError
from tumsam.prompting.space import Lattice, Marks, corners_round, resample
from tumsam.segmentation.candidates import with_filled_core, without_crumbs

NOTHING_THERE = (
    "No lesion could be outlined there. Click on its most distinct part, or draw a box that fits it closely."
)
ENDLESS = "The outline found no edge to stop at. Draw a box that holds the whole lesion and a little round it."
_NEAR_MISS_MM = 3  # a click this near to a finding means that finding
_LEAST_BRUSH_MM, _LARGEST_BRUSH_MM = 2.0, 8.0
_LEVELS = (0.5, 0.35, 0.2, 0.1)  # of probability, at the outline
_FLOODED_SHARE = 0.97  # a ball fills 0.52 of its box


def prompted_parts(mask: np.ndarray, lattice: Lattice, marks: Marks) -> np.ndarray:
    """Keep the connected parts that inside clicks point at and, with a box, all but the crumbs."""
    kept = without_crumbs(mask, lattice.step_mm) if marks.box_mm is not None else np.zeros_like(mask)
    parts, _ = label_lesions(mask)
    for click in marks.inside_mm if mask.any() else ():
        apart = lattice.squared_distance(click, np.maximum(lattice.step_mm, _NEAR_MISS_MM))[mask]
        if apart.min() <= 1:
            kept |= parts == parts[mask][apart.argmin()]
    return kept


def spanning(probability: np.ndarray, lattice: Lattice, marks: Marks) -> np.ndarray:
    """Raise the probabilities of an uncertain outline until it comes near every side of the box."""
    assert marks.box_mm is not None
    slack_mm = 4 + np.ptp(marks.box_mm, 0).max() / 10  # the loosest boxes that the guide learns from
    for level in _LEVELS:
        mask = prompted_parts(probability > level, lattice, marks)
        if mask.any() and ((lattice.corners_mm(bounding_box(mask)) - marks.box_mm) * [[1], [-1]] < slack_mm).all():
            break
    return outlined_at(probability, level)


def outlined_at(probability: np.ndarray, level: float) -> np.ndarray:
    """Raise probabilities so that `level` becomes one half, where the outline is drawn."""
    return probability * (1 - level) / (probability * (1 - level) + (1 - probability) * level)


def settle(outline: Outline, marked: MarkedScan, fill_cores: bool) -> tuple[np.ndarray, Region]:
    marks, found = marked.marks, outline.probability
    if not (found > 0.5).any():
        raise NoLesionError(NOTHING_THERE)
    if fill_cores:
        found = with_filled_core(Patch(found, (), found.shape)).values
    found_mm = outline.lattice.corners_mm(bounding_box(found > 0.5, 1))
    found_mm = corners_round(found_mm, marks.inside_mm - _LARGEST_BRUSH_MM, marks.inside_mm + _LARGEST_BRUSH_MM)
    region = marked.lattice.region_in(found_mm if marks.box_mm is None else marks.box_mm)
    lattice = marked.lattice.part(region)
    probability = resample(found, outline.lattice, lattice) * (lattice.cover(outline.lattice.corners_mm()) > 0)
    # A small lesion may fill less than half of any voxel in a thick slice.
    mask = prompted_parts(probability > min(0.5, 0.8 * probability.max()), lattice, marks)
    if not mask.any():
        raise NoLesionError(NOTHING_THERE)
    if marks.box_mm is not None and min(mask.shape) > 4 and mask.mean() > _FLOODED_SHARE:
        raise NoLesionError(ENDLESS)
    if fill_cores:
        mask = ndimage.binary_fill_holes(mask)
    mask = _obeying(mask, marked.sample(lattice), lattice, marks)
    if not mask.any():
        raise NoLesionError("The outside clicks leave nothing of the lesion. Remove one, or click inside it.")
    return mask, region


def _obeying(mask: np.ndarray, intensities: np.ndarray, lattice: Lattice, marks: Marks) -> np.ndarray:
    """Where the network has ignored a click, paint or erase what is near it and looks like it."""
    low, high = lattice.corners_mm()
    clicks = [(click, True) for click in marks.inside_mm]
    clicks += [(click, False) for click in marks.outside_mm if ((click > low) & (click < high)).all()]
    voxels = [tuple(lattice.voxels_at(click)) for click, _ in clicks]
    for (click, inside), voxel in zip(clicks, voxels, strict=True):
        if mask[voxel] != inside:
            apart = lattice.squared_distance(click, 1)
            # The brush reaches the contour, so that it leaves neither an island nor a cavity, if the click is near.
            brush_mm = np.sqrt(apart[mask == inside].min(initial=_LARGEST_BRUSH_MM**2)) + _LEAST_BRUSH_MM
            unlike = (intensities - intensities[voxel]) / max(intensities.std(), 1e-12)
            stroke, _ = label_lesions(apart / brush_mm**2 + unlike**2 < 1)
            mask[stroke == stroke[voxel]] = inside
    for (_, inside), voxel in zip(clicks, voxels, strict=True):
        mask[voxel] = inside
    parts, _ = label_lesions(mask)
    clicked = np.isin(parts, [parts[voxel] for voxel in voxels]) & mask
    return clicked if marks.box_mm is None else clicked | without_crumbs(mask, lattice.step_mm)
