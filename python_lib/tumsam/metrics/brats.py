"""The lesion-wise scores of the BraTS-MET challenge, as the `RELEASE` of its organisers' package gives them."""

import math

import numpy as np
from numpy.typing import NDArray

from tumsam.metrics.lesions import Lesions
from tumsam.metrics.matching import overlaps
from tumsam.metrics.surface import surface_distances

RELEASE = "BraTS-evaluation 0.0.10"
REGIONS = {"et": (3,), "rc": (4,), "tc": (1, 3), "wt": (1, 2, 3)}
_SMALL_MM3 = 20  # a smaller lesion counts for detection only
_LEAST_FOUND_DICE = 0.1
_LEAST_MATCHED_DICE = 1e-6
_WORST = (0, 373, 0)  # Dice, HD95 and NSD of a miss; 373 mm is the diagonal of a BraTS image
_ROUNDING_MM = 1e-9
_COUNTS = ("tp", "fp", "fn", "f1")
SCORES = (
    *(f"{which}_instance_{count}" for which in ("all", "large", "small") for count in _COUNTS),
    *(f"lesionwise_{measure}_{statistic}" for measure in ("dsc", "hd95", "nsd") for statistic in ("mean", "std")),
)
MISSING_PREDICTION = dict.fromkeys(SCORES, 0.0) | {"lesionwise_hd95_mean": _WORST[1]}


def brats_met_scores(reference: Lesions, candidate: Lesions, spacing_mm: NDArray[np.float64]) -> dict[str, float]:
    """Score one region of one case, under the challenge's names. A score that the case does not define is NaN.

    Lesions are matched one to one. The means are over lesions that are not small and over false positives, and give
    each miss and false positive the worst score. As in that package, the first and last voxel sizes are exchanged.
    """
    spacing_mm, matches = spacing_mm[::-1], _one_to_one(reference, candidate)
    extra = candidate.sizes.size - len(matches)
    scores = dict.fromkeys(SCORES, math.nan)
    scores |= _detection("all", len(matches), extra, reference.sizes.size - len(matches))
    is_small = reference.sizes * spacing_mm.prod() < _SMALL_MM3
    for which, among in (("small", is_small), ("large", ~is_small)):
        if among.any():
            found = sum(dice >= _LEAST_FOUND_DICE for lesion, (_, dice) in matches.items() if among[lesion])
            scores |= _detection(which, found, extra, int(among.sum()) - found)
    if is_small.all():
        return scores
    rows: list[tuple[float, float, float]] = []
    for lesion, (piece, dice) in matches.items():
        if not is_small[lesion]:
            _, (a, b) = reference.crops(reference.members[lesion], candidate.members[piece])
            distances = surface_distances(a, b, spacing_mm)
            # Unlike surface Dice, this weights the two directions equally, and its tolerance is the finest spacing.
            near = [each <= spacing_mm.min() + _ROUNDING_MM for each in (distances.a_to_b_mm, distances.b_to_a_mm)]
            rows.append((dice, distances.hd95_mm("pooled"), (near[0].mean() + near[1].mean()) / 2))
    rows += [_WORST] * (int((~is_small).sum()) - len(rows) + extra)
    for measure, values in zip(("dsc", "hd95", "nsd"), np.transpose(rows), strict=True):
        scores |= {f"lesionwise_{measure}_mean": float(values.mean()), f"lesionwise_{measure}_std": float(values.std())}
    return scores


def _one_to_one(reference: Lesions, candidate: Lesions) -> dict[int, tuple[int, float]]:
    """Match so that the sum of Dice is greatest. Give each matched lesion's component and their Dice."""
    from scipy.optimize import linear_sum_assignment

    lesions, pieces, shared = overlaps(reference, candidate)
    (rows, row), (columns, column) = (np.unique(numbers, return_inverse=True) for numbers in (lesions, pieces))
    dice = np.zeros((rows.size, columns.size))
    dice[row, column] = 2 * shared / (reference.sizes[lesions] + candidate.sizes[pieces])
    pairs = zip(*linear_sum_assignment(dice, maximize=True), strict=True)
    return {int(rows[i]): (int(columns[j]), float(dice[i, j])) for i, j in pairs if dice[i, j] >= _LEAST_MATCHED_DICE}


def _detection(which: str, found: int, extra: int, missed: int) -> dict[str, float]:
    f1 = 2 * found / (2 * found + extra + missed) if found + extra + missed else math.nan
    return {f"{which}_instance_{name}": value for name, value in zip(_COUNTS, (found, extra, missed, f1), strict=True)}
