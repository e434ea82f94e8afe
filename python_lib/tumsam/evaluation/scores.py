"""The measurements of one case, as rows that JSON can hold."""

import math
from dataclasses import dataclass
from typing import Any

DETECTED, MISSED, FALSE_POSITIVE, TOO_SMALL = "detected", "missed", "false positive", "too small"


@dataclass(frozen=True, slots=True)
class Size:
    """A 3-D lesion has a volume, and a 2-D one an area."""

    diameter_mm: float
    volume_ml: float
    area_mm2: float


@dataclass(frozen=True, slots=True)
class LesionScore:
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
    pieces: int = 0
    merged: bool = False


@dataclass(frozen=True, slots=True)
class ScanScore:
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


@dataclass(frozen=True, slots=True)
class RaterRates:
    """STAPLE's estimates, which count voxels."""

    case: str
    rater: str
    sensitivity: float
    specificity: float


@dataclass(frozen=True, slots=True)
class CaseScores:
    sizes: list[Size]  # of the main reference's lesions
    lesions: list[LesionScore]
    scans: list[ScanScore]
    rates: list[RaterRates]
    applied: dict[str, str]
    drew: list[str]  # the sources whose mask is not empty
    passed_over: list[str]
    problems: dict[str, str]
    in_pixels: bool

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> "CaseScores":
        kinds = {"sizes": Size, "lesions": LesionScore, "scans": ScanScore, "rates": RaterRates}
        rows: dict[str, Any] = {key: [kind(**row) for row in content[key]] for key, kind in kinds.items()}
        return cls(**content | rows)
