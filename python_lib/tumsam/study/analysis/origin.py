"""The analysis of a Turing test: could readers tell a computer's contours from a person's?"""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from tumsam.grouping import grouped
from tumsam.stats import Estimate, clustered_proportion
from tumsam.stats.agreement import Agreement
from tumsam.study.analysis.consistency import ReaderPair, between_readers, opinions_in, within_readers
from tumsam.study.analysis.tally import Tally
from tumsam.study.coordinator.key import Key
from tumsam.study.coordinator.unblind import UnblindedStudy, Verdict
from tumsam.study.reader.bundle import COMPUTER, PERSON


@dataclass(frozen=True)
class Misclassification:
    """One reader's wrong answers, or everyone's. Repeats count only in `repeats`."""

    trials: int
    misclassification_rate: Estimate  # over all trials
    balanced_rate: Estimate  # the mean of the two origins' rates; guessing gives 50%, whatever the mix of sources
    by_origin: dict[str, Tally]
    by_source: dict[str, Tally]
    repeats: Agreement


@dataclass(frozen=True)
class OriginResult:
    together: Misclassification
    readers: dict[str, Misclassification]
    between_readers: list[ReaderPair]


def origin_of(verdict: Verdict, key: Key) -> str:
    return COMPUTER if verdict.view.sources[0] in key.computer else PERSON


def analyse_origins(study: UnblindedStudy) -> OriginResult:
    by_reader = grouped(study.verdicts, lambda verdict: verdict.reader)
    return OriginResult(
        _misclassification(study.verdicts, study.key),
        {reader: _misclassification(own, study.key) for reader, own in by_reader.items()},
        between_readers(opinions_in(study.verdicts, lambda one: one.final.choice), study.key.task.choices),
    )


def _misclassification(verdicts: Sequence[Verdict], key: Key) -> Misclassification:
    def is_wrong(verdict: Verdict) -> bool:
        return verdict.final.choice != origin_of(verdict, key)

    def rate(among: Sequence[Verdict]) -> Tally:
        return Tally(len(among), clustered_proportion(list(map(is_wrong, among)), [one.item.patient for one in among]))

    firsts = [verdict for verdict in verdicts if not verdict.view.repeat]
    by_origin = grouped(firsts, lambda verdict: origin_of(verdict, key))
    by_source = grouped(firsts, lambda verdict: verdict.view.sources[0])
    # One rate for each patient who has contours of both origins, weighted by their number of trials.
    balanced = []
    for patient, own in grouped(firsts, lambda verdict: verdict.item.patient).items():
        wrong = [list(map(is_wrong, alike)) for alike in grouped(own, lambda one: origin_of(one, key)).values()]
        if len(wrong) == 2:
            balanced += [(fmean(map(fmean, wrong)), patient)] * len(own)
    return Misclassification(
        trials=len(firsts),
        misclassification_rate=rate(firsts).mean,
        balanced_rate=clustered_proportion([share for share, _ in balanced], [patient for _, patient in balanced]),
        by_origin={origin: rate(by_origin[origin]) for origin in (COMPUTER, PERSON)},
        by_source={source: rate(by_source[source]) for source in key.sources_in_order if source in by_source},
        repeats=within_readers(opinions_in(verdicts, lambda one: one.final.choice), key.task.choices),
    )
