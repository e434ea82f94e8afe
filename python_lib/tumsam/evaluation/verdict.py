"""Is a candidate within the raters' own variation? A test of non-inferiority, with patients as the unit.

Each rater serves in turn as the reference. On each of that rater's lesions, the candidate's agreement is compared
with the mean agreement of the other raters, so both face the same reference and the same lesions.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import asdict, dataclass
from statistics import fmean
from typing import NamedTuple

from tumsam.evaluation.options import Margins
from tumsam.evaluation.scores import DETECTED, MISSED, LesionScore, ScanScore
from tumsam.stats.bootstrap import Estimate
from tumsam.stats.differences import MOST_PATIENTS, clustered_difference
from tumsam.wording import counted, listed

NON_INFERIOR, INFERIOR, INCONCLUSIVE, NO_VERDICT = "non-inferior", "inferior", "inconclusive", "none"
_WORST_FIRST = (INFERIOR, INCONCLUSIVE, NON_INFERIOR)
TITLES = {
    "sensitivity": "sensitivity",
    "false_positives_per_scan": "false positives",
    "dice": "Dice",
    "mean_surface_distance_mm": "surface distance",
}
_HIGHER_IS_BETTER = ("sensitivity", "dice")
_OF_COUNTS = ("sensitivity", "false_positives_per_scan")


class Contrast(NamedTuple):
    """The candidate's value and the other raters' mean, on one lesion or scan of one reference."""

    patient: int
    weight: float  # each of a case's raters has an equal share in it
    candidate: float
    raters: float


@dataclass(frozen=True)
class MeasureVerdict:
    verdict: str
    candidate: float
    raters: float
    difference: Estimate  # the candidate's minus the raters'
    margin: float
    compared: int  # scans, or lesions of an average rater
    patients: int
    more_patients: float  # to settle it, if it is inconclusive and the difference stays as it is; NaN if unknown

    @property
    def looks_worse(self) -> bool:
        """Whether the estimate itself is beyond the margin."""
        return self.difference.estimate / self.margin > 1


@dataclass(frozen=True, repr=False)
class ExpertLevel:
    """The verdict is non-inferior if every measure's is, and inferior if one measure's is."""

    verdict: str
    sentence: str
    patients: int
    more_patients: int | None  # that would settle an inconclusive verdict
    measures: dict[str, MeasureVerdict]

    def __repr__(self) -> str:
        return self.sentence


class RaterPairs:
    """The rows that were scored against each rater alone."""

    def __init__(
        self,
        raters: Collection[str],
        lesions: Iterable[LesionScore],
        scans: Iterable[ScanScore],
        patient_of: Mapping[str, int],
    ) -> None:
        self._raters, self._patient_of = raters, patient_of
        self._lesions: dict[tuple[str, str, int], dict[str, LesionScore]] = defaultdict(dict)
        self._scans: dict[tuple[str, str], dict[str, ScanScore]] = defaultdict(dict)
        for row in lesions:
            if row.reference in raters and row.outcome in (DETECTED, MISSED):
                self._lesions[row.case, row.reference, row.number][row.candidate] = row
        for scan in scans:
            if scan.reference in raters:
                self._scans[scan.case, scan.reference][scan.candidate] = scan
        self._rater_count = Counter(case for case, _ in self._scans)

    def expert_level(self, candidate: str, margins: Margins) -> ExpertLevel:
        """Judge a candidate. Neither a poor rater nor a case that it has no mask for must be what makes it pass."""
        measures = judge(self._contrasts(candidate), margins)
        for rater in self._raters if len(self._raters) > 2 and overall(measures) != INFERIOR else ():
            own = judge(self._contrasts(rater, without=rater), margins)
            if worse := [TITLES[name] for name, each in own.items() if each.looks_worse]:
                fairer = overall(judge(self._contrasts(candidate, without=rater), margins))
                if _WORST_FIRST.index(fairer) < _WORST_FIRST.index(overall(measures)):
                    return no_verdict(
                        candidate,
                        f"The rater {rater} is worse than the others by more than the margin for {listed(worse)}, and "
                        f"without them the result would be {fairer}. Check their masks.",
                    )
        lacking = {
            case for (case, _), row in self._scans.items() if candidate not in row and self._rater_count[case] > 1
        }
        if lacking and overall(measures) == NON_INFERIOR:
            strict = judge(self._contrasts(candidate, missing_as_missed=True), margins)
            if overall(strict) != NON_INFERIOR:
                sentence = (
                    f"The result for {candidate} is inconclusive: it has no mask for {len(lacking)} of the raters' "
                    "cases, and is non-inferior only if those are left out."
                )
                return ExpertLevel(INCONCLUSIVE, sentence, _patients(measures), None, measures)
        return _worded(candidate, measures)

    def _contrasts(
        self, candidate: str, missing_as_missed: bool = False, without: str = ""
    ) -> dict[str, list[Contrast]]:
        contrasts: dict[str, list[Contrast]] = {measure: [] for measure in TITLES}
        raters = set(self._raters) - {without}

        def add(measure: str, case: str, own: float, others: list[float]) -> None:
            if others:
                share = 1 / (self._rater_count[case] - ((case, without) in self._scans))
                contrasts[measure].append(Contrast(self._patient_of[case], share, own, fmean(others)))

        for (case, reference), scans in self._scans.items():
            if candidate in scans and reference in raters:
                counts = [scan.false_positives for source, scan in scans.items() if source in raters]
                add("false_positives_per_scan", case, scans[candidate].false_positives, list(counts))
        for (case, reference, _), rows in self._lesions.items():
            own, others = rows.get(candidate), [row for source, row in rows.items() if {source, reference} <= raters]
            found = own is not None and own.outcome == DETECTED
            if own or missing_as_missed:
                add("sensitivity", case, found, [row.outcome == DETECTED for row in others])
            for measure in ("dice", "mean_surface_distance_mm") if found else ():
                values = [getattr(row, measure) for row in others if row.outcome == DETECTED]
                add(measure, case, getattr(own, measure), values)
        return contrasts


def judge(contrasts: Mapping[str, list[Contrast]], margins: Margins) -> dict[str, MeasureVerdict]:
    """Compare each measure's 95% interval with its margin, which gets the sign of a worse result."""
    verdicts = {}
    for measure, size in asdict(margins).items():
        rows, margin = contrasts[measure], -size if measure in _HIGHER_IS_BETTER else size
        patients, weights, own, others = zip(*rows, strict=True) if rows else ((), (), (), ())
        differences = [row.candidate - row.raters for row in rows]
        difference = clustered_difference(differences, patients, weights, of_counts=measure in _OF_COUNTS)
        interval = difference.estimate
        least, most = sorted((interval.low / margin, interval.high / margin))
        verdict = NON_INFERIOR if most < 1 else INFERIOR if least > 1 else INCONCLUSIVE
        more = 0.0
        if verdict == INCONCLUSIVE:
            more = difference.patients_to_exclude(margin) - difference.patients if interval.has_interval else math.nan
        means = (fmean(values, weights) if rows else math.nan for values in (own, others))
        counts = round(sum(weights)), difference.patients
        shown = interval.clipped(-1, 1) if measure in _HIGHER_IS_BETTER else interval
        verdicts[measure] = MeasureVerdict(verdict, next(means), next(means), shown, margin, *counts, more)
    return verdicts


