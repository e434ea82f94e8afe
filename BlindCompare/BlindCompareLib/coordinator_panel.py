"""The coordinator's two tabs."""

import time
from pathlib import Path
from typing import Any

import qt

from BlindCompareLib.coordinator import CoordinatorPresenter
from BlindCompareLib.form_panel import FormPanel
from tumsam.panels.work_view import WorkView

_REFRESH_S = 5
_LAYING_OUT_MS = 100


def open_in_browser(report: Path) -> None:
    qt.QDesktopServices.openUrl(qt.QUrl.fromLocalFile(str(report)))


class CoordinatorPanel:
    def __init__(self, ui: Any, presenter: CoordinatorPresenter) -> None:
        self._ui, self.presenter = ui, presenter
        self.form = FormPanel(ui)
        self._work = WorkView(presenter.work, ui.progressRow, ui.stageLabel, ui.progressBar, ui.noticeLabel)
        self._rows: list[list[str]] = []
        self._study: Path | None = None
        self._refreshed_at = 0.0
        self._said = (False, "")
        ui.statusTable.setColumnCount(4)
        ui.statusTable.setHorizontalHeaderLabels(["Reader", "Answered", "Time left", "Last answer"])
        for header in (ui.statusTable.horizontalHeader(), ui.statusTable.verticalHeader()):
            header.setSectionResizeMode(qt.QHeaderView.ResizeToContents)
        ui.statusTable.horizontalHeader().setSectionResizeMode(0, qt.QHeaderView.Stretch)  # a long name wraps
        ui.statusTable.verticalHeader().hide()
        ui.studyEdit.connect("currentPathChanged(QString)", self._study_typed)
        ui.createButton.connect("clicked()", lambda: presenter.create(self.form.form(), ui.outputEdit.currentPath))
        ui.findCasesButton.connect("clicked()", lambda: self.form.show_cases(presenter.find_cases(self.form.form())))
        ui.decideButton.connect("clicked()", presenter.decide)
        ui.cancelButton.connect("clicked()", presenter.work.cancel)
        ui.collectButton.connect("clicked()", self._collect)
        ui.analyseButton.connect("clicked()", presenter.analyse)
        ui.reportButton.connect("clicked()", presenter.open_report)

    def tick(self) -> None:
        self.presenter.work.tick()
        if self._ui.statusTable.visible and time.monotonic() - self._refreshed_at > _REFRESH_S:
            self._refreshed_at = time.monotonic()
            self.presenter.refresh()
        self.render()

    def chosen_row(self) -> int | None:
        cells = self._ui.statusTable.selectedItems()
        return cells[0].row() if cells else None

    def chosen_bundle(self) -> Path | None:
        row = self.chosen_row()
        return None if row is None else self.presenter.bundle_of(row)

    def forget(self) -> None:
        self.presenter.forget()
        self.form.clear()
        self._ui.studyEdit.currentPath = ""
        self.render()

    def render(self) -> None:
        ui, presenter = self._ui, self.presenter
        if presenter.study != self._study:  # it has just been created
            self._study = presenter.study
            ui.studyEdit.blockSignals(True)
            ui.studyEdit.currentPath = str(presenter.study or "")
            ui.studyEdit.blockSignals(False)
            if presenter.study:
                ui.tabs.setCurrentWidget(ui.followTab)
        idle = not presenter.work.busy
        ui.createTab.enabled = ui.followTab.enabled = ui.startButton.enabled = idle
        ui.collectButton.enabled = ui.previewButton.enabled = ui.examplesButton.enabled = bool(presenter.readers)
        ui.decideButton.visible = presenter.may_stop_early
        ui.handOverButton.enabled = self.chosen_bundle() is not None
        ui.analyseButton.enabled = any(reader.answered for reader in presenter.readers)
        ui.reportButton.enabled = presenter.report is not None
        if (rows := presenter.rows) != self._rows:
            self._rows = rows
            ui.statusTable.setRowCount(len(rows))
            for row, texts in enumerate(rows):
                for column, text in enumerate(texts):
                    ui.statusTable.setItem(row, column, qt.QTableWidgetItem(text))
        ui.workContent.visible = ui.tabs.currentWidget() != ui.readTab
        self._work.render()
        if (said := (presenter.work.busy, presenter.work.notice)) != self._said:
            self._said = said
            qt.QTimer.singleShot(_LAYING_OUT_MS, self._scroll_to_work)

    def _scroll_to_work(self) -> None:
        """On a laptop, progress and refusals lie below the edge of the panel, and a button would seem to do nothing."""
        area = work = self._ui.workContent
        while area and not area.inherits("QScrollArea"):
            area = area.parent()
        if area and work.visible and any(self._said):
            area.ensureWidgetVisible(work, 0, 0)

    def _study_typed(self, folder: str) -> None:
        self.presenter.watch(folder)
        self._study = self.presenter.study

    def _collect(self) -> None:
        self.presenter.collect(qt.QFileDialog.getExistingDirectory(self._ui.tabs, "Folder that a reader returned"))
