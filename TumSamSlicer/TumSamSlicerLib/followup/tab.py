"""The Follow-up tab: two visits side by side, a table of changes, and the response."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import qt
import slicer

from tumsam.followup.findings import LOOK_BACK, SECOND_LOOK
from tumsam.followup.record import REPORT, Query, Sighting, TimePoint, number_of
from tumsam.followup.terms import CAUTIONS, NOT_FOUND, PENDING, PRESENT, REJECTED
from tumsam.imaging import lesion_colour
from tumsam.panels.look import BLUE, GREEN, RED
from tumsam.panels.row_table import RowTable, cells
from TumSamSlicerLib.drawing.presenter import PromptPresenter
from TumSamSlicerLib.drawing.tab import DrawingTools
from TumSamSlicerLib.followup.presenter import FollowUpPresenter
from TumSamSlicerLib.followup.visit_dialog import VisitDialog, ask_for_changes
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
_VERDICT_COLOURS = {"CR": GREEN, "PR": GREEN, "SD": BLUE, "PD": RED, PENDING: "#a85f00"}
_VERDICT = "background: {}; color: white; font-size: 15pt; font-weight: bold; padding: 3px 8px; border-radius: 4px"


class FollowUpTab:
    title = "Follow-up"

    def __init__(
        self,
        widget: qt.QWidget,
        ui: Any,
        workspace: Workspace,
        prompts: PromptPresenter,
        do: Callable[..., None],
        turn_to_review: Callable[[], None],
    ) -> None:
        self.widget, self.ui, self._turn_to_review = widget, ui, turn_to_review
        self.presenter = follow = FollowUpPresenter(workspace, lambda: bool(prompts.hint))
        self._workspace, self._prompts, self._do = workspace, prompts, do
        self._drawn: object = None
        self._queries: list[Query] | None = None
        self.tools = DrawingTools(prompts, do)
        self.tools.widget.collapsed = False
        self._undo = self.tools.add_button("Undo", "Take back the last click or stroke", partial(do, prompts.undo), 2)
        self.done = self.tools.add_button("Done", "Compare the visits again", partial(do, self._finish), 2)
        ui.visitFrame.layout().insertWidget(2, self.tools.widget)
        ui.openButton.setMenu(qt.QMenu(ui.openButton))
        ui.visitButton.setMenu(qt.QMenu(ui.visitButton))
        for button, title, action in (
            (ui.openButton, "A table of visits…", self._choose_table),
            (ui.openButton, "A follow-up folder…", self._choose_result),
            (ui.openButton, "A new follow-up…", self._start),
            (ui.openButton, "Update", follow.update),
            (ui.visitButton, "Steroids, status, treatments and baseline…", self._change),
            (ui.visitButton, "Remove this visit…", follow.remove_visit),
        ):
            button.menu().addAction(title).connect("triggered()", partial(do, action))
        self._relink_menu = qt.QMenu(ui.relinkButton)
        self._relink_menu.connect("aboutToShow()", self._fill_relink_menu)
        ui.relinkButton.setMenu(self._relink_menu)
        for button, action in (
            (ui.addButton, self._add),
            (ui.reportButton, self._open_report),
            (ui.planButton, self._plan),
            (ui.confirmButton, follow.confirm),
            (ui.rejectButton, follow.reject),
            (ui.targetButton, follow.toggle_target),
            (ui.hideButton, follow.hide_or_show),
            (ui.differenceButton, follow.toggle_difference),
            (ui.correctButton, follow.correct),
            (ui.yesButton, partial(follow.answer, "yes")),
            (ui.noButton, partial(follow.answer, "no")),
            (ui.undoButton, follow.undo),
        ):
            button.connect("clicked()", partial(do, action))
        # Six buttons must share a narrow panel, and no name or query may widen it.
        for control in (*widget.findChildren(qt.QPushButton), ui.patientBox, ui.queryBox):
            control.setSizePolicy(qt.QSizePolicy.Ignored, qt.QSizePolicy.Fixed)
        ui.patientBox.connect(
            "activated(int)", lambda row: self._waiting(follow.choose_patient, list(follow.courses)[row])
        )
        ui.earlierBox.connect("activated(int)", partial(self._waiting, follow.choose_earlier))
        ui.currentBox.connect("activated(int)", partial(self._waiting, follow.choose_current))
        ui.queryBox.connect("activated(int)", self._query_chosen)
        ui.queryBox.view().minimumWidth = 620  # the list may be wider than the panel
        ui.queryLabel.minimumHeight = 2 * ui.queryLabel.fontMetrics().lineSpacing()  # or the buttons would jump
        self._rows = RowTable(ui.changeTable, _HEADERS, 1, lambda row: do(follow.select, follow.names[row]))

    def leave(self) -> None:
        if self.presenter.correcting:
            self._prompts.put_down()
        self.presenter.leave()

    def render(self) -> None:
        ui, follow = self.ui, self.presenter
        with self._workspace.work.reporting():
            follow.enter()
        course, lesion, correcting = follow.course, follow.lesion, follow.correcting
        idle = not (self._workspace.work.busy or correcting)
        ui.helpLabel.visible, ui.visitFrame.visible = course is None, course is not None
        ui.patientBox.visible = len(follow.courses) > 1 and course is not None
        for control in (ui.openButton, ui.addButton, ui.patientBox, ui.earlierBox, ui.currentBox, ui.queryBox):
            control.enabled = idle
        ui.visitButton.enabled = ui.reportButton.enabled = ui.undoButton.enabled = idle and course is not None
        shown = idle and follow.views is not None
        state = lesion.state if lesion and shown else ""
        ui.correctButton.enabled = ui.hideButton.enabled = shown
        ui.planButton.enabled = shown and not (follow.visit and follow.visit.is_ct)
        ui.differenceButton.enabled, ui.differenceButton.checked = shown and follow.can_subtract, follow.difference
        ui.confirmButton.enabled = state in (PRESENT, NOT_FOUND, REJECTED)
        ui.confirmButton.text = "Gone" if lesion and lesion.state == NOT_FOUND else "Confirm"
        ui.rejectButton.enabled = ui.relinkButton.enabled = state == PRESENT
        ui.targetButton.enabled = bool(state)
        ui.targetButton.checked, ui.hideButton.checked = bool(lesion and lesion.target), follow.contours_hidden
        for row in (ui.queryRow, ui.decisionRow):
            for index in range(row.count()):
                row.itemAt(index).widget().visible = not correcting
        self.tools.widget.visible, self.done.enabled = correcting, not self._prompts.running
        self._undo.enabled = self._prompts.can_undo
        self.tools.render()
        self._render_query(shown)
        if follow.visit:
            self._render_response(follow.visit)
        if self._drawn != (drawn := (course, follow.current, follow.earlier)):
            self._drawn = drawn
            self._fill()
        self._rows.select(follow.names.index(follow.selected) if lesion else None)

    def _render_response(self, visit: TimePoint) -> None:
        ui, follow, stale = self.ui, self.presenter, "Esc updates the response" if self._prompts.hint else ""
        if follow.outdated:
            stale = "Updating…" if self._workspace.work.busy else "Outdated: choose Open > Update"
        ui.responseLabel.text = stale or visit.verdict
        style = _VERDICT.format(_VERDICT_COLOURS.get(stale or visit.response, "#667085"))
        if ui.responseLabel.styleSheet != style:
            ui.responseLabel.styleSheet = style
        lines = [_details(follow.selected, follow.lesion)] if follow.lesion else []
        if ui.detailText.plainText != (text := "\n".join([*lines, *_reasons(visit)])):
            ui.detailText.plainText = text

    def _render_query(self, shown: bool) -> None:
        ui, follow = self.ui, self.presenter
        queries, query = follow.queries, follow.query
        if self._queries != queries:
            self._queries, waiting = queries, follow.open_queries
            ui.queryBox.clear()
            ui.queryBox.addItem(f"Open queries: {len(waiting) or 'none'}")
            for each in queries:
                state = "Open" if each in waiting else each.answer.capitalize() or "If you see it"
                ui.queryBox.addItem(f"{state}: {', '.join(filter(None, (each.visit, each.lesion)))}. {each.question}")
        ui.queryBox.currentIndex = queries.index(query) + 1 if query else 0
        ui.yesButton.enabled = ui.noButton.enabled = shown and query is not None
        ui.queryLabel.text = self._prompts.hint or str(query or "")

    def _query_chosen(self, row: int) -> None:
        if queries := self.presenter.queries:
            self._waiting(self.presenter.choose_query, queries[max(row - 1, 0)])

    def _change(self) -> None:
        if (visit := self.presenter.visit) and (changes := ask_for_changes(visit)):
            self.presenter.change_visit(**changes)

    def _finish(self) -> None:
        self._prompts.put_down()
        self.presenter.finish_correcting()

    def _fill(self) -> None:
        ui, follow = self.ui, self.presenter
        if not (follow.course and follow.visit):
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
        earlier = follow.course.visits[follow.earlier] if follow.earlier != follow.current else None
        self._rows.fill([_cells(name, follow.visit, earlier) for name in follow.visit.lesions])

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


def _cells(name: str, visit: TimePoint, earlier: TimePoint | None) -> list[qt.QTableWidgetItem]:
    lesion, before = visit.lesions[name], earlier.lesions.get(name) if earlier else None
    sizes = [each.axial_diameter_mm if each else None for each in (before, lesion)]
    change = visit.change_since(earlier, name) if earlier else None
    status = f"merged into {number_of(lesion.merged_into)}" if lesion.merged_into else lesion.status
    texts = (
        f"{name}{' ★' if lesion.target else ''}",
        _SHORT.get(status, status)
        + (", draft" if lesion.state == PRESENT and not lesion.reviewed and "new" not in status else ""),
        " → ".join("\N{EN DASH}" if mm is None else f"{mm:.1f}" for mm in sizes[0 if before else 1 :]),
        f"{change.percent:+.0f}%" if change and change.percent is not None else "",
    )
    return cells(texts, range(2, 4), lesion_colour(number_of(name)))


def _reasons(visit: TimePoint) -> list[str]:
    """Give what may mislead a comparison, then the reason for the response, and then the visit's other notes."""
    notes = [note for note in visit.notes if note.code != "models" and not note.question]
    basis = f" The response is {visit.assessment.basis}." if visit.response in ("CR", "PR", "SD", "PD") else ""
    first, last = ([str(note) for note in notes if (note.code in CAUTIONS) == wanted] for wanted in (True, False))
    return [*first, visit.assessment.reason + basis, *last]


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
