"""Going through a worklist, and saving each review as it changes. Plain Python."""

import json
from contextlib import suppress
from pathlib import Path

from tumsam.contouring.worklist import WorklistCase, case_of, results_in
from tumsam.errors import TumSamError
from tumsam.imaging import Identity, read_image
from tumsam.imaging.masks import read_run
from tumsam.node.folder import Draft, NodeFolder
from tumsam.wording import counted
from TumSamSlicerLib.review.lesions import Review
from TumSamSlicerLib.review.sending import Sending
from TumSamSlicerLib.scene import ScanNode
from TumSamSlicerLib.scene.results import is_result, notes_of
from TumSamSlicerLib.scene.scan_identity import add_scan
from TumSamSlicerLib.worklist.cases import ReadAhead, open_case, save_review
from TumSamSlicerLib.workspace import Workspace


class WorklistPresenter:
    """The panel calls `tick` after the workspace's. One case is in the scene at a time."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self.cases: list[WorklistCase] = []
        self.current: WorklistCase | None = None
        self.node: NodeFolder | None = None
        self.ahead: ReadAhead | None = None
        self._drafts: dict[str, Draft] = {}
        self._identities: dict[str, Identity] = {}
        self._sent: dict[str, tuple[str, str]] = {}  # by case: the state of its targets, and that in words
        self._scan: ScanNode | None = None
        self._cts: dict[Path, ScanNode] = {}
        self._review: Review | None = None
        self._seen: object = None
        self._unsaved = False

    @property
    def progress(self) -> str:
        done = f"{sum(case.done for case in self.cases)} of {len(self.cases)} cases reviewed"
        return done if self.cases else "The node has no drafts yet" if self.node else ""

    def row(self, case: WorklistCase) -> tuple[str, str, str, str]:
        """A case's patient, date and scan, and how far it has come."""
        identity, record = self._identities[case.name], case.record
        state = f"{record['drafts']} to review" if record.get("drafts") else ""
        state = f"✓ {counted(record['accepted'], 'lesion')}, {record['by']}" if case.done else state
        sent = self._sent.get(case.name, ("", ""))[1]
        return identity.patient, identity.date, self._name_of(case), f"{sent} {state}".strip()

    def start(self, folder: Path) -> None:
        """List the results of a cohort or the drafts of a node, and open the first case that is not done."""
        node = NodeFolder.at(folder)
        cases = [] if node else list(map(case_of, results_in(folder)))
        self._close()
        self.node, self.cases, self._drafts, self._sent = node, cases, {}, {}
        self._identities = {case.name: _identity_of(case) for case in cases}
        self.refresh()
        self._open_next(0)

    def refresh(self) -> None:
        """Take up what has reached the node meanwhile. A case leaves the list when the node deletes its scan."""
        if node := self.node:
            self._drafts = {draft.name: draft for draft in node.drafts() if draft.scan.exists()}
            self._identities |= {name: draft.identity for name, draft in self._drafts.items()}
            current = {self.current.name: self.current} if self.current else {}
            self.cases = list(({name: case_of(each.result) for name, each in self._drafts.items()} | current).values())
            self._sent = {case.name: Sending(node, case.name).outcome() for case in self.cases}

    def open(self, case: WorklistCase) -> None:
        self._close()
        ahead, self.ahead = self.ahead, None
        self._scan, node = open_case(self._workspace.logic, case, self._name_of(case), ahead)
        self.current = case
        self._workspace.begin_review(node)
        self._workspace.work.say("")
        self._save_changes()
        if upcoming := [each for each in self._waiting(self.cases.index(case)) if each is not case]:
            with suppress(TumSamError, OSError, ValueError):  # opening that case will say what is wrong
                self.ahead = ReadAhead(upcoming[0], self._workspace.run_ahead)

    def next(self) -> None:
        """Save this case, and open the next that is not done. One that still has drafts comes round again."""
        self.refresh()
        place = self.cases.index(self.current) + 1 if self.current else 0
        self._close(finished=True)
        self._open_next(place)

    def load_planning_cts(self) -> None:
        """Load the CTs that the node has received for the open case."""
        self.refresh()
        draft = self._drafts.get(self.current.name) if self.current and self._workspace.sending else None
        for ct in draft.cts if draft else ():
            if not ct.withdrawn and ct.scan.exists() and ct.scan not in self._cts:
                name = ct.identity.description or "CT"
                self._cts[ct.scan] = add_scan(self._workspace.logic.scene, read_image(ct.scan), name, ct.scan)

    def follow_sending(self) -> bool:
        """Say when targets have arrived, or why they have not. True if there was news."""
        for name, before in self._sent.items():
            watched = before[0] == "waiting" or (self.current and name == self.current.name)
            if self.node and watched and (now := Sending(self.node, name).outcome()) != before:
                self._sent[name], patient = now, self._identities[name].patient
                self._workspace.work.say(f"The targets of {patient}: {now[1]}", failed=now[0] == "failed")
                return True
        return False

    def tick(self) -> None:
        if self._scan and not self._workspace.logic.scene.IsNodePresent(self._scan):
            self.current = self._scan = self._review = None
        elif not self._workspace.logic.scene.IsBatchProcessing():
            with self._workspace.work.reporting():
                self._save_changes()
        own = self._review is self._workspace.review
        self._workspace.sending = Sending(self.node, self.current.name) if self.node and self.current and own else None

    def _name_of(self, case: WorklistCase) -> str:
        return self._identities[case.name].description or "MR" if self.node else case.name

    def _waiting(self, place: int) -> list[WorklistCase]:
        return [case for case in [*self.cases[place:], *self.cases[:place]] if not case.done]

    def _open_next(self, place: int) -> None:
        problems = []
        for case in self._waiting(place):
            try:
                self.open(case)
                break
            except (TumSamError, OSError) as error:
                problems.append(f"{' '.join(filter(None, self.row(case)[:3]))} was skipped. {error}")
        else:
            where = f" The reviews are in {self.cases[0].saved.parent}." if self.cases else ""
            self._workspace.work.say(f"{self.progress}.{where}")
        if problems:
            self._workspace.work.say("\n".join([*problems[:3], self._workspace.work.notice]), failed=True)

    def _save_changes(self) -> None:
        """Another segmentation of the scan, such as a new run's, replaces the saved one only once it is worked on."""
        review = self._workspace.review
        if review and review.scan is self._scan and is_result(review.node):
            self._review = review
        if not (self.current and self._review and self._workspace.logic.scene.IsNodePresent(self._review.node)):
            return
        earlier, self._seen = self._seen, (self._review.node, self._review.lesions(), notes_of(self._review.node))
        if isinstance(earlier, tuple) and earlier[0] is self._review.node and earlier != self._seen:
            self._save(self.current, self._review, finished=False)

    def _save(self, case: WorklistCase, review: Review, finished: bool) -> None:
        self._unsaved, review.reviewer = True, self._workspace.reviewer
        save_review(case, review, finished)
        self._unsaved = False

    def _close(self, finished: bool = False) -> None:
        """A case whose review cannot be saved stays open. Whoever only looks at a case leaves no trace in it."""
        logic = self._workspace.logic
        if self._workspace.work.busy:
            raise TumSamError("Wait for the run to end, or cancel it, before you leave this case.")
        self.tick()
        if self.current and self._review and logic.scene.IsNodePresent(self._review.node):
            if finishes := finished and not self.current.done:
                self._workspace.signer()
            if finishes or self._unsaved:
                self._save(self.current, self._review, finished or self.current.done)
        for scan in filter(None, (self._scan, *self._cts.values())):
            logic.close_scan(scan)
        self.current = self._scan = self._review = self._workspace.sending = None
        self._cts, self._unsaved = {}, False


def _identity_of(case: WorklistCase) -> Identity:
    with suppress(OSError, ValueError, KeyError):
        return Identity.from_json(json.dumps(read_run(case.result)["identity"]))
    return Identity()
