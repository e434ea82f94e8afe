"""Build the history of each lesion, one visit after another, from findings, decisions and second looks."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from tumsam.followup.decisions import CONFIRM, REJECT, RELINK, REOPEN, Decision, Decisions
from tumsam.followup.examination import Examination
from tumsam.followup.findings import LOOK_BACK, SECOND_LOOK, Finding
from tumsam.followup.matching import LastSeen, Links, link
from tumsam.followup.record import Place, Sighting
from tumsam.followup.terms import NOT_EVALUABLE
from tumsam.imaging.structure_types import REJECTED
from tumsam.notes import Signature, lesion_note

# A rejected finding that has grown this many times in volume is shown again.
_REGROWTH = 2.0
# A contour whose volume differs by more than this share is no longer the one that was confirmed.
_REDRAWN = 0.05
# A lesion may have been this many times broader in an earlier scan.
_SHRINKAGE = 1.5

Link = Callable[[Sequence[LastSeen], Sequence[Finding]], Links]
Look = Callable[[Examination, np.ndarray, float, bool], Finding | None]
"""Seeks a lesion in a visit's scan, given the points of its outline there, its radius, and whether to click."""


class History:
    """Links each visit's findings to lesions, which have numbers for names until they get their lasting ones.

    Of each sighting it fills in what linking shows: the contours, a merger, the place, and whether the scan covers it.
    """

    def __init__(self, decisions: Decisions, look: Look, link: Link = link) -> None:
        self.visits: list[Examination] = []
        self.seen: list[dict[str, Sighting]] = []
        self.lesions: list[str] = []
        """In the order in which they appear, the largest of a visit first."""
        self._decisions, self._look, self._links = decisions, look, link

    def add(self, visit: Examination) -> None:
        """Add the next visit. Links that were made before never change."""
        known = list(self.lesions)
        outlines = {lesion: self._outlines(lesion, visit) for lesion in known}
        seen = {lesion: Sighting() for lesion in known}
        findings = sorted(visit.findings, key=lambda each: (-each.volume_ml, each.centre_mm.tolist()))
        followed = [each for each in findings if not each.set_aside and each.segment.status != REJECTED]
        new, free = self._relink(visit, followed, seen)
        new += self._link(free, outlines, seen)
        for lesion in known:
            if not seen[lesion].pieces and not seen[lesion].merged_into:
                self._seek(lesion, visit, outlines[lesion], seen)
            largest = max(outlines[lesion], key=lambda each: each.finding.volume_ml)
            seen[lesion].centre_mm = largest.centre_mm.round(2).tolist()
        for finding in sorted(new, key=lambda each: -each.volume_ml):
            self.lesions.append(str(len(self.lesions)))
            seen[self.lesions[-1]] = Sighting(pieces=[finding])
        self.visits.append(visit)
        self.seen.append(seen)
        for lesion in seen:
            self._judge(lesion, len(self.visits) - 1)
        for lesion in self.lesions[len(known) :]:
            self._look_back(lesion)

    def places_of(self, lesion: str) -> list[Place]:
        """Give each place where a lesion was found. Those of a look back come last, since they may be withdrawn."""
        found = [
            (finding.source == LOOK_BACK, visit.place_of(finding))
            for visit, seen in zip(self.visits, self.seen, strict=True)
            if lesion in seen
            for finding in (*seen[lesion].pieces, *seen[lesion].rejected)
        ]
        return [place for _, place in sorted(found, key=lambda pair: pair[0])]

    def _outlines(self, lesion: str, visit: Examination) -> list[LastSeen]:
        """Give a lesion's latest contours. Rejected ones count only if it has had no others."""
        earlier = [(at, seen[lesion]) for at, seen in zip(self.visits, self.seen, strict=True) if lesion in seen][::-1]
        at, last = next((pair for pair in earlier if pair[1].pieces), None) or next(p for p in earlier if p[1].rejected)
        current = next((each for _, each in earlier if each.state != NOT_EVALUABLE), last) is last and bool(last.pieces)
        return [LastSeen(lesion, piece, at.to(visit), current) for piece in last.pieces or last.rejected]

    def _relink(
        self, visit: Examination, findings: Sequence[Finding], seen: dict[str, Sighting]
    ) -> tuple[list[Finding], list[Finding]]:
        """Apply the reviewer's links. Give the findings that they call new, and those that they have not linked."""
        new, free = [], []
        for finding in findings:
            decision = self._decisions.about(visit.place_of(finding), RELINK)
            if decision and not decision.same_as:
                new.append(finding)
            elif decision and decision.same_as and (lesion := self._lesion_at(decision.same_as)) is not None:
                seen[lesion].pieces.append(finding)
                seen[lesion].notes = [lesion_note("decision", f"Linked by {decision.by}.")]
            else:
                free.append(finding)
        return new, free

    def _lesion_at(self, place: Place) -> str | None:
        return next((each for each in self.lesions if any(map(place.is_same, self.places_of(each)))), None)

    def _link(
        self, findings: Sequence[Finding], outlines: dict[str, list[LastSeen]], seen: dict[str, Sighting]
    ) -> list[Finding]:
        """Link findings to the lesions that have none yet, and give those that are left over."""
        waiting = [lesion for lesion, each in seen.items() if not each.pieces]
        links = self._links([outline for lesion in waiting for outline in outlines[lesion]], findings)
        for index, lesion in sorted(links.lesion_of.items()):
            seen[lesion].pieces.append(findings[index])
        for lesion, host in links.merged_into.items():
            seen[lesion].merged_into = host
        for lesion, distance_mm in links.doubtful_mm.items():
            text = f"It lies {distance_mm:.0f} mm from where it was. Check the link."
            seen[lesion].notes.append(lesion_note("link_doubtful", text))
        return [finding for index, finding in enumerate(findings) if index not in links.lesion_of]

    def _seek(self, lesion: str, visit: Examination, outlines: Sequence[LastSeen], seen: dict[str, Sighting]) -> None:
        """Account for a lesion that has no finding: it is still merged, outside the scan, or worth a second look."""
        points_mm = np.concatenate([each.points_mm for each in outlines])
        radius_mm = max(each.finding.radius_mm for each in outlines)
        earlier = [each[lesion] for each in self.seen[::-1] if lesion in each]
        if host := next((each.merged_into for each in earlier if each.state != NOT_EVALUABLE), ""):
            host = seen[host].merged_into or host
            gaps_mm = (np.linalg.norm(each.points_mm - points_mm.mean(axis=0), axis=1) for each in seen[host].pieces)
            if any(gap_mm.min() <= radius_mm + 3 for gap_mm in gaps_mm):
                seen[lesion].merged_into = host
                return
        if link(outlines, [each for each in visit.findings if each.set_aside]).lesion_of:
            seen[lesion].notes.append(lesion_note("set_aside", "A candidate that was set aside lies there."))
        if visit.is_ct or not visit.coverage.holds(points_mm):
            seen[lesion].state = NOT_EVALUABLE
        elif visit.automatic and any(each.pieces for each in earlier):
            found = _apart(self._look(visit, points_mm, radius_mm, True), visit, seen)
            seen[lesion].pieces = [replace(found, source=SECOND_LOOK)] if found and not found.set_aside else []

    def _look_back(self, lesion: str) -> None:
        """Seek a new lesion in the earlier scans whose contours may lack it, for as long as it is found there."""
        latest = source = self.visits[-1]
        unshown = "No earlier MR shows its place."
        now, doubt = self.seen[-1][lesion], unshown if len(self.visits) > 1 else ""
        for index in range(len(self.visits) - 2, -1, -1):
            if not now.pieces:
                return
            visit, finding = self.visits[index], now.pieces[0]
            points_mm = source.to(visit).move(finding.points_mm)
            if visit.is_ct or not visit.coverage.holds(points_mm):
                continue
            clicks, found = visit.automatic or latest.automatic, None
            if clicks or not visit.complete:
                radius_mm = finding.radius_mm * (1 if clicks else _SHRINKAGE)
                found = _apart(self._look(visit, points_mm, radius_mm, clicks), visit, self.seen[index])
            if not found or found.set_aside:
                doubt = f"Something enhances at its place on {visit.visit.date}." if found else ""
                break
            source, now, doubt = visit, Sighting(pieces=[replace(found, source=LOOK_BACK)]), unshown if index else ""
            for later in range(index + 1, len(self.visits) - 1):
                centre_mm = visit.to(self.visits[later]).move(found.centre_mm).round(2).tolist()
                self.seen[later].setdefault(lesion, Sighting(state=NOT_EVALUABLE, centre_mm=centre_mm))
            self.seen[index][lesion] = now
            self._judge(lesion, index)
        if doubt:
            now.unseen_before = True
            now.notes.append(lesion_note("unseen_before", doubt))

    def _judge(self, lesion: str, index: int) -> None:
        """Apply the reviewer's verdicts to a lesion's findings at one visit."""
        visit, seen = self.visits[index], self.seen[index][lesion]
        earlier = (each[lesion] for each in self.seen[:index][::-1] if lesion in each)
        last = next((each for each in earlier if each.pieces or each.rejected), Sighting())
        confirmed: dict[Finding, Signature] = {}
        for finding in list(seen.pieces):
            decision = self._decisions.about(visit.place_of(finding), CONFIRM, REJECT, REOPEN)
            if decision and decision.action == REOPEN:
                continue
            if decision and _still_holds(decision, finding):
                rejected = decision.action == REJECT
                confirmed |= {} if rejected else {finding: Signature(decision.by, decision.at)}
                seen.notes.append(
                    lesion_note("decision", f"{'Rejected' if rejected else 'Confirmed'} by {decision.by}.")
                )
            elif rejected := not finding.reviewed and self._is_as_rejected(lesion, finding, last, index):
                seen.notes.append(lesion_note("rejected", "It was rejected at an earlier visit, and has not grown."))
            if rejected:
                seen.pieces.remove(finding)
                seen.rejected.append(finding)
        whole = all(each.reviewed or each in confirmed for each in seen.pieces)
        seen.confirmed = next(iter(confirmed.values()), None) if whole else None

    def _is_as_rejected(self, lesion: str, finding: Finding, last: Sighting, index: int) -> bool:
        if last.pieces or not last.rejected:
            return False
        # Against the size that the reviewer saw, so that slow growth shows too.
        judged = (
            each
            for at in range(index - 1, -1, -1)
            for each in self.seen[at].get(lesion, Sighting()).rejected
            if self._decisions.about(self.visits[at].place_of(each), REJECT)
        )
        return any(finding.volume_ml < _REGROWTH * each.volume_ml for each in list(judged)[:1])


def _apart(found: Finding | None, visit: Examination, seen: dict[str, Sighting]) -> Finding | None:
    """Give what a look has found, unless it is part of another lesion, or was rejected."""
    others = [other for each in seen.values() for other in (*each.pieces, *each.rejected)]
    others += [each for each in visit.findings if each.segment.status == REJECTED]
    return None if not found or any(other.holds(found.points_mm).mean() > 0.2 for other in others) else found


def _still_holds(verdict: Decision, finding: Finding) -> bool:
    """Tell whether a verdict is about this contour. A mask that was checked since overrules it, as does a new size."""
    assert verdict.place
    if finding.reviewed and not verdict.on_checked_contour:
        return False
    growth = (round(finding.radius_mm, 2) / verdict.place.radius_mm) ** 3
    return growth < _REGROWTH if verdict.action == REJECT else abs(growth - 1) <= _REDRAWN
