"""A table whose rows are chosen whole. Only the application can import this."""

from collections.abc import Callable, Mapping, Sequence

import qt


class RowTable:
    """`headers` gives each column's heading and meaning. `chosen` is called with the row that the user turns to."""

    def __init__(
        self, table: qt.QTableWidget, headers: Mapping[str, str], widest: int, chosen: Callable[[int], None]
    ) -> None:
        self._table, self._chosen = table, chosen
        table.setColumnCount(len(headers))
        table.setHorizontalHeaderLabels(list(headers))
        for column, meaning in enumerate(headers.values()):
            table.horizontalHeaderItem(column).setToolTip(meaning)
        header = table.horizontalHeader()
        header.setSectionResizeMode(qt.QHeaderView.ResizeToContents)
        header.setSectionResizeMode(widest, qt.QHeaderView.Stretch)
        header.highlightSections, header.minimumSectionSize = False, 20
        table.verticalHeader().hide()
        table.verticalHeader().setSectionResizeMode(qt.QHeaderView.ResizeToContents)
        # A click on the row that is already chosen jumps back to it; the arrow keys only change the selection.
        table.connect("cellClicked(int,int)", lambda *_: self._turned())
        table.connect("itemSelectionChanged()", self._turned)

    def fill(self, rows: Sequence[Sequence[qt.QTableWidgetItem]]) -> None:
        self._table.blockSignals(True)
        self._table.setRowCount(len(rows))
        for row, items in enumerate(rows):
            for column, item in enumerate(items):
                self._table.setItem(row, column, item)
        self._table.blockSignals(False)

    def select(self, row: int | None) -> None:
        self._table.blockSignals(True)
        if row is None:
            self._table.clearSelection()
        elif self._selected_rows() != {row}:
            self._table.selectRow(row)
        self._table.blockSignals(False)

    def _selected_rows(self) -> set[int]:
        return {item.row() for item in self._table.selectedItems()}

    def _turned(self) -> None:
        for row in self._selected_rows():
            self._chosen(row)


def cells(texts: Sequence[str], numbers: range, colour: Sequence[float]) -> list[qt.QTableWidgetItem]:
    """Make a row that begins with a swatch of a lesion's colour. The columns of `numbers` are set to the right."""
    items, swatch = list(map(qt.QTableWidgetItem, texts)), qt.QPixmap(10, 10)
    swatch.fill(qt.QColor.fromRgbF(*colour))
    items[0].setIcon(qt.QIcon(swatch))
    for column in numbers:
        items[column].setTextAlignment(qt.Qt.AlignRight | qt.Qt.AlignVCenter)
    return items
