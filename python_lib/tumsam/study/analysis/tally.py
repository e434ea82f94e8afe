"""The mean of scores that belong to patients, and how many there are."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from tumsam.stats import Estimate, clustered_mean


@dataclass(frozen=True)
class Tally:
    count: int
    mean: Estimate


def tally(scores: Iterable[tuple[float, str]]) -> Tally:
    """Average scores from 0 to 1, each with its patient. An undefined one, as Dice of two empty masks, is left out."""
    known = [(score, patient) for score, patient in scores if not math.isnan(score)]
    mean = clustered_mean([score for score, _ in known], [patient for _, patient in known])
    return Tally(len(known), mean.clipped(0, 1))
