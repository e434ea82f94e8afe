"""The dialogs that ask for a new visit's scan, date and contours, and for what no scan shows of a visit."""

import re
from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import Any

import qt
import slicer

from tumsam.followup.record import TimePoint, number_of
from TumSamSlicerLib.followup.new_visit import NewVisit
from TumSamSlicerLib.followup.presenter import FollowUpPresenter
from TumSamSlicerLib.scene import ScanNode, SegmentationNode
from TumSamSlicerLib.scene.scan_identity import caption_of, identity_in, title_of


class VisitDialog:
    """`patient` is the name in an open table. Without one, the scan's patient ID is offered."""

    def __init__(self, follow: FollowUpPresenter, patient: str) -> None:
        self._follow, self._known_patient, self._scans = follow, patient, follow.scans_to_add()
        self._contours: list[SegmentationNode | Path | None] = []
        self._dialog = qt.QDialog(slicer.util.mainWindow())
        self._dialog.windowTitle, self._dialog.minimumWidth = "Add a visit", 460
        self._scan_box, self._contours_box, self._caption = qt.QComboBox(), qt.QComboBox(), qt.QLabel()
        self._patient, self._date = qt.QLineEdit(), qt.QLineEdit()
        self._caption.textFormat, self._date.placeholderText = qt.Qt.PlainText, "Year-month-day, as in 2024-01-31"
        self._treated = qt.QCheckBox("All of these contours were treated on this date")
        self._lacking = qt.QLabel("A treatment needs its contours, such as the RTSTRUCT.")
        buttons = qt.QDialogButtonBox()
        self._add = buttons.addButton("Add", qt.QDialogButtonBox.AcceptRole)
        buttons.addButton(qt.QDialogButtonBox.Cancel)
        form = qt.QFormLayout(self._dialog)
        form.addRow("Scan", self._scan_box)
        form.addRow("", self._caption)
        form.addRow("Patient", self._patient)
        form.addRow("Date", self._date)
        form.addRow("Contours", self._contours_box)
        form.addRow("", self._treated)
        form.addRow("", self._lacking)
        form.addRow(buttons)
        self._scan_box.addItems(list(map(title_of, self._scans)))
        self._scan_chosen()
        self._scan_box.connect("activated(int)", lambda _: self._scan_chosen())
        self._contours_box.connect("activated(int)", self._contours_chosen)
        for edit in (self._patient, self._date):
            edit.connect("textEdited(QString)", lambda _: self._render())
        self._treated.connect("clicked()", self._render)
        buttons.connect("accepted()", self._dialog.accept)
        buttons.connect("rejected()", self._dialog.reject)

    def ask(self) -> NewVisit | None:
        visit = self._visit() if self._dialog.exec_() else None
        self._dialog.deleteLater()
        return visit

    @property
    def _scan(self) -> ScanNode:
        return self._scans[self._scan_box.currentIndex]

    def _scan_chosen(self) -> None:
        identity, known = identity_in(self._scan), self._known_patient and self._follow.visits_of(self._scan)
        self._caption.text = caption_of(self._scan)
        self._patient.text = self._known_patient or identity.patient
        self._date.text = known[-1].date if known else identity.date
        self._treated.checked = known[-1].treatment if known else identity.modality == "CT"
        drawn = self._follow.contours_of(self._scan)
        self._contours = [*drawn, None]
        self._contours_box.clear()
        self._contours_box.addItems([*(node.GetName() for node in drawn), "None: detect the lesions", "From a file…"])
        self._render()

    def _contours_chosen(self, index: int) -> None:
        if index == len(self._contours):
            title, start = "Contours, such as the RTSTRUCT of a treatment", slicer.app.defaultScenePath
            if name := qt.QFileDialog.getOpenFileName(self._dialog, title, start):
                self._contours.insert(0, Path(name))
                self._contours_box.insertItem(0, Path(name).name)
            self._contours_box.currentIndex = 0
        self._render()

    def _render(self) -> None:
        lacking = self._treated.checked and self._contours[self._contours_box.currentIndex] is None
        self._lacking.visible, self._add.enabled = lacking, not lacking and self._visit() is not None

    def _visit(self) -> NewVisit | None:
        patient, day = " ".join(self._patient.text.split()), self._date.text.strip()
        contours = self._contours[self._contours_box.currentIndex]
        if patient and re.fullmatch(r"\d{4}-\d\d-\d\d", day):
            with suppress(ValueError):
                return NewVisit(patient, date.fromisoformat(day), self._scan, contours, self._treated.checked)
        return None


def ask_for_changes(visit: TimePoint) -> dict[str, Any]:
    """Give the fields of a visit's row that the user has changed."""
    dialog = qt.QDialog(slicer.util.mainWindow())
    steroids, status, resected = qt.QComboBox(), qt.QComboBox(), qt.QLineEdit()
    dialog.windowTitle, form = f"The visit of {visit.date}", qt.QFormLayout(dialog)
    steroids.editable = True
    steroids.addItems(["", "none", "stable", "decreased", "increased"])
    steroids.setEditText(visit.steroids if isinstance(visit.steroids, str) else f"{visit.steroids:g}")
    status.addItems(["", "improved", "stable", "worse"])
    status.currentIndex = status.findText(visit.clinical_status)
    resected.text, resected.placeholderText = " ".join(str(number_of(name)) for name in visit.resected), "Such as 1 3"
    form.addRow("Steroids, or mg a day", steroids)
    form.addRow("Clinical status", status)
    form.addRow("Lesions resected since the last scan", resected)
    boxes: dict[str, qt.QCheckBox] = {}
    for field, title, checked in (
        ("treated", "This visit's given contours were irradiated on this date", visit.treatment),
        ("immunotherapy", "The patient has immunotherapy, from this visit on", visit.immunotherapy),
        ("baseline", "This visit starts a new baseline", visit.baseline),
    ):
        form.addRow(boxes.setdefault(field, qt.QCheckBox(title)))
        boxes[field].checked = checked
    form.addRow(buttons := qt.QDialogButtonBox())
    buttons.standardButtons = qt.QDialogButtonBox.Ok | qt.QDialogButtonBox.Cancel
    buttons.connect("accepted()", dialog.accept)
    buttons.connect("rejected()", dialog.reject)

    def fields() -> dict[str, Any]:
        texts = {"steroids": steroids.currentText, "clinical_status": status.currentText, "resected": resected.text}
        return texts | {field: box.checked for field, box in boxes.items()}

    before = fields()
    changed = {field: value for field, value in fields().items() if value != before[field]} if dialog.exec_() else {}
    dialog.deleteLater()
    return changed
