"""Tests between sources on the lesions that both were scored on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from tumsam.evaluation.scores import DETECTED, MISSED, LesionScore
from tumsam.stats.bootstrap import Estimate, clustered_mean
from tumsam.stats.significance import holm, wilcoxon

# Each measure's column, and the outcomes that both sources must have on a lesion.
_MEASURES = {
    "dice": ("dice", (DETECTED,)),
    "hd95_mm": ("hd95_mm", (DETECTED,)),
    "dice_with_misses": ("dice", (DETECTED, MISSED)),
}


@dataclass(frozen=True)
class PairedTest:
    first: str
    second: str
    measure: str
    pairs: int
    mean_difference: Estimate  # first minus second
    statistic: float
    p: float
    p_holm: float


def paired_tests(
    lesions: Mapping[str, Sequence[LesionScore]], patient_of: Mapping[str, str], seed: int
) -> list[PairedTest]:
    """Every pair of sources on every measure, adjusted as one family."""
    tests = []
    for first, second in combinations(lesions, 2):
        for measure, (column, outcomes) in _MEASURES.items():
            ones, others = (
                {(row.case, row.number): getattr(row, column) for row in lesions[source] if row.outcome in outcomes}
                for source in (first, second)
            )
            shared = [key for key in ones if key in others]
            values = [ones[key] for key in shared], [others[key] for key in shared]
            difference = clustered_mean(np.subtract(*values), [patient_of[case] for case, _ in shared], seed)
            difference = difference.clipped(-1, 1) if column == "dice" else difference
            test = wilcoxon(*values)
            tests.append(PairedTest(first, second, measure, len(shared), difference, test.statistic, test.p, test.p))
    return [replace(test, p_holm=p) for test, p in zip(tests, holm([test.p for test in tests]), strict=True)]
