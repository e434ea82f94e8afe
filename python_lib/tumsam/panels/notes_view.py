"""Notes as a panel shows them, with Yes and No beside each query. Only the application can import this."""

from collections.abc import Callable, Sequence
from functools import partial

import qt

from tumsam.notes import Answer, Note
from tumsam.panels.work_view import show_notice


class NotesView:
    """Fills an empty widget. `answer` is called with a query's code and the answer, which can be changed."""

    def __init__(self, widget: qt.QWidget, answer: Callable[[str, Answer], None]) -> None:
        self._widget, self._answer, self._layout = widget, answer, qt.QVBoxLayout(widget)
        self._layout.setContentsMargins(0, 0, 0, 0)
        self._shown: object = None
        self._rows: list[qt.QWidget] = []

    def render(self, notes: Sequence[Note], heading: str = "") -> None:
        if self._shown == (notes, heading):
            return
        self._shown = (notes, heading)
        for row in self._rows:
            row.hide()
            row.deleteLater()
        plain = "\n".join(filter(None, [heading, *(str(note) for note in notes if not note.question)]))
        self._rows = [self._row(str(note), note) for note in notes if note.question]
        self._rows += [self._row(plain)] if plain else []
        self._widget.visible = bool(self._rows)

    def _row(self, text: str, query: Note | None = None) -> qt.QWidget:
        row, label = qt.QWidget(), qt.QLabel()
        label.wordWrap, label.textFormat = True, qt.Qt.PlainText
        layout = qt.QHBoxLayout(row)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(label, 1)
        show_notice(label, text, failed=bool(query and query.holds_back))
        if query:
            for answer in ("yes", "no"):
                layout.addWidget(button := qt.QToolButton())
                button.text = answer.capitalize()
                button.connect("clicked()", partial(self._answer, query.code, answer))
        self._layout.addWidget(row)
        return row
