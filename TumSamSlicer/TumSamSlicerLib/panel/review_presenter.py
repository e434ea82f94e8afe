"""Contouring a scan and deciding on its lesions, in plain Python. The Review tab draws this."""

import time
from collections import Counter

from tumsam.errors import TumSamError
from tumsam.imaging.structure_types import ACCEPTED, CANDIDATE, DRAFT, GTV, REJECTED
from tumsam.imaging.tags import REASON_TAG
from tumsam.models.entry import UNKNOWN
from tumsam.notes import Answer, Note, distinct
from tumsam.runtime.activity import Steps
from tumsam.wording import counted, listed, millilitres
from TumSamSlicerLib.review.added_lesions import Decision
from TumSamSlicerLib.review.lesions import Key, Lesion, Review
from TumSamSlicerLib.scene import ScanNode, SegmentationNode
from TumSamSlicerLib.scene.results import contours_title, reviewed_node, run_of
from TumSamSlicerLib.scene.views import nodes_of
from TumSamSlicerLib.workspace import Workspace

_BEGIN = "Load a contrast-enhanced T1 scan, and press Contour metastases."
_ADD = "To add a lesion, press A and click inside it."
_ELSEWHERE = "The views show another scan. Click this lesion's row to go back to its own."


class ReviewPresenter:
    least_look_s = 0.6  # at a lesion that came up by itself, so that a double click or a held key decides only once

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self._unfolded: Review | None = None

    @property
    def candidates(self) -> list[Lesion]:
        return [each for each in self.workspace.lesions if each.is_candidate]

    @property
    def unfolded(self) -> bool:
        """Whether the candidates are listed. They are if the user asked for that, and while one is chosen."""
        return self._unfolded is self.workspace.review or self.workspace.selected in self.candidates

    @property
    def listed(self) -> list[Lesion]:
        unfolded = self.unfolded
        return [each for each in self.workspace.lesions if unfolded or not each.is_candidate]

    @property
    def segmentations(self) -> dict[SegmentationNode | None, str]:
        """What can be reviewed, with its title."""
        nodes = nodes_of(self.workspace.logic.scene, "vtkMRMLSegmentationNode")
        return {None: "No contours", **{node: contours_title(node) for node in nodes if reviewed_node(node) is node}}

    @property
    def card(self) -> tuple[str, str, str]:
        """The chosen lesion's name, its place and size, and what else to know before deciding on it."""
        workspace = self.workspace
        if (lesion := workspace.selected) is None:
            if workspace.review is None:
                return "No contours yet", "", _BEGIN
            return "No lesion is chosen" if workspace.lesions else "No lesions", "", _ADD
        size = lesion.shape and f"{lesion.shape.diameter_mm:.1f} mm · {millilitres(lesion.shape.volume_ml)}"
        score = "" if lesion.probability is None else f"score {lesion.probability:.2f}"
        facts = " · ".join(filter(None, (lesion.location.capitalize(), size or "empty", score)))
        details = _details_of(lesion) if lesion.status == CANDIDATE else f"{_details_of(lesion)}\n{self.state}"
        return lesion.name, facts, details if workspace.is_in_view else _ELSEWHERE

    @property
    def about_detector(self) -> str:
        """How far the detector that found these lesions can be trusted. It is said until the first decision."""
        if any(each.status in (ACCEPTED, REJECTED) for each in self.workspace.lesions):
            return ""
        detector = run_of(review.node).get("detector") if (review := self.workspace.review) else None
        return f"Detector: {detector.get('validated_on', UNKNOWN)} A score is not a probability." if detector else ""

    @property
    def is_finished(self) -> bool:
        drafts = (each for each in self.workspace.lesions if each.counts and each.status == DRAFT)
        return self.workspace.review is not None and not any(drafts)

    @property
    def summary(self) -> str:
        if self.workspace.review is None:
            return ""
        kept = [lesion.shape.volume_ml for lesion in self.workspace.lesions if lesion.shape and lesion.counts]
        counts = Counter(lesion.status for lesion in self.workspace.lesions if lesion.type == GTV and lesion.shape)
        parts = [f"{counted(len(kept), 'lesion')}, {sum(kept):.2f} mL" if kept else "No lesions"]
        parts += [f"{counts[DRAFT]} to review"] if counts[DRAFT] else []
        parts += [f"{counts[REJECTED]} rejected"] if counts[REJECTED] else []
        return " · ".join(parts)

    @property
    def state(self) -> str:
        """What is left to do, once there is no draft to decide on."""
        lesions = self.workspace.lesions
        if names := [f'"{lesion.name}"' for lesion in lesions if lesion.is_present and not lesion.type]:
            return f"Nothing tells the type of {listed(names)}."
        if not self.is_finished:
            return ""
        if not any(lesion.status in (ACCEPTED, REJECTED) for lesion in lesions):
            return "No lesion was found. That does not rule one out."
        if any(lesion.status == CANDIDATE for lesion in lesions):
            advice = "A candidate counts only if you promote it" if self.unfolded else "Press C to see the candidates"
            return f"No draft is left. {advice}."
        return "Every lesion has been reviewed."

    @property
    def notes(self) -> list[Note]:
        """Those on the scan, and the chosen lesion's own. The models are named under Advanced."""
        notes = distinct([*self.workspace.notes, *(self.workspace.selected.notes if self.workspace.selected else ())])
        return [note for note in notes if note.code != "models"]

    @property
    def contours_hidden(self) -> bool:
        display = self.workspace.review.node.GetDisplayNode() if self.workspace.review else None
        return bool(display and not display.GetVisibility())

    def contour(self) -> None:
        workspace = self.workspace
        with workspace.work.reporting():
            if not workspace.work.busy and (scan := workspace.scan_to_work_on()):
                workspace.run_models(self._reviewing(self._segmenting(scan)), scan)

    def refine(self) -> None:
        workspace, logic = self.workspace, self.workspace.logic
        if (scan := workspace.scan) and (review := workspace.review):
            workspace.settle_types(review, scan)
            workspace.run_models(self._reviewing(logic.refining(scan, review.node, logic.parameters.options)), scan)

    def next(self) -> None:
        """Go to the next row, without deciding."""
        if lesions := self.listed or self.candidates:
            place = lesions.index(self.workspace.selected) + 1 if self.workspace.selected else 0
            self.workspace.select(lesions[place % len(lesions)].key)

    def fold_or_unfold(self) -> None:
        """List the candidates and turn to the first, or put them away."""
        workspace, unfolding = self.workspace, not self.unfolded
        self._unfolded = workspace.review if unfolding else None
        if unfolding or workspace.selected in self.candidates:
            rows = [each for each in workspace.lesions if each.is_candidate == unfolding]
            workspace.select(next((each.key for each in rows if each.status in (DRAFT, CANDIDATE)), None))

    def hide_or_show(self) -> None:
        if (review := self.workspace.review) and (display := review.node.GetDisplayNode()):
            show = self.contours_hidden
            review.reveal(self.workspace.selected.key if show and self.workspace.selected else None)
            display.SetVisibility(show)

    def accept(self) -> None:
        """Accept the chosen lesion, and go to the next. A candidate or a rejected lesion can be accepted too."""
        self._decide(ACCEPTED)

    def reject(self) -> None:
        self._decide(REJECTED)

    def answer(self, query: str, answer: Answer) -> None:
        if review := self.workspace.review:
            self.workspace.require_in_view()
            self.workspace.signer()
            review.answer(query, answer)
            self.workspace.work.say("")  # which may have asked for this
        self.workspace.measure()

    def rename(self, key: Key, name: str) -> None:
        with self.workspace.work.reporting():
            if review := self.workspace.review:
                review.rename(key, name)
        self.workspace.measure()

    def set_type(self, type: str) -> None:
        with self.workspace.work.reporting():
            if (review := self.workspace.review) and (lesion := self.workspace.selected):
                review.set_type(lesion.key, type)
        self.workspace.measure()

    def prepare_edit(self) -> tuple[SegmentationNode, str, ScanNode | None] | None:
        """What to open in Segment Editor. The lesion is a draft again, since it is about to change."""
        self.workspace.measure()
        if (review := self.workspace.review) is None or (lesion := self.workspace.selected) is None:
            return None
        self.workspace.require_in_view()
        self.workspace.decisions += 1
        self.workspace.select(key := review.set_status(lesion.key, DRAFT))
        self.workspace.history.clear()  # Segment Editor has an Undo of its own
        return review.node, key.segment_id, self.workspace.scan

    def _segmenting(self, scan: ScanNode) -> Steps[SegmentationNode]:
        options = self.workspace.logic.parameters.options
        try:
            return (yield from self.workspace.logic.segmenting(scan, options))
        except TumSamError as error:
            question = f"{error.cause}\n\nContour it all the same? The contours may be wrong, and lesions missed."
            if error.code not in ("other_sequence", "missing_slices") or not self.workspace.ask(question):
                raise
        return (yield from self.workspace.logic.segmenting(scan, options, insist=True))

    def _reviewing(self, steps: Steps[SegmentationNode]) -> Steps[str]:
        node = yield from steps
        earlier = self.workspace.review
        self.workspace.begin_review(node)
        return f'Your earlier contours are hidden, in "{earlier.node.GetName()}".' if earlier and earlier.kept() else ""

    def _decide(self, status: str) -> None:
        looked_s = 0 if self.workspace.shown_at is None else time.monotonic() - self.workspace.shown_at
        if looked_s < self.least_look_s:
            self.workspace.shown_at = None
            return
        self.workspace.measure()
        with self.workspace.work.reporting():
            if (review := self.workspace.review) and (lesion := self._ready_for(review, status)):
                self._record(review, lesion, status)

    def _ready_for(self, review: Review, status: str) -> Lesion | None:
        """Ask all that a decision on the chosen lesion needs, and give that lesion if it can then be made."""
        workspace = self.workspace
        if (lesion := workspace.selected) is None:
            return None
        workspace.require_in_view()
        if status == ACCEPTED:
            workspace.settle_types(review, workspace.scan, [lesion])
            lesion = review.lesion(lesion.key)
            if not ((lesion.type == GTV or lesion.key.set_aside) and workspace.settle_parts(review, [lesion])):
                return None
        workspace.signer()
        return lesion

    def _record(self, review: Review, lesion: Lesion, status: str) -> None:
        workspace = self.workspace
        place = [each.key for each in workspace.lesions].index(lesion.key)
        onward = [each for each in (*workspace.lesions[place + 1 :], *workspace.lesions[:place]) if each.type == GTV]
        key = review.set_status(lesion.key, status)
        workspace.decisions += 1
        workspace.history.append(Decision(review, lesion, review.lesion(key)))
        if not workspace.work.busy:
            workspace.work.say("")
        # Only rejecting a candidate leads on to another, or one more press of the same key would promote it.
        open_statuses = (DRAFT, CANDIDATE) if (lesion.status, status) == (CANDIDATE, REJECTED) else (DRAFT,)
        waiting = next((one.key for wanted in open_statuses for one in onward if one.status == wanted), None)
        workspace.select(waiting or key, jump=waiting is not None)
        if waiting:
            workspace.shown_at = None


def _details_of(lesion: Lesion) -> str:
    if lesion.status in (ACCEPTED, REJECTED):
        return f"{lesion.review()[0].upper()}{lesion.review()[1:]}."
    if lesion.type != GTV:
        return f"{'Not a lesion. ' if lesion.type else ''}Right-click its row to choose its type."
    if lesion.status == CANDIDATE:
        return f"Set aside as {lesion.tags.get(REASON_TAG, 'a candidate')}."
    return "A draft. Scroll through its slices, then decide."
