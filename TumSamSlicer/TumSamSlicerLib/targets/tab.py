"""The Targets tab. It passes on what the user does and draws its presenter's state."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import qt
import slicer

from tumsam.panels.look import dress
from tumsam.panels.node_list import NodeList
from tumsam.treatment.options import MAX_MARGIN_MM, MAX_NUDGE_MM
from TumSamSlicerLib.scene.scan_identity import title_of
from TumSamSlicerLib.targets.checkerboard import show_checkerboard
from TumSamSlicerLib.targets.presenter import Showing, TargetsPresenter
from TumSamSlicerLib.workspace import Workspace

_AUTOMATIC, _REFIT, _AS_ALIGNED, _FROM_FILE = range(4)
_NO_MARGIN = -0.5


class TargetsTab:
    title = "Targets"

    def __init__(self, workspace: Workspace, do: Callable[..., None]) -> None:
        self.targets = targets = TargetsPresenter(workspace)
        self._checkered = False
        self.widget = qt.QWidget()
        self.summary, self.caution, self.about, self.query = _label(), _label(bold=True), _label(), _label(bold=True)
        self.ct = _combo()
        self._cts = NodeList(self.ct, partial(do, targets.choose_ct))
        self.registration, self.add_to, self.chosen, self.lesion, self.showing = (_combo() for _ in range(5))
        self.registration.addItems(
            ["Automatic", "TumSam's fit, even in a shared frame", "As aligned in Slicer", "From a file…"]
        )
        self.add_to.addItems(["A new one", "A copy of an RTSTRUCT…"])
        self.showing.addItems(list(map(str, Showing)))
        self.margin, self.own_margin = _margin_box("No PTV"), _margin_box("As the others")
        self.nudges = [_nudge_box(side) for side in ("right", "anterior", "superior")]
        self.previous, self.next = _arrow(qt.Qt.LeftArrow, "Previous target"), _arrow(qt.Qt.RightArrow, "Next target")
        self.yes, self.no = qt.QPushButton("Yes"), qt.QPushButton("No, leave it out")
        self.drafts, self.retreat = qt.QCheckBox("Also drafts"), qt.QCheckBox("Also lesions that were treated before")
        self.blend = qt.QSlider(qt.Qt.Horizontal)
        self.blend.maximum, self.blend.value = 100, round(100 * targets.scan_share)
        self.confirm = qt.QCheckBox("I have checked the fusion")
        self.make, self.export, self.send, self.record = map(qt.QPushButton, ("", "Export…", "Send…", "Record"))
        self.record.toolTip = "Open the record of the targets that were exported or sent"
        self.send.toolTip = "Send the targets through the node. All their lesions must be accepted."
        self._blending = _row(qt.QLabel("CT"), self.blend, qt.QLabel("Scan"))
        self._stepping, self._answering = _row(self.previous, self.chosen, self.next), _row(self.yes, self.no)
        self._lay_out()

        self.registration.connect("activated(int)", partial(do, self._choose_registration))
        self.add_to.connect("activated(int)", partial(do, self._choose_structure_set))
        self.chosen.connect("activated(int)", partial(do, lambda row: targets.look_at(row - 1 if row else None)))
        self.showing.connect("activated(int)", partial(do, lambda row: targets.show_as(list(Showing)[row])))
        self.lesion.connect("activated(int)", partial(do, lambda _: None))
        self.own_margin.connect("valueChanged(double)", partial(do, self._choose_own_margin))
        for box in self.nudges:
            box.connect("valueChanged(double)", partial(do, self._nudge))
        self.margin.connect("valueChanged(double)", partial(do, self._choose_margin))
        self.drafts.connect("clicked(bool)", partial(do, lambda checked: targets.choose(drafts=checked)))
        self.retreat.connect("clicked(bool)", partial(do, lambda checked: targets.choose(retreat=checked)))
        self.blend.connect("valueChanged(int)", lambda percent: targets.blend(percent / 100))
        self.confirm.connect("clicked(bool)", partial(do, targets.confirm))
        for button, action in (
            (self.make, self._make),
            (self.previous, partial(targets.step, -1)),
            (self.next, partial(targets.step, 1)),
            (self.yes, partial(targets.answer, "yes")),
            (self.no, partial(targets.answer, "no")),
            (self.export, self._export),
            (self.send, targets.send),
            (self.record, self._open_record),
        ):
            button.connect("clicked()", partial(do, action))

    def render(self) -> None:
        targets = self.targets
        targets.tick()
        choices, idle = targets.choices, not targets.workspace.work.busy
        self.summary.text, self.caution.text = targets.summary, targets.workspace.caution
        self.caution.visible = bool(targets.workspace.caution)
        others = {each: title_of(each) for each in targets.workspace.logic.scans() if each is not targets.scan}
        self._cts.render({None: "None: stay on the scan", **others}, choices.ct)
        kinds = {_FROM_FILE: choices.registration, _AS_ALIGNED: choices.as_aligned, _REFIT: choices.refit}
        kind = next(filter(kinds.get, kinds), _AUTOMATIC)
        _show_choice(self.registration, kind, choices.registration.name if choices.registration else "From a file…")
        copied = f"A copy of {choices.add_to.name if choices.add_to else 'an RTSTRUCT…'}"
        _show_choice(self.add_to, int(bool(choices.add_to)), copied)
        self.drafts.checked, self.retreat.checked = choices.drafts, choices.retreat
        _show_value(self.margin, _NO_MARGIN if choices.margin_mm is None else choices.margin_mm)
        for control in (self.ct, self.add_to, self.margin, self.drafts, self.retreat):
            control.enabled = idle and targets.scan is not None
        self.registration.enabled = idle and choices.ct is not None
        self.make.enabled = idle and targets.can_make
        self.make.text = "Apply the nudge" if targets.is_nudged else "Make targets"
        self.export.enabled = idle and targets.can_export
        dress(self.make, "contour", strong=targets.preview is None or targets.is_nudged)
        dress(self.export, "export", strong=targets.can_export and not targets.can_send)
        dress(self.send, "send", strong=targets.can_send and not targets.record)
        self.send.visible, self.send.enabled = targets.workspace.sending is not None, idle and targets.can_send
        self.record.enabled = targets.record is not None
        self._render_own_margin(idle)
        self._render_preview(idle)

    def leave(self) -> None:
        self.targets.hide()
        self._render_checkerboard()

    def _render_own_margin(self, idle: bool) -> None:
        names, margins_mm = self.targets.lesion_names, self.targets.choices.margins_mm
        entries = [f"{name}: {margins_mm[name]:g} mm" if name in margins_mm else name for name in names]
        _show_entries(self.lesion, entries, max(min(self.lesion.currentIndex, len(names) - 1), 0))
        self.lesion.enabled = self.own_margin.enabled = idle and bool(names)
        _show_value(
            self.own_margin, margins_mm.get(names[self.lesion.currentIndex], _NO_MARGIN) if names else _NO_MARGIN
        )

    def _render_preview(self, idle: bool) -> None:
        targets, preview = self.targets, self.targets.preview
        gtvs, asked = (preview.gtvs, preview.asked) if preview else ([], [])
        entries = [f"{row['name']}: {float(row['volume_ml']):.2f} mL, {row['location']}" for row in gtvs]
        _show_entries(
            self.chosen, entries and ["The whole head", *entries], 0 if targets.target is None else targets.target + 1
        )
        self._stepping.enabled = preview is not None
        self.about.text = targets.about_target
        self.about.visible = bool(targets.about_target)
        self.query.text = " ".join([*(note.text for note in asked), *(note.question for note in asked[:1])])
        self.query.visible = self._answering.visible = bool(asked)
        self._answering.enabled = idle and not targets.is_nudged
        fused = idle and bool(preview and targets.choices.ct)
        for box, mm in zip(self.nudges, targets.nudge_mm, strict=True):
            box.enabled = fused or (idle and any(targets.nudge_mm))
            _show_value(box, mm)
        self.showing.enabled, self._blending.enabled = fused, fused and targets.showing == Showing.BLEND
        self.confirm.enabled = fused and not targets.is_nudged
        self.confirm.checked = bool(preview and preview.checked_by)
        self._render_checkerboard()

    def _render_checkerboard(self) -> None:
        if self._checkered != self.targets.is_checkered:
            self._checkered = self.targets.is_checkered
            show_checkerboard(slicer.app.applicationLogic().GetSliceLogics(), self._checkered)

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
        form.addRow("Own margin", _row(self.lesion, self.own_margin))
        form.addRow(self.retreat)
        form.addRow(self.make, self._stepping)
        form.addRow(self.about)
        form.addRow("Fusion", _row(self.showing, self._blending))
        form.addRow("Nudge, mm", _row(*self.nudges))
        form.addRow(self.query)
        form.addRow(self._answering)
        form.addRow(self.confirm)
        form.addRow(_row(self.send, self.export, self.record))

    def _choose_margin(self, margin_mm: float) -> None:
        self.targets.choose(margin_mm=margin_mm if margin_mm >= 0 else None)

    def _choose_own_margin(self, margin_mm: float) -> None:
        lesion = self.targets.lesion_names[self.lesion.currentIndex]
        self.targets.choose_margin_of(lesion, margin_mm if margin_mm >= 0 else None)

    def _nudge(self, _: float) -> None:
        self.targets.nudge(tuple(round(box.value, 1) + 0.0 for box in self.nudges))

    def _choose_registration(self, kind: int) -> None:
        file = self._ask_for("A transform, or a DICOM registration object") if kind == _FROM_FILE else None
        if file or kind != _FROM_FILE:
            self.targets.choose(as_aligned=kind == _AS_ALIGNED, refit=kind == _REFIT, registration=file)

    def _choose_structure_set(self, copies: int) -> None:
        file = self._ask_for("The structure set of the planning CT") if copies else None
        if file or not copies:
            self.targets.choose(add_to=file)

    def _ask_for(self, title: str) -> Path | None:
        name = qt.QFileDialog.getOpenFileName(self.widget, title, slicer.app.defaultScenePath)
        return Path(name) if name else None

    def _make(self) -> None:
        for box in (self.margin, self.own_margin, *self.nudges):
            box.interpretText()  # on macOS, a button does not take the focus from what is being typed
        self.targets.make()

    def _export(self) -> None:
        if folder := qt.QFileDialog.getExistingDirectory(self.widget, "Export into", slicer.app.defaultScenePath):
            self.targets.export(Path(folder))

    def _open_record(self) -> None:
        qt.QDesktopServices.openUrl(qt.QUrl.fromLocalFile(str(self.targets.record)))


def _label(bold: bool = False) -> qt.QLabel:
    label = qt.QLabel()
    label.wordWrap, label.textFormat, label.styleSheet = True, qt.Qt.PlainText, "font-weight: bold" * bold
    return label


def _margin_box(for_none: str) -> qt.QDoubleSpinBox:
    box = qt.QDoubleSpinBox()
    box.minimum, box.maximum, box.singleStep, box.suffix = _NO_MARGIN, MAX_MARGIN_MM, 0.5, " mm"
    box.specialValueText, box.value, box.keyboardTracking = for_none, _NO_MARGIN, False
    return box


def _nudge_box(side: str) -> qt.QDoubleSpinBox:
    box = qt.QDoubleSpinBox()
    box.minimum, box.maximum, box.singleStep, box.decimals = -MAX_NUDGE_MM, MAX_NUDGE_MM, 0.1, 1
    box.prefix, box.toolTip, box.keyboardTracking = f"{side[0].upper()} ", f"Moves the scan {side} on the CT", False
    return box


def _arrow(direction: int, tip: str) -> qt.QToolButton:
    button = qt.QToolButton()
    button.arrowType, button.toolTip, button.accessibleName = direction, tip, tip
    return button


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


def _show_value(box: qt.QDoubleSpinBox, value: float) -> None:
    if abs(box.value - value) > 1e-6:  # or what is being typed would be replaced
        was_blocked = box.blockSignals(True)
        box.value = value
        box.blockSignals(was_blocked)


def _show_entries(combo: qt.QComboBox, entries: list[str], index: int) -> None:
    if [combo.itemText(row) for row in range(combo.count)] != entries:
        combo.clear()
        combo.addItems(entries)
    if not combo.view().isVisible():
        combo.currentIndex = index


def _show_choice(combo: qt.QComboBox, index: int, last_text: str) -> None:
    if not combo.view().isVisible():  # or the open list would jump back under the pointer
        combo.currentIndex = index
        combo.setItemText(combo.count - 1, last_text)
