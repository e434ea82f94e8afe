"""Whether the blind held, and the preference that is left once style is allowed for."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from tumsam.grouping import grouped
from tumsam.stats import Estimate, clustered_proportion
from tumsam.stats.sequential import sequential_mean
from tumsam.study.analysis.preference import Preference, as_choice, complement
from tumsam.study.coordinator.blinding import Guesses, check_shapes, shape_finding, weakest
from tumsam.study.coordinator.unblind import UnblindedStudy, Verdict
from tumsam.study.design.recognition import BROKEN, HOLDS, UNKNOWN, Recognition, style_balanced
from tumsam.wording import listed

_HEADLINES = {
    HOLDS: "The blind held.",
    BROKEN: "The blind did not hold.",
    UNKNOWN: "It is not known that the blind held.",
}


@dataclass(frozen=True)
class Adjusted:
    """One source's chance of being preferred to another, in the trials in which style favours neither."""

    win_probability: Estimate
    trials: int
    of_trials: int
    style_could_explain: bool  # the preference that the unadjusted figure would claim


@dataclass(frozen=True)
class Blinding:
    verdict: str
    reasons: list[str]
    shapes: list[Recognition]
    guesses: dict[str, Guesses]
    adjusted: dict[str, dict[str, Adjusted]] = field(default_factory=dict)

    @property
    def holds(self) -> bool:
        return self.verdict == HOLDS

    @property
    def headline(self) -> str:
        return _HEADLINES[self.verdict]


def analyse_blinding(study: UnblindedStudy, result: Preference | None = None) -> Blinding:
    """Judge the blind and, given a pairwise study's `result`, adjust that for style."""
    key, shapes = study.key, check_shapes(study.key)
    pair = weakest(shapes, key.under_test)
    verdict, reasons = pair.verdict if pair else UNKNOWN, [shape_finding(pair)]
    recognised = [source for source, own in study.guesses.items() if own.recognised]
    if named := [source for source in recognised if key.under_test in ("", source)]:
        verdict = BROKEN
        reasons.append(f"Readers' guesses told {listed(named)} from the others.")
    elif verdict == HOLDS and any(own.suspect for name, own in study.guesses.items() if key.under_test in ("", name)):
        verdict = UNKNOWN
        reasons.append("Even so, readers' guesses suggest that they could tell the sources apart.")
    adjusted = _adjusted(study, result, shapes, recognised) if result else {}
    at_issue = (one for source, own in adjusted.items() if key.under_test in ("", source) for one in own.values())
    if verdict == HOLDS and any(one.style_could_explain for one in at_issue):
        verdict = UNKNOWN
        reasons.append("Even so, style could explain the readers' choices.")
    return Blinding(verdict, reasons, shapes, study.guesses, adjusted)


def _adjusted(
    study: UnblindedStudy, result: Preference, shapes: Sequence[Recognition], recognised: Sequence[str]
) -> dict[str, dict[str, Adjusted]]:
    met = grouped((one for one in study.verdicts if not one.view.repeat), lambda one: frozenset(one.view.sources))
    alike = {frozenset(one.sources) for one in shapes if one.verdict == HOLDS}
    found: dict[str, dict[str, Adjusted]] = {source: {} for source in result.ranking.abilities}
    for source in (name for name in study.key.sources_in_order if name in found):
        for other, raw in result.ranking.win_probability[source].items():
            if other not in found[source]:
                pair = frozenset((source, other))
                if study.evidence and other in study.evidence.shares and source == study.key.under_test:
                    kept, total = study.evidence.balanced_trials[other]
                    chance = sequential_mean(study.evidence.balanced_shares[other])
                else:
                    kept, total, chance = _balanced_rate(source, other, met[pair])
                    chance = raw if kept == total and (total or pair in alike) else chance
                stands = (chance.low >= 0.5) if raw.low >= 0.5 else (chance.high <= 0.5)
                explained = (raw.low >= 0.5 or raw.high <= 0.5) and not (stands and pair.isdisjoint(recognised))
                found[source][other] = one = Adjusted(chance, kept, total, explained)
                found[other][source] = replace(one, win_probability=complement(chance))
    return found


def _balanced_rate(source: str, other: str, trials: Sequence[Verdict]) -> tuple[int, int, Estimate]:
    if not trials:
        return 0, 0, Estimate(math.nan)
    choices = [as_choice(trial).comparison for trial in trials]
    wins = np.array([0.5 if one.tie else float(one.winner == source) for one in choices])
    kept = style_balanced([trial.item for trial in trials], source, other, wins)
    patients = np.array([one.patient for one in choices])
    return int(kept.sum()), len(trials), clustered_proportion(wins[kept], patients[kept])
