"""One reader working through one bundle. Imports only what Slicer bundles."""

import time
import zlib
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property, lru_cache
from os import PathLike
from pathlib import Path
from statistics import median

import numpy as np
import SimpleITK as sitk

from tumsam.boxes import Box
from tumsam.errors import TumSamError
from tumsam.imaging.boxed import BoxedMask
from tumsam.imaging.space.geometry import is_volume
from tumsam.study.reader.answers import ANSWERS_FILE, Answer, Viewing, append_answers, read_log
from tumsam.study.reader.bundle import TRIALS_FILE, Bundle, open_bundle
from tumsam.study.reader.voxels import enclosing_box, load_scan, middle_of, unpacked

MAX_COMMENT_CHARACTERS = 10_000
_TRIALS_KEPT = 3  # the previous, the current and the preloaded one
_ANSWERS_THAT_SET_THE_PACE = 30


@dataclass(frozen=True, eq=False)
class Trial:
    """A scan and the masks to judge on it: (left, right) if pairwise, else one. Masks are 0 or 1 on the scan's grid."""

    number: int  # from 1, in the order of reading
    scan: sitk.Image = field(repr=False)
    masks: tuple[sitk.Image, ...] = field(repr=False)
    box: Box  # round all the masks, in array axis order; the whole image if they are empty
    bundle: str = field(repr=False)

    @classmethod
    def of(cls, number: int, scan: sitk.Image, contours: Sequence[BoxedMask], bundle: str = "") -> "Trial":
        shape = scan.GetSize()[::-1]
        masks = tuple(sitk.GetImageFromArray(contour.whole(shape).view(np.uint8)) for contour in contours)
        for mask in masks:
            mask.CopyInformation(scan)
        return cls(number, scan, masks, enclosing_box(contours, shape), bundle)

    @cached_property
    def contoured_slices(self) -> tuple[tuple[int, ...], ...]:
        """For each array axis, the slices across it that hold any of the masks."""
        planes = (np.moveaxis(self._union, axis, 0) for axis in range(len(self.box)))
        return tuple(
            tuple(side.start + place for place, plane in enumerate(across) if plane.any())
            for side, across in zip(self.box, planes, strict=True)
        )

    def viewing(self, modes: Iterable[str], slices: Sequence[Collection[int]]) -> Viewing:
        """Record the view modes used and, for each array axis, the slices shown. A 2-D image has no slices."""
        seen = tuple(tuple(sorted(set(map(int, across)))) for across in slices)
        shares = [
            len(set(shown) & set(contoured)) / len(contoured)
            for shown, contoured in zip(seen, self.contoured_slices, strict=False)
            if contoured
        ]
        return Viewing(tuple(dict.fromkeys(modes)), seen, max(shares) if shares and is_volume(self.scan) else None)

    @cached_property
    def centre_mm(self) -> tuple[float, ...]:
        """The point to show first, in LPS: the middle of the largest piece of the masks' union. It favours no side."""
        pieces = BoxedMask(self.box, self._union).pieces()
        largest = max(pieces, key=lambda piece: piece.count).box if pieces else self.box
        return self.scan.TransformIndexToPhysicalPoint(middle_of(largest)[::-1])

    @cached_property
    def _union(self) -> np.ndarray:
        return np.any([sitk.GetArrayViewFromImage(mask)[self.box] for mask in self.masks], axis=0)


