"""Find a lesion's first contour with the guide, zooming and moving until the whole of it is in view."""

from statistics import fmean
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from tumsam.imaging import bounding_box
from tumsam.networks.protocols import Guide
from tumsam.prompting.clicks import ENDLESS, NOTHING_THERE, outlined_at, prompted_parts, spanning
from tumsam.prompting.cubes import CUBE, FIRST_CUBE_MM, channels, frame
from tumsam.prompting.marked_scan import LARGEST_LESION_MM, MarkedScan, Outline
from tumsam.prompting.request import NoLesionError
from tumsam.prompting.space import Lattice, corners_round, resample
from tumsam.segmentation.brain import BRAIN_MR
from tumsam.segmentation.chest import LUNG_CT

_MOST_MOVES = 8
_FIRST_ZOOMS = {BRAIN_MR: (1, 0.5, 2.2), LUNG_CT: (1, 0.5, 2.2, 3.5)}
_LARGEST_ML = {BRAIN_MR: 400, LUNG_CT: 3000}  # from a click; a box may hold more
_WIDEST_MM = {BRAIN_MR: LARGEST_LESION_MM, LUNG_CT: 300}  # of a finding, with room beyond the sides that a cube has cut
_SPECK_ML = 0.065  # a ball of 5 mm
_LUNG_SPECK = 30, 1  # HU and mL: so faint and small a finding is the grain of a larger tumour
_LEAST_PROBABILITY = 0.75  # clicks on a healthy brain give less
_CLICK_LEVEL = 0.3  # no box tells a click how far dark parts reach, and at one half it draws a lesion too small
_HESITANT = 0.65  # above this, a contour that falls short of its box is more often in a loose box than too small


class _Finding(NamedTuple):
    probability: float  # the mean in its mask
    mask: np.ndarray
    seen: Lattice  # that the mask lies on
    cube: Lattice  # that frames it


def first_outline(guide: Guide, marked: MarkedScan, quick: bool = False) -> Outline:
    if quick:
        guide.answered.clear()
    box_mm = marked.marks.box_mm
    findings = _search(guide, marked, quick) if box_mm is None else []
    cube, disputed = _chosen(findings, marked.in_lung) if box_mm is None else (frame(box_mm), False)
    probability = _probability(guide, marked, cube, quick)
    mask = prompted_parts(probability > 0.5, cube, marked.marks)
    # A box or a second inside click insists that something is there, and a lung tumour often has no edge to be sure of.
    insisted = box_mm is not None or len(marked.marks.inside_mm) > 1 or marked.in_lung
    if not mask.any() or ((mean := float(probability[mask].mean())) < _LEAST_PROBABILITY and not insisted):
        raise NoLesionError(NOTHING_THERE)
    confidence = _expected_dice(probability, mask, cube, findings) if marked.in_lung else mean
    if box_mm is not None and mean < _HESITANT:
        probability = spanning(probability, cube, marked.marks)
    elif box_mm is None and marked.kind is BRAIN_MR:
        probability = outlined_at(probability, _CLICK_LEVEL)
    return Outline(probability, cube, "guide", confidence, disputed)


def _chosen(findings: list[_Finding], in_lung: bool) -> tuple[Lattice, bool]:
    """Give the cube of the surest finding, and whether another view takes that for the lesser part of a lesion.

    A close view can be as sure of a nodule as wider ones are of the nodule with its cyst, so most views outvote it.
    """
    surest, *others = sorted(findings, key=lambda each: -each.probability)
    least_ml = 2 * _millilitres(surest.mask, surest.seen)
    credible = [] if in_lung else [each for each in others if each.probability >= _LEAST_PROBABILITY]
    larger = [each for each in credible if _millilitres(each.mask, each.seen) > least_ml]
    return (larger[0] if 2 * len(larger) > len(findings) else surest).cube, bool(larger)


def _expected_dice(probability: np.ndarray, mask: np.ndarray, cube: Lattice, findings: list[_Finding]) -> float:
    """Estimate a contour's Dice. It falls with the guide's doubts, and with what other views found beyond it."""
    volume_ml = _millilitres(mask, cube)
    likely_ml = _millilitres(probability * ndimage.maximum_filter(mask, 9), cube)
    agreements = []
    for _, other, seen, _ in findings:
        shared_ml = _millilitres(mask * resample(other, seen, cube) * cube.cover(seen.corners_mm()) > 0.5, cube)
        agreements.append(2 * shared_ml / (shared_ml + _millilitres(other, seen)))
    return 2 * _millilitres(probability * mask, cube) / (volume_ml + likely_ml) * min(1, fmean(agreements or [1]))


def _search(guide: Guide, marked: MarkedScan, quick: bool) -> list[_Finding]:
    """Follow the clicked lesion from cubes of several sizes, since none suits every lesion."""
    clicks_mm = marked.marks.extent_mm()
    side_mm = np.maximum(np.ptp(frame(clicks_mm).corners_mm(), 0), FIRST_CUBE_MM)
    findings, refusal = [], NoLesionError(NOTHING_THERE)
    for zoom in _FIRST_ZOOMS[marked.kind]:
        try:
            findings.append(_follow(guide, marked, Lattice.around(clicks_mm.mean(0), zoom * side_mm, CUBE), quick))
        except NoLesionError as error:
            refusal = error if zoom == 1 else refusal
        if quick and findings and findings[-1].probability >= _LEAST_PROBABILITY:
            break
    if not findings:
        raise refusal
    return findings


def _follow(guide: Guide, marked: MarkedScan, cube: Lattice, keep: bool) -> _Finding:
    """Move and resize a cube until it frames the finding."""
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
        if np.ptp(found_mm, 0).max() > _WIDEST_MM[marked.kind]:
            raise NoLesionError(ENDLESS)
        seen, cube = cube, frame(found_mm)
        if not cut.any() and (np.abs(cube.corners_mm() - edges_mm) < 2.5 * cube.step_mm).all():
            break
    _check_surroundings(mask, seen, marked)
    return _Finding(float(probability[mask].mean()), mask, seen, cube)


def _probability(guide: Guide, marked: MarkedScan, cube: Lattice, quick: bool, keep: bool = False) -> np.ndarray:
    inputs = channels(marked.sample(cube), cube, marked.marks, marked.in_lung)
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
    least, speck_ml = _LUNG_SPECK if marked.in_lung else (2 * np.ptp(np.percentile(values, (25, 75))), _SPECK_ML)
    if contrast < least and _millilitres(mask, cube) < speck_ml and len(marked.marks.inside_mm) == 1:
        raise NoLesionError(NOTHING_THERE)


def _millilitres(mask: np.ndarray, cube: Lattice) -> float:
    return float(mask.sum() * cube.step_mm.prod() / 1000)
