"""The panel: the patient and the scan, the tabs, and the notice. It decides nothing."""

from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

import qt
import slicer

from tumsam.panels.work_view import WorkView, ask
from TumSamSlicerLib.followup.tab import FollowUpTab
from TumSamSlicerLib.logic import TumSamSlicerLogic
from TumSamSlicerLib.panel.review_tab import ReviewTab
from TumSamSlicerLib.presenter import Presenter
from TumSamSlicerLib.setup.tab import AdvancedTab
from TumSamSlicerLib.targets.tab import TargetsTab
from TumSamSlicerLib.worklist.presenter import WorklistPresenter
from TumSamSlicerLib.worklist.tab import WorklistTab

_TICK_MS, _QUICK_TICK_MS = 100, 15  # the second while a click or its answer is awaited


class Tab(Protocol):
    """One page of the panel."""

    title: str
    widget: qt.QWidget

    def render(self) -> None:
        """Draw the present state. It is called several times a second, while the tab is in view."""

    def leave(self) -> None:
        """The user has turned to another tab or module."""


class Panel:
    def __init__(self, ui_path: Callable[[str], str], logic: TumSamSlicerLogic) -> None:
        def load(name: str) -> tuple[qt.QWidget, Any]:
            widget = slicer.util.loadUI(ui_path(f"UI/TumSamSlicer{name}.ui"))
            return widget, slicer.util.childWidgetVariables(widget)

        self.widget, self.ui = load("")
        self.presenter = presenter = Presenter(logic, ask)
        self.worklist = WorklistPresenter(presenter)
        self.review_tab = ReviewTab(*load("Review"), presenter, self.worklist, self.do)
        self._advanced_tab = AdvancedTab(*load("Advanced"), presenter)
        self.tabs: list[Tab] = [
            self.review_tab,
            TargetsTab(presenter, self.do),
            FollowUpTab(*load("FollowUp"), presenter, self.do, self._turn_to_review),
            WorklistTab(*load("Worklist"), self.worklist, self.do, self._turn_to_review),
            self._advanced_tab,
        ]
        self._current, self._entered, self._ticking = self.tabs[0], False, False
        ui = self.ui
        for tab in self.tabs:
            ui.tabs.addTab(tab.widget if tab is self.review_tab else _scrolling(tab.widget), tab.title)
        ui.tabs.connect("currentChanged(int)", partial(self.do, self._turn_to))
        self._work = WorkView(presenter.work, ui.progressRow, ui.stageLabel, ui.progressBar, ui.noticeLabel)
        ui.scanSelector.setMRMLScene(logic.scene)
        # Unlike currentNodeChanged, this is only ever the user's doing.
        ui.scanSelector.connect("nodeActivated(vtkMRMLNode*)", partial(self.do, presenter.choose_scan))
        ui.contourButton.connect("clicked()", partial(self.do, self._contour))
        ui.cancelButton.connect("clicked()", partial(self.do, presenter.work.cancel))
        self._timer = qt.QTimer(self.widget)
        self._timer.connect("timeout()", self.tick)
        self._timer.start(_TICK_MS)

    def enter(self) -> None:
        self._entered = True
        self._advanced_tab.reread_models()
        self.tick()

    def leave(self) -> None:
        """A run goes on while the user is in another module."""
        self._current.leave()
        self._entered = False

    def close(self) -> None:
        self._timer.stop()
        self._current.leave()
        self.presenter.work.cancel()
        self.presenter.logic.stop()

    def tick(self) -> None:
        """This goes on in other modules too, where scans are transformed and contours edited."""
        if self._ticking:  # a question is open, and timers still fire
            return
        self._ticking = True
        try:
            if self._entered and self._current is self.review_tab:
                self.presenter.follow_views()
            self.do(self.presenter.tick)
        finally:
            self._ticking = False

    def do(self, action: Callable[..., None], *arguments: object) -> None:
        """Call an action, show any refusal as the notice, and draw the panel."""
        presenter, prompts = self.presenter, self.review_tab.prompts
        with presenter.work.reporting():
            action(*arguments)
        prompts.tick()
        self.worklist.tick()
        interval_ms = _QUICK_TICK_MS if prompts.awaited else _TICK_MS
        if self._timer.interval != interval_ms:
            self._timer.interval = interval_ms
        if self._entered and not presenter.logic.scene.IsBatchProcessing():
            self._render()

    def _contour(self) -> None:
        self._turn_to_review()
        self.presenter.contour()

    def _turn_to_review(self) -> None:
        self.ui.tabs.setCurrentIndex(0)

    def _turn_to(self, index: int) -> None:
        self._current.leave()
        self._current = self.tabs[index]

    def _render(self) -> None:
        ui, scan, idle = self.ui, self.presenter.scan, not self.presenter.work.busy
        ui.patientLabel.text = self.presenter.caption
        if ui.scanSelector.currentNode() is not scan:
            ui.scanSelector.setCurrentNode(scan)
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
