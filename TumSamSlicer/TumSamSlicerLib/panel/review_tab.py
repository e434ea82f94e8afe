"""The Review tab: the decisions, the tools for the mouse, the table and the exports."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import qt
import slicer

from tumsam.imaging.structure_types import ACCEPTED, CANDIDATE, GTV, REJECTED
from tumsam.panels.notes_view import NotesView
from TumSamSlicerLib.drawing.lasso import SliceView
from TumSamSlicerLib.drawing.presenter import PromptPresenter, Tool
from TumSamSlicerLib.panel.export_presenter import ExportPresenter
from TumSamSlicerLib.panel.lesion_table import LesionTable, details_of
from TumSamSlicerLib.panel.review_presenter import ReviewPresenter
from TumSamSlicerLib.scene.scan_identity import dicom_origin, identity_in
from TumSamSlicerLib.worklist.presenter import WorklistPresenter
from TumSamSlicerLib.workspace import Workspace

_EXPORTS = {
    "rtstruct": ("DICOM RTSTRUCT", "lesions-rtstruct.dcm"),
    "seg": ("DICOM SEG", "lesions-seg.dcm"),
    "csv": ("Table (CSV)", "lesions.csv"),
}
_TRAINING_FOLDER = "TumSam/TrainingFolder"


class ReviewTab:
    title = "Review"

    def __init__(
        self, widget: qt.QWidget, ui: Any, workspace: Workspace, worklist: WorklistPresenter, do: Callable[..., None]
    ) -> None:
        self.widget, self.ui, self._workspace, self._worklist = widget, ui, workspace, worklist
        self.presenter = presenter = ReviewPresenter(workspace)
        self.prompts, self.exports = PromptPresenter(workspace, _slice_views), ExportPresenter(workspace)
        self._table = LesionTable(ui.lesionTable, presenter, do)
        self._notes = NotesView(ui.notesFrame, partial(do, presenter.answer))
        # Two lines hold the longest reason, and a fixed height keeps the table's rows from moving under the pointer.
        ui.hintLabel.wordWrap = True
        ui.hintLabel.setFixedHeight(2 * ui.hintLabel.fontMetrics().lineSpacing() + 2)
        self._tools = {tool: getattr(ui, f"{tool.name.lower()}Button") for tool in Tool}
        for tool, button in self._tools.items():
            button.connect("clicked()", partial(do, self.prompts.toggle, tool))
        for button, action in (
            (ui.acceptButton, presenter.accept),
            (ui.rejectButton, presenter.reject),
            (ui.hideButton, presenter.hide_or_show),
            (ui.nextButton, presenter.next),
            (ui.undoButton, self.prompts.undo),
            (ui.editButton, self._edit),
            (ui.refineButton, presenter.refine),
            (ui.nextCaseButton, self._next_case),
        ):
            button.connect("clicked()", partial(do, action))
        # A button's own shortcut acts a tenth of a second late, when the next key may already have come.
        for button in widget.findChildren(qt.QPushButton):
            if not button.shortcut.isEmpty():
                key = qt.QShortcut(button.shortcut, button)
                key.autoRepeat, button.shortcut = False, qt.QKeySequence()
                key.connect("activated()", button.click)
        self._escape = qt.QShortcut(qt.QKeySequence("Esc"), widget)
        self._escape.connect("activated()", partial(do, self.prompts.put_down))
        ui.lesionsSelector.setMRMLScene(workspace.logic.scene)
        ui.lesionsSelector.connect("nodeActivated(vtkMRMLNode*)", partial(do, workspace.choose_lesions))
        ui.reviewerEdit.text = workspace.reviewer
        ui.reviewerEdit.connect("textEdited(QString)", partial(setattr, workspace, "reviewer"))
        ui.reviewerEdit.connect("returnPressed()", ui.reviewerEdit.clearFocus)  # or it would take the next keys
        menu = qt.QMenu(ui.exportButton)
        for format, (title, _) in _EXPORTS.items():
            menu.addAction(f"{title}…").connect("triggered()", partial(do, self._export, format))
        self._drafts = menu.addAction("Include drafts")
        self._drafts.checkable = True
        self._drafts.connect("triggered(bool)", partial(setattr, self.exports, "drafts"))
        menu.addSeparator()
        menu.addAction("Save for training…").connect("triggered()", partial(do, self._save_for_training))
        ui.exportButton.setMenu(menu)

    def leave(self) -> None:
        self.prompts.put_down()

    def render(self) -> None:
        ui, workspace, presenter, prompts = self.ui, self._workspace, self.presenter, self.prompts
        review, lesion, idle = workspace.review, workspace.selected, not workspace.work.busy
        if ui.lesionsSelector.currentNode() is not (node := review.node if review else None):
            ui.lesionsSelector.setCurrentNode(node)
        ui.acceptButton.text = "Promote" if lesion and lesion.status == CANDIDATE else "Accept"
        can_accept = (
            lesion is not None and lesion.status != ACCEPTED and (lesion.type in (GTV, "") or lesion.key.set_aside)
        )
        ui.acceptButton.enabled = can_accept
        ui.rejectButton.enabled = lesion is not None and lesion.status != REJECTED
        ui.hideButton.checked = presenter.contours_hidden
        ui.hideButton.enabled = ui.nextButton.enabled = bool(workspace.lesions)
        ui.editButton.enabled = lesion is not None
        ui.refineButton.enabled = idle and workspace.scan is not None and bool(workspace.lesions)
        ui.exportButton.enabled = review is not None
        ui.nextCaseButton.enabled = idle and bool(self._worklist.cases)
        ui.undoButton.enabled = prompts.can_undo
        for tool, button in self._tools.items():
            button.enabled, button.checked = prompts.can_use(tool), tool is prompts.tool
        self._escape.enabled, self._drafts.checked = bool(prompts.hint), self.exports.drafts
        ui.summaryLabel.text = presenter.summary
        ui.hintLabel.text = prompts.hint or (details_of(lesion) if lesion else "")
        self._notes.render(presenter.notes, presenter.state if review else "")
        self._table.render()

    def _edit(self) -> None:
        if target := self.presenter.prepare_edit():
            node, segment_id, scan = target
            slicer.util.selectModule("SegmentEditor")
            editor = slicer.util.getModuleWidget("SegmentEditor").editor
            editor.setSegmentationNode(node)
            editor.setSourceVolumeNode(scan)
            editor.setCurrentSegmentID(segment_id)

    def _next_case(self) -> None:
        self.prompts.put_down()
        with slicer.util.WaitCursor():
            self._worklist.next()

    def _export(self, format: str) -> None:
        folder = series = None
        if not self.exports.can_export(format):
            return
        if format != "csv":
            scan = self._workspace.scan
            if scan and (origin := dicom_origin(scan)):
                folder, series = origin
            elif chosen := qt.QFileDialog.getExistingDirectory(self.widget, "Folder with this scan's DICOM files"):
                folder = Path(chosen)
            else:
                return
        title, name = _EXPORTS[format]
        start = Path(slicer.app.defaultScenePath) / name  # Slicer's working folder is often that of the program
        if path := qt.QFileDialog.getSaveFileName(self.widget, f"Export {title}", str(start), f"*{start.suffix}"):
            with slicer.util.WaitCursor():
                self.exports.export(Path(path), format, folder, series)
            self.exports.drafts = False  # or the next patient's drafts would go out too

    def _save_for_training(self) -> None:
        scan, settings, name = self._workspace.scan, slicer.app.userSettings(), ""
        if scan is None or not self.exports.can_save_for_training():
            return
        start = settings.value(_TRAINING_FOLDER) or slicer.app.defaultScenePath
        if not (folder := qt.QFileDialog.getExistingDirectory(self.widget, "Folder of cases for training", start)):
            return
        settings.setValue(_TRAINING_FOLDER, folder)
        if not identity_in(scan).patient:
            advice = "Name this case. Name one patient's visits alike, such as p01_20240131 and p01_20240415."
            name = qt.QInputDialog.getText(
                self.widget, "Save for training", advice, qt.QLineEdit.Normal, scan.GetName()
            )
            if not name.strip():
                return
        with slicer.util.WaitCursor():
            self.exports.save_for_training(Path(folder), name.strip())


def _slice_views() -> Iterator[SliceView]:
    layout = slicer.app.layoutManager()
    for widget in map(layout.sliceWidget, layout.sliceViewNames()):
        yield widget.mrmlSliceNode(), widget.sliceView().interactor()
