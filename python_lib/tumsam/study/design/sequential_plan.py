"""The plan of a study that may stop early: all readers meet the same patients in the same order.

Every trial holds the source under test. A reader sees each lesion in one trial only, because in two they could tell
that source as the contour which both share. Every draw is made afresh for each patient, so that the patients' results
are independent, as the stopping rule assumes.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tumsam.grouping import grouped
from tumsam.study.design.items import Item
from tumsam.study.design.plan import View, mirrored, permitted_views, random_for, shuffled
from tumsam.study.design.settings import Reader, StudySettings

LESIONS_PER_PATIENT = 4  # for each reader; a further lesion of one patient tells much less than a new patient
_REPEAT_AFTER_PATIENTS = (2, 6)


def patient_order(items: Sequence[Item], seed: int) -> list[str]:
    return shuffled(sorted({item.patient for item in items}), random_for(seed, "/patients"))


def plan_sequential_reading(settings: StudySettings, reader: Reader, items: Sequence[Item], seed: int) -> list[View]:
    """Plan one reader's trials, patient by patient."""
    order, items_of = patient_order(items, seed), grouped(items, lambda item: item.patient)
    opponents, random = _opponents_in_turn(settings, reader), random_for(seed, reader.name)
    # All readers start each patient at the same turn, so that even one lesion meets as many opponents as it can.
    first_turns = random_for(seed, "/turns").integers(2**31, size=len(order)).tolist()
    placed: list[tuple[int, View]] = []
    for place, (patient, turn) in enumerate(zip(order, first_turns, strict=True)):
        views: list[View] = []
        for item in shuffled(items_of[patient], random):
            permitted = list(map(set, permitted_views(settings, reader, item)))
            at = (turn + len(views)) % len(opponents)
            pairs = ((settings.under_test, other) for other in opponents[at:] + opponents[:at])
            if pair := next((pair for pair in pairs if set(pair) in permitted), None):
                views.append(View(item.number, pair))
            if len(views) == LESIONS_PER_PATIENT:
                break
        swaps = random.permutation((np.arange(len(views)) + random.integers(2)) % 2)
        for view, swap in zip(views, swaps, strict=True):
            first = mirrored(view) if swap else view
            placed.append((place, first))
            if random.random() < settings.repeat_share:
                later = place + int(random.integers(*_REPEAT_AFTER_PATIENTS))
                placed.append((later, replace(mirrored(first), repeat=True)))
    return [view for _, view in sorted(shuffled(placed, random), key=lambda entry: entry[0])]


def _opponents_in_turn(settings: StudySettings, reader: Reader) -> list[str]:
    """List the opponents that a reader may see, each reader starting with another: the one after their own."""
    everyone = [name for name in settings.source_names if name != settings.under_test]
    seen = settings.seen_by(reader)
    own = [place for place, name in enumerate(everyone) if name not in seen]
    start = own[0] if own else settings.readers.index(reader) % len(everyone)
    return [name for name in everyone[start:] + everyone[:start] if name in seen]
