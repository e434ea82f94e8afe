"""Build the history of each lesion, one visit after another, from findings, decisions and second looks."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from tumsam.cohorts.visits import Visit
from tumsam.followup.decisions import CONFIRM, REJECT, RELINK, Decision, Decisions, is_same_place
from tumsam.followup.examination import Examination
from tumsam.followup.findings import LOOK_BACK, SECOND_LOOK, Finding
from tumsam.followup.matching import LastSeen, link
from tumsam.followup.record import Place
from tumsam.imaging.space.registration import Registration
from tumsam.imaging.structure_types import REJECTED
from tumsam.notes import Note, Signature, lesion_note

# A rejected finding that has grown this many times in volume is shown again.
_REGROWTH = 2.0
# A contour whose volume differs by more than this share is no longer the one that was confirmed.
_REDRAWN = 0.05


@dataclass(frozen=True, eq=False)
class PlacedVisit:
    """A visit that has been examined, and registered to the patient's first scan."""

    visit: Visit
    examination: Examination
    scan_id: str
    """As the examination's, but with a suffix if the same scan was given for an earlier visit too."""
    to_first: Registration

    @property
    def treatment(self) -> bool:
        return self.examination.is_ct if self.visit.treated is None else self.visit.treated

    def candidates(self, seen: Iterable["Seen"]) -> list[Finding]:
        """Give the findings that were set aside, but for those that a second look has made part of a lesion."""
        pieces = [piece for each in seen for piece in each.pieces]
        aside = (each for each in self.examination.findings if each.set_aside)
        return [each for each in aside if not any(piece.holds(each.points_mm).any() for piece in pieces)]

    def place_of(self, finding: Finding) -> Place:
        return Place(self.scan_id, finding.centre_mm.round(2).tolist(), round(finding.radius_mm, 2))

    def to(self, other: "PlacedVisit") -> Registration:
        return Registration(np.linalg.solve(other.to_first.matrix, self.to_first.matrix))


@dataclass
class Seen:
    """What one visit shows of one lesion. With no pieces and no host, the lesion was not there."""

    pieces: list[Finding] = field(default_factory=list)
    rejected: list[Finding] = field(default_factory=list)
    merged_into: int | None = None
    covered: bool = True
    candidate_there: bool = False
    confirmed: Signature | None = None
    unseen_before: bool = False
    centre_mm: np.ndarray | None = None
    notes: list[Note] = field(default_factory=list)


Look = Callable[[PlacedVisit, np.ndarray, float], Finding | None]
"""Seeks a lesion in a visit's scan, given the points of its outline there and its radius."""


