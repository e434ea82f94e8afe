"""The form for a new study."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import qt

from BlindCompareLib.form import DREW_NONE, StudyForm
from tumsam.study.design.settings import (
    DEFAULT_CATEGORIES,
    DEFAULT_EVENING,
    DEFAULT_INSTRUCTIONS,
    DEFAULT_REPEATS,
    DEFAULT_UNIT,
)

_DESIGNS = {
    "pairwise": "Choose the better of two contours",
    "rating": "Rate one contour at a time",
    "origin": "Tell a person from a computer",
}
_UNITS = {"lesion": "One lesion", "image": "A whole image"}


class EditableRows:
    def __init__(self, table: qt.QTableWidget, headers: Sequence[str], remove: qt.QPushButton | None = None) -> None:
        self._table = table
        table.setColumnCount(len(headers))
        table.setHorizontalHeaderLabels(list(headers))
        table.horizontalHeader().setSectionResizeMode(qt.QHeaderView.Stretch)
        table.verticalHeader().hide()
        if remove:
            remove.connect("clicked()", lambda: table.removeRow(table.currentRow()))

    def add(self, *texts: str) -> None:
        row = self._table.rowCount
        self._table.insertRow(row)
        for column in range(self._table.columnCount):
            self._table.setItem(row, column, qt.QTableWidgetItem(texts[column] if column < len(texts) else ""))
        if not texts:
            self._table.setCurrentCell(row, 0)  # which starts the typing

    def rows(self) -> list[list[str]]:
        self._table.setCurrentCell(-1, -1)  # ends the typing in a cell, which some systems' buttons do not
        columns = range(self._table.columnCount)
        return [[self._table.item(row, column).text() for column in columns] for row in range(self._table.rowCount)]

    def clear(self) -> None:
        self._table.setRowCount(0)


class SourceChooser(qt.QStyledItemDelegate):
    """Edits a cell with a list of the sources. Several can be typed, with commas between them."""

    def __init__(self, table: qt.QTableWidget, names: Callable[[], list[str]]) -> None:
        super().__init__(table)
        self._names = names

    def createEditor(self, parent: qt.QWidget, _option: object, _index: object) -> qt.QComboBox:
        box = qt.QComboBox(parent)
        box.editable = True
        box.addItems([DREW_NONE, *self._names()])
        box.currentIndex = -1
        return box


class FormPanel:
    def __init__(self, ui: Any) -> None:
        self._ui = ui
        self.sources = EditableRows(ui.sourcesTable, ("Name", "Folder", "Segment"), ui.removeSourceButton)
        self.readers = EditableRows(ui.readersTable, ("Name", "Own source"), ui.removeReaderButton)
        self.categories = EditableRows(ui.categoriesTable, ("Name", "Definition"), ui.removeCategoryButton)
        self.patients = EditableRows(ui.patientsTable, ("Case", "Patient"))
        self._chooser = SourceChooser(ui.readersTable, self._source_names)
        ui.readersTable.setItemDelegateForColumn(1, self._chooser)
        ui.sourcesTable.connect("cellChanged(int, int)", lambda *_: self._list_sources())
        ui.removeSourceButton.connect("clicked()", self._list_sources)
        ui.stopEarlyBox.connect("toggled(bool)", ui.marginBox.setEnabled)
        ui.unitBox.connect("currentIndexChanged(int)", lambda _: self._show_unit())
        for box, titles in ((ui.designBox, _DESIGNS), (ui.unitBox, _UNITS)):
            for value, title in titles.items():
                box.addItem(title, value)
        ui.designBox.connect("currentIndexChanged(int)", lambda _: self._show_design())
        ui.addSourceButton.connect("clicked()", self._add_source)
        ui.addReaderButton.connect("clicked()", self.readers.add)
        ui.addCategoryButton.connect("clicked()", self.categories.add)
        self.clear()

    def form(self) -> StudyForm:
        ui = self._ui
        return StudyForm(
            design=ui.designBox.currentData,
            scans=ui.scansEdit.currentPath,
            sources=self.sources.rows(),
            readers=self.readers.rows(),
            categories=self.categories.rows(),
            title=ui.titleEdit.text,
            unit=ui.unitBox.currentData,
            instructions=ui.instructionsEdit.text,
            repeats_percent=ui.repeatsBox.value,
            ties=ui.tiesBox.checked,
            skip_incomplete_cases=ui.skipBox.checked,
            patients=self.patients.rows(),
            agree=ui.agreeEdit.text,
            ordered=ui.orderedBox.checked,
            under_test=ui.underTestBox.currentText if ui.underTestBox.currentIndex > 0 else "",
            stop_early=ui.stopEarlyBox.checked,
            margin_percent=ui.marginBox.value,
            computer=ui.computerEdit.text,
            min_diameter_mm=ui.diameterBox.value if ui.unitBox.currentData == "lesion" else 0.0,
            keep_faces=ui.facesBox.checked,
            aligned=ui.alignedBox.checked,
            even_style=ui.evenBox.checked,
        )

    def show_cases(self, rows: list[list[str]]) -> None:
        self.patients.clear()
        for number, row in enumerate(rows):
            self.patients.add(*row)
            self._ui.patientsTable.item(number, 0).setFlags(qt.Qt.ItemIsEnabled)

    def clear(self) -> None:
        ui = self._ui
        ui.titleEdit.text = ui.instructionsEdit.text = ui.scansEdit.currentPath = ui.outputEdit.currentPath = ""
        ui.agreeEdit.text = ui.computerEdit.text = ""
        # What was chosen for one study's scans and sources must not pass unnoticed to the next.
        for box in (ui.orderedBox, ui.stopEarlyBox, ui.facesBox, ui.alignedBox, ui.tiesBox, ui.skipBox):
            box.checked = False
        ui.diameterBox.value = ui.marginBox.value = 0
        self._show_design()
        for rows in (self.sources, self.readers, self.categories, self.patients):
            rows.clear()
        self._list_sources()
        for category in DEFAULT_CATEGORIES:
            self.categories.add(category.name, category.definition)

    def _show_design(self) -> None:
        ui, design = self._ui, self._ui.designBox.currentData
        ui.unitBox.currentIndex = ui.unitBox.findData(DEFAULT_UNIT[design])
        ui.repeatsBox.value = round(100 * DEFAULT_REPEATS[design])
        ui.evenBox.checked = DEFAULT_EVENING[design]
        ui.instructionsEdit.placeholderText = DEFAULT_INSTRUCTIONS[design]
        ui.tiesBox.visible = ui.stopEarlyContent.visible = design == "pairwise"
        ui.categoriesGroup.visible = design == "rating"
        ui.computerLabel.visible = ui.computerEdit.visible = design == "origin"

    def _show_unit(self) -> None:
        self._ui.diameterBox.enabled = self._ui.unitBox.currentData == "lesion"

    def _source_names(self) -> list[str]:
        table = self._ui.sourcesTable
        cells = (table.item(row, 0) for row in range(table.rowCount))
        return [name for cell in cells if cell and (name := cell.text().strip())]

    def _list_sources(self) -> None:
        """Offer the sources as the one under test. The choice follows a source that is renamed."""
        box, names = self._ui.underTestBox, ["None in particular", *self._source_names()]
        chosen, place, renamed = box.currentText, box.currentIndex, box.count == len(names)
        box.clear()
        box.addItems(names)
        if chosen in names:
            box.currentIndex = names.index(chosen)
        elif renamed:
            box.currentIndex = place

    def _add_source(self) -> None:
        beside_the_scans = str(Path(self._ui.scansEdit.currentPath).parent)
        title = "Folder with one source's contours"
        if folder := qt.QFileDialog.getExistingDirectory(self._ui.sourcesTable, title, beside_the_scans):
            self.sources.add(Path(folder).name, folder)
