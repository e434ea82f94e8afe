"""Adding a lesion with the mouse, correcting any lesion, and undoing either or a decision. Plain Python."""

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from enum import Enum
from functools import partial
from typing import TypeAlias

from tumsam.errors import TumSamError
from tumsam.prompting.request import LesionPrompt
from tumsam.runtime.activity import Steps
from TumSamSlicerLib.drawing.brush import Brush
from TumSamSlicerLib.drawing.corrections import changed_near, prompt_round, with_click
from TumSamSlicerLib.drawing.lasso import Lasso, SliceView
from TumSamSlicerLib.review import added_lesions
from TumSamSlicerLib.review.added_lesions import Change, Decision, ModelContour, Snapshot
from TumSamSlicerLib.review.lesions import Key, Review
from TumSamSlicerLib.scene import ScanNode
from TumSamSlicerLib.scene.markups import Placement
from TumSamSlicerLib.scene.segments import Voxels
from TumSamSlicerLib.workspace import Workspace


class Tool(Enum):
    """The value is what the user is told to do."""

    CLICK = "Click inside the lesion."
    BOX = "Click two opposite corners round the lesion."
    LASSO = "Drag a loop round the lesion, where it is widest."
    BY_HAND = "Paint the new lesion on each slice. Esc finishes."
    INCLUDE = "Click what is missing. Esc finishes."
    EXCLUDE = "Click what is too much. Esc finishes."
    PAINT = "Paint. Shift and the wheel size the brush. Esc finishes."
    ERASE = "Erase. Shift and the wheel size the brush. Esc finishes."

    @property
    def corrects(self) -> bool:
        return self in (Tool.INCLUDE, Tool.EXCLUDE, Tool.PAINT, Tool.ERASE)

    @property
    def paints(self) -> bool:
        return self in (Tool.BY_HAND, Tool.PAINT, Tool.ERASE)


Mouse: TypeAlias = Placement | Lasso | Brush  # what it does in the slice views while a tool is in use
_YELLOW, _RED, _GREEN = (1.0, 0.85, 0.2), (1.0, 0.3, 0.3), (0.3, 1.0, 0.4)
_COLOURS = {Tool.BOX: _YELLOW, Tool.EXCLUDE: _RED}


@dataclass
class _Use:
    """One use of a tool. `key` is the lesion that it works on, and `left` is that lesion as the tool last left it."""

    tool: Tool
    scan: ScanNode
    mouse: Mouse
    key: Key | None
    left: Snapshot | None = None
    placed: bool = False


