"""Score a detector on labelled scans, to compare it with another."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from tumsam.cohorts import Case
from tumsam.errors import errors_about
from tumsam.imaging import longest_diameter_mm
from tumsam.metrics import dice, match_lesions
from tumsam.progress import Progress
from tumsam.segmentation.choice import SegmentOptions
from tumsam.segmentation.pipeline import Segmenter
from tumsam.training.data.labelled import LesionChoice, read_labelled

_LEAST_DIAMETER_MM = 5  # the paper's, since references seldom hold smaller lesions


@dataclass(frozen=True)
class Score:
    found: int
    lesions: int  # of the reference, from the least diameter up
    false_positives: float  # for each scan
    dice: float  # the mean over the scans that have a lesion

    @property
    def sensitivity(self) -> float:
        return self.found / self.lesions

    def __str__(self) -> str:
        return (
            f"found {self.found} of {self.lesions} lesions, with {self.false_positives:.1f} false positives for each "
            f"scan and a mean Dice of {self.dice:.2f}"
        )


def score_detector(options: SegmentOptions, cases: Sequence[Case], contours: LesionChoice, progress: Progress) -> Score:
    """Contour each scan as `tumsam segment` would, and match the lesions as `tumsam evaluate` does."""
    segmenter, detected, dices, false_positives = Segmenter(options), list[bool](), list[float](), 0
    for done, case in enumerate(cases):
        progress(f"Contouring with {Path(options.detector or '').name}", done, len(cases))
        with errors_about(f"Case {case.name}"):
            scan, mask = read_labelled(case, contours)
            result = segmenter.segment(scan)
        reference, spacing_mm = sitk.GetArrayFromImage(mask) > 0, scan.GetSpacing()[::-1]
        drawn = np.zeros_like(reference)
        for finding in (*result.found.lesions, *result.small.lesions):
            if finding.set_aside != "doubtful":
                drawn[finding.structure.box] |= finding.structure.voxels
        matching = match_lesions(reference, drawn, spacing_mm)
        for lesion in matching.lesions:
            if longest_diameter_mm(lesion.reference, spacing_mm) >= _LEAST_DIAMETER_MM:
                detected.append(lesion.detected)
        for false in matching.false_positives:
            false_positives += longest_diameter_mm(false.candidate, spacing_mm) >= _LEAST_DIAMETER_MM
        if reference.any():
            dices.append(dice(reference, drawn))
    return Score(sum(detected), len(detected), false_positives / len(cases), float(np.mean(dices or np.nan)))
