"""One source's figures against one reference, with intervals that resample patients."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from tumsam.cohorts import Case
from tumsam.evaluation.options import EvaluationOptions
from tumsam.evaluation.scores import DETECTED, FALSE_POSITIVE, MISSED, TOO_SMALL, LesionScore, ScanScore
from tumsam.stats.bootstrap import Estimate, clustered_mean, clustered_proportion, clustered_rate

_AT_MOST_ONE = ("dice", "iou", "surface_dice")
_LIMITS_SD = 1.96


@dataclass(frozen=True)
class DiameterGroup:
    from_mm: float
    below_mm: float
    lesions: int
    missed: int
    sensitivity: Estimate
    dice: Estimate
    hd95_mm: Estimate

    @property
    def label(self) -> str:
        if math.isinf(self.below_mm):
            return f"\N{GREATER-THAN OR EQUAL TO} {self.from_mm:g}"
        return f"{self.from_mm:g}\N{EN DASH}{self.below_mm:g}" if self.from_mm else f"< {self.below_mm:g}"


@dataclass(frozen=True)
class OperatingPoint:
    """What is left if only findings with at least this score are kept."""

    score: float
    sensitivity: float
    false_positives_per_scan: float


@dataclass(frozen=True, repr=False)
class Performance:
    """A source's figures. From `dice` to `volume_ratio` they are means over detected lesions, without the `missed`."""

    cases: int
    patients: int
    lesions: int
    detected: int
    missed: int
    false_positives: int
    too_small: int
    split: int
    merged: int
    both_empty: int  # scans on which neither drew anything: they have no whole-scan Dice
    sensitivity: Estimate
    false_positives_per_scan: Estimate
    precision: Estimate
    f1: Estimate
    dice: Estimate
    iou: Estimate
    hd95_mm: Estimate
    surface_dice: Estimate
    surface_dice_at_mm: dict[str, Estimate]  # at each tolerance, the main one too
    mean_surface_distance_mm: Estimate
    centroid_shift_mm: Estimate
    volume_ratio: Estimate  # the geometric mean of the source's volume over the reference's
    volume_ratio_limits: Estimate  # Bland and Altman's limits of agreement, within which 95% of lesions lie
    dice_with_misses: Estimate
    added_path_length_mm: Estimate  # over all lesions: a missed one has to be drawn whole
    whole_scan_dice: Estimate
    by_diameter: list[DiameterGroup]
    curve: list[OperatingPoint]  # empty unless every finding has a score

    def __repr__(self) -> str:
        return (
            f"{self.detected} of {self.lesions} lesions detected, {self.false_positives} false positives in "
            f"{self.cases} cases; without the {self.missed} missed, Dice {self.dice} and HD95 {self.hd95_mm}"
        )


