"""Simulated readers, for demonstrations and tests. They are not people, and their answers are evidence of nothing."""

from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np

from tumsam.study.coordinator.key import READERS_FOLDER, read_key
from tumsam.study.design.items import Item
from tumsam.study.design.plan import View
from tumsam.study.reader.answers import ANSWERS_FILE, Answer, append_answers

_Choose = Callable[[str, Item, View], str]  # given the reader
_MEDIAN_SECONDS = 14
_TRIALS_PER_SITTING = 120


def simulate_reading(folder: Path, choose: _Choose, seed: int = 0, guess: _Choose | None = None) -> None:
    """Answer every trial as `choose` says, and guess as `guess` says, with a day's break every so often."""
    key, random = read_key(folder), np.random.default_rng(seed)
    for assignment in key.assignments:
        now = datetime.now(UTC) - timedelta(days=len(assignment.views) // _TRIALS_PER_SITTING + 1)
        answers = []
        for trial, view in enumerate(assignment.views, start=1):
            seconds = _MEDIAN_SECONDS * random.lognormal(0, 0.5)
            now += timedelta(seconds=seconds, hours=0 if trial % _TRIALS_PER_SITTING else 23)
            shown = assignment.reader, key.items[view.item], view
            answers.append(Answer(trial, choose(*shown), "", now, seconds))
            if guess and trial in assignment.guess_after:
                answers.append(replace(answers[-1], seconds=0, guess=guess(*shown)))
        append_answers(folder / READERS_FOLDER / assignment.reader / ANSWERS_FILE, answers)
