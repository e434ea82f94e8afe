"""The measurements of one case, as rows that JSON can hold."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

FORMAT_VERSION = 2  # of an evaluation's folder
DETECTED, MISSED, FALSE_POSITIVE, TOO_SMALL = "detected", "missed", "false positive", "too small"


class Size(NamedTuple):
    """A lesion's size. A 3-D lesion has a volume, and a 2-D one an area."""

    diameter_mm: float
    volume_ml: float
    area_mm2: float


class LesionScore(NamedTuple):
    """A reference's lesion as one source drew it, or else something that only the source drew.

    The size and the centre (i, j, k) are the reference's, if it has the lesion.
    """

    case: str
    reference: str
    candidate: str
    in_reference: bool
    number: int  # among the reference's lesions, or among the source's false positives
    outcome: str
    diameter_mm: float
    volume_ml: float
    area_mm2: float
    i: int
    j: int
    k: int
    dice: float = math.nan
    iou: float = math.nan
    hd95_mm: float = math.nan
    mean_surface_distance_mm: float = math.nan
    surface_dice: float = math.nan
    added_path_length_mm: float = math.nan
    volume_ratio: float = math.nan
    further_surface_dice: Sequence[float] = ()  # at the other tolerances
    pieces: int = 0
    merged: bool = False
    centroid_shift_mm: float = math.nan
    score: float = math.nan  # the source's own, for its likeliest piece


class ScanScore(NamedTuple):
    """Counts of lesions, and measures of the whole mask."""

    case: str
    reference: str
    candidate: str
    lesions: int
    detected: int
    missed: int
    false_positives: int
    dice: float
    iou: float
    hd95_mm: float
    mean_surface_distance_mm: float
    surface_dice: float
    added_path_length_mm: float
    volume_ratio: float
    further_surface_dice: Sequence[float]


class RaterRates(NamedTuple):
    """STAPLE's estimates, which count voxels."""

    case: str
    rater: str
    sensitivity: float
    specificity: float


@dataclass
class CaseScores:
    sizes: list[Size] = field(default_factory=list)  # of the lesions that describe the case
    lesions: list[LesionScore] = field(default_factory=list)
    scans: list[ScanScore] = field(default_factory=list)
    set_aside: list[LesionScore] = field(default_factory=list)  # what the doubtful findings would add
    rates: list[RaterRates] = field(default_factory=list)
    brats: dict[str, dict[str, float]] = field(default_factory=dict)  # by candidate
    applied: dict[str, str] = field(default_factory=dict)  # by source: the labels or segments that were read
    read_by_name: bool = False  # whether the names of segments applied to any of its files
    values: dict[str, list[int]] = field(default_factory=dict)  # by source: the labels that its file holds
    drew: list[str] = field(default_factory=list)  # the sources whose mask is not empty
    automatic: list[str] = field(default_factory=list)  # those whose mask a computer drew or began
    models: dict[str, str] = field(default_factory=dict)  # by candidate, if its files say
    problems: dict[str, str] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)  # by source: the structures that do not count, and why
    question: str = ""  # about its labels, which stops the whole evaluation
    in_pixels: bool = False

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> "CaseScores":
        kinds: dict[str, Any] = {"sizes": Size, "lesions": LesionScore, "scans": ScanScore, "rates": RaterRates}
        kinds["set_aside"] = LesionScore
        rows: dict[str, Any] = {key: list(map(kind._make, content[key])) for key, kind in kinds.items()}
        return cls(**content | rows)
