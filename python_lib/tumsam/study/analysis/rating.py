"""The analyses of the three-blind validation: one contour at a time, rated by someone who drew none."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations, count, product

import numpy as np

from tumsam.grouping import grouped
from tumsam.progress import Progress, silent
from tumsam.stats import Estimate, clustered_proportion
from tumsam.stats.agreement import Agreement
from tumsam.stats.differences import clustered_difference
from tumsam.stats.significance import RankTest
from tumsam.study.analysis.consistency import ReaderPair, between_readers, opinions_in, within_readers
from tumsam.study.analysis.sittings import Sitting, find_sittings, speed_against_agreement
from tumsam.study.analysis.tally import Tally, tally
from tumsam.study.coordinator.key import Key
from tumsam.study.coordinator.unblind import UnblindedStudy, Verdict
from tumsam.study.reader.bundle import Task, scale_numbers

FOLDED = ("agree", "disagree")
ALIKE_DICE = 0.8


@dataclass(frozen=True)
class Quartiles:
    """Ratings on a scale, as the categories' own numbers if they have any, and otherwise as their places from 1."""

    lower: float
    median: float
    upper: float
    categories: tuple[str, ...]  # the same three by name, with "a to b" for one that falls between two


@dataclass(frozen=True)
class SourceShares:
    ratings: int
    agree: Estimate
    counts: dict[str, int]
    shares: dict[str, Estimate]
    agree_by_appearance: dict[int, Tally]  # only items of which the reader was to see every source
    quartiles: Quartiles | None  # if the categories are ordered


@dataclass(frozen=True)
class DiceSplit:
    matched: Tally
    differed: Tally


@dataclass(frozen=True)
class SourcePair:
    """Two sources, on the items for which one reader rated both."""

    sources: tuple[str, str]
    agree_difference: Tally  # the first's share of accepted contours less the second's
    dice_by_category: DiceSplit
    dice_by_agreement: DiceSplit


@dataclass(frozen=True)
class RepeatAgreement:
    categories: Agreement
    folded: Agreement


@dataclass(frozen=True)
class Ratings:
    """One reader's ratings, or everyone's together. Repeats count only in `repeats`."""

    sources: dict[str, SourceShares]
    source_pairs: list[SourcePair]
    repeats: RepeatAgreement
    repeats_by_source: dict[str, RepeatAgreement]


@dataclass(frozen=True)
class ReaderRatings:
    ratings: Ratings
    sittings: list[Sitting]
    speed_against_agreement: RankTest


@dataclass(frozen=True)
class Overlap:
    sources: tuple[str, str]
    dice: Tally
    scores: list[float]


@dataclass(frozen=True)
class RatingResult:
    together: Ratings
    readers: dict[str, ReaderRatings]
    between_readers: list[ReaderPair]
    between_readers_folded: list[ReaderPair]
    rejected_twice: list[tuple[Verdict, Verdict]]
    overlaps: list[Overlap]
    unlike_verdicts: list[list[Verdict]]  # a reader's ratings of one item, in order, the most alike contours first


def analyse_ratings(study: UnblindedStudy, progress: Progress = silent) -> RatingResult:
    key, by_reader = study.key, grouped(study.verdicts, lambda verdict: verdict.reader)
    readers = {}
    for done, (reader, verdicts) in enumerate(by_reader.items()):
        progress("Analysing each reader", done, len(by_reader))
        sittings = find_sittings(verdicts, key.agreeing)
        readers[reader] = ReaderRatings(_ratings(verdicts, key), sittings, speed_against_agreement(sittings))
    progress("Analysing all readers")
    rejected = (verdict for verdict in study.verdicts if verdict.final.choice not in key.agreeing)
    rejections = grouped(rejected, lambda verdict: (verdict.reader, verdict.view.item, verdict.view.sources))
    return RatingResult(
        together=_ratings(study.verdicts, key) if len(readers) > 1 else next(iter(readers.values())).ratings,
        readers=readers,
        between_readers=between_readers(opinions_in(study.verdicts, _category), key.task.choices, key.task.ordered),
        between_readers_folded=between_readers(opinions_in(study.verdicts, _folding(key)), FOLDED),
        rejected_twice=[(twice[0], twice[1]) for twice in rejections.values() if len(twice) == 2],
        overlaps=_overlaps(key),
        unlike_verdicts=_unlike_verdicts(study.verdicts, key),
    )


def _overlaps(key: Key) -> list[Overlap]:
    """Give Dice between each two sources, on the items that both drew."""
    found = []
    for one, other in combinations(key.sources_in_order, 2):
        both_drew = (item for item in key.items if one in item.sources and other in item.sources)
        scores = [(item.original_dice(one, other), item.patient) for item in both_drew]
        if defined := [score for score, _ in scores if not math.isnan(score)]:
            found.append(Overlap((one, other), tally(scores), defined))
    return found


