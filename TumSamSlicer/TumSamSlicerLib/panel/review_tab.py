"""The Review tab: the chosen lesion with its decisions, then the table, the tools and the exports."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import qt
import slicer

from tumsam.imaging.structure_types import ACCEPTED, CANDIDATE, GTV, REJECTED
from tumsam.panels.look import dress, give_keys
from tumsam.panels.node_list import NodeList
from tumsam.panels.notes_view import NotesView
from tumsam.wording import counted
from TumSamSlicerLib.drawing.lasso import SliceView
from TumSamSlicerLib.drawing.presenter import PromptPresenter
from TumSamSlicerLib.drawing.tab import DrawingTools
from TumSamSlicerLib.panel.export_presenter import ExportPresenter
from TumSamSlicerLib.panel.lesion_table import LesionTable
from TumSamSlicerLib.panel.review_presenter import ReviewPresenter
from TumSamSlicerLib.scene.scan_identity import dicom_origin, file_stem_of, identity_in
from TumSamSlicerLib.worklist.presenter import WorklistPresenter
from TumSamSlicerLib.workspace import Workspace

_EXPORTS = {
    "rtstruct": ("DICOM RTSTRUCT", "lesions-rtstruct.dcm"),
    "seg": ("DICOM SEG", "lesions-seg.dcm"),
    "csv": ("Table (CSV)", "lesions.csv"),
}
_TRAINING_FOLDER = "TumSam/TrainingFolder"
_CARD = "#card {{ background: palette(base); border-left: 5px solid {}; border-radius: 4px; }}"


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
        self._contours = NodeList(ui.lesionsSelector, partial(do, workspace.choose_lesions))
        self.tools = tools = DrawingTools(self.prompts, do)
        self.edit = tools.add_button("Segment Editor…", "Open this lesion there", partial(do, self._edit), 2)
        tip = "Redraw the visible lesions with the refiner, in a copy of these contours"
        self.refine = tools.add_button("Refine all", tip, partial(do, presenter.refine), 2)
        widget.findChild(qt.QVBoxLayout, "toolsSlot").addWidget(tools.widget)
        for button, action in (
            (ui.acceptButton, presenter.accept),
            (ui.rejectButton, presenter.reject),
            (ui.hideButton, presenter.hide_or_show),
            (ui.nextButton, presenter.next),
            (ui.undoButton, self.prompts.undo),
            (ui.candidatesButton, presenter.fold_or_unfold),
            (ui.nextCaseButton, self._next_case),
        ):
            button.connect("clicked()", partial(do, action))
        for name in ("accept", "reject", "next", "hide", "undo"):
            dress(getattr(ui, f"{name}Button"), name, strong=name in ("accept", "reject"))
        give_keys(widget)
        ui.titleLabel.styleSheet = f"font-size: {round(1.4 * widget.font.pointSizeF())}pt; font-weight: bold"
        ui.detectorLabel.styleSheet = f"font-size: {round(0.9 * widget.font.pointSizeF())}pt"
        # Two lines hold the longest reason, and a fixed height keeps the buttons from moving under the pointer.
        ui.hintLabel.setFixedHeight(2 * ui.hintLabel.fontMetrics().lineSpacing() + 2)
        ui.card.setFixedHeight(ui.card.sizeHint.height())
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
        ui, workspace, presenter = self.ui, self._workspace, self.presenter
        review, idle, finished = workspace.review, not workspace.work.busy, presenter.is_finished
        self._render_card()
        ui.summaryLabel.text, ui.detectorLabel.text = presenter.summary, presenter.about_detector
        ui.detectorLabel.visible = bool(presenter.about_detector)
        ui.candidatesButton.text = counted(len(presenter.candidates), "candidate")
        ui.candidatesButton.visible = ui.candidatesButton.enabled = bool(presenter.candidates)
        dress(ui.candidatesButton, "unfolded" if presenter.unfolded else "folded")
        self._table.render()
        on_card = workspace.selected and workspace.selected.status != CANDIDATE
        self._notes.render(presenter.notes, presenter.state if review and not on_card else "")
        self.tools.render()
        self.edit.enabled = workspace.selected is not None
        self.refine.enabled = idle and workspace.scan is not None and bool(workspace.lesions)
        self._contours.render(presenter.segmentations, review.node if review else None)
        ui.exportButton.enabled, self._drafts.checked = review is not None, self.exports.drafts
        ui.nextCaseButton.visible, ui.nextCaseButton.enabled = bool(self._worklist.cases), idle
        dress(ui.exportButton, "export", strong=finished and not self._worklist.cases)
        dress(ui.nextCaseButton, "next", strong=finished)

    def _render_card(self) -> None:
        ui, lesion = self.ui, self._workspace.selected
        ui.titleLabel.text, ui.factsLabel.text, details = self.presenter.card
        ui.hintLabel.text = self.prompts.hint or details
        style = _CARD.format(qt.QColor.fromRgbF(*lesion.colour).name() if lesion else "gray")
        if ui.card.styleSheet != style:
            ui.card.styleSheet = style
        ui.acceptButton.text = "Promote (Y)" if lesion and lesion.status == CANDIDATE else "Accept (Y)"
        is_lesion = lesion is not None and (lesion.type in (GTV, "") or lesion.key.set_aside)
        ui.acceptButton.enabled = is_lesion and lesion is not None and lesion.status != ACCEPTED
        ui.rejectButton.enabled = lesion is not None and lesion.status != REJECTED
        ui.hideButton.checked = self.presenter.contours_hidden
        ui.hideButton.enabled = ui.nextButton.enabled = bool(self._workspace.lesions)
        ui.undoButton.enabled = self.prompts.can_undo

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
        scan, folder, series = self._workspace.scan, None, None
        if not self.exports.can_export(format):
            return
        if format != "csv":
            if scan and (origin := dicom_origin(scan)):
                folder, series = origin
            elif chosen := qt.QFileDialog.getExistingDirectory(self.widget, "Folder with this scan's DICOM files"):
                folder = Path(chosen)
            else:
                return
        title, name = _EXPORTS[format]
        name = f"{file_stem_of(scan)}_{name}" if scan else name
        start = Path(slicer.app.defaultScenePath) / name  # Slicer's working folder is often that of the program
        if path := qt.QFileDialog.getSaveFileName(self.widget, f"Export {title}", str(start), f"*{start.suffix}"):
            with slicer.util.WaitCursor():
                self.exports.export(Path(path), format, folder, series)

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
