"""The panel: the patient and the scan, the tabs, and the notice. It decides nothing."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, Protocol, TypeVar

import qt
import slicer

from tumsam.panels.look import dress
from tumsam.panels.node_list import NodeList
from tumsam.panels.work_view import WorkView, ask, pick
from TumSamSlicerLib.followup.tab import FollowUpTab
from TumSamSlicerLib.logic import TumSamSlicerLogic
from TumSamSlicerLib.panel.review_tab import ReviewTab
from TumSamSlicerLib.scene.changes import SceneChanges
from TumSamSlicerLib.scene.scan_identity import title_of
from TumSamSlicerLib.setup.tab import AdvancedTab
from TumSamSlicerLib.targets.tab import TargetsTab
from TumSamSlicerLib.worklist.presenter import WorklistPresenter
from TumSamSlicerLib.worklist.tab import WorklistTab
from TumSamSlicerLib.workspace import Workspace

_SOON_MS = 15  # after a change, whose other events pass meanwhile, and while the answer to a click is awaited
_RUN_MS = 100  # between looks at a child process that does longer work
_BACKGROUND_MS = 1000  # between looks at what nobody waits for
_LOW_WINDOW_PX = 900
_REVIEWER = "TumSam/Reviewer"


class Tab(Protocol):
    """One page of the panel."""

    title: str
    widget: qt.QWidget

    def render(self) -> None:
        """Draw the present state. It is called after every change, while the tab is in view."""

    def leave(self) -> None:
        """The user has turned to another tab or module."""


SomeTab = TypeVar("SomeTab", bound=Tab)


class Panel:
    def __init__(self, ui_path: Callable[[str], str], logic: TumSamSlicerLogic) -> None:
        def load(name: str) -> tuple[qt.QWidget, Any]:
            widget = slicer.util.loadUI(ui_path(f"UI/TumSamSlicer{name}.ui"))
            return widget, slicer.util.childWidgetVariables(widget)

        self.widget, self.ui = load("")
        self.workspace = workspace = Workspace(logic, ask)
        workspace.pick, workspace.ask_name = self._pick, self._ask_name
        workspace.reviewer = slicer.app.userSettings().value(_REVIEWER) or ""
        self.worklist = WorklistPresenter(workspace)
        self.review_tab = ReviewTab(*load("Review"), workspace, self.worklist, self.do)
        self.advanced_tab = AdvancedTab(*load("Advanced"), workspace, self.do)
        self.targets_tab = TargetsTab(workspace, self.do)
        self.follow_up_tab = FollowUpTab(
            *load("FollowUp"), workspace, self.review_tab.prompts, self.do, self._turn_to_review
        )
        self.worklist_tab = WorklistTab(*load("Worklist"), self.worklist, self.do, self._turn_to_review)
        self.tabs: list[Tab] = [
            self.review_tab,
            self.targets_tab,
            self.follow_up_tab,
            self.worklist_tab,
            self.advanced_tab,
        ]
        self._current, self._entered, self._occupied = self.tabs[0], False, False
        ui = self.ui
        for tab in self.tabs:
            ui.tabs.addTab(_scrolling(tab.widget), tab.title)
        ui.tabs.connect("currentChanged(int)", partial(self.do, self._tab_changed))
        ui.tabs.connect("tabBarClicked(int)", lambda _: workspace.work.say(""))  # that was about the tab that is left
        self._work = WorkView(workspace.work, ui.progressRow, ui.stageLabel, ui.progressBar, ui.noticeLabel)
        self._scans = NodeList(ui.scanSelector, partial(self.do, workspace.choose_scan))
        dress(ui.reviewerButton, "person")
        ui.reviewerButton.connect("clicked()", partial(self.do, self._ask_name))
        ui.contourButton.connect("clicked()", partial(self.do, self._contour))
        ui.cancelButton.connect("clicked()", partial(self.do, workspace.work.cancel))
        self._timer = qt.QTimer(self.widget)
        self._timer.setSingleShot(True)
        self._timer.connect("timeout()", self.tick)
        self._poll_timer = qt.QTimer(self.widget)
        self._poll_timer.connect("timeout()", self._poll)
        self._folded_probe: qt.QWidget | None = None
        self._changes = SceneChanges(logic.scene, self._tick_soon)

    def enter(self) -> None:
        self._entered = True
        self.advanced_tab.reread_models()
        self.advanced_tab.setup.warm_up()
        window = slicer.util.mainWindow()
        probe = window and window.findChild(qt.QWidget, "DataProbeCollapsibleWidget")
        if probe and not probe.collapsed and window.height < _LOW_WINDOW_PX:
            self._folded_probe, probe.collapsed = probe, True  # it would take a quarter of the panel
        self.tick()

    def leave(self) -> None:
        """A run goes on while the user is in another module."""
        self._current.leave()
        self._entered = False
        if self._folded_probe:
            self._folded_probe.collapsed, self._folded_probe = False, None

    def close(self) -> None:
        self._changes.close()
        self._timer.stop()
        self._poll_timer.stop()
        self.advanced_tab.setup.background.cancel()
        self._current.leave()
        self.review_tab.prompts.brush.close()
        self.workspace.work.cancel()
        self.workspace.logic.stop()

    def tick(self) -> None:
        """Follow the scene and the child process, also in other modules, where scans are moved and contours edited."""
        workspace = self.workspace
        if self._is_occupied():
            return
        with self._undisturbed():
            if self._entered and self._current is self.review_tab:
                workspace.follow_views()
            for follow in (workspace.tick, self.follow_up_tab.presenter.tick):
                with workspace.work.reporting():
                    follow()
            self._show()

    def do(self, action: Callable[..., None], *arguments: object) -> None:
        """Call an action, show any refusal as the notice, and draw the panel."""
        with self._undisturbed(), self.workspace.work.reporting():
            action(*arguments)
        self._show()
        self._tick_soon()

    def turn_to(self, tab: SomeTab) -> SomeTab:
        self.ui.tabs.setCurrentIndex(self.tabs.index(tab))
        return tab

    @contextmanager
    def _undisturbed(self) -> Iterator[None]:
        """Timers fire while a dialog is open. A run that ends then must not change what the user is asked about."""
        before, self._occupied = self._occupied, True
        try:
            yield
        finally:
            self._occupied = before
            busy_ms = _SOON_MS if self.review_tab.prompts.running else _RUN_MS
            self._poll_timer.start(busy_ms if self.workspace.work.busy else _BACKGROUND_MS)

    def _is_occupied(self) -> bool:
        return self._occupied or self.workspace.logic.scene.IsBatchProcessing()

    def _tick_soon(self) -> None:
        if not self._timer.isActive():
            self._timer.start(_SOON_MS)

    def _poll(self) -> None:
        """Look at the other processes. The scene, which takes long to measure, is followed only if they have news."""
        work = self.workspace.work
        if self._is_occupied():
            return
        self.advanced_tab.setup.background.tick()
        if work.busy and not work.has_news():
            self._work.render()
        elif work.busy:
            self.tick()
            self._tick_soon()
        else:
            with work.reporting():
                if self.worklist.follow_sending():
                    self._tick_soon()

    def _show(self) -> None:
        self.review_tab.prompts.tick()
        self.worklist.tick()
        if self._entered and not self.workspace.logic.scene.IsBatchProcessing():
            self._render()

    def _pick(self, question: str, answers: Sequence[str]) -> int | None:
        if self._entered:
            self._render()  # so that the panel names the lesion that is asked about
        return pick(question, answers)

    def _ask_name(self) -> None:
        question = "Your name, which is recorded with each decision:"
        typed = qt.QInputDialog.getText(self.widget, "Reviewer", question, qt.QLineEdit.Normal, self.workspace.reviewer)
        if name := " ".join(typed.split()):
            self.workspace.reviewer = name
            slicer.app.userSettings().setValue(_REVIEWER, name)

    def _contour(self) -> None:
        self._turn_to_review()
        self.review_tab.presenter.contour()

    def _turn_to_review(self) -> None:
        self.turn_to(self.review_tab)

    def _tab_changed(self, index: int) -> None:
        self._current.leave()
        self._current = self.tabs[index]
        if self._current is self.worklist_tab:
            self.worklist.refresh()
        elif self._current is self.targets_tab:
            with slicer.util.WaitCursor():
                self.worklist.load_planning_cts()

    def _render(self) -> None:
        ui, scan, idle = self.ui, self.workspace.scan, not self.workspace.work.busy
        ui.patientLabel.text = self.workspace.caption
        ui.reviewerButton.text = self.workspace.reviewer.replace("&", "&&") or "Your name"
        self._scans.render({each: title_of(each) for each in self.workspace.logic.scans()}, scan)
        dress(ui.contourButton, "contour", strong=self.workspace.review is None)
        ui.scanSelector.enabled = idle
        ui.contourButton.enabled = idle and scan is not None
        self._current.render()
        self._work.render()


def _scrolling(widget: qt.QWidget) -> qt.QScrollArea:
    """A tab scrolls by itself, so that the patient and the notice stay in view."""
    area = qt.QScrollArea()
    area.widgetResizable, area.frameShape = True, qt.QFrame.NoFrame
    area.setSizePolicy(qt.QSizePolicy.Ignored, qt.QSizePolicy.Ignored)
    area.setWidget(widget)
    return area