class Reading:
    """A reader's trials and answers. It holds no file open, and sees what other programs answer in the same bundle."""

    def __init__(self, bundle: Bundle) -> None:
        self.task = bundle.task
        self.total = bundle.total
        self._bundle = bundle
        self._log: list[Answer] = []
        self._latest: dict[int, Answer] = {}
        self._shown_at: dict[int, float] = {}
        self._first_open = 1
        self._load = lru_cache(_TRIALS_KEPT)(lambda number: _load_trial(bundle, number))
        self._read_new_answers()

    @property
    def answered(self) -> int:
        self._read_new_answers()
        return len(self._latest)

    @property
    def seconds_left(self) -> float | None:
        """The time that the open trials take at the reader's recent pace; None before the first answer."""
        self._read_new_answers()
        return seconds_for(self.total - len(self._latest), self._log)

    def next_trial(self) -> Trial | None:
        """Load the first trial without an answer and start its clock. Gives None when all are answered."""
        return self._open_trial(besides=None)

    def trial_after(self, trial: Trial) -> Trial | None:
        """Load what `next_trial` will give once `trial` is answered; it then returns this same object at once."""
        return self._open_trial(besides=trial.number)

    def trial(self, number: int) -> Trial:
        """Load any trial, answered or not, and start its clock. This is how a reader goes back."""
        if not 1 <= number <= self.total:
            raise TumSamError(f"There is no trial {number}. This bundle has trials 1 to {self.total}.")
        trial = self._load(number)
        self.mark_shown(trial)
        return trial

    def mark_shown(self, trial: Trial) -> None:
        """Restart the trial's clock. Call this when it appears on the screen, so that loading is not counted."""
        self._shown_at[trial.number] = time.monotonic()

    def answer(self, trial: Trial, choice: str, comment: str = "", viewing: Viewing | None = None) -> None:
        """Record one of `task.choices`. It is on disk when this returns; an earlier answer stays in the history."""
        if trial.bundle != self._bundle.identity.bundle:
            raise TumSamError("That trial belongs to another bundle.")
        if choice not in self.task.choices:
            raise TumSamError(f"{choice!r} is not an answer in this study. Use one of: {', '.join(self.task.choices)}.")
        if len(comment) > MAX_COMMENT_CHARACTERS:
            raise TumSamError(f"The comment is longer than {MAX_COMMENT_CHARACTERS:,} characters. Shorten it.")
        self._read_new_answers()
        now = time.monotonic()
        seconds = now - self._shown_at.get(trial.number, now)
        answer = Answer(trial.number, choice, comment, datetime.now(UTC), seconds, viewing)
        append_answers(self._bundle.folder / ANSWERS_FILE, [answer])
        self.mark_shown(trial)

    def asks_guess(self, trial: Trial) -> bool:
        """Tell whether the reader should now guess this trial's source. That is never before its answer is stored."""
        if trial.number not in self._bundle.guess_after or not self.answer_to(trial):
            return False
        return not any(one.guess for one in self._log if one.trial == trial.number)

    def guess(self, trial: Trial, guess: str) -> None:
        """Record one of `task.guesses` for a trial that asks for it."""
        if trial.bundle != self._bundle.identity.bundle or not self.asks_guess(trial):
            raise TumSamError(f"Trial {trial.number} asks for no guess now.")
        if guess not in self.task.guesses:
            raise TumSamError(f"{guess!r} is not a guess in this study. Use one of: {', '.join(self.task.guesses)}.")
        entry = replace(self._latest[trial.number], answered_at=datetime.now(UTC), seconds=0, guess=guess)
        append_answers(self._bundle.folder / ANSWERS_FILE, [entry])

    def answer_to(self, trial: Trial) -> Answer | None:
        """Give the last answer to this trial, which is the one that counts."""
        self._read_new_answers()
        return self._latest.get(trial.number)

    def history(self) -> list[Answer]:
        """List every answer given, oldest first, with those that were later changed."""
        self._read_new_answers()
        return list(self._log)

    def _open_trial(self, besides: int | None) -> Trial | None:
        self._read_new_answers()
        while self._first_open in self._latest:
            self._first_open += 1
        for number in range(self._first_open, self.total + 1):
            if number != besides and number not in self._latest:
                return self.trial(number)
        return None

    def _read_new_answers(self) -> None:
        path = self._bundle.folder / ANSWERS_FILE
        last = self._log[-1:]
        identity, entries = read_log(path, skip=len(self._log) - len(last))
        if identity != self._bundle.identity:
            raise TumSamError(f"{path} holds the answers of another bundle. Put this bundle's own file back.")
        added = entries[len(last) :]
        if entries[: len(last)] != last:
            # Another copy of the file was put in its place. Only what that holds is saved, so the rest is asked again.
            self._log, self._latest, self._first_open = [], {}, 1
            _, added = read_log(path)
        self._log += added
        self._latest.update((answer.trial, answer) for answer in added)


def open_reading(bundle_folder: str | PathLike[str]) -> Reading:
    """Start or resume the reading of a bundle."""
    return Reading(open_bundle(Path(bundle_folder).resolve()))


def seconds_for(trials: int, log: list[Answer]) -> float | None:
    """Estimate the time for so many trials from the median of recent ones, which a long pause does not move."""
    recent = [answer.seconds for answer in log[-_ANSWERS_THAT_SET_THE_PACE:] if not answer.guess]
    return trials * median(recent) if recent else None


def _load_trial(bundle: Bundle, number: int) -> Trial:
    path, contours = bundle.trial(number)
    scan = load_scan(path)
    try:
        return Trial.of(number, scan, list(map(unpacked, contours)), bundle.identity.bundle)
    except (zlib.error, ValueError):
        raise TumSamError(
            f"Trial {number} is damaged. Copy the bundle's {TRIALS_FILE} again; the answers given so far are safe."
        ) from None
