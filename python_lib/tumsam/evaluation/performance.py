"""One source's figures against one reference, with intervals that resample patients."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tumsam.evaluation.options import EvaluationOptions
from tumsam.evaluation.scores import DETECTED, MISSED, TOO_SMALL, LesionScore, ScanScore
from tumsam.stats.bootstrap import Estimate, clustered_mean, clustered_proportion, clustered_rate

_AT_MOST_ONE = ("dice", "iou", "surface_dice")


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
class Performance:
    """From `dice` to `mean_surface_distance_mm`, means are over detected lesions."""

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
    dice: Estimate
    iou: Estimate
    hd95_mm: Estimate
    surface_dice: Estimate
    mean_surface_distance_mm: Estimate
    dice_with_misses: Estimate
    added_path_length_mm: Estimate  # over all lesions: a missed one has to be drawn whole
    whole_scan_dice: Estimate
    by_diameter: list[DiameterGroup]


@dataclass(frozen=True)
class Summariser:
    patient_of: Mapping[str, str]
    options: EvaluationOptions

    def performance(self, scans: Sequence[ScanScore], rows: Sequence[LesionScore], by_diameter: bool) -> Performance:
        lesions = [row for row in rows if row.outcome in (DETECTED, MISSED)]
        detected = [row for row in lesions if row.outcome == DETECTED]
        drawn = [scan for scan in scans if not math.isnan(scan.dice)]
        false_positives = [scan.false_positives for scan in scans]
        groups = self.options.diameter_groups_mm if by_diameter else []
        return Performance(
            cases=len(scans),
            patients=len(set(self._patients(scans))),
            lesions=len(lesions),
            detected=len(detected),
            missed=len(lesions) - len(detected),
            false_positives=sum(false_positives),
            too_small=sum(row.outcome == TOO_SMALL for row in rows),
            split=sum(row.pieces > 1 for row in detected),
            merged=sum(row.merged for row in detected),
            both_empty=len(scans) - len(drawn),
            sensitivity=self._sensitivity(lesions),
            false_positives_per_scan=clustered_rate(false_positives, self._patients(scans), self.options.seed),
            dice=self._mean(detected, "dice"),
            iou=self._mean(detected, "iou"),
            hd95_mm=self._mean(detected, "hd95_mm"),
            surface_dice=self._mean(detected, "surface_dice"),
            mean_surface_distance_mm=self._mean(detected, "mean_surface_distance_mm"),
            dice_with_misses=self._mean(lesions, "dice"),
            added_path_length_mm=self._mean(lesions, "added_path_length_mm"),
            whole_scan_dice=self._mean(drawn, "dice"),
            by_diameter=[self._group(lesions, *edges_mm) for edges_mm in groups],
        )

    def _group(self, everything: Sequence[LesionScore], from_mm: float, below_mm: float) -> DiameterGroup:
        lesions = [row for row in everything if from_mm <= row.diameter_mm < below_mm]
        detected = [row for row in lesions if row.outcome == DETECTED]
        estimates = self._sensitivity(lesions), self._mean(detected, "dice"), self._mean(detected, "hd95_mm")
        return DiameterGroup(from_mm, below_mm, len(lesions), len(lesions) - len(detected), *estimates)

    def _sensitivity(self, lesions: Sequence[LesionScore]) -> Estimate:
        found = [row.outcome == DETECTED for row in lesions]
        return clustered_proportion(found, self._patients(lesions), self.options.seed)

    def _mean(self, rows: Sequence[LesionScore | ScanScore], measure: str) -> Estimate:
        mean = clustered_mean([getattr(row, measure) for row in rows], self._patients(rows), self.options.seed)
        return mean.clipped(0, 1 if measure in _AT_MOST_ONE else math.inf)

    def _patients(self, rows: Sequence[LesionScore | ScanScore]) -> list[str]:
        return [self.patient_of[row.case] for row in rows]
