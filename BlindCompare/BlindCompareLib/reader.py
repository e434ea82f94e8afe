"""A reader's sitting: which trial is up, and whether an answer counts. Plain Python."""

import time
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from BlindCompareLib.form import path_in
from BlindCompareLib.seen import Seen
from tumsam.errors import TumSamError
from tumsam.study import Answer, Reading, Trial, open_reading
from tumsam.study.coordinator.preview import Preview
from tumsam.study.reader.answers import Viewing
from tumsam.study.reader.bundle import scale_numbers

if TYPE_CHECKING:
    from BlindCompareLib.logic import BlindCompareLogic

# Longer than a double press, and than the delay before a held key repeats.
LOOK_S = 0.7
# While the window is frozen the reader sees nothing new, and key presses queue up.
_LONGEST_TICK_S = 0.1
_PAIRWISE_LABELS = {"left": "Left is better", "right": "Right is better", "tie": "No difference"}
_GUESS_LABELS = {
    "left": "Left",
    "right": "Right",
    "person": "A person",
    "computer": "A computer",
    "unsure": "I cannot tell",
}
_DIGITS = "123456789"


class AnswerButton(NamedTuple):
    value: str
    label: str
    definition: str
    key: str


class ReaderPresenter:
    """The panel calls `tick` many times a second. A coordinator's `preview` takes the place of a `reading`."""

    def __init__(self, logic: "BlindCompareLogic", clock: Callable[[], float] = time.monotonic) -> None:
        self.logic, self._clock = logic, clock
        logic.interrupted = self.pause
        self.reading: Reading | None = None
        self.preview: Preview | None = None
        self.trial: Trial | None = None
        self.given: Answer | None = None  # to this trial, when the reader has come back to it
        self.guessing = False  # the trial is answered, and its source is being asked for
        self.answered = 0
        self.seconds_left: float | None = None
        self.contours_hidden = False
        self.notice, self.failed = "", False
        self._seen_s = 0.0
        self._ticked_at: float | None = None
        self._preloaded = False
        self._typed: dict[tuple[str, int], str] = {}  # comments that are not on disk, by bundle and trial
        self._seen: dict[int, Seen] = {}  # in this sitting, by trial

    @property
    def trials(self) -> Reading | Preview | None:
        return self.reading or self.preview

    @property
    def comment(self) -> str:
        saved = self.given.comment if self.given else ""
        return self._typed.get((self.trial.bundle, self.trial.number), saved) if self.trial else ""

    @comment.setter
    def comment(self, text: str) -> None:
        if self.trial:
            self._typed[self.trial.bundle, self.trial.number] = text

    @property
    def can_answer(self) -> bool:
        return self.reading is not None and self.trial is not None and self._seen_s >= LOOK_S

    @property
    def finished(self) -> bool:
        return self.reading is not None and self.answered == self.reading.total

    @property
    def can_go_back(self) -> bool:
        return self.trial.number > 1 if self.trial else self.answered > 0

    @property
    def can_go_on(self) -> bool:
        """Without answering: from a trial that has its answer, or to try again one that did not load."""
        if self.preview:
            return self.trial is not None and self.trial.number < self.preview.total
        if self.guessing:
            return False
        return self.given is not None or (self.reading is not None and self.trial is None and self.failed)

    @property
    def question(self) -> str:
        if self.trials is None or not self.choices:
            return ""
        if not self.guessing:
            return self.trials.task.instructions
        pairwise = self.trials.task.design == "pairwise"
        guess = "which of these two did a computer draw?" if pairwise else "who drew this contour?"
        return f"Your answer is saved. Now a guess: {guess}"

    @property
    def choices(self) -> list[AnswerButton]:
        if self.trials is None or (self.preview and self.preview.captions):
            return []
        task = self.trials.task
        if self.guessing:
            return [
                AnswerButton(value, _GUESS_LABELS[value], "", key)
                for value, key in zip(task.guesses, _DIGITS, strict=False)
            ]
        definitions = {category.name: category.definition for category in task.categories}
        # On a scale from 0 to 4, or from 5 down to 1, the key 4 must mean 4.
        numbers = "".join(map(str, scale_numbers(task.categories)))
        keys = numbers if len(numbers) == len(task.choices) else _DIGITS
        return [
            AnswerButton(
                value,
                value[:1].upper() + value[1:] if definitions else _PAIRWISE_LABELS[value],
                definitions.get(value, ""),
                keys[place : place + 1],
            )
            for place, value in enumerate(task.choices)
        ]

    @property
    def position(self) -> str:
        if self.preview and self.trial:
            what = "Example" if self.preview.captions else "Preview of trial"
            return f"{what} {self.trial.number} of {self.preview.total}"
        if self.reading is None or self.trial is None:
            return "All trials are answered" if self.finished else ""
        return f"Trial {self.trial.number} of {self.reading.total}"

    @property
    def time_left(self) -> str:
        if self.seconds_left is None or self.finished:
            return ""
        hours, minutes = divmod(round(self.seconds_left / 60), 60)
        if hours:
            return f"about {hours} h {minutes} min left"
        return f"about {minutes} min left" if minutes else "less than a minute left"

    def open(self, folder: str) -> None:
        """Start, or resume at the first trial without an answer."""
        self.pause()
        try:
            self.reading = open_reading(path_in(folder, "the folder that the coordinator gave you"))
        except (TumSamError, OSError) as error:
            self._say(str(error), failed=True)
            return
        self.go_on()

    def open_preview(self, preview: Preview) -> None:
        """Show a reader's trials as they will see them, or examples. Nothing can be answered."""
        self.pause()
        self.preview, self.answered, self.seconds_left = preview, 0, None
        self._show_preview(preview, 1)

    def pause(self) -> None:
        if self.reading and self.save_comment():
            self._say(f"{self.answered} of {self.reading.total} answers are saved.")
        elif self.preview:
            self._say("")
        self.reading = self.preview = self.trial = self.given = None
        self.guessing = False
        self._seen.clear()
        self.logic.close()

    def answer(self, value: str) -> None:
        if self.reading is None or self.trial is None:
            return
        if not self.can_answer:
            self._seen_s = 0.0  # so that a key which keeps repeating never gets through
            return
        if self.guessing:
            self._guess(self.reading, self.trial, value)
        elif self._record(value, self.trial.viewing(self.logic.seen.modes, self.logic.seen.slices), "answer"):
            if self.guessing:
                self._seen_s, self.answered = 0.0, self.reading.answered  # a doubled key must not guess
            else:
                self._show(None)

    def save_comment(self) -> bool:
        """An edited comment goes with the answer that its trial has. Without one, it waits. False if saving failed."""
        if self.given is None or self.comment.strip() == self.given.comment.strip():
            return True
        return self._record(self.given.choice, self.given.viewing, "comment")

    def go_on(self) -> None:
        """To the first trial without an answer or, in a preview, to the next."""
        if self.preview and self.trial:
            self._show_preview(self.preview, self.trial.number + 1)
        elif self.save_comment():
            self._show(None)

    def go_back(self) -> None:
        if self.can_go_back and self.save_comment():
            number = self.trial.number - 1 if self.trial else self.answered
            if self.preview:
                self._show_preview(self.preview, number)
            else:
                self._show(number)

    def toggle_contours(self) -> None:
        if self.trial:
            self.contours_hidden = not self.contours_hidden
            self.logic.show_contours(not self.contours_hidden)

    def toggle_planes(self) -> None:
        if (layout := self.logic.layout) and not layout.flat:
            self.logic.arrange(three_planes=layout.all_slices or not layout.three_planes, all_slices=False)

    def toggle_solid_main(self) -> None:
        if (layout := self.logic.layout) and not layout.flat:
            self.logic.arrange(solid_main=layout.all_slices or not layout.solid_main, all_slices=False)

    def toggle_all_slices(self) -> None:
        if (layout := self.logic.layout) and not layout.flat:
            self.logic.arrange(all_slices=not layout.all_slices)

    def go_to_disagreement(self) -> None:
        if self.trial and len(self.trial.masks) == 2 and not self.logic.go_to_disagreement():
            self._say("These two contours are the same.")

    def toggle_overlay(self) -> None:
        if (layout := self.logic.layout) and layout.pair:
            self.logic.arrange(overlay=not layout.overlay)

    def tick(self) -> None:
        if self.reading is None or self.trial is None:
            return
        if self.can_answer and not self._preloaded:
            self._preload(self.reading, self.trial)
        now = self._clock()
        if self._ticked_at is None:
            self.reading.mark_shown(self.trial)
        elif not self.contours_hidden:
            self._seen_s += min(now - self._ticked_at, _LONGEST_TICK_S)
        self._ticked_at = now

    def _record(self, choice: str, viewing: Viewing | None, what: str) -> bool:
        assert self.reading
        assert self.trial
        try:
            self.reading.answer(self.trial, choice, self.comment.strip(), viewing)
            self.given = self.reading.answer_to(self.trial)
            self.guessing |= what == "answer" and self.reading.asks_guess(self.trial)
        except (TumSamError, OSError) as error:
            self._say(f"That {what} was not saved. {error}", failed=True)
            return False
        self._typed.pop((self.trial.bundle, self.trial.number), None)
        return True

    def _guess(self, reading: Reading, trial: Trial, guess: str) -> None:
        try:
            reading.guess(trial, guess)
        except (TumSamError, OSError) as error:
            self._say(f"That guess was not saved. {error}", failed=True)
            return
        self.go_on()

    def _preload(self, reading: Reading, trial: Trial) -> None:
        self._preloaded = True
        try:
            self.logic.preload(reading.trial_after(trial))
        except (TumSamError, OSError):
            self.logic.preload(None)  # the reader is told on getting there

    def _show(self, number: int | None) -> None:
        if self.reading is None:
            return
        self.trial = self.given = self._ticked_at = None
        self._seen_s, self._preloaded, self.contours_hidden = 0.0, False, False
        self.guessing = False
        self._say("")
        trial = None
        try:
            self.answered, self.seconds_left = self.reading.answered, self.reading.seconds_left
            trial = self.reading.next_trial() if number is None else self.reading.trial(number)
            self.given = self.reading.answer_to(trial) if trial else None
        except (TumSamError, OSError) as error:
            trial = None
            self._say(str(error), failed=True)
        earlier = Seen.of(self.given.viewing if self.given else None)
        self.logic.show(trial, self._seen.setdefault(trial.number, earlier) if trial else None)
        self.trial = trial
        if self.finished and not (trial or self.failed):
            self._say("Thank you. Your answers are saved in your folder: please return it to the coordinator.")

    def _show_preview(self, preview: Preview, number: int) -> None:
        try:
            trial = preview.trial(number)
        except (TumSamError, OSError) as error:
            self._say(str(error), failed=True)
            return
        self.logic.show(trial)
        self.logic.preload(None)
        self.trial, self.contours_hidden = trial, False
        about = preview.captions[number - 1] if preview.captions else "Nothing is recorded"
        self._say(f"{preview.item_name(number)}. {about}.")

    def _say(self, notice: str, failed: bool = False) -> None:
        self.notice, self.failed = notice, failed
