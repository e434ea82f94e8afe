"""Show a prepared scan to a detector in the way that it was trained, and list what it finds."""

import numpy as np
import SimpleITK as sitk

from tumsam.anatomy.sri24 import SRI24_GRID, from_sri24, to_sri24
from tumsam.errors import TumSamError, setting
from tumsam.models.entry import DetectorEntry
from tumsam.networks.arrays import Patch, Volume, resize, shape_at, upright
from tumsam.networks.protocols import Detector
from tumsam.progress import Progress
from tumsam.segmentation.candidates import Candidate, find_candidates
from tumsam.segmentation.context import Context
from tumsam.segmentation.judge import load_judge
from tumsam.segmentation.prepared import PreparedScan

_ATLAS_MM = (1.0, 1.0, 1.0)


def detect(prepared: PreparedScan, detector: Detector, entry: DetectorEntry, progress: Progress) -> list[Candidate]:
    """List a detector's findings. If it has a judge, each gets a probability, and the doubtful ones a reason."""
    probability = lesion_probability(prepared, detector, entry, progress)
    if not np.isfinite(probability).all():
        raise TumSamError(
            "The detector's output is not a number.",
            f"Use {setting('full_precision')}, or check its weights.",
            "not_a_number",
        )
    inside = resize(prepared.native.inside, probability.shape, device=prepared.device) > 0.1
    candidates = find_candidates(probability := probability * inside, "detector", entry.least_peak)
    if not (judge := load_judge(entry)):
        return candidates
    context = Context(prepared.z_scores, resize(probability, prepared.z_scores.shape), prepared.working_placement)
    return judge.judged(candidates, context)


def lesion_probability(
    prepared: PreparedScan, detector: Detector, entry: DetectorEntry, progress: Progress
) -> np.ndarray:
    """Run a detector, and give its output over the same box in space as the prepared arrays."""
    native, frame = prepared.native, entry.frame_voxels
    if not frame:
        return detector.probability(prepared.working if entry.input_grid == "working" else native, progress)
    # A scan that is in the atlas's frame already stays where it is. In another frame than SRI-24's, it is centred.
    values = resize(native.values, shape_at(native.shape, native.spacing_mm, _ATLAS_MM), device=prepared.device)
    region = prepared.region
    if upright(prepared.scan)[0].shape != frame or values.shape != native.shape:
        if frame == SRI24_GRID.shape:
            return _in_sri24(prepared, values, detector, entry, progress)
        frame = tuple(map(max, frame, values.shape))
        region = tuple(slice((n - own) // 2, (n + own) // 2) for n, own in zip(frame, values.shape, strict=True))
    image = Patch(values, region, frame).within(tuple(slice(0, length) for length in frame)).values
    return detector.probability(Volume(image, image > 0, _ATLAS_MM), progress)[region]


def _in_sri24(
    prepared: PreparedScan, values: np.ndarray, detector: Detector, entry: DetectorEntry, progress: Progress
) -> np.ndarray:
    if not prepared.placement:
        raise TumSamError(
            f"{entry.name} needs the brain in an atlas's space, and this one could not be matched to the atlas. "
            f"Give a scan of the whole brain, or use {setting('detector', 'starter')}."
        )
    brain = prepared.grid_of(values.shape).image(values)
    image = sitk.GetArrayFromImage(to_sri24(brain, prepared.placement))
    probability = detector.probability(Volume(image, image > 0, _ATLAS_MM), progress)
    return sitk.GetArrayFromImage(from_sri24(probability, prepared.placement, brain))
