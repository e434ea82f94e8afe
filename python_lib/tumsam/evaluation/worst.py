"""Each candidate's worst lesions, read again with their scans so that they can be shown."""

from collections.abc import Iterator
from dataclasses import dataclass

import SimpleITK as sitk

from tumsam.cohorts import SCAN
from tumsam.evaluation.case_masks import read_case
from tumsam.evaluation.results import Evaluation
from tumsam.evaluation.scores import DETECTED, FALSE_POSITIVE, MISSED, LesionScore
from tumsam.metrics.masks import Mask
from tumsam.metrics.matching import assign

_OF_EACH_KIND = 5


@dataclass(frozen=True)
class LesionView:
    """A lesion with its scan. The masks have the scan's shape, and `focus` is the lesion alone."""

    score: LesionScore
    scan: sitk.Image
    reference: Mask
    candidate: Mask
    focus: Mask


def worst_lesions(evaluation: Evaluation) -> list[LesionScore]:
    """Choose, among cases with a scan, the lowest Dice, the largest misses and the largest false positives."""
    with_scan = {case.name for case in evaluation.cases if SCAN in case.files}
    with_scan -= {problem.case for problem in evaluation.problems if problem.source == SCAN}
    worst = []
    for source in evaluation.main.candidates or evaluation.main.raters:
        own = [row for row in evaluation.main.lesions if row.candidate == source and row.case in with_scan]
        for outcome in (DETECTED, MISSED, FALSE_POSITIVE):
            rows = [row for row in own if row.outcome == outcome and row.dice != 1]
            rows.sort(key=lambda row: row.dice if row.outcome == DETECTED else -row.diameter_mm)
            worst += rows[:_OF_EACH_KIND]
    return worst


def lesion_views(evaluation: Evaluation, scores: list[LesionScore]) -> Iterator[LesionView]:
    """Read the lesions case by case, so that one scan at a time is in memory."""
    cohort = evaluation.cohort
    for case in evaluation.cases:
        if not (wanted := [score for score in scores if score.case == case.name]):
            continue
        read = read_case(case.files, case.parts, cohort.raters, cohort.candidates, evaluation.options)
        lesions, shape = read.reference(evaluation.main.reference), read.grid.GetSize()[::-1]
        for score in wanted:
            findings = read.masks[score.candidate]
            if score.in_reference:
                focus = lesions.members[score.number - 1]
            else:
                extra = assign(lesions, findings, read.spacing_mm, evaluation.options.min_overlap).false_positives
                focus = findings.members[extra[score.number - 1]]
            masks = (lesions.array(voxels).reshape(shape) for voxels in (lesions.voxels, findings.voxels, focus))
            yield LesionView(score, read.grid, *masks)
