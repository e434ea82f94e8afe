"""What the panel's tabs share, in plain Python."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from tumsam.engine import EngineJob
from tumsam.errors import TumSamError
from tumsam.imaging.selection import Selection, Want
from tumsam.imaging.structure_types import ACCEPTED, DRAFT, TYPES, RoiType
from tumsam.imaging.unclear import Description, describe
from tumsam.notes import Note
from tumsam.panels.packages import Packages
from tumsam.panels.work import Work
from tumsam.runtime.activity import Steps
from tumsam.runtime.jobs import Job
from tumsam.runtime.requirements import Purpose
from tumsam.wording import counted, millilitres
from TumSamSlicerLib.logic import TumSamSlicerLogic
from TumSamSlicerLib.parameters import Options
from TumSamSlicerLib.review import three_d
from TumSamSlicerLib.review.added_lesions import Change, Decision, redraw
from TumSamSlicerLib.review.lesions import Key, Lesion, Review
from TumSamSlicerLib.review.locations import Locator
from TumSamSlicerLib.review.parts import parts_of
from TumSamSlicerLib.review.sending import Sending
from TumSamSlicerLib.scene import ScanNode, SegmentationNode
from TumSamSlicerLib.scene.irregular_series import corrected
from TumSamSlicerLib.scene.own_scan import require_own_scan
from TumSamSlicerLib.scene.results import reviewed_node
from TumSamSlicerLib.scene.scan_identity import caption_of, identity_in
from TumSamSlicerLib.scene.views import aim_cameras, is_in_view, look_at, scans_on_screen
from TumSamSlicerLib.wording import CONTROLS, NOT_INSTALLED, REMEDIES

_SCAN, _LESIONS = "Scan", "Lesions"


class Workspace:
    """The chosen scan, its review and the work in progress. `ask` puts a question to the user.

    The panel calls `tick` whenever the scene has changed, or a child process has finished.
    """

    def __init__(self, logic: TumSamSlicerLogic, ask: Callable[[str], bool]) -> None:
        self.logic, self.ask = logic, ask
        self.work, self.packages = Work(CONTROLS, REMEDIES), Packages(ask)
        self.show_terms: Callable[[Options], None] = lambda _: None  # of the models that are about to be used
        self.pick: Callable[[str, Sequence[str]], int | None] = lambda *_: None  # asks for one of several answers
        self.torch_build: str | None = None
        self.reviewer = ""
        self.ask_name: Callable[[], None] = lambda: None  # lets the user set `reviewer`
        self.history: list[Change | Decision] = []  # what Undo can take back in this review, the latest last
        self.lesions: list[Lesion] = []
        self.notes: tuple[Note, ...] = ()  # on the scan of the review
        self.caution = ""  # what the open follow-up has to say before targets are made
        self.sending: Sending | None = None  # while the review is of a node's case
        self.decisions = 0  # how often the user has pressed Accept, Reject or Edit
        self.shown_at: float | None = -math.inf  # when the views turned to a lesion by themselves; None until drawn
        self._review: Review | None = None
        self._meant_in_parts: set[str] = set()  # the checksums of such lesions
        self._surfaces, self._locator = three_d.Surfaces(), Locator()
        self._selected: Key | None = None
        self._needed: ScanNode | None = None
        self._last_scan: ScanNode | None = None
        self._on_screen: list[ScanNode] = []
        self._caption: tuple[object, str] = (None, "")

    @property
    def scan(self) -> ScanNode | None:
        """The scan of the review or, if that names none, the one that was chosen or else loaded last."""
        return (self.review and self.review.scan) or self.logic.parameters.node(_SCAN) or self.logic.newest_scan()

    @property
    def review(self) -> Review | None:
        node = self.logic.parameters.node(_LESIONS)
        if node is not (self._review.node if self._review else None):
            self._review, self._selected, self.history = Review(node) if node else None, None, []
        if self._review:
            self._review.reviewer = self.reviewer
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
    def is_in_view(self) -> bool:
        """Whether the views show the scan that the contours lie on."""
        return self.scan is None or is_in_view(self.logic.scene, self.scan)

    def require_in_view(self) -> None:
        """Refuse a decision or an edit over another image, and bring the contours' own scan back."""
        if (review := self.review) is None or (scan := self.scan) is None:
            raise TumSamError("Nothing was changed. Load the scan that the contours were drawn on.")
        require_own_scan(review.node, scan)
        if not self.is_in_view:
            self.logic.show(scan, review.node)
            self.select(self._selected)
            self.shown_at = None
            raise TumSamError("The views showed another scan, so nothing was changed. They now show this one again.")

    def signer(self) -> str:
        """The name under which a decision is recorded. The user is asked if there is none."""
        if not self.reviewer:
            self.ask_name()
        if not self.reviewer:
            raise TumSamError("Nothing was recorded, because a decision needs your name.")
        if self._review:
            self._review.reviewer = self.reviewer
        return self.reviewer

    def tick(self) -> None:
        if self.logic.scene.IsBatchProcessing():
            return
        if self.shown_at is None:
            self.shown_at = time.monotonic()
        self.logic.follow_scans()
        if self._last_scan not in (None, self.scan) and not self.work.busy:
            self.work.say("")  # that was about another patient
        self._last_scan = self.scan
        if self.work.busy and self._needed and not self.logic.scene.IsNodePresent(self._needed):
            self.work.cancel("The scan was closed, so the run was stopped.")
        self.work.tick()
        if not self.work.busy:
            self._needed = None
        self.measure()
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

    def scan_to_work_on(self) -> ScanNode | None:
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

    def choose_scan(self, scan: ScanNode | None) -> None:
        if scan is not self._last_scan and not self.work.busy:
            self.work.say("")
        self.logic.parameters.set_node(_SCAN, scan)
        self._last_scan = scan
        if scan:
            self._choose(scan, next(reversed(self.logic.results_of(scan)), None))

    def choose_lesions(self, node: SegmentationNode | None) -> None:
        node = reviewed_node(node) if node else None
        self._choose((node and Review(node).scan) or self.scan, node)

    def begin_review(self, node: SegmentationNode) -> None:
        """Show a new result, and turn to its first draft."""
        self.choose_lesions(node)
        self._last_scan = self.scan
        if self.scan:
            self.logic.show(self.scan, node, align=True)
        self._frame_brain(node)
        if self.lesions:
            self.select(next((each for each in self.lesions if each.status == DRAFT), self.lesions[0]).key)
            self.shown_at = None

    def choose(self, **options: Any) -> None:
        """Set fields of `Options`."""
        self.logic.parameters.options = replace(self.logic.parameters.options, **options)

    def begin(self, steps: Steps[str], purpose: Purpose, models: Options | None = None) -> None:
        """Run steps once the packages for their purpose are there, and the terms of their `models` have been shown."""
        self.work.begin(self._prepared(steps, purpose, models))

    def run_models(self, steps: Steps[str], scan: ScanNode) -> None:
        """Run steps that use the chosen models on a scan. They are stopped if the scan is closed."""
        if not self.work.busy:
            self._needed = scan
            self.begin(steps, "contouring", self.logic.parameters.options)

    def run_ahead(self, job: EngineJob) -> Job | None:
        """Start a job that nobody waits for, if the packages are known to be there and the worker is free."""
        if self.work.busy or not self.packages.has(python := self.logic.python(), "contouring"):
            return None
        return self.logic.worker.submit(python, job)

    def select(self, key: Key | None, jump: bool = True) -> None:
        if review := self.review:
            self._selected = key
            self.measure()
            if self.selected and jump:
                self.logic.jump_to(review, self.selected.key)
            else:
                review.reveal(key if self.selected else None)

    def settle_types(self, review: Review, scan: ScanNode | None, among: Sequence[Lesion] | None = None) -> None:
        """Ask what each structure is whose type nothing tells. The answer is stored with it."""
        for lesion in (each for each in among or review.lesions() if each.is_present and not each.type):
            described = Description(lesion, lesion.shape.volume_ml if lesion.shape else None)
            if scan:
                require_own_scan(review.node, scan)
                (described,) = describe(review.choose(Selection(want=Want.AS_STORED), scan, [lesion]).file, [0], None)
            if review is self.review:
                self.select(lesion.key)
            review.set_type(lesion.key, self.ask_type(described))
            self.measure()

    def settle_parts(self, review: Review, among: Sequence[Lesion]) -> bool:
        """Show and ask about each lesion in separate parts that nobody has accepted. True if all stay as they were."""
        unchanged = True
        for lesion in (each for each in among if each.status != ACCEPTED):
            if lesion.checksum in self._meant_in_parts or not (parts := parts_of(review.voxels(lesion.key))):
                continue
            self.logic.jump_to(review, lesion.key)
            look_at(self.logic.scene, parts.farthest_world)
            question = (
                f'"{lesion.name}" has {counted(parts.others, "separate part")} of {millilitres(parts.others_ml)}, '
                f"up to {parts.apart_mm:.0f} mm from the rest, as the views now show.\n\nIs that part of the lesion?"
            )
            if (answer := self.pick(question, ["No, &remove it", "Yes, &keep it"])) is None:
                raise TumSamError(f'Nothing was done, because "{lesion.name}" has separate parts.')
            if answer:
                self._meant_in_parts.add(lesion.checksum)
                continue
            change, unchanged = redraw(review, review.set_status(lesion.key, DRAFT), parts.largest), False
            if review is self.review:
                self.history.append(change)
                self.select(change.key)
                self.work.say(f"Only the largest part of {lesion.name} is left. It is still a draft.")
        return unchanged

    def ask_type(self, structure: Description) -> RoiType:
        if (place := self.pick(f"What is this structure?\n\n{structure}", list(TYPES.values()))) is None:
            raise TumSamError(f'Nothing was done, because "{structure.segment.name}" has no type yet.')
        return list(TYPES)[place]

    def measure(self) -> None:
        """Bring `lesions` and `notes` up to date."""
        try:
            self.lesions = review.lesions() if (review := self.review) else []
            self.notes = review.notes(self.lesions) if review else ()
            if review:
                self._surfaces.update(review, self.lesions)
        except TumSamError as error:
            self.logic.parameters.set_node(_LESIONS, None)
            self.lesions, self.notes = [], ()
            self.work.fail(error)

    def _choose(self, scan: ScanNode | None, node: SegmentationNode | None) -> None:
        if (earlier := self.review) and earlier.node is not node and earlier.node.GetDisplayNode():
            earlier.node.GetDisplayNode().SetVisibility(False)
            earlier.reveal(None)
        self.logic.parameters.set_node(_LESIONS, node)
        if scan:
            self.logic.parameters.set_node(_SCAN, scan)
            self.logic.show(scan, node)
        self.measure()

    def _frame_brain(self, node: SegmentationNode) -> None:
        if sphere := three_d.brain_sphere(node):
            aim_cameras(self.logic.scene, *sphere)

    def _prepared(self, steps: Steps[str], purpose: Purpose, models: Options | None) -> Steps[str]:
        if not (yield from self.packages.ensuring(self.logic.python(), purpose, self.torch_build)):
            return NOT_INSTALLED
        if models:
            self.show_terms(models)
        return (yield from steps)