@dataclass(frozen=True)
class Summariser:
    patient_of: Mapping[str, int]  # by case
    options: EvaluationOptions

    @classmethod
    def of(cls, cases: Sequence[Case], options: EvaluationOptions) -> "Summariser":
        numbers: dict[str, int] = {}
        return cls({case.name: numbers.setdefault(case.patient, len(numbers)) for case in cases}, options)

    def performance(
        self,
        scans: Sequence[ScanScore],
        rows: Sequence[LesionScore],
        detailed: bool,
        set_aside: Sequence[LesionScore] = (),
    ) -> Performance:
        """Sum up one source's rows. If `detailed`, also by diameter, and by score with those that are `set_aside`."""
        lesions = [row for row in rows if row.outcome in (DETECTED, MISSED)]
        detected = [row for row in lesions if row.outcome == DETECTED]
        findings = detected + [row for row in rows if row.outcome == FALSE_POSITIVE]
        drawn = [scan for scan in scans if not math.isnan(scan.dice)]
        false_positives = [scan.false_positives for scan in scans]
        surface_dice = self.mean(detected, "surface_dice")
        further = [
            self._mean_of([row.further_surface_dice[place] for row in detected], detected).clipped(0, 1)
            for place in range(len(self.options.tolerances_mm) - 1)
        ]
        log_ratios = np.log([row.volume_ratio for row in detected])
        log_ratio = self._mean_of(log_ratios, detected)
        spread = _LIMITS_SD * log_ratios.std(ddof=1) if len(detected) > 1 else math.nan
        limits = Estimate(log_ratio.estimate, log_ratio.estimate - spread, log_ratio.estimate + spread)
        tolerances = [f"{tolerance_mm:g}" for tolerance_mm in self.options.tolerances_mm]
        # F1 is 2 J / (1 + J), where J is the share of lesions and false positives together that were detected.
        share = self._share_detected(lesions + findings[len(detected) :])
        return Performance(
            cases=len(scans),
            patients=len(set(self.patients(scans))),
            lesions=len(lesions),
            detected=len(detected),
            missed=len(lesions) - len(detected),
            false_positives=sum(false_positives),
            too_small=sum(row.outcome == TOO_SMALL for row in rows),
            split=sum(row.pieces > 1 for row in detected),
            merged=sum(row.merged for row in detected),
            both_empty=len(scans) - len(drawn),
            sensitivity=self._share_detected(lesions),
            false_positives_per_scan=clustered_rate(false_positives, self.patients(scans), self.options.seed),
            precision=self._share_detected(findings),
            f1=share.mapped(lambda j: 2 * j / (1 + j)),
            dice=self.mean(detected, "dice"),
            iou=self.mean(detected, "iou"),
            hd95_mm=self.mean(detected, "hd95_mm"),
            surface_dice=surface_dice,
            surface_dice_at_mm=dict(zip(tolerances, [surface_dice, *further], strict=True)),
            mean_surface_distance_mm=self.mean(detected, "mean_surface_distance_mm"),
            centroid_shift_mm=self.mean(detected, "centroid_shift_mm"),
            volume_ratio=log_ratio.mapped(math.exp),
            volume_ratio_limits=limits.mapped(math.exp),
            dice_with_misses=self.mean(lesions, "dice"),
            added_path_length_mm=self.mean(lesions, "added_path_length_mm"),
            whole_scan_dice=self.mean(drawn, "dice"),
            by_diameter=[self._group(lesions, *edges) for edges in self.options.diameter_groups_mm] if detailed else [],
            curve=_curve([*findings, *set_aside], len(lesions), len(scans)) if detailed else [],
        )

    def mean(self, rows: Sequence[LesionScore | ScanScore], measure: str) -> Estimate:
        mean = self._mean_of([getattr(row, measure) for row in rows], rows)
        return mean.clipped(0, 1 if measure in _AT_MOST_ONE else math.inf)

    def patients(self, rows: Sequence[LesionScore | ScanScore]) -> list[int]:
        return [self.patient_of[row.case] for row in rows]

    def _group(self, everything: Sequence[LesionScore], from_mm: float, below_mm: float) -> DiameterGroup:
        lesions = [row for row in everything if from_mm <= row.diameter_mm < below_mm]
        detected = [row for row in lesions if row.outcome == DETECTED]
        estimates = self._share_detected(lesions), self.mean(detected, "dice"), self.mean(detected, "hd95_mm")
        return DiameterGroup(from_mm, below_mm, len(lesions), len(lesions) - len(detected), *estimates)

    def _share_detected(self, rows: Sequence[LesionScore]) -> Estimate:
        return clustered_proportion([row.outcome == DETECTED for row in rows], self.patients(rows), self.options.seed)

    def _mean_of(self, values: ArrayLike, rows: Sequence[LesionScore | ScanScore]) -> Estimate:
        return clustered_mean(values, self.patients(rows), self.options.seed)


def _curve(findings: Sequence[LesionScore], lesions: int, scans: int) -> list[OperatingPoint]:
    """Trace sensitivity against false positives (the FROC curve), from the highest score to the lowest."""
    if not lesions or any(math.isnan(row.score) for row in findings):
        return []
    points, found, wrong = {}, 0, 0
    for row in sorted(findings, key=lambda row: -row.score):
        found, wrong = found + (row.outcome == DETECTED), wrong + (row.outcome == FALSE_POSITIVE)
        points[row.score] = OperatingPoint(row.score, found / lesions, wrong / scans)
    return list(points.values())
