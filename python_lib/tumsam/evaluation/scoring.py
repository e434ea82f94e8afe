"""Score each source of one case against each reference."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tumsam.batch import Task, Work
from tumsam.evaluation.case_masks import CaseMasks, read_case
from tumsam.evaluation.cohort import Source
from tumsam.evaluation.options import EvaluationOptions
from tumsam.evaluation.references import Reference, plan_references
from tumsam.evaluation.scores import (
    DETECTED,
    FALSE_POSITIVE,
    MISSED,
    TOO_SMALL,
    CaseScores,
    LesionScore,
    RaterRates,
    ScanScore,
    Size,
)
from tumsam.imaging import longest_diameter_mm
from tumsam.metrics import LesionMatch, added_path_length, dice, iou, match_lesions, staple, surface_distances
from tumsam.metrics.masks import Mask, joint_box
from tumsam.progress import Progress

# Headers hold spacing in single precision, which must not move a lesion of exactly 5 mm into the group below.
_DIAMETER_DIGITS = 4


@dataclass(frozen=True)
class ScoringJob:
    raters: tuple[Source, ...]
    candidates: tuple[Source, ...]
    options: EvaluationOptions

    @property
    def references(self) -> list[Reference]:
        return plan_references([rater.name for rater in self.raters], self.options.consensus)

    def start(self) -> Work:
        return self._score

    def _score(self, task: Task, folder: Path, progress: Progress) -> dict[str, Any]:
        case = read_case(task.inputs, self.raters, self.candidates, self.options)
        drew = [name for name, mask in case.masks.items() if mask.any()]
        scores = CaseScores([], [], [], [], case.applied, drew, case.passed_over, case.problems, case.in_pixels)
        candidates = [candidate.name for candidate in self.candidates if candidate.name in case.masks]
        main = self.references[0]
        for reference in self.references:
            scorer = _Scorer(task.case, case, reference, self.options)
            if reference == main:
                scores.sizes.extend(size for size in scorer.sizes if size.diameter_mm >= self.options.min_diameter_mm)
            for source in (*candidates, *reference.scored_raters):
                lesions = scorer.lesions(source)
                scores.lesions.extend(lesions)
                scores.scans.append(scorer.scan(source, lesions))
        if main.method == "staple":
            found = staple([case.masks[rater] for rater in main.raters])
            rates = zip(main.raters, found.sensitivity.tolist(), found.specificity.tolist(), strict=True)
            scores.rates.extend(RaterRates(task.case, *rater) for rater in rates)
        return asdict(scores)


class _Scorer:
    def __init__(self, name: str, case: CaseMasks, reference: Reference, options: EvaluationOptions) -> None:
        self._name, self._reference, self._case, self._options = name, reference.name, case, options
        self._mask = reference.mask(case.masks)
        alone = match_lesions(self._mask, np.zeros(self._mask.shape, bool), case.spacing_mm)
        self.sizes = [self._size(lesion.reference) for lesion in alone.lesions]

    def lesions(self, source: str) -> list[LesionScore]:
        matching = match_lesions(self._mask, self._case.masks[source], self._case.spacing_mm)
        rows = [
            self._row(source, number, match, size)
            for number, (match, size) in enumerate(zip(matching.lesions, self.sizes, strict=True), start=1)
        ]
        extra = enumerate(matching.false_positives, start=1)
        return rows + [self._row(source, number, match, self._size(match.candidate)) for number, match in extra]

    def scan(self, source: str, lesions: Sequence[LesionScore]) -> ScanScore:
        count = Counter(lesion.outcome for lesion in lesions)
        counts = (count[DETECTED] + count[MISSED], count[DETECTED], count[MISSED], count[FALSE_POSITIVE])
        box = joint_box([self._mask, self._case.masks[source]])
        return ScanScore(
            self._name,
            self._reference,
            source,
            *counts,
            **self._measures(self._mask[box], self._case.masks[source][box]),
        )

    def _row(self, source: str, number: int, match: LesionMatch, size: Size) -> LesionScore:
        in_reference = bool(match.reference.any())
        voxels = np.argwhere(match.reference if in_reference else match.candidate)
        i, j, k = self._case.voxel_index(voxels.mean(axis=0) + [side.start for side in match.box])
        measures: dict[str, Any] = {}
        if size.diameter_mm < self._options.min_diameter_mm:
            outcome = TOO_SMALL
        elif in_reference:
            outcome = DETECTED if match.detected else MISSED
            measures = self._measures(match.reference, match.candidate)
            measures.update(volume_ratio=match.candidate.sum() / len(voxels), pieces=match.pieces, merged=match.merged)
        else:
            outcome = FALSE_POSITIVE
        return LesionScore(
            self._name,
            self._reference,
            source,
            in_reference,
            number,
            outcome,
            i=i,
            j=j,
            k=k,
            **asdict(size),
            **measures,
        )

    def _measures(self, reference: Mask, drawn: Mask) -> dict[str, Any]:
        spacing_mm, tolerance_mm = self._case.spacing_mm, self._options.tolerance_mm
        distances = surface_distances(reference, drawn, spacing_mm)
        return {
            "dice": dice(reference, drawn),
            "iou": iou(reference, drawn),
            "hd95_mm": distances.hd95_mm(self._options.hd95),
            "mean_surface_distance_mm": distances.mean_mm(),
            "surface_dice": distances.dice(tolerance_mm),
            "added_path_length_mm": added_path_length(
                reference, drawn, spacing_mm, tolerance_mm, self._case.slice_axis
            ),
        }

    def _size(self, lesion: Mask) -> Size:
        diameter_mm = round(longest_diameter_mm(lesion, self._case.spacing_mm), _DIAMETER_DIGITS)
        extent = int(lesion.sum()) * math.prod(self._case.spacing_mm)
        return Size(diameter_mm, extent / 1000, math.nan) if lesion.ndim == 3 else Size(diameter_mm, math.nan, extent)
