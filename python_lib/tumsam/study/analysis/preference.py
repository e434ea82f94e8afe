"""The analysis of pairwise choices, whether from a study or from a table."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from tumsam.grouping import grouped
from tumsam.progress import Progress, silent
from tumsam.stats import Comparison, Estimate, Ranking, RankingOptions, clustered_proportion, rank_sources
from tumsam.stats.agreement import Agreement
from tumsam.stats.bootstrap import exact_proportion
from tumsam.stats.sequential import sequential_mean
from tumsam.study.analysis.consistency import Opinion, ReaderPair, between_readers, within_readers
from tumsam.study.analysis.tally import tally
from tumsam.study.coordinator.decide import Evidence
from tumsam.study.coordinator.unblind import Verdict
from tumsam.study.design.items import Item

# Kappa needs labels that mean the same in every trial. These also discount what the overall ranking alone explains.
_LABELS = ("higher ranked", "lower ranked", "tie")


@dataclass(frozen=True, slots=True)
class PairwiseChoice:
    comparison: Comparison
    item: tuple[str, ...] = ()  # names the lesion or image, if that is known
    repeat: bool = False


@dataclass(frozen=True)
class WinRate:
    wins: int
    losses: int
    ties: int
    rate: Estimate  # a tie is half a win


@dataclass(frozen=True)
class ReaderPreference:
    comparisons: int
    ranking: Ranking
    repeats: Agreement


@dataclass(frozen=True)
class Preference:
    """The analysis of pairwise choices. Repeats serve only to measure a reader's agreement with themselves."""

    options: RankingOptions
    comparisons: int
    ties: int
    patients: int  # 0 if they are not known
    ranking: Ranking
    raw: dict[str, dict[str, WinRate]]  # only pairs that met
    readers: dict[str, ReaderPreference]
    between_readers: list[ReaderPair]


@dataclass(frozen=True)
class ConsensusDice:
    """A source's mean Dice, over the items on which Dice is defined."""

    in_consensus: bool
    dice: Estimate
    leave_one_out: Estimate


def as_choice(verdict: Verdict) -> PairwiseChoice:
    """Turn a pairwise answer into a comparison. In a tie, the left source is listed as the winner."""
    side: Literal["left", "right"] = "right" if verdict.final.choice == "right" else "left"
    winner, loser = verdict.view.sources[:: 1 if side == "left" else -1]
    comparison = Comparison(winner, loser, verdict.item.patient, verdict.reader, side, verdict.final.choice == "tie")
    return PairwiseChoice(comparison, (verdict.item.case, str(verdict.item.lesion)), verdict.view.repeat)


def analyse_preference(
    choices: Sequence[PairwiseChoice], options: RankingOptions, progress: Progress = silent
) -> Preference:
    comparisons = [choice.comparison for choice in choices if not choice.repeat]
    progress("Fitting the model")
    ranking = rank_sources(comparisons, options)
    places = {source: place for place, source in enumerate(ranking.abilities)}
    opinions = list(_opinions(choices, places))
    opinions_of = grouped(opinions, lambda one: one.reader)
    by_reader = grouped((one for one in comparisons if one.reader), lambda one: one.reader)
    readers = {}
    for done, (reader, own) in enumerate(sorted(by_reader.items())):
        progress("Fitting each reader", done, len(by_reader))
        fit = ranking if len(own) == len(comparisons) else rank_sources(own, options)
        readers[reader] = ReaderPreference(len(own), fit, within_readers(opinions_of[reader], _LABELS))

    met = grouped(comparisons, lambda one: frozenset((one.winner, one.loser)))
    raw: dict[str, dict[str, WinRate]] = {source: {} for source in places}
    for source in places:
        for other in list(places)[places[source] + 1 :]:
            if between := met.get(frozenset((source, other))):
                one = raw[source][other] = _win_rate(source, between)
                raw[other][source] = WinRate(one.losses, one.wins, one.ties, complement(one.rate))
    return Preference(
        options=options,
        comparisons=len(comparisons),
        ties=sum(one.tie for one in comparisons),
        patients=len({one.patient for one in comparisons} - {""}),
        ranking=ranking,
        raw=raw,
        readers=readers,
        between_readers=between_readers(sorted(opinions, key=lambda one: one.reader), _LABELS),
    )


def valid_after_stopping(result: Preference, evidence: Evidence) -> Preference:
    """Put the confidence sequences in the place of the model's win probabilities, and drop its other intervals.

    Those assume a fixed number of patients, so they are too narrow for a study that stops when the result is clear.
    """

    def point_estimates(ranking: Ranking) -> Ranking:
        wins = {one: _without_intervals(chances) for one, chances in ranking.win_probability.items()}
        return replace(ranking, abilities=_without_intervals(ranking.abilities), win_probability=wins)

    ranking, under_test = point_estimates(result.ranking), evidence.decision.under_test
    for other, shares in evidence.shares.items():
        if other in ranking.abilities:
            chance = ranking.win_probability[under_test][other] = sequential_mean(shares)
            ranking.win_probability[other][under_test] = complement(chance)
    raw = {
        source: {other: replace(one, rate=Estimate(one.rate.estimate)) for other, one in rates.items()}
        for source, rates in result.raw.items()
    }
    readers = {name: replace(one, ranking=point_estimates(one.ranking)) for name, one in result.readers.items()}
    return replace(result, ranking=ranking, raw=raw, readers=readers)


def _without_intervals(estimates: dict[str, Estimate]) -> dict[str, Estimate]:
    return {name: Estimate(one.estimate) for name, one in estimates.items()}


def complement(share: Estimate) -> Estimate:
    return Estimate(1 - share.estimate, 1 - share.high, 1 - share.low)


def consensus_dice(items: Sequence[Item], sources: Sequence[str], members: Sequence[str]) -> dict[str, ConsensusDice]:
    return {
        source: ConsensusDice(
            source in members,
            tally((item.consensus_dice[source], item.patient) for item in items).mean,
            tally((item.leave_one_out_dice[source], item.patient) for item in items).mean,
        )
        for source in sources
    }


def _opinions(choices: Sequence[PairwiseChoice], places: dict[str, int]) -> Iterator[Opinion]:
    """Label the choices for kappa. A reader's second choice between two contours is a repeat, marked or not."""
    judged = set()
    for choice in choices:
        one = choice.comparison
        if choice.item and one.reader:
            label = _LABELS[2 if one.tie else places.get(one.winner, len(places)) > places.get(one.loser, len(places))]
            subject = (one.patient, choice.item, frozenset((one.winner, one.loser)))
            repeat = choice.repeat or (one.reader, subject) in judged
            if not repeat:
                judged.add((one.reader, subject))
            yield Opinion(one.reader, one.patient or "/".join(choice.item), subject, label, repeat)


def _win_rate(source: str, comparisons: Sequence[Comparison]) -> WinRate:
    scores = [0.5 if one.tie else float(one.winner == source) for one in comparisons]
    if comparisons[0].patient:
        rate = clustered_proportion(scores, [one.patient for one in comparisons])
    else:
        rate = exact_proportion(sum(scores) / len(scores), len(scores))
    return WinRate(scores.count(1), scores.count(0), scores.count(0.5), rate)
