"""Show a prepared scan to a detector in the way that it was trained, and list what it finds."""

from dataclasses import replace

import numpy as np
import SimpleITK as sitk

from tumsam.anatomy.sri24 import SRI24_GRID, from_sri24, sri24_grid, to_sri24
from tumsam.engine.threads import meanwhile
from tumsam.errors import TumSamError, setting
from tumsam.models.entry import DetectorEntry
from tumsam.networks.arrays import Patch, Volume, resize, shape_at, upright
from tumsam.networks.protocols import Detector
from tumsam.progress import Progress
from tumsam.segmentation.candidates import Candidate, find_candidates
from tumsam.segmentation.context import Context
from tumsam.segmentation.judge import WEAK_RESPONSE, load_judge
from tumsam.segmentation.prepared import PreparedScan

_ATLAS_MM = (1.0, 1.0, 1.0)
_MOST_OFF_ATLAS_MM = 10
_LESION_SCORE = 0.6  # without a judge, a finding whose peak stays below it is doubtful
_LEAST_SCORE, _ALWAYS_LISTED_SCORE, _FEW = 0.1, 0.5, 3


def detect(prepared: PreparedScan, detector: Detector, entry: DetectorEntry, progress: Progress) -> list[Candidate]:
    """List a detector's findings. The doubtful ones have a reason, and only those worth a look are kept."""
    with meanwhile(lambda: prepared.placement):  # which keeps the processor busy while a graphics card detects
        probability = lesion_probability(prepared, detector, entry, progress)
        if not np.isfinite(probability).all():
            raise TumSamError(
                "The detector's output is not a number.",
                f"Use {setting('full_precision')}, or check its weights.",
                "not_a_number",
            )
        inside = resize(prepared.native.inside, probability.shape, device=prepared.device) > 0.1
        candidates = find_candidates(probability := probability * inside, "detector", entry.least_peak)
    if judge := load_judge(entry):
        probability = resize(probability, prepared.z_scores.shape, device=prepared.device)
        return worth_a_look(
            judge.judged(candidates, Context(prepared.z_scores, probability, prepared.working_placement))
        )
    return worth_a_look(
        [replace(each, doubt=WEAK_RESPONSE) if (each.score or 1) < _LESION_SCORE else each for each in candidates]
    )


def worth_a_look(candidates: list[Candidate]) -> list[Candidate]:
    """Keep the lesions and the likeliest doubtful findings: three, or as many as there are lesions.

    A patient with many metastases often has more. A finding that is likelier than not is always kept.
    """
    lesions = [each for each in candidates if not each.doubt]
    doubtful = sorted((each for each in candidates if each.doubt), key=lambda each: each.score or 0, reverse=True)
    return lesions + [
        each
        for place, each in enumerate(doubtful)
        if (each.score or 0) >= (_LEAST_SCORE if place < max(_FEW, len(lesions)) else _ALWAYS_LISTED_SCORE)
    ]


def lesion_probability(
    prepared: PreparedScan, detector: Detector, entry: DetectorEntry, progress: Progress
) -> np.ndarray:
    """Run a detector, and give its output over the same box in space as the prepared arrays."""
    native, frame = prepared.native, entry.frame_voxels
    if not frame:
        return detector.probability(prepared.working if entry.input_grid == "working" else native, progress)
    values = resize(native.values, shape_at(native.shape, native.spacing_mm, _ATLAS_MM), device=prepared.device)
    region, fills_frame = prepared.region, upright(prepared.scan)[0].shape == frame and values.shape == native.shape
    if frame == SRI24_GRID.shape and not (fills_frame and _off_atlas_mm(prepared) < _MOST_OFF_ATLAS_MM):
        return _in_sri24(prepared, values, detector, entry, progress)
    if not fills_frame:  # the brain is put in the middle of any other frame
        frame = tuple(map(max, frame, values.shape))
        region = tuple(slice((n - own) // 2, (n + own) // 2) for n, own in zip(frame, values.shape, strict=True))
    image = Patch(values, region, frame).within(tuple(slice(0, length) for length in frame)).values
    return detector.probability(Volume(image, image > 0, _ATLAS_MM), progress)[region]


def _off_atlas_mm(prepared: PreparedScan) -> float:
    """Measure how far, on average, the brain's voxels lie from where a BraTS file would have them."""
    if not prepared.placement:
        return np.inf
    voxels = np.argwhere(prepared.native.inside[::8, ::8, ::8]) * 8
    there = sri24_grid(prepared.placement).to_index(prepared.grid_of(prepared.native.shape).to_mm(voxels))
    return float(np.linalg.norm(there - voxels - [side.start for side in prepared.region], axis=1).mean())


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
