"""Score each source of one case against each reference."""

import math
from collections import Counter
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from tumsam.batch import Task, Work
from tumsam.cohorts import CaseTask
from tumsam.evaluation.brats import score_brats
from tumsam.evaluation.case_masks import CaseMasks, read_case
from tumsam.evaluation.cohort import Source
from tumsam.evaluation.options import EvaluationOptions
from tumsam.evaluation.references import Reference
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
from tumsam.imaging.unclear import UnclearStructures
from tumsam.metrics import default_consensus, staple
from tumsam.metrics.comparison import Agreement, Drawing, DrawingPair, Space
from tumsam.metrics.lesions import Lesions
from tumsam.metrics.overlap import dice_and_iou
from tumsam.networks.kernels.memory import keep_freed_memory
from tumsam.progress import Progress

# Headers hold spacing in single precision, which must not move a lesion of exactly 5 mm into the group below.
_DIAMETER_DIGITS = 4


@dataclass(frozen=True)
class ScoringJob:
    raters: tuple[Source, ...]
    candidates: tuple[Source, ...]
    references: list[Reference]
    options: EvaluationOptions

    def start(self) -> Work:
        keep_freed_memory()  # in a worker too
        return self._score

    def _score(self, task: Task, folder: Path, progress: Progress) -> dict[str, Any]:
        assert isinstance(task, CaseTask)
        try:
            case = read_case(task.inputs, task.parts, self.raters, self.candidates, self.options)
        except UnclearStructures as question:
            return vars(CaseScores(question=str(question)))
        scores = case.record
        scores.in_pixels = case.in_pixels
        scores.drew = [name for name, mask in case.masks.items() if mask.voxels.size]
        scorer, candidates = _Scorer(task.case, case, self.options), [each.name for each in self.candidates]
        references = [each for each in self.references if {*each.raters, *each.subset} <= set(case.masks)]
        for reference in references:
            for source in (*candidates, *reference.scored_raters):
                if source in case.masks:
                    scorer.score(reference, source, scores)
        if by_staple := next((each for each in references if each.method == "staple" and not each.left_out), None):
            found = staple(*case.votes(by_staple.raters))
            rates = zip(by_staple.raters, found.sensitivity.tolist(), found.specificity.tolist(), strict=True)
            scores.rates.extend(RaterRates(task.case, *rater) for rater in rates)
        main = self.references[0]
        if main not in references:  # the case is only described, by the raters that it has
            present = tuple(rater.name for rater in self.raters if rater.name in case.masks)
            main = Reference(default_consensus(len(present)), present)
        elif self.options.brats:
            scores.brats = score_brats(case, task.inputs, main.name, candidates, self.options.aligned)
        scores.sizes = [size for size in scorer.sizes(main) if size.diameter_mm >= self.options.min_diameter_mm]
        return vars(scores)


class _Scorer:
    """Scores the pairs of one case. What is known of a mask is worked out once, however many pairs it is in."""

    def __init__(self, name: str, case: CaseMasks, options: EvaluationOptions) -> None:
        self._name, self._case, self._options = name, case, options
        space = Space(case.spacing_mm, options.tolerance_mm, case.slice_axis)
        self._lesions_of = cache(case.reference)
        self._drawing = cache(lambda lesions: Drawing(lesions, space))
        self._described = cache(self._describe)

    def sizes(self, reference: Reference) -> list[Size]:
        lesions = self._lesions_of(reference)
        return [self._described(lesions, number)[0] for number in range(lesions.sizes.size)]

    def score(self, reference: Reference, source: str, scores: CaseScores) -> None:
        """Add a row for each lesion and false positive of a source, and one for its whole mask."""
        key, lesions = (self._name, reference.name, source), self._lesions_of(reference)
        rows, comparison = self._rows(key, lesions, self._case.masks[source])
        count = Counter(row.outcome for row in rows)
        counts = (count[DETECTED] + count[MISSED], count[DETECTED], count[MISSED], count[FALSE_POSITIVE])
        scores.lesions += rows
        scores.scans.append(ScanScore(*key, *counts, **self._measures(comparison.whole())))
        if source in self._case.doubtful:
            missed = {row.number for row in rows if row.outcome == MISSED}
            for row in self._rows(key, lesions, self._case.doubtful[source])[0]:
                if row.outcome == FALSE_POSITIVE or (row.outcome == DETECTED and row.number in missed):
                    scores.set_aside.append(row)

    def _rows(
        self, key: tuple[str, str, str], lesions: Lesions, findings: Lesions
    ) -> tuple[list[LesionScore], DrawingPair]:
        comparison = DrawingPair(self._drawing(lesions), self._drawing(findings), self._options.min_overlap)
        assignment, given, rows = comparison.assignment, self._case.scores.get(findings), []
        for number, pieces in enumerate(assignment.pieces):
            size, centre = self._described(lesions, number)
            row = LesionScore(*key, True, number + 1, TOO_SMALL, *size, *centre)
            if size.diameter_mm >= self._options.min_diameter_mm:
                row = row._replace(outcome=DETECTED if pieces else MISSED, **self._measures(comparison.lesion(number)))
            if row.outcome == DETECTED:
                row = row._replace(
                    pieces=len(pieces),
                    merged=number in assignment.divided,
                    centroid_shift_mm=comparison.centroid_shift_mm(number),
                    score=math.nan if given is None else given[pieces].max(),
                )
            rows.append(row)
        for number, piece in enumerate(assignment.false_positives, 1):
            size, centre = self._described(findings, piece)
            outcome = FALSE_POSITIVE if size.diameter_mm >= self._options.min_diameter_mm else TOO_SMALL
            score = math.nan if given is None else given[piece]
            rows.append(LesionScore(*key, False, number, outcome, *size, *centre, score=score))
        return rows, comparison

    def _measures(self, agreement: Agreement) -> dict[str, Any]:
        wanted, drawn, shared, distances, added_mm = agreement
        dice, iou = dice_and_iou(shared, wanted + drawn)
        surface_dice, *further = map(distances.dice, self._options.tolerances_mm)
        return {
            "dice": dice,
            "iou": iou,
            "hd95_mm": distances.hd95_mm(self._options.hd95),
            "mean_surface_distance_mm": distances.mean_mm(),
            "surface_dice": surface_dice,
            "added_path_length_mm": added_mm,
            "volume_ratio": drawn / wanted if wanted else math.nan,
            "further_surface_dice": further,
        }

    def _describe(self, lesions: Lesions, number: int) -> tuple[Size, tuple[int, int, int]]:
        """Give a lesion's size, and the (i, j, k) of its centre."""
        spacing_mm, (_, (mask,)) = self._case.spacing_mm.tolist(), lesions.crops(lesions.members[number])
        diameter_mm = round(longest_diameter_mm(mask, spacing_mm), _DIAMETER_DIGITS)
        extent = int(lesions.sizes[number]) * math.prod(spacing_mm)
        size = Size(diameter_mm, extent / 1000, math.nan) if mask.ndim == 3 else Size(diameter_mm, math.nan, extent)
        i, j, k = self._case.voxel_index(lesions.centres[number].tolist())
        return size, (i, j, k)
