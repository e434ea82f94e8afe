"""How both modules' panels show their work, its outcome and their questions. Only the application can import this."""

import time
import zlib
from collections.abc import Callable, Iterable, Sequence

import qt
import slicer

from tumsam.panels.work import Work

_FAILURE_STYLE = "border-left: 4px solid #d64541; background: rgba(214, 69, 65, 12%); padding: 6px;"
_NOTICE_STYLE = "border-left: 4px solid #3b8bd0; background: rgba(59, 139, 208, 12%); padding: 6px;"


class WorkView:
    def __init__(self, work: Work, row: qt.QWidget, stage: qt.QLabel, bar: qt.QProgressBar, notice: qt.QLabel) -> None:
        self._work, self._row, self._stage, self._bar, self._notice = work, row, stage, bar, notice

    def render(self) -> None:
        self._row.visible = self._work.busy
        self._stage.text, done, total = self._work.progress
        self._bar.setRange(0, total)
        self._bar.value = done
        show_notice(self._notice, self._work.notice, self._work.failed)


def show_notice(label: qt.QLabel, text: str, failed: bool) -> None:
    label.visible = bool(text)
    if label.text != text:
        label.text = text
        label.styleSheet = _FAILURE_STYLE if failed else _NOTICE_STYLE


def ask(question: str) -> bool:
    """Ask for yes or no. Enter means no, and so does a test run, which must never start a download."""
    return pick(question, ["&Yes"], "&No") is not None


def pick(question: str, answers: Sequence[str], refusal: str = "Cancel") -> int | None:
    """Ask for one of several answers, and give its place. Enter, Esc and a test run give none."""
    if slicer.app.testingEnabled():
        return None
    box = qt.QMessageBox(slicer.util.mainWindow())
    box.windowTitle, box.icon, box.textFormat, box.text = "TumSam", qt.QMessageBox.Question, qt.Qt.PlainText, question
    buttons = [box.addButton(answer, qt.QMessageBox.ActionRole) for answer in answers]
    box.setDefaultButton(box.addButton(refusal, qt.QMessageBox.RejectRole))
    box.exec_()
    place = next((place for place, button in enumerate(buttons) if button == box.clickedButton()), None)
    box.deleteLater()
    return place


def tell_once(heading: str, paragraphs: Iterable[str]) -> None:
    """Show those paragraphs that this user has not been shown before."""
    settings = slicer.app.userSettings()
    keys = {f"TumSam/Told/{zlib.crc32(text.encode()):08x}": text for text in paragraphs}
    if new := {key: text for key, text in keys.items() if not settings.contains(key)}:
        slicer.util.infoDisplay("\n\n".join([heading, *new.values()]), "TumSam", textFormat=qt.Qt.PlainText)
        for key in new:
            settings.setValue(key, True)


def wait_until(condition: Callable[[], object], patience_s: float = 900) -> None:
    """Let the application run, for the modules' self-tests."""
    deadline = time.monotonic() + patience_s
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"Still waiting after {patience_s:g} s.")
        slicer.app.processEvents()
        time.sleep(0.01)
