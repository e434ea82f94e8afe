"""The Follow-up tab: two visits side by side, a table of changes, and the response."""

from collections.abc import Callable
from functools import partial
from html import escape
from pathlib import Path
from typing import Any

import qt
import slicer

from tumsam.followup.findings import LOOK_BACK, SECOND_LOOK
from tumsam.followup.record import NOT_FOUND, PRESENT, REJECTED, REPORT, Sighting, number_of
from tumsam.imaging import lesion_colour
from tumsam.panels.notes_view import NotesView
from tumsam.panels.row_table import RowTable, cells
from TumSamSlicerLib.followup.presenter import FollowUpPresenter
from TumSamSlicerLib.followup.visit_dialog import VisitDialog
from TumSamSlicerLib.workspace import Workspace

_LAST_FOLDER = "TumSam/FollowUpFolder"
_TABLES = "Tables (*.csv *.tsv *.txt)"
_HEADERS = {
    "Lesion": "A star marks a RANO-BM target",
    "Status": "Nobody has confirmed a draft, an equivocal lesion or one that was not found",
    "mm": "Longest axial diameter, on the earlier and on the current scan",
    "Volume": "The change in volume since the earlier scan",
}
_SHORT = {"previously treated": "treated"}


class FollowUpTab:
    title = "Follow-up"

    def __init__(
        self,
        widget: qt.QWidget,
        ui: Any,
        workspace: Workspace,
        do: Callable[..., None],
        turn_to_review: Callable[[], None],
    ) -> None:
        self.widget, self.ui, self._turn_to_review = widget, ui, turn_to_review
        self.presenter, self._workspace, self._do = FollowUpPresenter(workspace), workspace, do
        self._drawn: object = None
        follow = self.presenter
        self._notes = NotesView(ui.notesFrame, partial(do, follow.answer))
        menu = qt.QMenu(ui.openButton)
        for title, action in (
            ("A table of visits…", self._choose_table),
            ("A follow-up folder…", self._choose_result),
            ("A new follow-up…", self._start),
        ):
            menu.addAction(title).connect("triggered()", partial(do, action))
        ui.openButton.setMenu(menu)
        self._relink_menu = qt.QMenu(ui.relinkButton)
        self._relink_menu.connect("aboutToShow()", self._fill_relink_menu)
        ui.relinkButton.setMenu(self._relink_menu)
        for button, action in (
            (ui.addButton, self._add),
            (ui.updateButton, follow.update),
            (ui.reportButton, self._open_report),
            (ui.planButton, self._plan),
            (ui.confirmButton, follow.confirm),
            (ui.rejectButton, follow.reject),
            (ui.targetButton, follow.toggle_target),
            (ui.hideButton, follow.hide_or_show),
            (ui.undoButton, follow.undo),
        ):
            button.connect("clicked()", partial(do, action))
        # Six buttons must share a narrow panel.
        for button in self.widget.findChildren(qt.QPushButton):
            button.setSizePolicy(qt.QSizePolicy.Ignored, qt.QSizePolicy.Fixed)
        ui.patientBox.connect(
            "activated(int)", lambda row: self._waiting(follow.choose_patient, list(follow.courses)[row])
        )
        ui.earlierBox.connect("activated(int)", partial(self._waiting, follow.choose_earlier))
        ui.currentBox.connect("activated(int)", partial(self._waiting, follow.choose_current))
        self._rows = RowTable(ui.changeTable, _HEADERS, 1, lambda row: do(follow.select, follow.names[row]))

    def leave(self) -> None:
        self.presenter.leave()

    def render(self) -> None:
        ui, follow = self.ui, self.presenter
        with self._workspace.work.reporting():
            follow.enter()
        course, lesion, idle = follow.course, follow.lesion, not self._workspace.work.busy
        ui.helpLabel.visible, ui.visitFrame.visible = course is None, course is not None
        ui.patientBox.visible = len(follow.courses) > 1 and course is not None
        ui.openButton.enabled = ui.patientBox.enabled = ui.earlierBox.enabled = ui.currentBox.enabled = idle
        ui.addButton.enabled = idle
        ui.updateButton.enabled = ui.reportButton.enabled = ui.undoButton.enabled = idle and course is not None
        shown = idle and follow.views is not None
        state = lesion.state if lesion and shown else ""
        ui.planButton.enabled = shown and not (follow.visit and follow.visit.is_ct)
        ui.confirmButton.enabled = state in (PRESENT, NOT_FOUND, REJECTED)
        ui.confirmButton.text = "Gone" if lesion and lesion.state == NOT_FOUND else "Confirm"
        ui.rejectButton.enabled = ui.relinkButton.enabled = state == PRESENT
        ui.targetButton.enabled = bool(state)
        ui.targetButton.checked, ui.hideButton.checked = bool(lesion and lesion.target), follow.contours_hidden
        ui.detailLabel.text = _details(follow.selected, lesion) if lesion else ""
        self._notes.render([note for note in follow.visit.notes if note.code != "models"] if follow.visit else [])
        if self._drawn != (drawn := (course, follow.current, follow.earlier)):
            self._drawn = drawn
            self._fill()
        self._rows.select(follow.names.index(follow.selected) if lesion else None)

    def _fill(self) -> None:
        ui, follow = self.ui, self.presenter
        if not (follow.course and follow.visit and (assessment := follow.visit.assessment)):
            return
        dates = [f"{visit.date}{' CT' if visit.is_ct else ''}" for visit in follow.course.visits]
        for box, items, index in (
            (ui.patientBox, list(follow.courses), list(follow.courses).index(follow.course.folder_name)),
            (ui.earlierBox, dates[: max(follow.current, 1)], follow.earlier),
            (ui.currentBox, dates, follow.current),
        ):
            box.clear()
            box.addItems(items)
            box.currentIndex = index
        about = [assessment.basis] if assessment.response in ("CR", "PR", "SD", "PD") else []
        if not assessment.reviewed:
            about.append("draft until the earlier visits are confirmed" if follow.visit.reviewed else "draft")
        qualified = f" ({', '.join(about)})" if about else ""
        ui.responseLabel.text = f"<b>{assessment.response}</b>{qualified}. {escape(assessment.reason)}"
        earlier = follow.course.visits[follow.earlier].lesions if follow.earlier != follow.current else {}
        self._rows.fill([_cells(name, each, earlier.get(name)) for name, each in follow.visit.lesions.items()])

    def _fill_relink_menu(self) -> None:
        self._relink_menu.clear()
        choices = [(f"It is {name}, {mm:.0f} mm away", name) for name, mm in self.presenter.relink_choices()]
        for title, name in [("It is a new lesion", None), *choices]:
            self._relink_menu.addAction(title).connect("triggered()", partial(self._do, self.presenter.relink, name))

    def _waiting(self, action: Callable[..., None], argument: object) -> None:
        with slicer.util.WaitCursor():
            self._do(action, argument)

    def _choose_table(self) -> None:
        if table := qt.QFileDialog.getOpenFileName(self.widget, "Table of visits", _last_folder(), _TABLES):
            slicer.app.userSettings().setValue(_LAST_FOLDER, str(Path(table).parent))
            self.presenter.follow_table(Path(table))

    def _add(self) -> None:
        if not (course := self.presenter.course):
            self._start()
        elif visit := VisitDialog(self.presenter, course.patient).ask():
            self._waiting(self.presenter.add_visit, visit)

    def _start(self) -> None:
        if not (visit := VisitDialog(self.presenter, "").ask()):
            return
        title, start = "Name a new table of visits, or choose one to add to", Path(_last_folder(), "visits.csv")
        added_to = qt.QFileDialog.DontConfirmOverwrite
        if name := qt.QFileDialog.getSaveFileName(self.widget, title, str(start), _TABLES, None, added_to):
            table = Path(name if Path(name).suffix else f"{name}.csv")
            slicer.app.userSettings().setValue(_LAST_FOLDER, str(table.parent))
            self._waiting(partial(self.presenter.add_visit, visit), table)

    def _choose_result(self) -> None:
        if folder := qt.QFileDialog.getExistingDirectory(self.widget, "Folder of a follow-up", _last_folder()):
            # Not the result itself, whose own visits.csv would next be offered as the table.
            slicer.app.userSettings().setValue(_LAST_FOLDER, str(Path(folder).parent))
            self._waiting(self.presenter.open_result, Path(folder))

    def _open_report(self) -> None:
        if course := self.presenter.course:
            report = self.presenter.courses[course.folder_name].with_name(REPORT)
            qt.QDesktopServices.openUrl(qt.QUrl.fromLocalFile(str(report)))

    def _plan(self) -> None:
        self._turn_to_review()
        self.presenter.plan()


