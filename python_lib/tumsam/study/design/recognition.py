"""An attack on our own blind: how often can a rule on shape alone name a contour's source?

For each two sources, every cue votes for the one in which it was more marked in the *other* patients. A cue in
which the two contours look alike has no vote, nor has one that was not clearly more marked in either source.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tumsam.stats.bootstrap import Estimate
from tumsam.stats.differences import clustered_difference
from tumsam.study.design.items import Item
from tumsam.study.design.style import CUES, STYLE_CUES

HOLDS, BROKEN, UNKNOWN = "holds", "broken", "unknown"
LEAST_PATIENTS = 8
MOST_RECOGNISED = 0.25  # of the trials, beyond guessing
_CLEAR_Z = 2
_CLEAR_SHARE = 0.5
_LEAST_ITEMS = 3
_LEAST_BALANCED = 0.25  # of the trials


@dataclass(frozen=True)
class Habit:
    """A cue that is visibly more marked in one source than in another, time after time."""

    cue: str
    source: str
    other: str
    items: int  # in which it is so
    of_items: int
    clearest: list[int]  # the numbers of the items that show it best

    @property
    def caption(self) -> str:
        return f"{self.source!r} has {CUES[self.cue].description} than {self.other!r}"

    def warning(self, unit: str) -> str:
        return f"Source {self.caption} in {self.items} of {self.of_items} {unit}s. {CUES[self.cue].remedy}".strip()


@dataclass(frozen=True)
class Recognition:
    """How well shape tells two sources apart."""

    sources: tuple[str, str]
    patients: int
    named: Estimate  # how often the rule is right; guessing gives 0.5
    verdict: str
    habits: list[Habit]


def recognise(items: Sequence[Item], source: str, other: str) -> Recognition:
    """Attack the blind between two sources, on the items of which both have a contour and the two differ."""
    items = [item for item in items if other in item.dice.get(source, ()) and not item.identical(source, other)]
    patients = [item.patient for item in items]
    gaps = differences(items, source, other, list(CUES))
    seen = visible(gaps)
    style = seen[:, np.isin(list(CUES), STYLE_CUES)]
    votes = (style * leanings(style, patients, from_others=True)).sum(axis=1)
    index = blinding_index(np.sign(votes), patients)
    # With few patients the rule may fail to learn a cue that is there, so the cues themselves must be even too.
    most = np.abs(style.sum(axis=0)).max() / max(len(items), 1)
    doubtful = len(set(patients)) < LEAST_PATIENTS or max(index.estimate, most) >= MOST_RECOGNISED
    habits = []
    for place, (cue, share) in enumerate(zip(CUES, leanings(seen, patients).tolist(), strict=True)):
        if (lean := np.sign(share)) and (doubtful or abs(share) >= MOST_RECOGNISED):
            count = int((seen[:, place] == lean).sum())
            clearest = [items[at].number for at in np.argsort(-lean * gaps[:, place], kind="stable")[: min(count, 4)]]
            more, less = (source, other) if lean > 0 else (other, source)
            habits.append(Habit(cue, more, less, count, len(items), clearest))
    verdict = BROKEN if is_shown(index) else UNKNOWN if doubtful else HOLDS
    return Recognition((source, other), len(set(patients)), index.mapped(lambda net: (1 + net) / 2), verdict, habits)


def blinding_index(scores: ArrayLike, patients: ArrayLike, weights: ArrayLike | None = None) -> Estimate:
    """Give the share of right guesses (1) less that of wrong ones (-1), as Bang, Ni and Davis (2004) do."""
    return clustered_difference(scores, patients, weights, of_counts=True).estimate.clipped(-1, 1)


def is_shown(index: Estimate) -> bool:
    """Tell whether an index is both too large for a blind and beyond chance."""
    return index.estimate >= MOST_RECOGNISED and index.low > 0


def differences(items: Sequence[Item], source: str, other: str, cues: Sequence[str]) -> NDArray[np.float64]:
    """Give, for each item and cue, how much more marked it is in `source`. A difference of 1 is just visible."""
    own, others = (
        np.array([[item.style[name].get(cue, np.nan) for cue in cues] for item in items]).reshape(-1, len(cues))
        for name in (source, other)
    )
    return np.nan_to_num((own - others) / [CUES[cue].visible for cue in cues])


def visible(gaps: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.trunc(gaps.clip(-1, 1))


def leanings(signs: NDArray[np.float64], patients: Sequence[str], from_others: bool = False) -> NDArray[np.float64]:
    """Give the mean of each column of signs if it clearly leans one way, and else 0.

    With `from_others` there is a row for each of `signs`, which knows nothing of that row's patient.
    """
    names, patient = np.unique(patients, return_inverse=True)
    own, counts = np.zeros((len(names), signs.shape[1])), np.bincount(patient)[:, None]
    np.add.at(own, patient, signs)
    total, squares, count = (each.sum(axis=0) - (each[patient] if from_others else 0) for each in (own, own**2, counts))
    clear = (total**2 > _CLEAR_Z**2 * squares) | (np.abs(total) >= np.maximum(_CLEAR_SHARE * count, _LEAST_ITEMS))
    return np.where(clear, total / np.maximum(count, 1), 0)


def style_balanced(items: Sequence[Item], source: str, other: str, wins: ArrayLike) -> NDArray[np.bool_]:
    """Choose those of two sources' trials in which style favours neither. `wins` is NaN for an unanswered trial.

    Of the cues that go with one source, a trial is kept if it differs in none, or together with one that differs in the
    same ones the other way round, as faintly or as visibly. So a reader who goes by them alone prefers nobody.
    """
    patients, gaps = [item.patient for item in items], differences(items, source, other, STYLE_CUES)
    seen, won = visible(gaps), np.nan_to_num(2 * np.asarray(wins, float) - 1)
    # A reader may see less than we take to be visible. Then a faint cue foretells choices better than the source does.
    faint = np.sign(gaps) - seen
    followed = won[:, None] * faint
    keen = (leanings(followed, patients) != 0) & (np.abs(followed.sum(axis=0)) > np.abs(won @ np.abs(faint)))
    patterns = (np.sign(gaps) + seen)[:, keen | (leanings(seen, patients) != 0)]
    rows, kept = list(map(tuple, patterns)), np.zeros(len(items), bool)
    waiting: dict[tuple[float, ...], list[int]] = {}
    for trial in np.random.default_rng(0).permutation(len(items)).tolist():
        if not any(rows[trial]):
            kept[trial] = True
        elif opposites := waiting.get(tuple(-sign for sign in rows[trial])):
            kept[[trial, opposites.pop()]] = True
        else:
            waiting.setdefault(rows[trial], []).append(trial)
    # If style favours one source nearly always, the few other trials may be those in which we measure it badly.
    return kept & (kept.sum() >= _LEAST_BALANCED * len(items))