def _unlike_verdicts(verdicts: Sequence[Verdict], key: Key) -> list[list[Verdict]]:
    """Find the items on which a reader accepted one contour and rejected another that is much like it."""
    found, firsts = [], (one for one in verdicts if not one.view.repeat)
    for own in grouped(firsts, lambda one: (one.reader, one.view.item)).values():
        accepted = grouped(own, lambda one: one.final.choice in key.agreeing)
        pairs = product(accepted[True], accepted[False])
        scores = [one.item.original_dice(*one.view.sources, *other.view.sources) for one, other in pairs]
        if alike := [score for score in scores if score >= ALIKE_DICE]:
            found.append((max(alike), own))
    return [own for _, own in sorted(found, key=lambda entry: -entry[0])]


def _ratings(verdicts: Sequence[Verdict], key: Key) -> Ratings:
    by_source = grouped(verdicts, lambda verdict: verdict.view.sources[0])
    firsts = {name: [one for one in by_source[name] if not one.view.repeat] for name in key.sources_in_order}
    firsts = {name: own for name, own in firsts.items() if own}
    return Ratings(
        sources={name: _shares(own, key) for name, own in firsts.items()},
        source_pairs=[pair for two in combinations(firsts.values(), 2) if (pair := _source_pair(*two, key))],
        repeats=_repeat_agreement(verdicts, key),
        repeats_by_source={name: _repeat_agreement(by_source[name], key) for name in firsts},
    )


def _shares(verdicts: Sequence[Verdict], key: Key) -> SourceShares:
    def share(among: Sequence[Verdict], categories: Sequence[str]) -> Estimate:
        return clustered_proportion(
            [one.final.choice in categories for one in among], [one.item.patient for one in among]
        )

    counts = Counter(verdict.final.choice for verdict in verdicts)
    # A lesion that one source alone drew can only come first, and is mostly rejected: that is no effect of order.
    hidden = {one.reader: one.hidden for one in key.assignments}
    counterbalanced = (
        one
        for one in verdicts
        if len(one.item.sources) == len(key.sources) and not one.item.copies_of(hidden[one.reader])
    )
    by_appearance = sorted(grouped(counterbalanced, lambda verdict: verdict.appearance).items())
    return SourceShares(
        ratings=len(verdicts),
        agree=share(verdicts, key.agreeing),
        counts={category: counts[category] for category in key.task.choices},
        shares={category: share(verdicts, [category]) for category in key.task.choices},
        agree_by_appearance={place: Tally(len(own), share(own, key.agreeing)) for place, own in by_appearance},
        quartiles=_quartiles(verdicts, key.task) if key.task.ordered else None,
    )


def _quartiles(verdicts: Sequence[Verdict], task: Task) -> Quartiles:
    values = dict(zip(task.choices, scale_numbers(task.categories) or count(1), strict=False))
    ratings = sorted((verdict.final.choice for verdict in verdicts), key=values.__getitem__)
    # The ratings on either side of each quartile, which are one and the same unless it falls between two.
    sides = [(ratings[math.ceil(at) - 1], ratings[math.floor(at)]) for at in np.array([0.25, 0.5, 0.75]) * len(ratings)]
    lower, median, upper = ((values[below] + values[above]) / 2 for below, above in sides)
    return Quartiles(lower, median, upper, tuple(" to ".join(dict.fromkeys(two)) for two in sides))


def _source_pair(ones: Sequence[Verdict], others: Sequence[Verdict], key: Key) -> SourcePair | None:
    sources = ones[0].view.sources[0], others[0].view.sources[0]
    partner = {(other.reader, other.item.number): other for other in others}
    pairs = [(one, partner[one.reader, one.item.number]) for one in ones if (one.reader, one.item.number) in partner]

    def split(label: Callable[[Verdict], str]) -> DiceSplit:
        matched = grouped(pairs, lambda pair: label(pair[0]) == label(pair[1]))
        items = ([one.item for one, _ in matched[same]] for same in (True, False))
        return DiceSplit(*(tally((item.original_dice(*sources), item.patient) for item in own) for own in items))

    # Most are 0, and a bootstrap would take a few that happen to lean one way for a difference between the sources.
    differences = [(one.final.choice in key.agreeing) - (other.final.choice in key.agreeing) for one, other in pairs]
    mean = clustered_difference(differences, [one.item.patient for one, _ in pairs], of_counts=True).estimate
    difference = Tally(len(pairs), mean.clipped(-1, 1))
    return SourcePair(sources, difference, split(_category), split(_folding(key))) if pairs else None


def _repeat_agreement(verdicts: Sequence[Verdict], key: Key) -> RepeatAgreement:
    return RepeatAgreement(
        within_readers(opinions_in(verdicts, _category), key.task.choices, key.task.ordered),
        within_readers(opinions_in(verdicts, _folding(key)), FOLDED),
    )


def _category(verdict: Verdict) -> str:
    return verdict.final.choice


def _folding(key: Key) -> Callable[[Verdict], str]:
    return lambda verdict: FOLDED[verdict.final.choice not in key.agreeing]
