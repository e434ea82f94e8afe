"""The rule by which a study may stop early."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tumsam.stats.sequential import lower_limits, shown_above

BETTER, NON_INFERIOR, FUTILE, STYLE, GO_ON = "better", "non-inferior", "futile", "style", ""
_MEANS_TRIED = np.linspace(0, 1, 21)[1:-1]


def mean_shares(
    patients: int, opponents: int, places: Iterable[tuple[int, int]], wins: ArrayLike
) -> NDArray[np.float64]:
    """Average trials' wins by their (opponent, patient) place. A place without a trial is NaN."""
    index = tuple(np.array(list(places), int).reshape(-1, 2).T)
    totals, counts = np.zeros((2, opponents, patients))
    np.add.at(totals, index, np.asarray(wins, float))
    np.add.at(counts, index, 1)
    return np.divide(totals, counts, out=np.full(totals.shape, np.nan), where=counts > 0)


def reason_after(planned: NDArray[np.float64], read: int, margin: float = 0) -> str:
    """Say why a study may stop after its first `read` patients, or give `GO_ON`.

    `planned` has a row for each opponent, with the share of each patient's trials that the source under test won, in
    the planned order. Of an unread patient it counts only whether the two will meet, which NaN denies.
    """
    shares, patients_left = planned[:, :read], np.isfinite(planned[:, read:]).sum(axis=1)
    if not shares.size:
        return GO_ON
    for reason, least in ((BETTER, 0.5), (NON_INFERIOR, 0.5 - margin)):
        if shown_above(shares, least)[:, -1].all() and (np.nanmean(shares, axis=1) > least).all():
            return reason
    if not patients_left.any() or shown_above(1 - shares, 0.5 + margin)[:, -1].any():
        return FUTILE
    # Futile if the patients left could not settle it, even at the best share that is still plausible.
    best = 1 - lower_limits(1 - shares, _MEANS_TRIED)[:, -1:]
    left = np.where(np.arange(patients_left.max()) < patients_left[:, None], best, np.nan)
    hoped = np.hstack([shares, left])
    could_have = shown_above(np.where(np.isnan(hoped), np.nan, 1), 0.5 - margin)[:, -1]
    return FUTILE if (could_have & ~shown_above(hoped, 0.5 - margin)[:, -1]).any() else GO_ON


def first_stop(shares: NDArray[np.float64], margin: float = 0, every: int = 1) -> tuple[int, str]:
    """Find when and why a study stops if it is asked after every so many patients. `shares` holds all of them."""
    planned = shares.shape[1]
    for read in range(every, planned, every):
        if reason := reason_after(shares, read, margin):
            return read, reason
    return planned, reason_after(shares, planned, margin)


def fewest_patients(margin: float = 0) -> int:
    """Count the patients that it takes to stop when the source under test wins every trial."""
    return int(shown_above(np.ones(100), 0.5 - margin).argmax()) + 1
