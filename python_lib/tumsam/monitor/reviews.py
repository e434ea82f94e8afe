"""Reviews in TumSam itself: in the Worklist, or by `tumsam review`."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

from tumsam.contouring.review import Verdicts, review, steps_in
from tumsam.contouring.worklist import RECORD, SEGMENTATIONS
from tumsam.errors import TumSamError
from tumsam.imaging.choosing import Reason, choose
from tumsam.imaging.files.mask_file import MaskFile
from tumsam.imaging.selection import Selection, Want
from tumsam.imaging.space.geometry import Grid
from tumsam.imaging.structure_types import CANDIDATE, Origin
from tumsam.imaging.tags import REASON_TAG
from tumsam.monitor.drafts import DraftedScan
from tumsam.monitor.outcomes import Pair

ACCEPTED_LESIONS = Selection(want=Want.LESIONS, accepted_only=True, may_lack_lesions=True, aligned=True)


@dataclass(frozen=True)
class Approval:
    """One occasion on which a person decided on a scan. Whether they finished shows when its pair is read."""

    scan: DraftedScan
    route: str
    at: datetime
    by: tuple[str, ...]
    sources: tuple[object, ...]  # all that its pair depends on, besides the draft

    @property
    def is_plan(self) -> bool:
        """A plan holds what is to be treated. Only a review says that a finding is no lesion."""
        return self.route in ("mr", "ct")

    def pair(self) -> Pair:
        drafted = read_draft(self.scan)
        like, name = drafted.grid.image(), str(self.scan.result)
        file: Path | MaskFile = MaskFile.holding([*drafted.draft, *drafted.set_aside], like, name)
        if self.route == "worklist":
            if (case := self.scan.case()).record["run"].get("created") != self.scan.run["created"]:
                raise TumSamError(f"{case.result} was contoured again after its review.", code="draft_lost")
            if not case.done:
                raise TumSamError(f"The review in {case.saved} is not finished.", code="partly_reviewed")
            if not ((file := case.saved / SEGMENTATIONS[False]).exists() or case.record["accepted"]):
                return drafted
        chosen = choose(file, like, ACCEPTED_LESIONS)
        if waiting := [each.segment.name for each in chosen.left_out if each.reason == Reason.NOT_ACCEPTED]:
            raise TumSamError(f"Nobody has decided on {', '.join(waiting)}.", code="partly_reviewed")
        notes = chosen.file.scan_notes if self.route == "worklist" else drafted.notes
        return replace(drafted, approved=chosen.structures(), notes=notes)


def read_draft(scan: DraftedScan) -> Pair:
    """Give the lesions and the findings that were set aside, as the model left them before any `tumsam review`."""
    state, run = review(scan.result, Verdicts()), scan.run
    redrawn = run.get("detector") and any(each.segment.origin != Origin.AUTOMATIC for each in state.structures)
    if redrawn or len(state.structures) != run["lesions"] + run["small_candidates"]:
        raise TumSamError(f"The draft in {scan.result} was edited in place, so it is lost.", code="draft_lost")
    aside = [each for each in state.structures if each.segment.status == CANDIDATE or REASON_TAG in each.segment.tags]
    draft = [each for each in state.structures if each not in aside]
    return Pair(Grid.of(state.grid), draft, [], aside, notes=state.notes)


def reviews_of_scan(scan: DraftedScan) -> Iterator[Approval]:
    if steps := [step for step in steps_in(scan.result) if step["accept"] or step["reject"]]:
        at = datetime.fromisoformat(steps[-1]["at"])
        yield Approval(scan, "review", at, tuple(step["reviewer"] for step in steps), ())
    if (case := scan.case()).record:
        files = (case.saved / RECORD, case.saved / SEGMENTATIONS[False])
        yield Approval(scan, "worklist", datetime.fromisoformat(case.record["at"]), (case.record["by"],), files)
