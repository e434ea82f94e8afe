"""Have a refiner redraw the guide's first contour slice by slice, as it does a detector's."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from tumsam.imaging import bounding_box
from tumsam.imaging.hounsfield import CT_RANGE_HU
from tumsam.models.entry import RefinerEntry
from tumsam.networks.arrays import Patch, Volume
from tumsam.networks.protocols import Refiner
from tumsam.progress import Progress
from tumsam.prompting.clicks import prompted_parts
from tumsam.prompting.marked_scan import MarkedScan, Outline
from tumsam.prompting.space import Lattice, resample
from tumsam.segmentation.brain import BRAIN_MR
from tumsam.segmentation.candidates import Candidate, with_filled_core
from tumsam.segmentation.chest import LUNG_CT, chest_in_hounsfield
from tumsam.segmentation.choice import SCAN_KINDS
from tumsam.segmentation.refinement import refine

_MOST_SLICES = 20
_SURROUNDINGS_MM = (6, 30, 30)
_WHOLE_SLICE_MM = 256


def redrawn_outline(
    refiner: Refiner, entry: RefinerEntry, first: Outline, marked: MarkedScan, progress: Progress
) -> Outline:
    chest = chest_in_hounsfield(marked.scan) if entry.scan_kind == LUNG_CT.name else None
    mask = prompted_parts(first.probability > 0.5, first.lattice, marked.marks)
    lattice = _slices(entry, first.lattice.corners_mm(bounding_box(mask)), marked)
    probability = resample(first.probability * ndimage.maximum_filter(mask, 5), first.lattice, lattice)
    probability *= lattice.cover(first.lattice.corners_mm()) > 0
    if not (probability > 0.5).any():
        return first
    region = bounding_box(probability > 0.02)
    patch = with_filled_core(Patch(probability[region], region, lattice.shape))
    if chest is not None:
        units = replace(marked, scan=chest, window=CT_RANGE_HU).sample(lattice)
        volume = Volume(units, np.ones(lattice.shape, bool), LUNG_CT.spacing_mm)
        volume = replace(volume, values=LUNG_CT.z_scores(volume))
    else:
        volume = _as_brain(marked.sample(lattice), probability > 0.5, marked.window is None)
    volume = replace(volume, spacing_mm=tuple(lattice.step_mm))
    (both,) = refine(volume, [given := Candidate(patch, first.confidence, "guide")], refiner, entry, True, progress)
    if both is given:  # too small to redraw
        return first
    final = both.probability
    return replace(first, probability=final.values, lattice=lattice.part(final.region), contoured_by=both.contoured_by)


def _slices(entry: RefinerEntry, lesion_mm: np.ndarray, marked: MarkedScan) -> Lattice:
    """Lay slices at the refiner's spacing, but further apart through a large lesion, whose outline changes slowly."""
    step_mm = np.array(SCAN_KINDS.get(entry.scan_kind, BRAIN_MR).spacing_mm)
    sides_mm = np.ptp(lesion_mm, 0)
    step_mm[0] = max(step_mm[0], sides_mm[0] / _MOST_SLICES)
    sides_mm += 2 * np.maximum(_SURROUNDINGS_MM, 3 * step_mm)
    if entry.mode == "whole-slice":
        sides_mm[1:] = _WHOLE_SLICE_MM
    # In step with the scan's voxels where the spacings agree, so that nothing is blurred.
    low_mm = marked.lattice.step_mm * ((lesion_mm.mean(0) - sides_mm / 2) // marked.lattice.step_mm)
    return Lattice(low_mm, step_mm, tuple(np.ceil(sides_mm / step_mm).astype(int).tolist()))


def _as_brain(values: np.ndarray, lesion: np.ndarray, may_be_stripped: bool) -> Volume:
    """Take z-scores from the tissue round the lesion, which stands in for the brain so that no skull is stripped."""
    inside = lesion | (values != 0) if may_be_stripped else np.ones_like(lesion)
    around = ndimage.maximum_filter(lesion, (9, 25, 25)) & ~ndimage.maximum_filter(lesion, 3) & inside
    low, level, high = np.percentile(values[around if around.any() else inside], (16, 50, 84))
    darkest, brightest = np.percentile(values[lesion], (15, 85)) - level
    contrast = brightest if brightest > 0 else darkest  # a dark lesion is shown as a bright one
    # Skull, air or a ventricle widen the spread, and plain white matter narrows it.
    spread = np.clip((high - low) / 2, abs(contrast) / 4, abs(contrast) / 1.5)
    z_scores = (values - level) / np.copysign(max(spread, 1e-12), contrast)
    return Volume((z_scores * inside).astype(np.float32), inside, BRAIN_MR.spacing_mm)
