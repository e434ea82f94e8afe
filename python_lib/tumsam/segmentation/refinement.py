"""Have a refiner redraw first contours, and keep its work unless it changed one too much."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import ndimage

from tumsam.imaging import label_lesions
from tumsam.models.entry import RefinerEntry
from tumsam.networks.arrays import Patch, Volume
from tumsam.networks.protocols import Redrawn, Refiner
from tumsam.progress import Progress
from tumsam.segmentation.candidates import Candidate, Change, with_filled_core, without_crumbs

_FLOODED_SHARE = 0.97  # an ellipse covers 0.79 of its box
_LOBE_RADIUS_MM = 2.0
_LEAST_DICE_WITH_GIVEN, _MOST_VOLUME_CHANGE = 0.8, 0.2


def refine(
    z_scores: Volume,
    candidates: Sequence[Candidate],
    refiner: Refiner,
    entry: RefinerEntry,
    fill: bool,
    progress: Progress,
) -> list[Candidate]:
    """Redraw each candidate on the volume's grid. With `fill`, enclosed cores are filled."""
    firsts, refined = [each.probability.on_grid(z_scores.shape) for each in candidates], list(candidates)
    for place, redrawn in refiner.refine(z_scores, firsts, entry, progress).items():
        if fill:
            redrawn = redrawn._replace(probability=with_filled_core(redrawn.probability))
        # A drawn mask has no probabilities to blend with.
        weight = 1 if candidates[place].confidence is None else entry.weight
        refined[place] = combine(candidates[place], firsts[place], redrawn, weight, z_scores.spacing_mm)
        if _far_from_given(refined[place], np.multiply(z_scores.shape, z_scores.spacing_mm)):
            refined[place] = replace(candidates[place], contoured_by="mask (the refiner's contour differed too much)")
    return refined


def combine(
    candidate: Candidate, first: Patch, redrawn: Redrawn, weight: float, spacing_mm: Sequence[float]
) -> Candidate:
    """Blend a candidate, which is `first` on the refiner's grid, with the refiner's share `weight` of its own."""
    second = redrawn.probability
    blend = Patch.total(
        [replace(first, values=first.values * (1 - weight)), replace(second, values=second.values * weight)]
    )
    before = first.within(blend.region).values > 0.5
    parts, _ = label_lesions(blend.values > 0.5)
    kept = without_crumbs(np.isin(parts, parts[before]) & (parts > 0), spacing_mm)

    # The radii of balls with the same volumes.
    old_mm, new_mm = np.cbrt(np.array([before.sum(), kept.sum()]) * np.prod(spacing_mm) * 3 / (4 * np.pi))
    if new_mm < max(0.5 * old_mm, 0.85 * old_mm - 1.5) or _loses_a_lobe(before, kept, spacing_mm):
        return replace(candidate, contoured_by=f"{candidate.contoured_by} (the refiner's contour was too small)")
    if new_mm > 1.3 * old_mm + 1.5 or redrawn.share_of_boxes > _FLOODED_SHARE:
        return replace(candidate, contoured_by=f"{candidate.contoured_by} (the refiner's contour was too large)")
    values = blend.values * (ndimage.maximum_filter(kept, 3) & (kept | (parts == 0)))
    contoured_by = "refiner" if weight == 1 else f"{candidate.contoured_by} and refiner"
    return replace(candidate, probability=replace(blend, values=values), contoured_by=contoured_by, redrawn=True)


def _far_from_given(candidate: Candidate, extent_mm: np.ndarray) -> bool:
    """Tell whether the refiner split a user's own contour, or changed it by more than a correction of its edge."""
    if not (candidate.drawn and candidate.redrawn):
        return False
    new = candidate.probability.on_grid(candidate.drawn.grid)
    _, pieces = label_lesions(without_crumbs(new.values > 0.5, extent_mm / new.grid))
    change = Change.between(with_filled_core(candidate.drawn), new)
    return pieces > 1 or change.dice < _LEAST_DICE_WITH_GIVEN or abs(change.volume) > _MOST_VOLUME_CHANGE


def _loses_a_lobe(before: np.ndarray, after: np.ndarray, spacing_mm: Sequence[float]) -> bool:
    """Tell whether most of a lobe that hangs on a thin neck is gone. It may be a lesion of its own."""
    cores, _ = label_lesions(ndimage.distance_transform_edt(before, spacing_mm) > _LOBE_RADIUS_MM)
    return bool((np.bincount(cores.ravel(), after.ravel())[1:] < 0.5 * np.bincount(cores.ravel())[1:]).any())
