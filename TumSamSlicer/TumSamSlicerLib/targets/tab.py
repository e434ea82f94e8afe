"""The Targets tab. It passes on what the user does and draws its presenter's state."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import qt
import slicer

from TumSamSlicerLib.targets.presenter import Preview, TargetsPresenter
from TumSamSlicerLib.workspace import Workspace

_AUTOMATIC, _AS_ALIGNED, _FROM_FILE = range(3)
_NO_MARGIN = -0.5


class TargetsTab:
    title = "Targets"

    def __init__(self, workspace: Workspace, do: Callable[..., None]) -> None:
        self.targets = targets = TargetsPresenter(workspace)
        self._listed: Preview | None = None
        self.widget = qt.QWidget()
        self.summary = qt.QLabel()
        self.summary.wordWrap, self.summary.textFormat = True, qt.Qt.PlainText
        self.caution = qt.QLabel()
        self.caution.wordWrap, self.caution.textFormat = True, qt.Qt.PlainText
        self.caution.styleSheet = "font-weight: bold"
        self.ct = slicer.qMRMLNodeComboBox()
        self.ct.nodeTypes, self.ct.showChildNodeTypes = ["vtkMRMLScalarVolumeNode"], False
        self.ct.addEnabled = self.ct.removeEnabled = self.ct.selectNodeUponCreation = False
        self.ct.noneEnabled, self.ct.noneDisplay = True, "None: stay on the scan"
        self.ct.setMRMLScene(workspace.logic.scene)
        self.registration, self.add_to, self.chosen = _combo(), _combo(), _combo()
        self.registration.addItems(["Automatic", "As aligned in Slicer", "From a file…"])
        self.add_to.addItems(["A new one", "A copy of an RTSTRUCT…"])
        self.margin = qt.QDoubleSpinBox()
        self.margin.minimum, self.margin.maximum, self.margin.singleStep, self.margin.suffix = (
            _NO_MARGIN,
            30,
            0.5,
            " mm",
        )
        self.margin.specialValueText, self.margin.value, self.margin.keyboardTracking = "No PTV", _NO_MARGIN, False
        self.drafts, self.retreat = qt.QCheckBox("Also drafts"), qt.QCheckBox("Also lesions that were treated before")
        self.blend = qt.QSlider(qt.Qt.Horizontal)
        self.blend.maximum, self.blend.value = 100, round(100 * targets.scan_share)
        self.confirm = qt.QCheckBox("I have checked the fusion")
        self.make, self.export, self.record = map(qt.QPushButton, ("Make targets", "Export…", "Open the record"))
        self._fusion = _row(qt.QLabel("CT"), self.blend, qt.QLabel("Scan"))
        self._lay_out()

        self.ct.connect("nodeActivated(vtkMRMLNode*)", partial(do, targets.choose_ct))
        self.registration.connect("activated(int)", partial(do, self._choose_registration))
        self.add_to.connect("activated(int)", partial(do, self._choose_structure_set))
        self.chosen.connect("activated(int)", partial(do, targets.look_at))
        self.margin.connect("valueChanged(double)", partial(do, self._choose_margin))
        self.drafts.connect("clicked(bool)", partial(do, lambda checked: targets.choose(drafts=checked)))
        self.retreat.connect("clicked(bool)", partial(do, lambda checked: targets.choose(retreat=checked)))
        self.blend.connect("valueChanged(int)", lambda percent: targets.blend(percent / 100))
        self.confirm.connect("clicked(bool)", partial(do, targets.confirm))
        for button, action in ((self.make, self._make), (self.export, self._export), (self.record, self._open_record)):
            button.connect("clicked()", partial(do, action))

    def render(self) -> None:
        targets = self.targets
        targets.tick()
        choices, preview, idle = targets.choices, targets.preview, not targets.workspace.work.busy
        self.summary.text, self.caution.text = targets.summary, targets.workspace.caution
        self.caution.visible = bool(targets.workspace.caution)
        if self.ct.currentNode() is not choices.ct:
            self.ct.setCurrentNode(choices.ct)
        kind = _FROM_FILE if choices.registration else _AS_ALIGNED if choices.as_aligned else _AUTOMATIC
        _show_choice(self.registration, kind, choices.registration.name if choices.registration else "From a file…")
        copied = f"A copy of {choices.add_to.name if choices.add_to else 'an RTSTRUCT…'}"
        _show_choice(self.add_to, int(bool(choices.add_to)), copied)
        self.drafts.checked, self.retreat.checked = choices.drafts, choices.retreat
        self.confirm.checked = bool(preview and preview.confirmed)
        self.retreat.visible = targets.has_treated
        for control in (self.ct, self.add_to, self.margin, self.drafts, self.retreat):
            control.enabled = idle and targets.scan is not None
        self.registration.enabled = idle and choices.ct is not None
        self.make.enabled = idle and targets.can_make
        self.chosen.enabled = preview is not None
        self._fusion.enabled = self.confirm.enabled = idle and bool(preview and choices.ct)
        self.export.enabled = idle and targets.can_export
        self.record.enabled = targets.record is not None
        if preview is not self._listed:
            self._listed = preview
            self.chosen.clear()
            for row in preview.rows if preview else ():
                self.chosen.addItem(f"{row['name']}: {float(row['volume_ml']):.2f} mL, {row['location']}")

    def leave(self) -> None:
        self.targets.hide()

    def _lay_out(self) -> None:
        form = qt.QFormLayout(self.widget)
        form.setVerticalSpacing(3)
        form.setContentsMargins(2, 4, 2, 0)
        form.addRow(self.summary)
        form.addRow(self.caution)
        form.addRow("Planning CT", self.ct)
        form.addRow("Registration", self.registration)
        form.addRow("Structure set", self.add_to)
        form.addRow("PTV margin", _row(self.margin, self.drafts))
        form.addRow(self.retreat)
        form.addRow(self.make, self.chosen)
        form.addRow("Fusion", self._fusion)
        form.addRow(self.confirm)
        form.addRow(_row(self.export, self.record))

    def _choose_margin(self, margin_mm: float) -> None:
        self.targets.choose(margin_mm=margin_mm if margin_mm >= 0 else None)

    def _choose_registration(self, kind: int) -> None:
        file = self._ask_for("A transform, or a DICOM registration object") if kind == _FROM_FILE else None
        if file or kind != _FROM_FILE:
            self.targets.choose(as_aligned=kind == _AS_ALIGNED, registration=file)

    def _choose_structure_set(self, copies: int) -> None:
        file = self._ask_for("The structure set of the planning CT") if copies else None
        if file or not copies:
            self.targets.choose(add_to=file)

    def _ask_for(self, title: str) -> Path | None:
        name = qt.QFileDialog.getOpenFileName(self.widget, title, slicer.app.defaultScenePath)
        return Path(name) if name else None

    def _make(self) -> None:
        self.margin.interpretText()  # on macOS, a button does not take the focus from what is being typed
        self.targets.make()

    def _export(self) -> None:
        if folder := qt.QFileDialog.getExistingDirectory(self.widget, "Export into", slicer.app.defaultScenePath):
            self.targets.export(Path(folder))

    def _open_record(self) -> None:
        qt.QDesktopServices.openUrl(qt.QUrl.fromLocalFile(str(self.targets.record)))


def _combo() -> qt.QComboBox:
    """Make a list whose long entries do not widen the panel."""
    combo = qt.QComboBox()
    combo.sizeAdjustPolicy, combo.minimumContentsLength = qt.QComboBox.AdjustToMinimumContentsLengthWithIcon, 8
    return combo


def _row(*widgets: qt.QWidget) -> qt.QWidget:
    row = qt.QWidget()
    layout = qt.QHBoxLayout(row)
    layout.setContentsMargins(0, 0, 0, 0)
    for widget in widgets:
        layout.addWidget(widget)
    return row


def _show_choice(combo: qt.QComboBox, index: int, last_text: str) -> None:
    if not combo.view().isVisible():  # or the open list would jump back under the pointer
        combo.currentIndex = index
        combo.setItemText(combo.count - 1, last_text)
