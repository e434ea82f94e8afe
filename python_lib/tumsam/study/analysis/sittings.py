"""A reader's work, split at breaks of over an hour."""

import math
from bisect import bisect_right
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import pairwise
from statistics import fmean, median

from tumsam.grouping import grouped
from tumsam.stats.significance import RankTest
from tumsam.study.coordinator.unblind import Verdict
from tumsam.study.reader.answers import Answer

BREAK = timedelta(hours=1)
LEAST_TRIALS = 5  # a shorter sitting says little about speed
_LEAST_SITTINGS = 4


@dataclass(frozen=True)
class Sitting:
    start: datetime
    minutes: float
    trials: int
    trials_per_hour: float
    agree: float  # the share of its trials whose contour was accepted


def find_sittings(verdicts: Sequence[Verdict], agreeing: Collection[str]) -> list[Sitting]:
    """Split one reader's work into sittings. A trial belongs to the one in which it was first answered."""
    log = sorted((answer for verdict in verdicts for answer in verdict.answers), key=lambda answer: answer.answered_at)
    starts = [after.answered_at for before, after in pairwise(log) if after.answered_at - before.answered_at > BREAK]
    answers = grouped(log, lambda answer: bisect_right(starts, answer.answered_at))
    trials = grouped(verdicts, lambda verdict: bisect_right(starts, verdict.answers[0].answered_at))
    usual_seconds = median(answer.seconds for answer in log)
    return [
        _sitting(answers[number], [verdict.final.choice in agreeing for verdict in trials[number]], usual_seconds)
        for number in sorted(trials)
    ]


def speed_against_agreement(sittings: Sequence[Sitting]) -> RankTest:
    """Spearman's correlation across sittings. The test is by permutation, because sittings are few."""
    usable = [one for one in sittings if one.trials >= LEAST_TRIALS and math.isfinite(one.trials_per_hour)]
    speeds, shares = [one.trials_per_hour for one in usable], [one.agree for one in usable]
    if len(usable) < _LEAST_SITTINGS or len(set(speeds)) == 1 or len(set(shares)) == 1:
        return RankTest()
    from scipy import stats  # slow to import, and most readings are too short to need it

    method = stats.PermutationMethod(batch=1000, random_state=0)
    result = stats.pearsonr(stats.rankdata(speeds), stats.rankdata(shares), method=method)
    return RankTest(float(result.statistic), float(result.pvalue))


def _sitting(answers: list[Answer], accepted: list[bool], usual_seconds: float) -> Sitting:
    # The first trial may have stood on the screen throughout the break.
    first = answers[0]
    start = first.answered_at - timedelta(seconds=first.seconds if first.seconds < BREAK.seconds else usual_seconds)
    hours = (answers[-1].answered_at - start) / timedelta(hours=1)
    return Sitting(start, 60 * hours, len(accepted), len(accepted) / hours if hours else math.nan, fmean(accepted))
