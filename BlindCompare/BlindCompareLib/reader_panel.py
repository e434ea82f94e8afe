"""The reader's tab."""

from collections.abc import Callable
from functools import partial
from typing import Any

import qt
import slicer

from BlindCompareLib.reader import ReaderPresenter
from BlindCompareLib.shortcuts import Shortcuts
from BlindCompareLib.view_panel import ViewPanel
from tumsam.panels.work_view import show_notice
from tumsam.study import Reading, Trial
from tumsam.study.coordinator.preview import Preview

_LAST_FOLDER = "BlindCompare/LastFolder"
# The views do not change, so the question itself must show that it is another one.
_GUESS_STYLE = "font-weight: bold; color: black; background: #ffd966; padding: 6px"
# They would push the answers off a small screen, and the Data Probe names whatever else is in the scene.
_HIDDEN_WHILE_READING = ("LogoLabel", "DataProbeCollapsibleWidget", "HelpCollapsibleButton")


class ReaderPanel:
    def __init__(self, ui: Any, presenter: ReaderPresenter) -> None:
        self._ui, self.presenter = ui, presenter
        self.choice_buttons: dict[str, qt.QPushButton] = {}
        self._shortcuts: Shortcuts | None = None
        self._trials: Reading | Preview | None = None
        self._trial: Trial | None = None
        self._guessing = False
        self._hidden: list[qt.QWidget] = []
        self._view = ViewPanel(ui, presenter)
        self._tools = {
            **self._view.tools,
            "Backspace": (ui.backButton, presenter.go_back),
            "N": (ui.onButton, self._go_on),
        }
        for button, action in [*self._tools.values(), (ui.startButton, self._start), (ui.pauseButton, presenter.pause)]:
            button.connect("clicked()", partial(self._do, action))
        ui.commentEdit.connect("returnPressed()", ui.commentEdit.clearFocus)
        ui.commentEdit.connect("textChanged(QString)", partial(setattr, presenter, "comment"))
        ui.commentEdit.connect("editingFinished()", presenter.save_comment)
        ui.bundleEdit.currentPath = slicer.app.userSettings().value(_LAST_FOLDER) or ""

    def tick(self) -> None:
        # A dialog covers the trial. If it is Save, the scene must first be the user's own again.
        self._do(self.presenter.pause if self._trials and slicer.app.activeModalWidget() else self.presenter.tick)

    def render(self) -> None:
        ui, presenter = self._ui, self.presenter
        trials, trial = presenter.trials, presenter.trial
        if trials is not self._trials or presenter.guessing != self._guessing:
            self._trials, self._guessing = trials, presenter.guessing
            self._rebuild()
        if trial is not self._trial:
            self._trial = trial
            ui.commentEdit.text = presenter.comment
            ui.commentEdit.clearFocus()
        self._view.render()
        ui.openContent.visible = trials is None
        ui.sittingContent.visible = trials is not None
        show_notice(ui.readerNotice, presenter.notice, presenter.failed)
        ui.positionLabel.text, ui.timeLabel.text = presenter.position, presenter.time_left
        ui.readingProgress.value = presenter.answered
        ui.trialContent.visible = trial is not None
        given = None if presenter.guessing else presenter.given
        for value, button in self.choice_buttons.items():
            button.enabled = presenter.can_answer
            button.checked = given is not None and given.choice == value
        ui.givenLabel.visible = given is not None
        ui.backButton.enabled = presenter.can_go_back
        ui.onButton.visible = presenter.can_go_on
        ui.onButton.text = "Continue  (N)" if trial else "Try again  (N)"

    def _do(self, action: Callable[..., None], *arguments: object) -> None:
        action(*arguments)
        self.render()

    def _start(self) -> None:
        with slicer.util.WaitCursor():
            self.presenter.open(self._ui.bundleEdit.currentPath)
        if self.presenter.reading:
            slicer.app.userSettings().setValue(_LAST_FOLDER, self._ui.bundleEdit.currentPath)

    def _go_on(self) -> None:
        if self.presenter.can_go_on:
            self.presenter.go_on()

    def _answer(self, value: str) -> None:
        self._do(self.presenter.answer, value)

    def _rebuild(self) -> None:
        """The buttons and keys of the question that is now asked, or none."""
        ui, reading = self._ui, self.presenter.trials
        if self._shortcuts:
            self._shortcuts.remove()
        self._shortcuts, self.choice_buttons = None, {}
        grid = ui.choicesContent.layout()
        for widget in ui.choicesContent.findChildren(qt.QWidget):
            widget.hide()
            widget.deleteLater()
        for widget in self._hidden:
            widget.show()
        self._hidden = []
        if reading is None:
            return
        pairwise = reading.task.design == "pairwise"
        ui.instructionsLabel.text = self.presenter.question
        ui.instructionsLabel.styleSheet = _GUESS_STYLE if self._guessing else ""
        ui.readingProgress.setRange(0, reading.total)
        ui.commentEdit.visible = ui.readingProgress.visible = self.presenter.preview is None
        keys = {key: partial(self._do, action) for key, (_, action) in self._tools.items()}
        keys["C"] = ui.commentEdit.setFocus
        for place, choice in enumerate(self.presenter.choices):
            button = qt.QPushButton(choice.label.replace("&", "&&") + (f"  ({choice.key})" if choice.key else ""))
            button.checkable, button.focusPolicy, button.minimumHeight = True, qt.Qt.NoFocus, 40 if pairwise else 28
            button.connect("clicked()", partial(self._answer, choice.value))
            self.choice_buttons[choice.value] = button
            if choice.key:
                keys[choice.key] = partial(self._answer, choice.value)
            if pairwise:
                grid.addWidget(button, place // 2, place % 2, 1, 2 if place == 2 else 1)
            else:
                definition = qt.QLabel(choice.definition)
                definition.textFormat, definition.wordWrap = qt.Qt.PlainText, True
                grid.addWidget(button, place, 0)
                grid.addWidget(definition, place, 1)
        grid.setColumnStretch(0, 1 if pairwise else 0)
        grid.setColumnStretch(1, 1)
        if window := slicer.util.mainWindow():
            self._shortcuts = Shortcuts(window, keys)
            found = (widget for name in _HIDDEN_WHILE_READING for widget in window.findChildren(qt.QWidget, name))
            self._hidden = [widget for widget in found if widget.visible]
            for widget in self._hidden:
                widget.hide()