class History:
    """Lesions are numbered from 0 in the order in which they appear, the largest of a visit first."""

    def __init__(self, decisions: Decisions, look: Look) -> None:
        self.visits: list[PlacedVisit] = []
        self.seen: list[dict[int, Seen]] = []
        self.count = 0
        self._decisions, self._look = decisions, look

    def add(self, visit: PlacedVisit) -> None:
        """Add the next visit. Links that were made before never change."""
        known = range(self.count)
        outlines = {lesion: self._outlines(lesion, visit) for lesion in known}
        seen = {lesion: Seen() for lesion in known}
        findings = sorted(visit.examination.findings, key=lambda each: (-each.volume_ml, each.centre_mm.tolist()))
        followed = [each for each in findings if not each.set_aside and each.segment.status != REJECTED]
        new, free = self._relink(visit, followed, seen)
        new += self._link(free, outlines, seen)
        for lesion in known:
            if not seen[lesion].pieces and seen[lesion].merged_into is None:
                self._seek(lesion, visit, outlines[lesion], seen)
            seen[lesion].centre_mm = max(outlines[lesion], key=lambda each: each.finding.volume_ml).centre_mm
        for finding in sorted(new, key=lambda each: -each.volume_ml):
            seen[self.count] = Seen([finding])
            self.count += 1
        self.visits.append(visit)
        self.seen.append(seen)
        for lesion in seen:
            self._judge(lesion, len(self.visits) - 1)
        for lesion in range(len(known), self.count):
            self._look_back(lesion)

    def places_of(self, lesion: int) -> list[Place]:
        """Give each place where a lesion was found. Those of a look back come last, since they may be withdrawn."""
        found = [
            (finding.source == LOOK_BACK, visit.place_of(finding))
            for visit, seen in zip(self.visits, self.seen, strict=True)
            if lesion in seen
            for finding in (*seen[lesion].pieces, *seen[lesion].rejected)
        ]
        return [place for _, place in sorted(found, key=lambda pair: pair[0])]

    def _outlines(self, lesion: int, visit: PlacedVisit) -> list[LastSeen]:
        """Give a lesion's latest contours. Rejected ones count only if it has had no others."""
        earlier = [(at, seen[lesion]) for at, seen in zip(self.visits, self.seen, strict=True) if lesion in seen][::-1]
        at, last = next((pair for pair in earlier if pair[1].pieces), None) or next(p for p in earlier if p[1].rejected)
        current = next((each for _, each in earlier if each.covered), last) is last and bool(last.pieces)
        return [LastSeen(lesion, piece, at.to(visit), current) for piece in last.pieces or last.rejected]

    def _relink(
        self, visit: PlacedVisit, findings: Sequence[Finding], seen: dict[int, Seen]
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

    def _lesion_at(self, place: Place) -> int | None:
        lesions = range(self.count)
        return next((each for each in lesions if any(is_same_place(place, at) for at in self.places_of(each))), None)

    def _link(
        self, findings: Sequence[Finding], outlines: dict[int, list[LastSeen]], seen: dict[int, Seen]
    ) -> list[Finding]:
        """Link findings to the lesions that have none yet, and give those that are left over."""
        waiting = [lesion for lesion, each in seen.items() if not each.pieces]
        links = link([outline for lesion in waiting for outline in outlines[lesion]], findings)
        for index, lesion in sorted(links.lesion_of.items()):
            seen[lesion].pieces.append(findings[index])
        for lesion, host in links.merged_into.items():
            seen[lesion].merged_into = host
        for lesion, distance_mm in links.doubtful_mm.items():
            text = f"It lies {distance_mm:.0f} mm from where it was. Check the link."
            seen[lesion].notes.append(lesion_note("link_doubtful", text))
        return [finding for index, finding in enumerate(findings) if index not in links.lesion_of]

    def _seek(self, lesion: int, visit: PlacedVisit, outlines: Sequence[LastSeen], seen: dict[int, Seen]) -> None:
        """Account for a lesion that has no finding: it is still merged, outside the scan, or worth a second look."""
        examination, points_mm = visit.examination, np.concatenate([each.points_mm for each in outlines])
        radius_mm = max(each.finding.radius_mm for each in outlines)
        host = next((each[lesion] for each in self.seen[::-1] if each[lesion].covered), Seen()).merged_into
        if host is not None:
            host = host if seen[host].merged_into is None else seen[host].merged_into
            assert host is not None
            gaps_mm = (np.linalg.norm(each.points_mm - points_mm.mean(axis=0), axis=1) for each in seen[host].pieces)
            if any(gap_mm.min() <= radius_mm + 3 for gap_mm in gaps_mm):
                seen[lesion].merged_into = host
                return
        seen[lesion].covered = not examination.is_ct and examination.coverage.holds(points_mm)
        aside = [each for each in examination.findings if each.set_aside]
        seen[lesion].candidate_there = bool(link(outlines, aside).lesion_of)
        was_a_lesion = any(each[lesion].pieces for each in self.seen if lesion in each)
        if seen[lesion].covered and examination.automatic and was_a_lesion:
            seen[lesion].pieces = self._found_apart(visit, points_mm, radius_mm, seen, SECOND_LOOK)

    def _look_back(self, lesion: int) -> None:
        """Seek a new lesion in the earlier scans, for as long as it is found there."""
        latest = source = self.visits[-1]
        first = now = self.seen[-1][lesion]
        covered = []
        for index in range(len(self.visits) - 2, -1, -1):
            if not now.pieces:
                return
            visit, finding = self.visits[index], now.pieces[0]
            points_mm = source.to(visit).move(finding.points_mm)
            covered.append(visit.examination.coverage.holds(points_mm))
            if visit.examination.is_ct or not covered[-1]:
                continue
            if not (visit.examination.automatic or latest.examination.automatic):
                return
            if not (found := self._found_apart(visit, points_mm, finding.radius_mm, self.seen[index], LOOK_BACK)):
                return
            source, now = visit, Seen(found)
            for later in range(index + 1, len(self.visits) - 1):
                centre_mm = visit.to(self.visits[later]).move(found[0].centre_mm)
                self.seen[later].setdefault(lesion, Seen(covered=False, centre_mm=centre_mm))
            self.seen[index][lesion] = now
            self._judge(lesion, index)
        first.unseen_before = bool(covered) and not any(covered)

    def _found_apart(
        self, visit: PlacedVisit, points_mm: np.ndarray, radius_mm: float, seen: dict[int, Seen], source: str
    ) -> list[Finding]:
        """Look at a place, and give what is there unless it is part of another lesion, or was rejected."""
        found = self._look(visit, points_mm, radius_mm)
        others = [other for each in seen.values() for other in (*each.pieces, *each.rejected)]
        others += [each for each in visit.examination.findings if each.segment.status == REJECTED]
        if not found or any(other.holds(found.points_mm).mean() > 0.2 for other in others):
            return []
        return [replace(found, source=source)]

    def _judge(self, lesion: int, index: int) -> None:
        """Apply the reviewer's verdicts to a lesion's findings at one visit."""
        visit, seen = self.visits[index], self.seen[index][lesion]
        earlier = (each[lesion] for each in self.seen[:index][::-1] if lesion in each)
        last = next((each for each in earlier if each.pieces or each.rejected), Seen())
        confirmed: dict[Finding, Signature] = {}
        for finding in list(seen.pieces):
            decision = self._decisions.about(visit.place_of(finding), CONFIRM, REJECT)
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

    def _is_as_rejected(self, lesion: int, finding: Finding, last: Seen, index: int) -> bool:
        if last.pieces or not last.rejected:
            return False
        # Against the size that the reviewer saw, so that slow growth shows too.
        judged = (
            each
            for at in range(index - 1, -1, -1)
            for each in self.seen[at].get(lesion, Seen()).rejected
            if self._decisions.about(self.visits[at].place_of(each), REJECT)
        )
        return any(finding.volume_ml < _REGROWTH * each.volume_ml for each in list(judged)[:1])


def _still_holds(verdict: Decision, finding: Finding) -> bool:
    """Tell whether a verdict is about this contour. A mask that was checked since overrules it, as does a new size."""
    assert verdict.place
    if finding.reviewed and not verdict.on_checked_contour:
        return False
    growth = (round(finding.radius_mm, 2) / verdict.place.radius_mm) ** 3
    return growth < _REGROWTH if verdict.action == REJECT else abs(growth - 1) <= _REDRAWN
