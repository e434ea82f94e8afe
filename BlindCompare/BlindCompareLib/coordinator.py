"""A coordinator creates a study, watches it and has it analysed. Plain Python."""

from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from BlindCompareLib.form import StudyForm, new_study_folder, path_in
from tumsam.files.spelling import folded
from tumsam.panels.packages import Packages
from tumsam.panels.work import Work
from tumsam.runtime.activity import Steps
from tumsam.study.coordinator.decide import decide
from tumsam.study.coordinator.key import COORDINATOR_FOLDER, READERS_FOLDER, read_key
from tumsam.study.coordinator.preview import Preview
from tumsam.study.coordinator.returns import ReaderStatus, collect_answers, study_status
from tumsam.wording import counted

if TYPE_CHECKING:
    from BlindCompareLib.logic import BlindCompareLogic

# The form's words for the settings that the library's messages name, and its remedies for errors, by their codes.
_CONTROLS = {
    **dict.fromkeys(("segment", "segments", "labels"), "the last column of Sources"),
    "aligned": '"The masks are aligned with the scans" under More options',
    "keep_faces": '"Keep faces" under More options',
}
_REMEDIES = {
    "several_series": "Put each scan's series into a folder of its own.",
    "misplaced_answers": 'Move it out of the study\'s folder, then press "Bring in a returned folder".',
    "is_a_table": "Give each source a folder with one file for each case, named like its scan.",
}


class CoordinatorPresenter:
    """Nothing here is stored in Slicer's settings or scene, since a reader may use the same Slicer."""

    def __init__(
        self, logic: "BlindCompareLogic", ask: Callable[[str], bool], opener: Callable[[Path], object]
    ) -> None:
        self.logic, self._ask, self.opener = logic, ask, opener
        self._packages = Packages(ask)
        self.work = Work(_CONTROLS, _REMEDIES)
        self.study: Path | None = None
        self.readers: list[ReaderStatus] = []
        self.report: Path | None = None
        self.may_stop_early = False

    @property
    def rows(self) -> list[list[str]]:
        """Reader, answers, time left and last answer."""
        return [
            [
                one.reader,
                f"{one.answered} of {one.total}",
                _time_left(one),
                one.last_answer.astimezone().strftime("%Y-%m-%d\n%H:%M") if one.last_answer else "",
            ]
            for one in self.readers
        ]

    def bundle_of(self, row: int) -> Path | None:
        return (
            self.study / READERS_FOLDER / self.readers[row].reader if self.study and row < len(self.readers) else None
        )

    def find_cases(self, form: StudyForm) -> list[list[str]]:
        """List each case with its patient. If the cases cannot be found, the form's rows stay as they are."""
        with self.work.reporting():
            rows = form.cases_found()
            patients = {folded(patient) for _, patient in rows}
            self.work.say(f"Found {counted(len(rows), 'case')} of {counted(len(patients), 'patient')}.")
            return rows
        return form.patients

    def create(self, form: StudyForm, folder: str) -> None:
        self.work.begin(self._creating(form, folder))

    def watch(self, folder: str) -> None:
        self.study, self.readers, self.report, self.may_stop_early = None, [], None, False
        self.work.say("")
        if folder.strip():
            self.study = path_in(folder, "a study")
            self.refresh()

    def refresh(self) -> None:
        if self.study:
            was_unreadable, self.readers = not self.readers, []
            with self.work.reporting():
                self.readers = study_status(self.study)
                if was_unreadable:
                    self.may_stop_early = read_key(self.study).stop_early
                    self.work.say("")

    def collect(self, returned: str) -> None:
        """Bring in the answers of a reader who worked on a copy of their folder."""
        if self.study and returned:
            with self.work.reporting():
                reader, new = collect_answers(self.study, Path(returned))
                self.work.say(f"{counted(new, 'new answer')} from {reader}.")
            self.refresh()

    def preview(self, row: int) -> Preview | None:
        if self.study:
            with self.work.reporting():
                return Preview(self.study, self.readers[row].reader)
        return None

    def examples(self) -> Preview | None:
        """Give the contours that show best what gives a source away, and say so if there are none."""
        if self.study:
            with self.work.reporting():
                if (examples := Preview(self.study)).total:
                    return examples
                self.work.say(f"There are no examples to show. {examples.finding}")
        return None

    def decide(self) -> None:
        """Say whether the study may stop, and nothing more of its answers."""
        if self.study:
            with self.work.reporting():
                self.work.say(decide(self.study).text)

    def analyse(self) -> None:
        if self.study:
            self.work.begin(self._analysing(self.study))

    def open_report(self) -> None:
        if self.report:
            self.opener(self.report)

    def forget(self) -> None:
        """Drop all that names a source, before a reader takes over."""
        self.work.cancel()
        self.watch("")

    def _creating(self, form: StudyForm, folder: str) -> Steps[str]:
        settings, study = form.settings(), new_study_folder(folder)
        plan = yield from self.logic.creating_study(settings, study)
        self.watch(str(study))
        return plan

    def _analysing(self, study: Path) -> Steps[str]:
        self.refresh()
        open_trials = sum(one.total - one.answered for one in self.readers)
        question = f"{open_trials} trial(s) have no answer yet. The report shows which source is ahead. Analyse now?"
        if open_trials and not self._ask(question):
            return ""
        if not (yield from self._packages.ensuring(self.logic.python(), "reports")):
            return "Nothing was installed. The report needs those packages."
        # Beside the key, which readers never get; and never in place of an earlier report.
        output = study / COORDINATOR_FOLDER / f"analysis-{datetime.now():%Y%m%d-%H%M%S}"
        self.report = yield from self.logic.analysing_study(study, output)
        self.open_report()
        return f"The report and its tables are in {output}."


def _time_left(status: ReaderStatus) -> str:
    if status.finished:
        return "finished"
    return "" if status.seconds_left is None else f"{max(1, round(status.seconds_left / 60))} min"
