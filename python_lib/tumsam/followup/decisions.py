"""What a reviewer has decided about a patient's lesions. Each later run of `tumsam follow` applies it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from tumsam.errors import TumSamError
from tumsam.files.records import write_record
from tumsam.followup import rano
from tumsam.followup.findings import pack_boxed
from tumsam.followup.record import Place, Query, Sighting, TimePoint, course_in, memory_of, read_stored
from tumsam.followup.terms import BASELINE, DECLARATIONS, NOT_FOUND, PRESENT, REJECTED
from tumsam.grouping import grouped
from tumsam.imaging.boxed import BoxedMask
from tumsam.notes import Answer, Signature

DECISIONS = "decisions.json"
CONFIRM, REJECT, RELINK, CONFIRM_GONE, TARGETS = "confirm", "reject", "relink", "gone", "targets"
ANSWER, REDRAW, REOPEN = "answer", "redraw", "reopen"
_FORMAT_VERSION = 2


@dataclass(frozen=True, kw_only=True)
class Decision:
    action: str
    scan_id: str
    lesions: list[str]
    """The names at the time. Only a lesion that is gone, and the targets, are found again by name."""
    place: Place | None = None
    same_as: Place | None = None
    """For a relink, an earlier finding of the right lesion, or None for a new lesion."""
    on_checked_contour: bool = False
    query: str = ""
    """The code of the query that `answer` settles."""
    evidence: str = ""
    answer: Answer = ""
    redrawn: dict[str, Any] = field(default_factory=dict)
    """A contour as it `was` and is `now`, and the `places` of all that the visit had then."""
    by: str = ""
    at: str = ""


@dataclass
class Decisions:
    """A list of steps, each of which holds the decisions of one action by the user. The latest one counts."""

    steps: list[list[Decision]] = field(default_factory=list)

    @classmethod
    def read(cls, memory: Path) -> "Decisions":
        if not (memory / DECISIONS).exists():
            return cls()
        steps = read_stored(memory / DECISIONS, _FORMAT_VERSION)["steps"]
        return cls([[_decision_in(each) for each in step] for step in steps])

    def write(self, memory: Path) -> None:
        write_record(memory / DECISIONS, _FORMAT_VERSION, asdict(self))

    def at(self, scan_id: str, *actions: str) -> list[Decision]:
        """Give the decisions of these kinds for one visit, the latest first."""
        return [each for each in self._by_scan.get(scan_id, ()) if each.action in actions]

    def answered(self, query: Query, visit: TimePoint) -> Query:
        """Give a query with the latest answer that was given on the same evidence."""
        for each in self.at(visit.scan_id, ANSWER):
            if (each.query, each.evidence) == (query.code, query.evidence):
                return query.answered(each.answer, Signature(each.by, each.at))
        return query

    @cached_property
    def _by_scan(self) -> dict[str, list[Decision]]:
        return grouped((each for step in self.steps[::-1] for each in step), lambda each: each.scan_id)

    def about(self, place: Place, *actions: str) -> Decision | None:
        found = self.at(place.scan_id, *actions)
        return next((each for each in found if each.place and is_same_place(each.place, place)), None)


def is_same_place(first: Place, second: Place) -> bool:
    """Tell whether two findings are one, though its contour may have been drawn again."""
    apart_mm = np.linalg.norm(np.subtract(first.centre_mm, second.centre_mm))
    return first.scan_id == second.scan_id and bool(apart_mm <= max(min(first.radius_mm, second.radius_mm), 1.0))


class Reviewer:
    """Records decisions about one patient of a result folder. They take effect when the visits are followed again.

    A visit is named by its date, or as "2024-01-31-ct" for a planning CT.
    """

    def __init__(self, output: Path, patient: str, name: str | None = None) -> None:
        self._memory, self._name = memory_of(Path(output), patient), name or ""
        self.course = course_in(Path(output), patient)
        self._held: list[Decision] | None = None

    @contextmanager
    def together(self) -> Iterator[None]:
        """Record the decisions of a block as one step, and none of them if any is refused."""
        self._held = step = list[Decision]()
        try:
            yield
        finally:
            self._held = None
        self._record(step)

    def confirm(self, visit: str, *lesions: str) -> None:
        """Accept these lesions' contours at a visit. For one that was not found, confirm that it is gone."""
        point, step = self.course.visit(visit), []
        for name in lesions:
            lesion = self._lesion(point, name, PRESENT, REJECTED, NOT_FOUND)
            if lesion.state == NOT_FOUND:
                step.append(self._decision(CONFIRM_GONE, point, [name]))
            else:
                step += [self._decision(CONFIRM, point, [name], place) for place in lesion.places]
        self._record(step)

    def reject(self, visit: str, lesion: str) -> None:
        """Say that a contour is no lesion. It stays rejected at later visits, unless it grows."""
        point = self.course.visit(visit)
        self._record(
            [self._decision(REJECT, point, [lesion], at) for at in self._lesion(point, lesion, PRESENT).places]
        )

    def reopen(self, visit: str, lesion: str) -> None:
        """Withdraw a rejection, without confirming the contour."""
        point = self.course.visit(visit)
        self._record(
            [self._decision(REOPEN, point, [lesion], at) for at in self._lesion(point, lesion, REJECTED).places]
        )

    def relink(self, visit: str, lesion: str, to: str | None) -> None:
        """Say that a contour belongs to the earlier lesion `to`, or with None that it is new.

        If `to` has a contour at this visit too, the two change places.
        """
        point = self.course.visit(visit)
        places, earlier = self._lesion(point, lesion, PRESENT).places, to and self._earlier_place(point, to)
        if to and (not earlier or to == lesion):
            raise TumSamError(f"Choose another lesion, which was seen before {point.date}.")
        step = [self._decision(RELINK, point, [lesion], place, earlier or None) for place in places]
        if to and point.lesions[to].state == PRESENT:
            own = self._earlier_place(point, lesion)
            step += [self._decision(RELINK, point, [to], place, own) for place in point.lesions[to].places]
        self._record(step)

    def redraw(self, visit: str, name: str, was: BoxedMask, now: BoxedMask, accepted: bool = False) -> None:
        """Put a new contour in the place of another. Both are on the grid of the visit's scan, and may be empty."""
        point = self.course.visit(visit)
        places = [vars(place) for lesion in point.lesions.values() for place in lesion.places]
        redrawn = {"was": pack_boxed(was), "now": pack_boxed(now), "places": places}
        self._record([replace(self._decision(REDRAW, point, [name]), redrawn=redrawn, on_checked_contour=accepted)])

    def choose_targets(self, lesions: Sequence[str], baseline: str | None = None) -> None:
        """Choose the RANO-BM targets of a baseline, which by default is the latest one."""
        point = self.course.visit(baseline) if baseline else self.course.baseline_of(self.course.visits[-1])
        rano.check_targets(lesions := list(dict.fromkeys(lesions)), point)
        self._record([self._decision(TARGETS, point, lesions)])

    def answer(self, visit: str, query: str, answer: Answer) -> None:
        """Settle a visit's query, given by its key, or by its code if that is unique. Or make a declaration."""
        point = self.course.visit(visit)
        queries = {each.key: each for each in point.queries}
        if point.response != BASELINE and not point.is_plan:
            queries = {code: point.declaration(code) for code in DECLARATIONS} | queries
        meant = [each for key, each in queries.items() if query in (key, each.code)]
        if len(meant) != 1 or answer not in ("yes", "no"):
            cause = (
                f'There is no query "{query}" on {visit}.' if not meant else f'It is unclear what "{query}" answers.'
            )
            remedy = f"Answer yes or no to one of: {', '.join(queries)}." if queries else "There is nothing to answer."
            raise TumSamError(cause, remedy, "no_such_query")
        decision = self._decision(ANSWER, point, list(meant[0].lesions))
        self._record([replace(decision, query=meant[0].code, evidence=meant[0].evidence, answer=answer)])

    def undo(self) -> Decision:
        """Take back the latest action, and give its first decision."""
        decisions = Decisions.read(self._memory)
        if not decisions.steps:
            raise TumSamError("There is no decision to take back.")
        Decisions(decisions.steps[:-1]).write(self._memory)
        return decisions.steps[-1][0]

    @staticmethod
    def _lesion(visit: TimePoint, name: str, *states: str) -> Sighting:
        lesion = visit.lesions.get(name)
        if not lesion or lesion.state not in states:
            raise TumSamError(f"{name} has no contour of its own on {visit.date}, so there is nothing to decide.")
        return lesion

    def _earlier_place(self, visit: TimePoint, name: str) -> Place | None:
        earlier = (each.lesions.get(name) for each in self.course.visits[: self.course.visits.index(visit)][::-1])
        # What a look back found depends on the link that is being changed.
        return next((each.places[0] for each in earlier if each and each.places and each.source != "look back"), None)

    def _decision(
        self,
        action: str,
        visit: TimePoint,
        lesions: list[str],
        place: Place | None = None,
        same_as: Place | None = None,
    ) -> Decision:
        return Decision(
            action=action,
            scan_id=visit.scan_id,
            lesions=lesions,
            place=place,
            same_as=same_as,
            on_checked_contour=bool(place) and visit.lesions[lesions[0]].checked_in_mask,
            by=self._name,
            at=Signature.now(self._name).at,
        )

    def _record(self, step: list[Decision]) -> None:
        if self._held is not None:
            self._held += step
        elif step:
            Decisions([*Decisions.read(self._memory).steps, step]).write(self._memory)


def _decision_in(content: dict) -> Decision:
    places: dict = {key: content[key] and Place(**content[key]) for key in ("place", "same_as")}
    return Decision(**content | places)
