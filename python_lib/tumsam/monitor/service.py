"""Pair each scan's draft with its last approval."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date
from functools import partial
from pathlib import Path
from typing import NamedTuple

from tumsam.contouring.worklist import reviews_of
from tumsam.errors import TumSamError
from tumsam.files.codes import KEY_NAME, keyed_code
from tumsam.files.staging import held
from tumsam.followup.cache import Cache
from tumsam.grouping import grouped
from tumsam.imaging.masks import CANDIDATES, LESIONS, RUN
from tumsam.imaging.structure_types import GTV, RoiType
from tumsam.monitor.drafts import DraftedScan, Model, drafts_in
from tumsam.monitor.measures import ReviewedScan
from tumsam.monitor.outcomes import (
    ABSENT,
    ADDED,
    EARLIER,
    EDITED,
    REJECTED,
    UNCHANGED,
    Compared,
    Outcome,
    Pair,
    compare,
)
from tumsam.monitor.returned import returned_sets
from tumsam.monitor.reviews import Approval, reviews_of_scan
from tumsam.progress import Progress, silent

REASONS = {
    "not_reviewed": "Not reviewed, or not approved",
    "partly_reviewed": "Partly reviewed",
    "unclear_structures": "Approved with structures that may or may not be lesions",
    "no_gtv": "Approved without any GTV",
    "not_registered": "Approved through a registration that is not known",
    "ambiguous": "Approved in a set that may answer several drafts",
    "draft_lost": "The draft that was reviewed has been overwritten",
    "unreadable": "Its files could not be read",
}


class Uncounted(NamedTuple):
    scan: DraftedScan
    reason: str  # one of REASONS
    message: str = ""  # which names files, and so perhaps the patient


@dataclass(frozen=True)
class Service:
    """Each scan of a period, once. `memory` is the monitor's own folder, which stays among the patients' files."""

    memory: Path
    reviewed: list[ReviewedScan] = field(default_factory=list)
    uncounted: list[Uncounted] = field(default_factory=list)

    @property
    def scans(self) -> list[DraftedScan]:
        every = [each.approval.scan for each in self.reviewed] + [each.scan for each in self.uncounted]
        return sorted(every, key=lambda each: each.created)

    def codes(self, scan: DraftedScan) -> tuple[str, str]:
        """Give the codes that stand for a scan and its patient."""
        return f"s{self.code(scan.scan_key)}", f"p{self.code(scan.patient)}"

    def code(self, name: str) -> str:
        return keyed_code(self.memory / KEY_NAME, name)

    def of_model(self, model: Model) -> "Service":
        reviewed = [each for each in self.reviewed if each.approval.scan.model == model]
        return Service(self.memory, reviewed, [each for each in self.uncounted if each.scan.model == model])


def read_service(
    folder: Path,
    since: date = date.min,
    until: date = date.max,
    lesions: Sequence[str] = (),
    not_lesions: Sequence[str] = (),
    progress: Progress = silent,
) -> Service:
    """Compare the drafts that were made in a period. What was compared on an earlier day is not read again."""
    results, drafts = drafts_in(folder)
    service = Service(reviews_of(results) / ".monitor")
    by_scan = grouped((each for each in drafts if since <= each.created.date() <= until), lambda each: each.scan_key)
    with held(service.memory, f"Another monitor is reading {folder}. Wait for it to finish."):
        cache, types = Cache(service.memory / "cache"), {GTV: lesions, RoiType.OTHER: not_lesions}
        returned = grouped(returned_sets(drafts, types, cache), lambda one: one.scan)
        for done, own in enumerate(by_scan.values()):
            progress("Comparing", done, len(by_scan))
            try:
                found = [one for scan in own for one in (*reviews_of_scan(scan), *returned.get(scan, ()))]
            except (OSError, ValueError, KeyError) as error:
                service.uncounted.append(Uncounted(own[-1], "unreadable", str(error)))
                continue
            if isinstance(last := _last_finished(found, cache), ReviewedScan):
                service.reviewed.append(last)
            else:
                service.uncounted.append(last or Uncounted(own[-1], "not_reviewed"))
        if (since, until) == (date.min, date.max):
            cache.drop_unused()
    return service


def _last_finished(approvals: Sequence[Approval], cache: Cache) -> ReviewedScan | Uncounted | None:
    """Go back only past what decided nothing. If the last word on the lesions is unclear, an earlier one is stale."""
    unfinished, approvals = None, sorted(approvals, key=lambda each: (each.at, each.scan.created))[::-1]
    for place, approval in enumerate(approvals):
        draft = [approval.scan.result / name for name in (RUN, f"{LESIONS}.seg.nrrd", f"{CANDIDATES}.seg.nrrd")]
        earlier = [each for each in approvals[place + 1 :] if each.scan is approval.scan]
        key = [draft, [(each.route, each.sources) for each in (approval, *earlier)]]
        try:
            found = cache.value(key, partial(_compared, approval, earlier))
        except (TumSamError, OSError) as error:
            return Uncounted(approval.scan, "unreadable", str(error))
        if "reason" not in found:
            reviewers = [name for each in approvals for name in each.by] + found["by"]
            lesions = [Outcome(*row) for row in found["lesions"]]
            return ReviewedScan(approval, lesions, found["registration"], reviewers, settled=not unfinished)
        if found["reason"] not in ("partly_reviewed", "no_gtv"):
            return Uncounted(approval.scan, **found)
        unfinished = unfinished or Uncounted(approval.scan, **found)
    return unfinished


def _compared(approval: Approval, earlier: Sequence[Approval]) -> dict:
    try:
        pair = approval.pair()
    except TumSamError as error:
        if error.code not in REASONS:  # it may be readable tomorrow
            raise
        remedy = " Name them with --lesions or --not-lesions." * (error.code == "unclear_structures")
        return {"reason": error.code, "message": error.cause + remedy}
    by = [each.segment.decision.by for each in pair.approved if each.segment.decision]
    lesions = [each.lesion for each in _with_earlier(approval, pair, earlier)]
    return {"lesions": lesions, "registration": pair.registration, "by": by}


def _with_earlier(last: Approval, pair: Pair, earlier: Sequence[Approval]) -> list[Compared]:
    """Keep the corrections that the last approver may not have seen, and mark what only a plan's silence rejects."""
    lesions = compare(pair)
    reviews = [] if last.is_plan else [lesions]
    for approval in earlier:
        with suppress(TumSamError):
            own = compare(before := approval.pair())
            reviews += [] if approval.is_plan else [own]
            missed = [_marked(one, EARLIER) for one in own if one.lesion.outcome == ADDED]
            if before.grid.matches(pair.grid):
                lesions += [one for one in missed if not any(one.approved.share_in(e.approved) for e in lesions)]
            else:  # an empty draft has no registration, so only the numbers can be compared
                lesions += missed[len(lesions) :]
            for place, one in enumerate(own):  # the draft's parts come first, and always in one order
                if one.lesion.outcome == EDITED and lesions[place].lesion.outcome == UNCHANGED and not last.is_plan:
                    lesions[place] = _marked(one, EARLIER)
    rejected = [one.draft for own in reviews[:1] for one in own if one.lesion.outcome == REJECTED]
    return [
        _marked(one, ABSENT) if one.lesion.outcome == REJECTED and not any(map(one.draft.share_in, rejected)) else one
        for one in lesions
    ]


def _marked(one: Compared, detail: str) -> Compared:
    return one._replace(lesion=one.lesion._replace(detail=detail))