def no_verdict(candidate: str, reason: str) -> ExpertLevel:
    return ExpertLevel(
        NO_VERDICT, f"There is no verdict on {candidate}, and its figures may mislead. {reason}", 0, None, {}
    )


def overall(measures: Mapping[str, MeasureVerdict]) -> str:
    verdicts = {each.verdict for each in measures.values()}
    return next(verdict for verdict in _WORST_FIRST if verdict in verdicts)


def _worded(candidate: str, measures: dict[str, MeasureVerdict]) -> ExpertLevel:
    verdict, patients, more = overall(measures), _patients(measures), math.nan
    deciding = {TITLES[name]: each for name, each in measures.items() if each.verdict == verdict}
    names, basis = listed(deciding), f"on {counted(patients, 'patient')}"
    if verdict == NON_INFERIOR:
        sentence = f"{candidate} is non-inferior to the raters: {basis}, it is within the margins for {names}."
    elif verdict == INFERIOR:
        sentence = f"{candidate} is inferior to the raters: {basis}, it is worse by more than the margin for {names}."
    else:
        # One measure beyond its margin would settle it; otherwise all must come within theirs.
        worse = [each.more_patients for each in deciding.values() if each.looks_worse and each.more_patients >= 0]
        needs = [each.more_patients for each in deciding.values()]
        more = min(worse) if worse else math.nan if any(map(math.isnan, needs)) else max(needs)
        if math.isnan(more):
            outlook = "too few patients have lesions to say how many more would settle it"
        elif math.isinf(more):
            outlook = f"it lies so near the margin that {MOST_PATIENTS:,} patients might not settle it"
        else:
            step = 10 ** max(0, len(f"{more:.0f}") - 2)  # two digits are all that it is good for
            more = step * math.ceil(more / step)
            outlook = f"about {more:.0f} more would be likely to show it {INFERIOR if worse else NON_INFERIOR}"
        sentence = f"The result for {candidate} is inconclusive for {names} {basis}: {outlook}."
    return ExpertLevel(verdict, sentence, patients, round(more) if math.isfinite(more) else None, measures)


def _patients(measures: Mapping[str, MeasureVerdict]) -> int:
    return max(each.patients for each in measures.values())
