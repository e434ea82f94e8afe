"""Whether a study is blind: what shape gives away, and what its readers guessed."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

from tumsam.stats.bootstrap import Estimate
from tumsam.study.coordinator.key import Key
from tumsam.study.design.recognition import (
    BROKEN,
    HOLDS,
    LEAST_PATIENTS,
    MOST_RECOGNISED,
    UNKNOWN,
    Habit,
    Recognition,
    blinding_index,
    is_shown,
    recognise,
)
from tumsam.study.reader.answers import Answer
from tumsam.study.reader.bundle import COMPUTER, PERSON
from tumsam.wording import counted

_EXAMPLES = 8
# Whom a guess takes for a computer (1) and for a person (-1), of the sources shown. "Cannot tell" counts 0.
_TAKEN_FOR = {"left": (1, -1), "right": (-1, 1), COMPUTER: (1,), PERSON: (-1,)}


@dataclass(frozen=True)
class Guesses:
    """What readers guessed of one source."""

    count: int
    index: Estimate  # 1 if it is always taken for a computer and the others never, -1 the reverse, and 0 by chance

    @property
    def recognised(self) -> bool:
        return is_shown(self.index) or is_shown(Estimate(-self.index.estimate, -self.index.high, -self.index.low))

    @property
    def suspect(self) -> bool:
        """Whether the guesses lean further than tossed coins would, though perhaps in too few patients to be sure."""
        return abs(self.index.estimate) >= max(MOST_RECOGNISED, 2 / math.sqrt(self.count))


def check_shapes(key: Key) -> list[Recognition]:
    """Attack the blind between each two sources that some reader sees both of."""
    seen = [set(key.sources).difference(one.hidden) for one in key.assignments]
    pairs = (pair for pair in combinations(key.sources_in_order, 2) if any(own.issuperset(pair) for own in seen))
    return [found for pair in pairs if (found := recognise(key.items, *pair)).patients]


def weakest(shapes: Sequence[Recognition], under_test: str) -> Recognition | None:
    """Find the pair whose blind is worst, of those that hold the source under test if there is one."""
    among = [one for one in shapes if not under_test or under_test in one.sources]
    return max(among, key=lambda one: ((HOLDS, UNKNOWN, BROKEN).index(one.verdict), one.named.estimate), default=None)


def clearest_examples(shapes: Sequence[Recognition]) -> list[tuple[Habit, int]]:
    """Give a few items that show a habit, with the clearest one of each habit first."""
    ranked = [
        (rank, habit, item) for pair in shapes for habit in pair.habits for rank, item in enumerate(habit.clearest)
    ]
    habit_of: dict[int, Habit] = {}
    for _, habit, item in sorted(ranked, key=lambda each: each[0]):
        habit_of.setdefault(item, habit)
    return [(habit, item) for item, habit in habit_of.items()][:_EXAMPLES]


def shape_finding(pair: Recognition | None) -> str:
    if pair is None:
        return "No reader sees two sources that could be told apart, so shape was not tested."
    if pair.verdict == UNKNOWN and pair.patients < LEAST_PATIENTS:
        return (
            f"There are too few patients to tell whether shape gives a source away: {pair.patients}, where that takes "
            f"{LEAST_PATIENTS}."
        )
    named, (one, other) = pair.named, pair.sources
    rate = (
        f"rule on shape alone, checked on other patients, tells {one} from {other} in {named.estimate:.0%} of the "
        f"contours ({named.low:.0%} to {named.high:.0%}, from {counted(pair.patients, 'patient')}); guessing gives 50%."
    )
    return {
        BROKEN: f"Shape gives a source away. A {rate}",
        UNKNOWN: f"There are too few patients to tell whether shape gives a source away. A {rate}",
        HOLDS: f"The sources look alike. At its best, a {rate}",
    }[pair.verdict]


def guesses_in(key: Key, logs: Mapping[str, list[Answer]]) -> dict[str, Guesses]:
    """Give the blinding index of each source. A trial's first guess counts. In an origin study, that is its answer."""
    guessed: list[tuple[str, dict[str, int]]] = []  # the patient, and what each source was taken for
    for assignment in key.assignments:
        log, is_origin = reversed(logs[assignment.reader]), key.task.design == "origin"
        firsts = {one.trial: guess for one in log if (guess := one.choice if is_origin else one.guess)}
        for trial, guess in firsts.items():
            view = assignment.views[trial - 1]
            taken = dict(zip(view.sources, _TAKEN_FOR.get(guess, (0, 0)), strict=False))
            guessed.append((key.items[view.item].patient, taken))
    found = {}
    for source in key.sources_in_order:
        rows = [(taken[source], patient, True) for patient, taken in guessed if source in taken]
        if rows and key.task.design != "pairwise":  # calling every contour a computer's gives nothing away
            others = [(-sum(taken.values()), patient, False) for patient, taken in guessed if source not in taken]
            rows = others and rows + others
        if rows:
            scores, patients, arms = zip(*rows, strict=True)
            sizes = Counter(arms)
            weights = [len(rows) / len(sizes) / sizes[arm] for arm in arms]
            found[source] = Guesses(len(rows), blinding_index(scores, patients, weights))
    return found