def _last_folder() -> str:
    return slicer.app.userSettings().value(_LAST_FOLDER) or slicer.app.defaultScenePath


def _cells(name: str, lesion: Sighting, before: Sighting | None) -> list[qt.QTableWidgetItem]:
    sizes = [each.axial_diameter_mm if each else None for each in (before, lesion)]
    known = before and before.volume_ml and lesion.volume_ml is not None and not (before.cut or lesion.cut)
    status = f"merged into {number_of(lesion.merged_into)}" if lesion.merged_into else lesion.status
    texts = (
        f"{name}{' ★' if lesion.target else ''}",
        _SHORT.get(status, status)
        + (", draft" if lesion.state == PRESENT and not lesion.reviewed and "new" not in status else ""),
        " → ".join("\N{EN DASH}" if mm is None else f"{mm:.1f}" for mm in sizes[0 if before else 1 :]),
        f"{(lesion.volume_ml or 0) / before.volume_ml - 1:+.0%}" if known and before and before.volume_ml else "",
    )
    return cells(texts, range(2, 4), lesion_colour(number_of(name)))


def _details(name: str, lesion: Sighting) -> str:
    facts = (
        name,
        lesion.location,
        f"{lesion.volume_ml:.2f} mL" if lesion.volume_ml else "",
        f"treated on {lesion.treated_on}" if lesion.treated_on else "",
        f"found by a {lesion.source}" if lesion.source in (SECOND_LOOK, LOOK_BACK) else "",
    )
    return " ".join(
        [
            ", ".join(filter(None, facts)) + ".",
            *(str(note) for note in lesion.notes if not note.of_scan and note.code != "models"),
        ]
    )
