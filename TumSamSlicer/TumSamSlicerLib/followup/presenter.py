"""Reviewing a patient's visits: which two are compared, and the reviewer's decisions. Plain Python."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from tumsam.batch import BatchOptions
from tumsam.batch.results import folder_name
from tumsam.cohorts.visits import read_visits
from tumsam.errors import TumSamError
from tumsam.followup.decisions import ANSWER, REDRAW, TARGETS, Reviewer
from tumsam.followup.edits import changed_visit, removed_visit
from tumsam.followup.findings import MASK
from tumsam.followup.record import Course, Query, Sighting, TimePoint, courses_in
from tumsam.followup.run import FollowJob, job_of
from tumsam.followup.terms import BASELINE, DECLARATIONS, NOT_FOUND, PRESENT
from tumsam.imaging.choosing import choose
from tumsam.imaging.selection import Selection, Want
from tumsam.imaging.space.geometry import LPS_TO_RAS, Grid
from tumsam.imaging.structure_types import CANDIDATE, DRAFT, GTV
from tumsam.node.folder import NodeFolder
from tumsam.notes import Answer
from tumsam.runtime.activity import Steps
from tumsam.scan import Scan
from tumsam.scene import new_segmentation, volume_to_image
from tumsam.scene.segmentations import add_structures
from tumsam.scene.volumes import volume_grid
from TumSamSlicerLib.followup.comparison import VISIT, Comparison
from TumSamSlicerLib.followup.corrections import ContourWatch, name_at
from TumSamSlicerLib.followup.new_visit import NewVisit, visit_added, with_types_settled
from TumSamSlicerLib.followup.treated import (
    caution_without_follow_up,
    caution_without_visit,
    follow_ups_of,
    mark_treated,
)
from TumSamSlicerLib.followup.views import FollowUpViews, show_three_planes
from TumSamSlicerLib.parameters import Options
from TumSamSlicerLib.review.lesions import Review
from TumSamSlicerLib.scene import ScanNode, SegmentationNode
from TumSamSlicerLib.scene.results import SET_ASIDE, is_result, make_result, reviewed_node
from TumSamSlicerLib.scene.scan_file import version_of
from TumSamSlicerLib.scene.scan_identity import identity_in
from TumSamSlicerLib.scene.segments import to_world
from TumSamSlicerLib.scene.views import look_at
from TumSamSlicerLib.workspace import Workspace

_WHOLE_HEAD_MM = 110
_UPDATED = "The follow-up has the new contours."


class FollowUpPresenter:
    """Each decision is stored at once, and the table is then followed again, which takes only a moment."""

    def __init__(self, workspace: Workspace, is_drawing: Callable[[], bool] = bool) -> None:
        self._workspace, self._is_drawing, self._comparison = workspace, is_drawing, Comparison(workspace)
        self.output: Path | None = None
        self.courses: dict[str, Path] = {}
        self.course: Course | None = None
        self.current = self.earlier = 0
        self.selected = self._asked = ""
        self.contours_hidden = self.difference = self.correcting = self._in_view = False
        self.outdated = False  # from a decision until the visits have been followed again, which may be cancelled
        self._copy: ContourWatch | None = None  # the contours that Correct has opened
        self._watches: dict[SegmentationNode, ContourWatch] = {}
        self._marked: object = None
        self._scan_ids: dict[object, str] = {}

    @property
    def views(self) -> FollowUpViews | None:
        return self._comparison.views

    @property
    def visit(self) -> TimePoint | None:
        return self.course.visits[self.current] if self.course else None

    @property
    def names(self) -> list[str]:
        return list(self.visit.lesions) if self.visit else []

    @property
    def lesion(self) -> Sighting | None:
        return self.visit.lesions.get(self.selected) if self.visit else None

    @property
    def baseline(self) -> TimePoint:
        """The baseline that the current visit is assessed against."""
        assert self.course
        return self.course.baseline_of(self.course.visits[self.current])

    @property
    def open_queries(self) -> list[Query]:
        return [each for each in self.course.queries if each.is_open] if self.course else []

    @property
    def queries(self) -> list[Query]:
        """The open queries of all visits, and then what else can be answered at the current one."""
        if not (visit := self.visit):
            return []
        declared = () if visit.response == BASELINE or visit.is_plan else map(visit.declaration, DECLARATIONS)
        own = {each.key: each for each in (*declared, *visit.queries)}.values()
        return list(dict.fromkeys([*self.open_queries, *own]))

    @property
    def query(self) -> Query | None:
        """The query that Yes and No answer. There is one only while the views show its evidence."""
        if not (self.views and self.course and self.visit):
            return None
        earlier = self.course.visits[self.earlier].name
        own = [each for each in self.queries if each.visit == self.visit.name and each.since in ("", earlier)]
        shown = [each for each in own if self.selected in each.lesions or not each.lesions]
        chosen = [each for each in shown if each.key == self._asked]
        return next(iter(chosen or [each for each in shown if each.is_open and each in self.visit.queries]), None)

    @property
    def can_subtract(self) -> bool:
        pair = [self.course.visits[at] for at in {self.current, self.earlier}] if self.course else []
        return len(pair) == 2 and not any(each.is_ct for each in pair)

    def follow_table(self, table: Path) -> None:
        """Follow a table of visits into a folder beside it, or add its new visits there."""
        self._follow(_job_beside(table))

    def add_visit(self, new: NewVisit, table: Path | None = None) -> None:
        """Add a visit to the open follow-up, or to the one of `table`, which need not exist yet."""
        job, new = _job_beside(table) if table else self._job(), with_types_settled(new, self._workspace)
        self._begin(self._adding(new, job.output, job.table), job, detects=new.contours is None)

    def change_visit(self, **fields: Any) -> None:
        """Set fields of the current visit's row, such as `steroids` or `baseline`."""
        assert self.output
        assert self.course
        assert self.visit
        if fields.get("treated") and not any(each.source == MASK for each in self.visit.lesions.values()):
            raise TumSamError(
                "This visit has only detected contours, and a treatment needs its own.",
                "Press Plan, accept those that were treated, and add them with Add visit on the treatment's date.",
            )
        edit = changed_visit(self.output, self.course.patient, self.visit.name, **fields)
        self._begin(self._editing(edit, "The visit was changed."), self._job())

    def remove_visit(self) -> None:
        if self.output and self.course and (visit := self.visit):
            edit = removed_visit(self.output, self.course.patient, visit.name)
            if self._workspace.ask(f"Remove the visit of {visit.date}? Its files and your decisions on it are kept."):
                self._begin(self._editing(edit, f"The visit of {visit.date} was removed."), self._job())

    def scans_to_add(self) -> list[ScanNode]:
        """The scans in the scene: the one that the user chose, then the newest. Those that are visits come last."""
        if not (scans := self._workspace.logic.scans()[::-1]):
            raise TumSamError("Load the visit's scan first, with the DICOM module or Add Data.")
        chosen = self._comparison.users_scan if self.views else self._workspace.scan
        return sorted(scans, key=lambda scan: (bool(self.visits_of(scan)), scan is not chosen))

    def contours_of(self, scan: ScanNode) -> list[SegmentationNode]:
        """The segmentations of a scan that could be a visit's contours, the newest first."""
        nodes = self._workspace.logic.segmentations_of(scan)[::-1]
        return [node for node in nodes if is_result(node) or (reviewed_node(node) is node and _may_hold_lesions(node))]

    def visits_of(self, scan: ScanNode, course: Course | None = None) -> list[TimePoint]:
        """The visits whose scan this is, however it was loaded."""
        if not ((course := course or self.course) and scan.GetImageData()):
            return []
        series = identity_in(scan).series
        if found := [visit for visit in course.visits if series and visit.series == series]:
            return found
        if not (scan_id := scan.GetAttribute(VISIT)):
            if (version := version_of(scan)) not in self._scan_ids:
                self._scan_ids[version] = Scan(volume_to_image(scan)).digest
            scan_id = self._scan_ids[version]
        return [visit for visit in course.visits if visit.scan_id.partition("-")[0] == scan_id.partition("-")[0]]

    def update(self) -> None:
        if self.course:
            self._follow(self._job())

    def open_result(self, output: Path, patient: str = "") -> None:
        if not (courses := courses_in(output)):
            raise TumSamError(f"{output} holds no follow-up. Choose the folder with visits.csv and report.html.")
        same = folder_name(patient) or (self.course.folder_name if self.course and output == self.output else "")
        self.output, self.courses, self.outdated = output, courses, False
        self.choose_patient(same if same in courses else next(iter(courses)))

    def choose_patient(self, name: str) -> None:
        before, self.course = self.course, Course.read(self.courses[name])
        visits = self.course.visits
        if not before or [each.scan_id for each in before.visits] != [each.scan_id for each in visits]:
            self.choose_current(next((at for at in range(len(visits))[::-1] if visits[at].is_assessed), 0))
        else:
            self._show()

    def choose_current(self, index: int, earlier: int | None = None) -> None:
        assert self.course
        mrs = [at for at in range(index) if not self.course.visits[at].is_plan]
        self.current, self.earlier = index, max(mrs, default=max(index - 1, 0)) if earlier is None else earlier
        self._show()

    def choose_earlier(self, index: int) -> None:
        self.earlier = min(index, self.current)
        self._show()

    def select(self, name: str) -> None:
        self.selected, review = name, self._workspace.review
        if self.correcting and review:
            drawn = (each for each in self._workspace.lesions if each.counts)
            own = (each.key for each in drawn if name and self.visit and name_at(self.visit, each) == name)
            self._workspace.select(next(own, None))
            if not self._workspace.selected and self.lesion:
                look_at(self._workspace.logic.scene, to_world(review.scan, LPS_TO_RAS * self.lesion.centre_mm))
        elif self.views and (lesion := self.lesion):
            self.views.look_at(lesion.centre_mm, lesion.axial_diameter_mm or 10)
        elif self.views:
            self.views.look_at(volume_grid(self._comparison.scan).corners_mm().mean(axis=0), _WHOLE_HEAD_MM)

    def choose_query(self, query: Query) -> None:
        """Turn the views to a query's evidence: its visit, the one to compare with, and its lesion."""
        assert self.course
        self._asked, names = query.key, [each.name for each in self.course.visits]
        self.choose_current(names.index(query.visit), names.index(query.since) if query.since else None)
        self.select(next(iter(query.lesions), ""))

    def toggle_difference(self) -> None:
        self.difference = not self.difference
        self._show()

    def hide_or_show(self) -> None:
        self.contours_hidden = not self.contours_hidden
        if self.views:
            self.views.set_contours_visible(not self.contours_hidden)

    def confirm(self) -> None:
        self._decide(lambda reviewer, visit: reviewer.confirm(visit, self.selected), then=self._next_waiting())

    def reject(self) -> None:
        self._decide(lambda reviewer, visit: reviewer.reject(visit, self.selected), then=self._next_waiting())

    def relink(self, to: str | None) -> None:
        self._decide(lambda reviewer, visit: reviewer.relink(visit, self.selected, to), then=to or "")

    def answer(self, answer: Answer) -> None:
        if query := self.query:
            self._asked = query.key  # it stays in view, so that a second click cannot answer another
            self._decide(lambda reviewer, visit: reviewer.answer(visit, query.key, answer))

    def toggle_target(self) -> None:
        targets = {name for name, lesion in self.baseline.lesions.items() if lesion.target} ^ {self.selected}
        self._decide(lambda reviewer, _: reviewer.choose_targets(sorted(targets), self.baseline.name))

    def undo(self) -> None:
        """Take back the latest decision, say which it was, and turn to it: it may be of another visit."""
        if not (self.output and self.course) or self._workspace.work.busy:
            return
        job, undone = self._job(), Reviewer(self.output, self.course.patient).undo()
        if undone.action in (kinds := {TARGETS: "change of targets", ANSWER: "answer", REDRAW: "correction"}):
            self._follow(job, notice=f"The last {kinds[undone.action]} was taken back.")
            return
        place = next((at for at, each in enumerate(self.course.visits) if each.scan_id == undone.scan_id), None)
        if place is not None and place != self.current:
            self.choose_current(place)
        self._follow(job, undone.lesions[0], f"The last decision on {undone.lesions[0]} was taken back.")

    def relink_choices(self) -> list[tuple[str, float]]:
        """The earlier lesions that the chosen contour could be, with their distances, the nearest first."""
        if not (self.course and self.visit and (lesion := self.lesion) and self.current):
            return []
        known = self.course.visits[self.current - 1].lesions.keys() - {self.selected}
        apart = [(name, math.dist(self.visit.lesions[name].centre_mm, lesion.centre_mm)) for name in known]
        return sorted(apart, key=lambda pair: pair[1])

    def plan(self) -> None:
        """Open the current visit's contours for review and planning, with what was treated before marked."""
        if not (self._open_contours() and (visit := self.visit)):
            return
        treated = [f"{name} on {each.treated_on}" for name, each in visit.lesions.items() if visit.treated_before(each)]
        if treated:
            self._workspace.work.say(
                f"Treated before, and left out of the targets unless you insist: {', '.join(treated)}."
            )

    def correct(self) -> None:
        """Open a copy of the current visit's contours in three planes, at the place that the views show."""
        if self.views and self._workspace.signer():
            centre, scene = self.views.centre_world, self._workspace.logic.scene
            self._copy, self.correcting, self._in_view = self._open_contours(), True, True
            show_three_planes(scene)
            self.select(self.selected)
            look_at(scene, centre)

    def finish_correcting(self) -> None:
        if self._copy and self._workspace.settle_parts(self._copy.review, self._copy.review.kept()):
            self.leave()

    def enter(self) -> None:
        if not (self._in_view or self._copy):
            self._in_view = True
            self._show()

    def leave(self) -> None:
        self._in_view = self.correcting = False
        self._comparison.close()

    def tick(self) -> None:
        """This goes on in other tabs too, where the same scan may be contoured again."""
        scan, workspace = self._comparison.scan, self._workspace
        self._watches = {
            node: each for node, each in self._watches.items() if workspace.logic.scene.IsNodePresent(node)
        }
        if self._copy and self._copy.review.node is not (workspace.review and workspace.review.node):
            self.leave()
        if scan and not workspace.logic.scene.IsNodePresent(scan):
            self.leave()
            self._comparison.scan = self.course = self.output = self._copy = None
        elif self.views and workspace.scan is not scan:
            # The patient who is named above the tabs must be the one in the views.
            workspace.choose_scan(scan)
        elif self.views and self.views.were_reset():
            self.select(self.selected)
        self._open_for_review()
        self._take_corrections()
        self._mark_treated()
        workspace.caution = self._caution()

    def _open_for_review(self) -> None:
        """Open the one follow-up that has the reviewed scan as a visit, so that it learns of each change."""
        review = self._workspace.review
        if self._in_view or self._copy or self._workspace.work.busy or not (review and review.scan):
            return
        if identity_in(review.scan).patient and not self.visits_of(review.scan):
            with suppress(TumSamError, OSError):  # which the caution reports
                own = {
                    output: course.patient
                    for output, course in follow_ups_of(review.scan)
                    for visit in self.visits_of(review.scan, course)
                    if not NodeFolder.at(Path(visit.scan).parent.parent)  # a node takes saved reviews by itself
                }
                if len(own) == 1:
                    self.open_result(*own.popitem())

    def _open_contours(self) -> ContourWatch | None:
        if not ((visit := self.visit) and (scan := self._comparison.scan)):
            return None
        self.leave()
        stored = choose(self._folder / visit.contours_file, None, Selection(want=Want.EVERY_KIND, candidates=True))
        node = new_segmentation(scan.GetScene(), scan.GetScene().GenerateUniqueName(f"{scan.GetName()} lesions"), scan)
        make_result(node, {}, scan)
        # A follow-up asks whether a lesion is there. Whether its contour is fit to treat from is decided in Review.
        drafts = [
            each.described(status=DRAFT if each.segment.name in visit.lesions else CANDIDATE, decision=None)
            for each in stored.structures()
        ]
        add_structures(node, drafts, Grid.of(stored.like))
        Review(node).begin(visit.notes)
        self._workspace.begin_review(node)
        return self._watches.setdefault(node, ContourWatch(Review(node)))

    def _take_corrections(self) -> None:
        """Give the follow-up what was changed in any review of a visit's scan, as soon as the tool is put down."""
        watch, visit, review = self._copy, self.visit, self._workspace.review
        if not watch and review and review.scan:
            visit = next((each for each in self.visits_of(review.scan) if not each.is_plan), None)
            if visit and not (watch := self._watches.get(review.node)):
                self._watches[review.node] = ContourWatch(review)
        if not (watch and visit and self.course and self.output) or self._workspace.work.busy or self._is_drawing():
            return
        scene = self._workspace.logic.scene
        try:
            if watch.review.node in self._watches and (changes := watch.changes(visit, self._workspace)):
                reviewer = Reviewer(self.output, self.course.patient, self._workspace.reviewer)
                watch.record(changes, reviewer, visit, self._folder / visit.contours_file)
                job = self._job()
                self._begin(self._correcting(job, visit.name, self._workspace.work.notice), job)
        finally:
            if self._copy and not self.correcting:
                for node in filter(None, (watch.review.node.GetNodeReference(SET_ASIDE), watch.review.node)):
                    scene.RemoveNode(node)
                self._copy = None

    def _caution(self) -> str:
        """Warn if the lesions in Review may have been treated before, and are not marked."""
        if not (scan := self._workspace.review and self._workspace.review.scan):
            return ""
        patient = identity_in(scan).patient.casefold()
        if patient and not (self.course and self.course.patient_id.casefold() in ("", patient)):
            return caution_without_follow_up(scan)
        if not (self.course and self._comparison.scan):
            return ""
        patients = {patient, identity_in(self._comparison.scan).patient.casefold()} - {""}
        caution = caution_without_visit(self.course)
        return caution if caution and len(patients) < 2 and not self.visits_of(scan) else ""

    def _mark_treated(self) -> None:
        review, lesions = self._workspace.review, self._workspace.lesions
        if self.course and review and review.scan and self._marked != (self.course, lesions):
            self._marked = (self.course, lesions)
            for visit in self.visits_of(review.scan)[-1:]:
                mark_treated(review, lesions, visit)

    def _decide(self, record: Callable[[Reviewer, str], None], then: str = "") -> None:
        if self.course and self.visit and not self._workspace.work.busy:
            job = self._job()
            record(Reviewer(job.output, self.course.patient, self._workspace.signer()), self.visit.name)
            self._follow(job, then)

    def _job(self) -> FollowJob:
        """Give the job that brings the open follow-up up to date."""
        assert self.output
        assert self.course
        return job_of(self.output, reviewed=self.course.patient)

    def _follow(self, job: FollowJob, then: str = "", notice: str = "") -> None:
        self._begin(self._updating(job, then, notice), job)

    def _begin(self, steps: Steps[str], job: FollowJob, detects: bool = False) -> None:
        detects = detects or (job.table.exists() and _lacks_masks(job.table))
        self._workspace.begin(steps, "contouring" if detects else "reports", Options() if detects else None)

    def _running(self, job: FollowJob) -> Steps[object]:
        device = self._workspace.logic.parameters.options.device
        return self._workspace.logic.running(replace(job, options=replace(job.options, device=device)))

    def _updating(self, job: FollowJob, then: str = "", notice: str = "") -> Steps[str]:
        self.outdated = True
        problems = yield from self._following(job)
        self.open_result(job.output)
        # Even the same name may now be another contour's, and the next decision must be about the one in the views.
        if not self.correcting:
            self.select(then if then in self.names else self.selected)
        if problems:
            raise TumSamError(problems)
        return notice

    def _correcting(self, job: FollowJob, visit: str, notice: str) -> Steps[str]:
        yield from self._updating(job)
        assert self.course
        response = f"The response on {visit} is {self.course.visit(visit).verdict}."
        return " ".join(filter(None, (notice.partition(_UPDATED)[0].strip(), _UPDATED, response)))

    def _editing(self, edit: AbstractContextManager[FollowJob], notice: str) -> Steps[str]:
        with edit as job:
            yield from self._running(job)
        self.open_result(job.output)
        return notice

    def _adding(self, new: NewVisit, output: Path, table: Path) -> Steps[str]:
        """A visit that is refused, such as another patient's, does not stay in the table."""
        self._workspace.logic.follow_scans()
        with visit_added(output, table, new, self._visit_in(_course_of(output, new.patient), new)) as job:
            yield from self._running(job)
        self.open_result(output, new.patient)
        if self.course and (added := self._visit_in(self.course, new)) and added is not self.visit:
            self.choose_current(self.course.visits.index(added))
        return f"The visit of {new.date} is in {table.name}."

    def _visit_in(self, course: Course | None, new: NewVisit) -> TimePoint | None:
        known = self.visits_of(new.scan, course) if course else []
        return next((each for each in known if each.date == str(new.date)), None)

    def _following(self, job: FollowJob) -> Steps[str]:
        """Follow the table, and give the problems of any patients who failed while others did not."""
        try:
            yield from self._running(job)
        except TumSamError as error:
            if error.code == "incomplete":
                return str(error)
            question = f"{error.cause}\n\nReplace it? Names and decisions are kept."
            if error.code != "outdated" or not self._workspace.ask(question):
                raise
            return (yield from self._following(replace(job, batch=BatchOptions(overwrite=True))))
        return ""

    def _show(self) -> None:
        if not (self._in_view and self.course) or self.correcting:
            return
        current, earlier = self.course.visits[self.current], self.course.visits[self.earlier]
        turned = self._comparison.show(
            self.course, self._folder, current, earlier, self.difference and self.can_subtract
        )
        assert self.views
        self.views.set_contours_visible(not self.contours_hidden)
        if turned or (self.selected and self.selected not in current.lesions):
            kept = self.selected if self.selected in current.lesions else ""
            self.select(kept or self._next_waiting() or next(iter(current.lesions), ""))

    def _next_waiting(self) -> str:
        """Name the next lesion after the selected one that awaits a decision, if any does."""
        lesions, names = self.visit.lesions if self.visit else {}, self.names
        place = names.index(self.selected) if self.selected in names else -1
        for name in [*names[place + 1 :], *names[: max(place, 0)]]:
            lesion = lesions[name]
            if lesion.state in (PRESENT, NOT_FOUND) and (not lesion.reviewed or lesion.unseen_before):
                return name
        return ""

    @property
    def _folder(self) -> Path:
        assert self.course
        return self.courses[self.course.folder_name].parent


def _may_hold_lesions(node: SegmentationNode) -> bool:
    return any(each.is_present and each.type in (GTV, "") for each in Review(node).lesions())


def _job_beside(table: Path) -> FollowJob:
    return job_of(table.with_name(f"{table.stem}-follow-up"), table)


def _course_of(output: Path, patient: str) -> Course | None:
    path = courses_in(output).get(folder_name(patient))
    return Course.read(path) if path else None


def _lacks_masks(table: Path) -> bool:
    return not all(visit.mask for visits in read_visits(table).values() for visit in visits)
