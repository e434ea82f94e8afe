"""Find a lesion's first contour with the guide, zooming and moving until the whole of it is in view."""

import numpy as np
from scipy import ndimage

from tumsam.imaging import bounding_box
from tumsam.networks.protocols import Guide
from tumsam.prompting.clicks import ENDLESS, NOTHING_THERE, prompted_parts, spanning
from tumsam.prompting.cubes import CUBE, FIRST_CUBE_MM, channels, frame
from tumsam.prompting.marked_scan import LARGEST_LESION_MM, MarkedScan, Outline
from tumsam.prompting.request import NoLesionError
from tumsam.prompting.space import Lattice, corners_round
from tumsam.segmentation.brain import BRAIN_MR
from tumsam.segmentation.chest import LUNG_CT

_MOST_MOVES = 8
_FIRST_ZOOMS = {BRAIN_MR: (1, 0.5, 2.2), LUNG_CT: (1, 0.5, 2.2, 3.5)}
_LARGEST_ML = {BRAIN_MR: 400, LUNG_CT: 1500}  # from a click; a box may hold more
_SPECK_ML = 0.065  # a ball of 5 mm
_LEAST_CONFIDENCE = 0.75  # clicks on healthy tissue give less
_HESITANT = 0.65  # above this, a contour that falls short of its box is more often in a loose box than too small


def first_outline(guide: Guide, marked: MarkedScan, quick: bool = False) -> Outline:
    if quick:
        guide.answered.clear()
    cube = _search(guide, marked, quick) if marked.marks.box_mm is None else frame(marked.marks.box_mm)
    probability = _probability(guide, marked, cube, quick)
    mask = prompted_parts(probability > 0.5, cube, marked.marks)
    # A box or a second inside click insists that something is there.
    insisted = marked.marks.box_mm is not None or len(marked.marks.inside_mm) > 1
    if not mask.any() or (probability[mask].mean() < _LEAST_CONFIDENCE and not insisted):
        raise NoLesionError(NOTHING_THERE)
    confidence = float(probability[mask].mean())
    if marked.marks.box_mm is not None and confidence < _HESITANT:
        probability = spanning(probability, cube, marked.marks)
    return Outline(probability, cube, "guide", confidence)


def _search(guide: Guide, marked: MarkedScan, quick: bool) -> Lattice:
    """Find a cube that fits the clicked lesion. Several sizes are tried, since none suits every lesion."""
    clicks_mm = marked.marks.extent_mm()
    side_mm = np.maximum(np.ptp(frame(clicks_mm).corners_mm(), 0), FIRST_CUBE_MM)
    findings, refusal = [], NoLesionError(NOTHING_THERE)
    for zoom in _FIRST_ZOOMS[marked.kind]:
        try:
            findings.append(_follow(guide, marked, Lattice.around(clicks_mm.mean(0), zoom * side_mm, CUBE), quick))
        except NoLesionError as error:
            refusal = error if zoom == 1 else refusal
        if quick and findings and findings[-1][0] >= _LEAST_CONFIDENCE:
            break
    if not findings:
        raise refusal
    return max(findings, key=lambda finding: finding[0])[1]


def _follow(guide: Guide, marked: MarkedScan, cube: Lattice, keep: bool) -> tuple[float, Lattice]:
    """Move and resize a cube until it frames the finding. Give the finding's mean probability, and the cube."""
    for _ in range(_MOST_MOVES):
        probability = _probability(guide, marked, cube, quick=True, keep=keep)
        mask = prompted_parts(probability > 0.5, cube, marked.marks)
        if not mask.any():
            raise NoLesionError(NOTHING_THERE)
        if _millilitres(mask, cube) > _LARGEST_ML[marked.kind]:
            raise NoLesionError(ENDLESS)
        found_mm, edges_mm = cube.corners_mm(bounding_box(mask)), cube.corners_mm()
        cut = np.isclose(found_mm, edges_mm)
        found_mm += cut * np.outer((-0.2, 0.2), np.ptp(edges_mm, 0))
        found_mm = corners_round(found_mm, marked.marks.inside_mm)
        if np.ptp(found_mm, 0).max() > LARGEST_LESION_MM:
            raise NoLesionError(ENDLESS)
        seen, cube = cube, frame(found_mm)
        if not cut.any() and (np.abs(cube.corners_mm() - edges_mm) < 2.5 * cube.step_mm).all():
            break
    _check_surroundings(mask, seen, marked)
    return float(probability[mask].mean()), cube


def _probability(guide: Guide, marked: MarkedScan, cube: Lattice, quick: bool, keep: bool = False) -> np.ndarray:
    inputs = channels(marked.sample(cube), cube, marked.marks)
    key = inputs.tobytes()
    probability = guide.answered.pop(key) if quick and key in guide.answered else guide.probability(inputs, quick)
    if keep:
        guide.answered[key] = probability
    return probability * (cube.cover(marked.lattice.corners_mm()) > 0)


def _check_surroundings(mask: np.ndarray, cube: Lattice, marked: MarkedScan) -> None:
    """Refuse a grain of noise or a whole brain, which the guide readily takes for a lesion."""
    values = marked.sample(cube)
    around = values[ndimage.maximum_filter(mask, 7) & ~ndimage.maximum_filter(mask, 3)]
    # On MRI, what has no signal all round it is no lesion.
    if not around.size or (
        marked.kind is BRAIN_MR and np.mean(np.abs(around) < 0.05 * np.abs(values[mask]).mean()) > 0.7
    ):
        raise NoLesionError(ENDLESS)
    contrast = abs(values[mask].mean() - np.median(around))
    plain = contrast < 2 * np.ptp(np.percentile(values, (25, 75)))
    if plain and _millilitres(mask, cube) < _SPECK_ML and len(marked.marks.inside_mm) == 1:
        raise NoLesionError(NOTHING_THERE)


def _millilitres(mask: np.ndarray, cube: Lattice) -> float:
    return float(mask.sum() * cube.step_mm.prod() / 1000)
