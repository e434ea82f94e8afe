"""Which contours a reader sees, on which side and in what order."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from tumsam.grouping import grouped
from tumsam.study.design.items import Item
from tumsam.study.design.settings import Reader, StudySettings

_Thing = TypeVar("_Thing")
_Pair = tuple[str, ...]
# Each round takes the items in roughly the same order, and this much of an item's place is drawn afresh.
_JITTER = 0.3


@dataclass(frozen=True)
class View:
    """One trial, as only the coordinator knows it."""

    item: int
    sources: tuple[str, ...]  # (left, right), or one unless the design is pairwise
    repeat: bool = False


def plan_reading(settings: StudySettings, reader: Reader, items: Sequence[Item], seed: int) -> list[View]:
    """Plan one reader's trials from their name and the seed, so that adding a reader changes nobody else's plan."""
    random, pairwise = random_for(seed, reader.name), settings.design == "pairwise"
    shown = {item.number: permitted_views(settings, reader, item) for item in items}
    firsts = _counterbalanced(shown, random)
    repeated = _choose_repeats(firsts, settings.repeat_share, random)
    swapped = set()
    if pairwise:
        # A repeated trial shows each source once on each side, so the two kinds are balanced apart.
        for again in (False, True):
            swapped |= _choose_swaps([view for view in firsts if (view in repeated) == again], random)

    sequences = grouped((mirrored(view) if view in swapped else view for view in firsts), lambda view: view.item)
    for view in firsts:
        if view in repeated:
            first, sequence = mirrored(view) if view in swapped else view, sequences[view.item]
            later = random.integers(sequence.index(first) + 1, len(sequence) + 1)
            sequence.insert(later, replace(mirrored(first), repeat=True))
    return _far_apart(list(sequences.values()), random)


def plan_guesses(settings: StudySettings, reader: Reader, trials: int, seed: int) -> list[int]:
    """Choose the trials after which a reader is asked to guess. The choice knows no source, so it gives none away."""
    count = math.floor(settings.guess_share * trials + 0.5) if len(settings.seen_by(reader)) > 1 else 0
    return sorted((random_for(seed, f"{reader.name}/guesses").permutation(trials)[:count] + 1).tolist())


def random_for(seed: int, name: str) -> np.random.Generator:
    return np.random.default_rng([*divmod(seed, 2**32), *name.encode()])


def permitted_views(settings: StudySettings, reader: Reader, item: Item) -> list[_Pair]:
    """List the sources, or the pairs of sources that differ, which a reader may be shown of one item."""
    # An automatic draft that the reader accepted unchanged is their own contour under another name.
    allowed = set(item.sources) - item.copies_of(set(settings.source_names).difference(settings.seen_by(reader)))
    views = filter(allowed.issuperset, settings.views_for(reader))
    return [sources for sources in views if len(sources) == 1 or not item.identical(*sources)]


def _counterbalanced(shown: dict[int, list[_Pair]], random: np.random.Generator) -> list[View]:
    """Order each item's views by Latin squares, so that each source or pair takes each place equally often."""
    views = []
    for square, items in grouped(shown, lambda item: tuple(shown[item])).items():
        for place, item in enumerate(shuffled(items, random) if square else []):
            shift = place % len(square)
            if not shift:
                order = shuffled(square, random)
            views += [View(item, sources) for sources in order[shift:] + order[:shift]]
    return views


def _choose_repeats(views: Sequence[View], share: float, random: np.random.Generator) -> set[View]:
    """Choose the same share of each source or pair, from the items that have been repeated least."""
    times: Counter[int] = Counter()
    chosen = set()
    for alike in _by_sources(views, random).values():
        picked = sorted(alike, key=lambda view: times[view.item])[: math.floor(share * len(alike) + 0.5)]
        times.update(view.item for view in picked)
        chosen.update(picked)
    return chosen


def _choose_swaps(views: Sequence[View], random: np.random.Generator) -> set[View]:
    """Choose half of each pair's trials to swap sides, and those odd ones that keep each source's sides balanced."""
    swaps, odd = set(), {}
    for pair, alike in _by_sources(views, random).items():
        swaps.update(alike[: len(alike) // 2])
        if len(alike) % 2:
            odd[pair] = alike[-1]
    return swaps | {odd[pair] for pair in _pairs_to_swap(list(odd), random)}


def _pairs_to_swap(pairs: list[_Pair], random: np.random.Generator) -> Iterator[_Pair]:
    """Follow Euler trails through the pairs, so that each source is on the left as often as the right, within one."""
    while pairs:
        degrees = Counter(source for pair in pairs for source in pair)
        at = shuffled([source for source, degree in degrees.items() if degree % 2] or list(degrees), random)[0]
        while pair := next((pair for pair in pairs if at in pair), None):
            pairs.remove(pair)
            if at == pair[1]:
                yield pair
            at = pair[1 - pair.index(at)]


def _far_apart(sequences: list[list[View]], random: np.random.Generator) -> list[View]:
    """Cut the reading into as many rounds as an item has views, and give the item a like place in each."""
    placed: list[tuple[float, View]] = []
    for rank, sequence in enumerate(shuffled(sequences, random)):
        within = (1 - _JITTER) * (rank + 0.5) / len(sequences) + _JITTER * random.random(len(sequence))
        placed += zip((np.arange(len(sequence)) + within) / len(sequence), sequence, strict=True)
    return [view for _, view in sorted(placed, key=lambda entry: entry[0])]


def _by_sources(views: Sequence[View], random: np.random.Generator) -> dict[_Pair, list[View]]:
    return grouped(shuffled(views, random), lambda view: view.sources)


def mirrored(view: View) -> View:
    return replace(view, sources=view.sources[::-1])


def shuffled(things: Sequence[_Thing], random: np.random.Generator) -> list[_Thing]:
    return [things[place] for place in random.permutation(len(things))]
