"""Contouring and review: their state and decisions, in plain Python. The panel draws this."""

import getpass
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from tumsam.errors import TumSamError, setting
from tumsam.imaging.structure_types import ACCEPTED, CANDIDATE, DRAFT, GTV, REJECTED
from tumsam.panels.work import Work
from tumsam.runtime.activity import Steps
from tumsam.wording import counted
from TumSamSlicerLib.logic import Scan, Segmentation, TumSamSlicerLogic
from TumSamSlicerLib.review import three_d
from TumSamSlicerLib.review.lesions import Key, Lesion, Review
from TumSamSlicerLib.review.locations import Locator
from TumSamSlicerLib.scene.irregular_series import corrected
from TumSamSlicerLib.scene.results import notes_of, reviewed_node
from TumSamSlicerLib.scene.scan_identity import caption_of, identity_in
from TumSamSlicerLib.scene.views import aim_cameras, scans_on_screen
from TumSamSlicerLib.setup.presenter import SetupPresenter
from TumSamSlicerLib.wording import CONTROLS, REMEDIES

_SCAN, _LESIONS = "Scan", "Lesions"


class Presenter:
    """`ask` puts a question to the user. The panel calls `tick` several times a second."""

    least_look_s = 0.6  # at a lesion that came up by itself, so that a double click or a held key decides only once

    def __init__(self, logic: TumSamSlicerLogic, ask: Callable[[str], bool]) -> None:
        self.logic, self.ask = logic, ask
        self.work = Work(CONTROLS, REMEDIES)
        self.setup = SetupPresenter(logic, self.work, ask)
        self.reviewer = getpass.getuser()
        self.lesions: list[Lesion] = []
        self.caution = ""  # what the open follow-up has to say before targets are made
        self.decisions = 0  # how often the user has pressed Accept, Reject or Edit
        self._review: Review | None = None
        self._surfaces, self._locator = three_d.Surfaces(), Locator()
        self._selected: Key | None = None
        self._shown_at: float | None = -self.least_look_s  # None until the views have been drawn
        self._needed: Scan | None = None
        self._last_scan: Scan | None = None
        self._on_screen: list[Scan] = []
        self._caption: tuple[object, str] = (None, "")

    @property
    def scan(self) -> Scan | None:
        return self.logic.parameters.node(_SCAN) or self.logic.newest_scan()

    @property
    def review(self) -> Review | None:
        node = self.logic.parameters.node(_LESIONS)
        if node is not (self._review.node if self._review else None):
            self._review, self._selected = Review(node) if node else None, None
        if self._review:
            self._review.reviewer = self.reviewer.strip() or getpass.getuser()
        return self._review

    @property
    def selected(self) -> Lesion | None:
        return next((lesion for lesion in self.lesions if lesion.key == self._selected), None)

    @property
    def caption(self) -> str:
        """Whose scan is chosen, and of which date."""
        if (scan := self.scan) is None:
            return "Load a scan"
        if self._caption[0] != (state := (scan, scan.GetMTime())):
            self._caption = (state, f"{scan.GetName()} · its DICOM files cannot be read")
            with self.work.reporting():
                self._caption = (state, caption_of(scan))
        return self._caption[1]

    @property
    def summary(self) -> str:
        if self.review is None:
            return ""
        kept = [lesion.shape.volume_ml for lesion in self.lesions if lesion.shape and lesion.counts]
        counts = Counter(lesion.status for lesion in self.lesions if lesion.type == GTV and lesion.shape)
        parts = [f"{counted(len(kept), 'lesion')}, {sum(kept):.2f} mL" if kept else "No lesions"]
        parts += [f"{counts[DRAFT]} to review"] if counts[DRAFT] else []
        parts += [f"{counts[REJECTED]} rejected"] if counts[REJECTED] else []
        parts += [f"{counts[CANDIDATE]} set aside"] if counts[CANDIDATE] else []
        return " · ".join(parts)

    @property
    def outcome(self) -> str:
        """What to say of a review that has just been opened, with the notes of its run."""
        return "\n".join([self._state, *(notes_of(self.review.node) if self.review else ())])

    @property
    def _state(self) -> str:
        if any(lesion.counts and lesion.status == DRAFT for lesion in self.lesions):
            return "Drafts are ready for your review."
        if not any(lesion.reviewed_by for lesion in self.lesions):
            return "No lesion was found. That does not rule one out."
        if any(lesion.status == CANDIDATE for lesion in self.lesions):
            return "No draft is left. A candidate counts only if you promote it."
        return "Every lesion has been reviewed."

    @property
    def contours_hidden(self) -> bool:
        display = self.review.node.GetDisplayNode() if self.review else None
        return bool(display and not display.GetVisibility())

    def tick(self) -> None:
        if self.logic.scene.IsBatchProcessing():
            return
        if self._shown_at is None:
            self._shown_at = time.monotonic()
        self.logic.follow_scans()
        if self._last_scan not in (None, self.scan) and not self.work.busy:
            self.work.say("")  # that was about another patient
        self._last_scan = self.scan
        if self.work.busy and self._needed and not self.logic.scene.IsNodePresent(self._needed):
            self.work.cancel("The scan was closed, so the run was stopped.")
        self.work.tick()
        if not self.work.busy:
            self._needed = None
        self._measure()
        if not self.work.busy and (review := self.review) and self._locator.complete(review, self.lesions):
            self._frame_brain(review.node)

    def follow_views(self) -> None:
        """Turn to the scan that has taken over the views, unless it is known to be of the same patient."""
        if self.work.busy or self.logic.scene.IsBatchProcessing():
            return
        earlier, self._on_screen = self._on_screen, scans_on_screen(self.logic.scene)
        if earlier != self._on_screen and len(self._on_screen) == 1 and (scan := self.scan) not in self._on_screen:
            with self.work.reporting():
                patient = identity_in(scan).patient if scan and self.review else ""
                if not patient or patient != identity_in(self._on_screen[0]).patient:
                    self.choose_scan(self._on_screen[0])

    def scan_to_work_on(self) -> Scan | None:
        """The chosen scan. If the views show another, the user is asked; an irregular series is corrected first."""
        scan, shown = self.scan, scans_on_screen(self.logic.scene)
        if scan and shown and scan not in shown:
            question = f'The views show "{shown[0].GetName()}", but "{scan.GetName()}" is chosen in the panel.'
            if not self.ask(f'{question}\n\nWork on "{shown[0].GetName()}"?'):
                self.logic.show(scan, self.review.node if self.review else None)
                self.work.say(f'The views show "{scan.GetName()}" again. Nothing was started.')
                return None
            self.choose_scan(scan := shown[0])
        if scan and (regular := corrected(scan)) is not scan:
            self.choose_scan(scan := regular)
        return scan

    def choose_scan(self, scan: Scan | None) -> None:
        if scan is not self._last_scan and not self.work.busy:
            self.work.say("")
        self.logic.parameters.set_node(_SCAN, scan)
        self._last_scan = scan
        if scan:
            self._choose(scan, next(reversed(self.logic.results_of(scan)), None))

    def choose_lesions(self, node: Segmentation | None) -> None:
        node = reviewed_node(node) if node else None
        self._choose((node and Review(node).scan) or self.scan, node)

    def begin_review(self, node: Segmentation) -> None:
        """Show a new result, and turn to its first draft."""
        self.choose_lesions(node)
        self._last_scan = self.scan
        self._frame_brain(node)
        if self.lesions:
            self.select(next((each for each in self.lesions if each.status == DRAFT), self.lesions[0]).key)
            self._shown_at = None

    def choose(self, **options: Any) -> None:
        """Set fields of `Options`."""
        self.logic.parameters.options = replace(self.logic.parameters.options, **options)

    def contour(self) -> None:
        with self.work.reporting():
            if not self.work.busy and (scan := self.scan_to_work_on()):
                self.work_on(scan, self._reviewing(self._segmenting(scan)))

    def refine(self) -> None:
        if (scan := self.scan) and (review := self.review):
            self.work_on(scan, self._reviewing(self.logic.refining(scan, review.node, self.logic.parameters.options)))

    def work_on(self, scan: Scan, steps: Steps[str]) -> None:
        """Run steps that need the packages, and stop them if the scan goes."""
        if not self.work.busy:
            self._needed = scan
            self.work.begin(self.setup.with_packages(steps))

    def select(self, key: Key | None, jump: bool = True) -> None:
        if review := self.review:
            self._selected = key
            self._measure()
            if self.selected and jump:
                self.logic.jump_to(review, self.selected.key)
            else:
                review.reveal(key if self.selected else None)

    def next(self) -> None:
        """Go to the next row, without deciding."""
        if self.lesions:
            place = self.lesions.index(self.selected) + 1 if self.selected else 0
            self.select(self.lesions[place % len(self.lesions)].key)

    def hide_or_show(self) -> None:
        if (review := self.review) and (display := review.node.GetDisplayNode()):
            show = self.contours_hidden
            review.reveal(self.selected.key if show and self.selected else None)
            display.SetVisibility(show)

    def accept(self) -> None:
        """Accept the chosen lesion, and go to the next. A candidate or a rejected lesion can be accepted too."""
        self._decide(ACCEPTED)

    def reject(self) -> None:
        self._decide(REJECTED)

    def rename(self, key: Key, name: str) -> None:
        with self.work.reporting():
            if review := self.review:
                review.rename(key, name)
        self._measure()

    def set_type(self, type: str) -> None:
        with self.work.reporting():
            if (review := self.review) and (lesion := self.selected):
                review.set_type(lesion.key, type)
        self._measure()

    def prepare_edit(self) -> tuple[Segmentation, str, Scan | None] | None:
        """What to open in Segment Editor. The lesion is a draft again, since it is about to change."""
        self._measure()
        if (review := self.review) is None or (lesion := self.selected) is None:
            return None
        if (key := self._set_status(review, lesion, DRAFT)) is None:
            return None
        self.select(key)
        return review.node, key.segment_id, review.scan or self.scan

    def _choose(self, scan: Scan | None, node: Segmentation | None) -> None:
        if (earlier := self.review) and earlier.node is not node and earlier.node.GetDisplayNode():
            earlier.node.GetDisplayNode().SetVisibility(False)
        self.logic.parameters.set_node(_LESIONS, node)
        if scan:
            self.logic.parameters.set_node(_SCAN, scan)
            self.logic.show(scan, node)
        self._measure()

    def _frame_brain(self, node: Segmentation) -> None:
        if sphere := three_d.brain_sphere(node):
            aim_cameras(self.logic.scene, *sphere)

    def _segmenting(self, scan: Scan) -> Steps[Segmentation]:
        options = self.logic.parameters.options
        try:
            return (yield from self.logic.segmenting(scan, options))
        except TumSamError as error:
            if setting("insist") not in str(error):
                raise
            reason = self.work.worded(str(error))
            if not self.ask(f"{reason}\n\nContour it all the same? The contours may be wrong, and lesions missed."):
                raise TumSamError(reason) from error
        return (yield from self.logic.segmenting(scan, options, insist=True))

    def _reviewing(self, steps: Steps[Segmentation]) -> Steps[str]:
        node = yield from steps
        earlier = self.review.node.GetName() if self.review and self.review.kept() else None
        self.begin_review(node)
        return self.outcome if earlier is None else f'{self.outcome}\nYour earlier contours are hidden, in "{earlier}".'

    def _decide(self, status: str) -> None:
        looked_s = 0 if self._shown_at is None else time.monotonic() - self._shown_at
        if looked_s < self.least_look_s:
            self._shown_at = None
            return
        self._measure()
        if (review := self.review) is None or (lesion := self.selected) is None:
            return
        place = self.lesions.index(lesion)
        onward = [each for each in (*self.lesions[place + 1 :], *self.lesions[:place]) if each.type == GTV]
        if (key := self._set_status(review, lesion, status)) is None:
            return
        # Accepting never leads on to a candidate, where one more press of the same key would promote it.
        open_statuses = (DRAFT, CANDIDATE) if status == REJECTED else (DRAFT,)
        waiting = next((one.key for wanted in open_statuses for one in onward if one.status == wanted), None)
        self.select(waiting or key, jump=waiting is not None)
        if waiting:
            self._shown_at = None

    def _set_status(self, review: Review, lesion: Lesion, status: str) -> Key | None:
        self.decisions += 1
        with self.work.reporting():
            return review.set_status(lesion.key, status)
        return None

    def _measure(self) -> None:
        try:
            earlier_state = self._state
            self.lesions = review.lesions() if (review := self.review) else []
            if review:
                self.work.notice = self.work.notice.replace(earlier_state, self._state)
                self._surfaces.update(review, self.lesions)
        except TumSamError as error:
            self.logic.parameters.set_node(_LESIONS, None)
            self.lesions = []
            self.work.say(str(error), failed=True)