class PromptPresenter:
    """The panel calls `tick` after the workspace's. Clicks that come during a run wait for their turn."""

    def __init__(self, workspace: Workspace, slice_views: Callable[[], Iterable[SliceView]] = list) -> None:
        self._workspace, self._work, self._logic = workspace, workspace.work, workspace.logic
        self._slice_views, self.brush = slice_views, Brush(workspace.logic.scene)
        self._use: _Use | None = None
        self._waiting: deque[tuple[_Use, LesionPrompt]] = deque()
        self.running = self._succeeded = self._undone = False
        self._subject, self._decisions = self._current_subject(), workspace.decisions
        self._decisions_at_click = 0

    @property
    def tool(self) -> Tool | None:
        """What a click in a view would do."""
        return self._use.tool if self._use and self._use.mouse.placing else None

    @property
    def hint(self) -> str:
        if self._use and self._use.tool is Tool.BOX and self._use.placed:
            return "Check the box in all views; drag to adjust."
        return self.tool.value if self.tool else ""

    @property
    def can_undo(self) -> bool:
        return (self.running and not self._undone) or (bool(self._changes) and (self.running or not self._work.busy))

    @property
    def _changes(self) -> list[Change | Decision]:
        return self._workspace.history

    def can_use(self, tool: Tool) -> bool:
        if self._workspace.scan is None or (self._work.busy and (tool.paints or not self.running)):
            return False
        lesion = self._workspace.selected
        return not tool.corrects or (lesion is not None and not lesion.key.set_aside)

    def toggle(self, tool: Tool) -> None:
        self.tick()
        was_in_use = tool is self.tool
        self.put_down()
        if not was_in_use and self.can_use(tool):
            self._work.say("")
            with self._work.reporting():
                self._pick_up(tool)

    def put_down(self) -> None:
        use, self._use = self._use, None
        if use is None:
            return
        use.mouse.end()
        if use.tool is Tool.BY_HAND and use.key and use.left and not use.left.voxels.mask.size:
            node, segment_id = use.left.voxels.node, use.key.segment_id
            if node.GetSegmentation().GetSegment(segment_id) and not Voxels.of(node, segment_id).mask.size:
                node.RemoveSegment(segment_id)
                self._changes[:] = [each for each in self._changes if isinstance(each, Decision) or each.key != use.key]

    def undo(self) -> None:
        """Take back the latest decision, click, box or stroke."""
        self.tick()
        if not self.can_undo:
            return
        decided = bool(self._changes) and isinstance(self._changes[-1], Decision)
        if self._use and (decided or not (self._use.tool.corrects or self._use.tool.paints)):
            self.put_down()
        decided_since = decided and self._decisions != self._decisions_at_click
        if self.running and not (self._undone or decided_since):  # it is not cancelled, which would unload the models
            self._undone = True
            self._waiting.clear()
            if not self._succeeded:
                return
        with self._work.reporting():
            self._workspace.require_in_view()
            self._take_back(self._changes.pop())

    def tick(self) -> None:
        if self._logic.scene.IsBatchProcessing():
            return
        if self.running and not self._work.busy:
            self.running = False
            if not self._succeeded:
                self._waiting.clear()
        self._notice_other_work()
        if self._use:
            self._take_marks(self._use)
        if self._waiting and not self._work.busy:
            use, prompt = self._waiting.popleft()
            self.running, self._succeeded, self._undone = True, False, False
            self._decisions_at_click = self._decisions
            self._workspace.run_models(self._outlining(use, prompt), use.scan)
        if self._use and not self.running:
            if isinstance(self._use.mouse, Placement):
                self._use.mouse.hide_clicks()
            if not self._still_wanted(self._use):
                self.put_down()

    def _pick_up(self, tool: Tool) -> None:
        if (scan := self._workspace.scan_to_work_on()) is None or not self.can_use(tool):
            return
        if tool is Tool.BY_HAND:
            self._show(*self._logic.add_empty_lesion(scan, self._workspace.review))
        review, lesion, scene = self._workspace.review, self._workspace.selected, self._logic.scene
        key = lesion.key if lesion and (tool.corrects or tool.paints) else None
        left = Snapshot.of(review, key) if review and key else None
        self._logic.show(scan, review.node if review else None)  # a click means what the views show
        mouse: Mouse
        if review and key and tool.paints:
            self._logic.require_editable(review, scan)
            (mouse := self.brush).begin(review.node, key.segment_id, scan, tool is Tool.ERASE)
        elif tool is Tool.LASSO:
            mouse = Lasso(scene, self._slice_views(), _YELLOW)
        else:
            mouse = Placement(scene, tool is Tool.BOX, _COLOURS.get(tool, _GREEN), tool.corrects)
        self._use, self._subject = _Use(tool, scan, mouse, key, left), self._current_subject()

    def _take_back(self, change: Change | Decision) -> None:
        if isinstance(change, Decision):
            self._workspace.select(change.undo())
            self._work.say(f"The decision on {change.before.name} was taken back.")
            return
        change.undo()
        elsewhere = not self._workspace.selected or self._workspace.selected.key != change.key
        self._workspace.select(change.key if change.before else None, jump=elsewhere)
        if (use := self._use) and use.key == change.key and change.before:
            use.left = change.before
            if use.tool.paints:  # the segment is a new one to the brush
                self.brush.begin(change.review.node, use.key.segment_id, use.scan, use.tool is Tool.ERASE)
        self._work.say("Undone.")

    def _current_subject(self) -> tuple[object, ...]:
        # A scan that has just been loaded takes over the views.
        review = self._workspace.review
        return self._workspace.scan, self._logic.newest_scan(), review.node if review else None

    def _notice_other_work(self) -> None:
        subject, decisions = self._current_subject(), self._workspace.decisions
        if subject != self._subject:
            self._waiting.clear()
        if (subject, decisions) != (self._subject, self._decisions):
            self._subject, self._decisions = subject, decisions
            self.put_down()
        elif (self._work.busy and not self.running) or not self._workspace.is_in_view:
            self.put_down()

    def _still_wanted(self, use: _Use) -> bool:
        lesion = self._workspace.selected
        if use.key and use.key != (lesion.key if lesion else None):
            return False
        if use.placed and not use.tool.corrects:
            return use.tool is Tool.BOX
        return use.mouse.placing

    def _take_marks(self, use: _Use) -> None:
        review, lesion = self._workspace.review, self._workspace.selected
        if isinstance(use.mouse, Brush):
            if review and lesion and use.left and use.key == lesion.key and lesion.checksum != use.left.voxels.checksum:
                before, use.left = use.left, Snapshot.of(review, lesion.key)
                self._changes.append(Change(review, lesion.key, before, use.left))
            return
        with self._work.reporting():
            for prompt in use.mouse.new_prompts(use.scan):
                use.placed = True
                self._waiting.append((use, prompt))

    def _outlining(self, use: _Use, marked: LesionPrompt) -> Steps[str]:
        """Show the model's quick answer as soon as it is there, and then put its full answer in that place."""
        review, key, decisions = self._workspace.review, use.key, self._workspace.decisions
        before, earlier = use.left, None
        if review:
            self._logic.require_editable(review, use.scan)
        if review and key and use.tool.corrects:
            before, earlier = Snapshot.of(review, key), added_lesions.stored_prompt(review, key, use.scan)
        quick: Change | None = None
        for first in (True, False):
            try:
                outline = yield from self._answering(use, marked, before, earlier, first)
            except TumSamError:
                if self._undone:
                    return "Undone."
                if first:
                    continue  # the full answer may find a lesion all the same, and otherwise says why
                if quick and self._is_as_shown(quick, decisions):
                    self._take_back(self._changes.pop())
                raise
            if self._undone:
                return "Undone."
            if quick and not self._is_as_shown(quick, decisions):
                break
            if review and key and before and not quick:
                before.require_unchanged(review, key)
            quick = self._put(use, review, outline, before, replaces=quick)
            review, decisions = quick.review, self._workspace.decisions
        if not quick or quick.review.segment(quick.key) is None:
            return ""
        outcome = f"{quick.after.segment.GetName()} was {'redrawn' if before else 'added'}."
        return "\n".join([outcome, *added_lesions.overlaps(quick.review, quick.key)])

    def _answering(
        self, use: _Use, marked: LesionPrompt, before: Snapshot | None, earlier: LesionPrompt | None, quick: bool
    ) -> Steps[ModelContour]:
        """A lesion that clicks made is outlined again with one more. Any other changes only next to the click."""
        outlining = partial(self._logic.outlining, use.scan, quick=quick)
        if not (before and use.tool.corrects):
            return (yield from outlining(marked))
        click, include = marked.inside[0], use.tool is Tool.INCLUDE
        if earlier:
            return (yield from outlining(with_click(earlier, click, include)))
        answer = yield from outlining(prompt_round(before.voxels, use.scan, click, include))
        return replace(answer, voxels=changed_near(before.voxels, answer.voxels, click, include), prompt=None)

    def _put(
        self, use: _Use, review: Review | None, outline: ModelContour, before: Snapshot | None, replaces: Change | None
    ) -> Change:
        review = self._logic.review_for(use.scan, review, outline.run)
        change = replace(added_lesions.apply(review, outline, use.key), before=before)
        self._notice_other_work()
        if not replaces:  # or else the user may have turned to another lesion
            self._show(change.review, change.key)
        self._changes[:] = [*(each for each in self._changes if each is not replaces), change]
        use.key, use.left, self._succeeded = change.key, change.after, True
        self._workspace.shown_at = None  # a key that is pressed just now was meant for what was shown before
        return change

    def _is_as_shown(self, quick: Change, decisions: int) -> bool:
        """Whether the user has left a quick answer alone. What they have decided on or edited is not replaced."""
        if decisions != self._workspace.decisions or not (self._changes and self._changes[-1] is quick):
            return False
        lesions = quick.review.lesions()
        return any((each.key, each.checksum) == (quick.key, quick.after.voxels.checksum) for each in lesions)

    def _show(self, review: Review, key: Key) -> None:
        self._workspace.choose_lesions(review.node)
        self._workspace.select(key, jump=False)
        self._subject = self._current_subject()
