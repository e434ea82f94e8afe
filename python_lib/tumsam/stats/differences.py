"""The mean of paired differences, with patients as the unit. Its interval and its test rest on one standard error."""

import math
from bisect import bisect_left
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from tumsam.stats.bootstrap import Estimate, acceleration, effective_size

POWER = 0.8
MOST_PATIENTS = 10_000
_UPPER = 0.975
_ROUNDING = 1e-12
_LEAST_UNANIMOUS = 6  # fewer patients all lean one way by chance in over 5% of cohorts


@dataclass(frozen=True)
class Difference:
    mean: float = math.nan
    patients: int = 0
    variance: float = math.nan  # of the mean, by the jackknife; NaN with fewer than two patients
    unseen_variance: float = 0.0  # for disagreements that are too rare to have been seen yet
    skew: float = 0.0  # BCa's acceleration; positive if a few patients have large positive differences

    @property
    def estimate(self) -> Estimate:
        """The mean with Student's 95% interval, which is widened on the side of a long tail as by Johnson (1978)."""
        if self._unanimous and self.patients < _LEAST_UNANIMOUS:
            return Estimate(self.mean)
        t = float(special.stdtrit(self.patients - 1, _UPPER))
        below, above = ((t + max(0, side * self.skew) * (2 * t * t + 1)) * self._error for side in (-1, 1))
        return Estimate(self.mean, self.mean - below, self.mean + above)

    @property
    def p(self) -> float:
        """The two-sided p for a true mean of 0. It is below 0.05 exactly when the interval excludes 0."""
        if self._unanimous:  # the sign test's
            return 1.0 if abs(self.mean) < _ROUNDING else 2.0 ** (1 - self.patients)
        widening, errors = max(0, -math.copysign(1, self.mean) * self.skew), abs(self.mean) / self._error
        rest = np.maximum(errors - widening, 0)
        t = 2 * rest / (1 + np.sqrt(1 + 8 * widening * rest))  # at which the interval's limit is 0
        return 2 * float(special.stdtr(self.patients - 1, -t))

    def patients_to_exclude(self, value: float) -> float:
        """Give the number of patients in all with which the interval would exclude a value, with 80% power.

        That is if the true mean and spread are those seen. Beyond `MOST_PATIENTS` it is infinite.
        """

        def is_enough(count: int) -> bool:
            shrink = self.patients / count
            error = math.sqrt(self.variance * shrink + self.unseen_variance * shrink**2)
            return bool(special.stdtrit(count - 1, [_UPPER, POWER]).sum() * error <= abs(self.mean - value))

        count = bisect_left(range(MOST_PATIENTS + 1), True, lo=max(self.patients + 1, 2), key=is_enough)
        return count if count <= MOST_PATIENTS else math.inf

    @property
    def _unanimous(self) -> bool:
        """Whether every patient has the same difference, as a few may in a distance that comes in steps of voxels."""
        return self._error < _ROUNDING

    @property
    def _error(self) -> float:
        return math.sqrt(self.variance + self.unseen_variance)


def clustered_difference(
    differences: ArrayLike, patients: ArrayLike, weights: ArrayLike | None = None, *, of_counts: bool = False
) -> Difference:
    """Average differences, each of which belongs to a patient.

    Differences `of_counts`, such as of misses, are mostly 0, and a few patients in whom all are 0 do not prove that
    the mean is. Their variance gets the term that Wilson's interval adds for the same reason.
    """
    _, patient = np.unique(patients, return_inverse=True)
    if not patient.size:
        return Difference()
    weight = np.ones(patient.size) if weights is None else np.asarray(weights, dtype=float)
    totals, counts = np.bincount(patient, weight * np.asarray(differences, dtype=float)), np.bincount(patient, weight)
    mean = float(totals.sum() / counts.sum())
    if counts.size < 2:
        return Difference(mean, 1)
    left_out = (totals.sum() - totals) / (counts.sum() - counts)
    unseen = (float(special.ndtri(_UPPER)) / effective_size(counts)) ** 2 if of_counts else 0
    return Difference(mean, counts.size, float((counts.size - 1) * left_out.var()), unseen, acceleration(left_out))
