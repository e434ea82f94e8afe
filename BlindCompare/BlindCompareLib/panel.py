"""The panel. It passes on what the user does and draws the presenters' state, and decides nothing."""

import qt
import slicer

from BlindCompareLib.coordinator import CoordinatorPresenter
from BlindCompareLib.coordinator_panel import CoordinatorPanel, open_in_browser
from BlindCompareLib.logic import BlindCompareLogic
from BlindCompareLib.reader import ReaderPresenter
from BlindCompareLib.reader_panel import ReaderPanel
from tumsam.panels.work_view import ask

_TICK_MS = 50


class Panel:
    def __init__(self, ui_file: str, logic: BlindCompareLogic) -> None:
        self.widget = slicer.util.loadUI(ui_file)
        self.ui = slicer.util.childWidgetVariables(self.widget)
        self.coordinator = CoordinatorPanel(self.ui, CoordinatorPresenter(logic, ask, open_in_browser))
        self.reader = ReaderPanel(self.ui, ReaderPresenter(logic))
        self._entered = self._reading = self._previewing = False
        self._timer = qt.QTimer(self.widget)
        self._timer.interval = _TICK_MS
        self._timer.connect("timeout()", self.tick)
        self.ui.startButton.connect("clicked()", self.tick)
        self.ui.handOverButton.connect("clicked()", self._hand_over)
        self.ui.previewButton.connect("clicked()", lambda: self._preview(examples=False))
        self.ui.examplesButton.connect("clicked()", lambda: self._preview(examples=True))
        self.ui.tabs.connect("currentChanged(int)", self._fit_to_tab)
        self._fit_to_tab(0)

    def enter(self) -> None:
        self._entered = True
        self._timer.start()
        self.tick()

    def leave(self) -> None:
        self._entered = False
        self.reader.presenter.pause()
        self.tick()

    def close(self) -> None:
        self.coordinator.presenter.work.cancel()
        self.leave()

    def tick(self) -> None:
        self.reader.tick()
        reader = self.reader.presenter
        if self._reading != (reading := reader.trials is not None):
            self._reading = reading
            self.ui.tabs.tabBar().visible = not reading
            if reader.reading:
                self.coordinator.forget()
            elif self._previewing:
                self.ui.tabs.setCurrentWidget(self.ui.followTab)
            self._previewing = reader.preview is not None
        if not reading:
            self.coordinator.tick()
        if not (self._entered or self.coordinator.presenter.work.busy):
            self._timer.stop()

    def _hand_over(self) -> None:
        """Without a file dialog, in which the reader would see the coordinator's folder."""
        self.ui.bundleEdit.currentPath = str(self.coordinator.chosen_bundle() or "")
        self.coordinator.forget()
        self.ui.tabs.setCurrentWidget(self.ui.readTab)

    def _preview(self, examples: bool) -> None:
        presenter = self.coordinator.presenter
        with slicer.util.WaitCursor():
            if preview := presenter.examples() if examples else presenter.preview(self.coordinator.chosen_row() or 0):
                self.ui.tabs.setCurrentWidget(self.ui.readTab)
                self.coordinator.render()
                self.reader.presenter.open_preview(preview)
                self.tick()

    def _fit_to_tab(self, _index: int) -> None:
        """Otherwise the long form would set the height of every tab."""
        self.ui.createContent.visible = self.ui.tabs.currentWidget() == self.ui.createTab
