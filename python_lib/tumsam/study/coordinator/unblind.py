"""Answers joined to the key."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path
from statistics import median

import numpy as np

from tumsam.errors import TumSamError, setting
from tumsam.files.spelling import folded
from tumsam.grouping import grouped
from tumsam.study.coordinator.blinding import Guesses, guesses_in
from tumsam.study.coordinator.decide import Evidence, final_evidence
from tumsam.study.coordinator.key import Assignment, Key, load_drawings, load_item, read_key, with_styles
from tumsam.study.coordinator.returns import ReaderStatus, read_answers, statuses
from tumsam.study.design.items import Item, dice_against_consensus
from tumsam.study.design.plan import View
from tumsam.study.reader.answers import Answer


@dataclass(frozen=True)
class Verdict:
    """One answered trial."""

    reader: str
    item: Item
    view: View
    appearance: int  # 1 for the first of this item's contours, or pairs, that the reader saw; a repeat has its first's
    answers: list[Answer]  # oldest first

    @property
    def final(self) -> Answer:
        return next(answer for answer in reversed(self.answers) if not answer.guess)

    @property
    def seconds(self) -> float:
        return sum(answer.seconds for answer in self.answers)

    @property
    def share_seen(self) -> float | None:
        """The largest share of the contoured slices that the reader saw before an answer; None if not recorded."""
        shares = [answer.viewing.share_seen for answer in self.answers if answer.viewing]
        return max((share for share in shares if share is not None), default=None)


@dataclass(frozen=True)
class Viewings:
    """How one reader looked at their trials, as far as that was recorded."""

    modes: dict[str, int]  # the trials in which each was used
    with_slices: int  # the trials whose slices were recorded
    all_slices_seen: int
    median_share_seen: float | None


@dataclass(frozen=True)
class UnblindedStudy:
    folder: Path
    key: Key
    readers: list[ReaderStatus]
    verdicts: list[Verdict]  # reader by reader, in the order of reading
    evidence: Evidence | None  # of a study that may stop early
    guesses: dict[str, Guesses]  # by source

    @property
    def unfinished(self) -> list[ReaderStatus]:
        """The readers who have trials left, unless the study has been allowed to stop."""
        stopped = self.evidence and self.evidence.decision.stop
        return [] if stopped else [reader for reader in self.readers if not reader.finished]

    @property
    def items_read(self) -> list[Item]:
        """The items of which any trial was answered. A study that stops early reads only some of its items."""
        return [self.key.items[number] for number in sorted({verdict.item.number for verdict in self.verdicts})]

    def viewings(self, reader: str) -> Viewings:
        own = [verdict for verdict in self.verdicts if verdict.reader == reader]
        used = ({mode for answer in one.answers if answer.viewing for mode in answer.viewing.modes} for one in own)
        modes = Counter(mode for in_trial in used for mode in sorted(in_trial))
        shares = [verdict.share_seen for verdict in own if verdict.share_seen is not None]
        return Viewings(dict(modes.most_common()), len(shares), shares.count(1), median(shares) if shares else None)

    def changed(self, reader: str) -> int:
        """How many trials the reader gave more than one different choice."""
        return sum(len({answer.choice for answer in one.answers}) > 1 for one in self.verdicts if one.reader == reader)

    def median_seconds(self, reader: str) -> float | None:
        seconds = [verdict.seconds for verdict in self.verdicts if verdict.reader == reader]
        return median(seconds) if seconds else None


def unblind(folder: Path, under_test: str = "") -> UnblindedStudy:
    """Join a study's answers to its key. `under_test` names that source for a study whose settings did not."""
    key = _with_like_for_like_dice(folder, with_styles(folder, read_key(folder)))
    if under_test:
        under_test = source_named(under_test, key.sources)
        if key.under_test not in ("", under_test):
            raise TumSamError(f"This study is about {key.under_test!r}. Leave out {setting('under_test')}.")
        key = replace(key, under_test=under_test)
    logs = read_answers(folder, key)
    verdicts = [verdict for one in key.assignments for verdict in _verdicts(key, one, logs[one.reader])]
    if all(verdict.view.repeat for verdict in verdicts):
        raise TumSamError(
            f"{folder} holds no answers yet. If readers worked on copies, bring those in with 'tumsam study collect'."
        )
    evidence = final_evidence(folder, key, logs) if key.stop_early else None
    return UnblindedStudy(folder, key, statuses(key, logs), verdicts, evidence, guesses_in(key, logs))


def source_named(name: str, sources: Collection[str]) -> str:
    """Find the source under test, in whatever letter case it was typed."""
    for source in sources:
        if folded(source) == folded(name):
            return source
    raise TumSamError(f"{name!r} is in no comparison. For {setting('under_test')}, choose from: {', '.join(sources)}.")


def _with_like_for_like_dice(folder: Path, key: Key) -> Key:
    """Score a key of format 1 again where it used STAPLE of two, or more raters for one source than for another."""
    if key.consensus_method or not key.consensus or len(key.consensus) == len(key.sources) > 3:
        return key
    items = []
    for in_case in grouped(key.items, lambda item: item.case).values():
        shape = load_item(folder, in_case[0])[0].GetSize()[::-1]
        drawings = [load_drawings(folder, item) for item in in_case]
        masks = {name: reduce(np.logical_or, (one[name].whole(shape) for one in drawings)) for name in key.sources}
        for item, whole, without in zip(in_case, *dice_against_consensus(masks, key.consensus, drawings), strict=True):
            items.append(replace(item, consensus_dice=whole, leave_one_out_dice=without))
    return replace(key, items=items)


def _verdicts(key: Key, assignment: Assignment, log: list[Answer]) -> list[Verdict]:
    answers = grouped(log, lambda answer: answer.trial)
    seen: Counter[int] = Counter()
    appearances: dict[tuple[int, frozenset[str]], int] = {}
    verdicts = []
    for trial, view in enumerate(assignment.views, start=1):
        seen[view.item] += not view.repeat
        appearance = appearances.setdefault((view.item, frozenset(view.sources)), seen[view.item])
        if trial in answers:
            verdicts.append(Verdict(assignment.reader, key.items[view.item], view, appearance, answers[trial]))
    return verdicts
