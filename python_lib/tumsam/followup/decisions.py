"""What a reviewer has decided about a patient's lesions. Each later run of `tumsam follow` applies it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from tumsam.errors import TumSamError
from tumsam.files.records import write_record
from tumsam.followup import rano
from tumsam.followup.findings import pack_boxed
from tumsam.followup.record import Place, Query, TimePoint, course_in, memory_of, read_stored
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
        return next((each for each in found if each.place and place.is_same(each.place)), None)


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
            if name in point.lesions and point.lesions[name].state == NOT_FOUND:
                step.append(self._decision(CONFIRM_GONE, point, [name]))
            else:
                step += self._on_contours(CONFIRM, point, name, (PRESENT, REJECTED))
        self._record(step)

    def reject(self, visit: str, lesion: str) -> None:
        """Say that a contour is no lesion. It stays rejected at later visits, unless it grows."""
        self._record(self._on_contours(REJECT, self.course.visit(visit), lesion))

    def reopen(self, visit: str, lesion: str) -> None:
        """Withdraw a rejection, without confirming the contour."""
        self._record(self._on_contours(REOPEN, self.course.visit(visit), lesion, (REJECTED,)))

    def relink(self, visit: str, lesion: str, to: str | None) -> None:
        """Say that a contour belongs to the earlier lesion `to`, or with None that it is new.

        If `to` has a contour at this visit too, the two change places.
        """
        point = self.course.visit(visit)
        earlier = self._earlier_place(point, to) if to else None
        step = self._on_contours(RELINK, point, lesion, same_as=earlier)
        if to and (not earlier or to == lesion):
            raise TumSamError(f"Choose another lesion, which was seen before {point.date}.")
        if to and point.lesions[to].state == PRESENT:
            step += self._on_contours(RELINK, point, to, same_as=self._earlier_place(point, lesion))
        self._record(step)

    def redraw(self, visit: str, name: str, was: BoxedMask, now: BoxedMask, accepted: bool = False) -> None:
        """Put a new contour in the place of another. Both are on the grid of the visit's scan, and may be empty."""
        point = self.course.visit(visit)
        places = [vars(place) for lesion in point.lesions.values() for place in lesion.places]
        redrawn = {"was": pack_boxed(was), "now": pack_boxed(now), "places": places}
        self._record([self._decision(REDRAW, point, [name], redrawn=redrawn, on_checked_contour=accepted)])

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
        code, lesions, evidence = meant[0].code, list(meant[0].lesions), meant[0].evidence
        self._record([self._decision(ANSWER, point, lesions, query=code, evidence=evidence, answer=answer)])

    def undo(self) -> Decision:
        """Take back the latest action, and give its first decision."""
        decisions = Decisions.read(self._memory)
        if not decisions.steps:
            raise TumSamError("There is no decision to take back.")
        Decisions(decisions.steps[:-1]).write(self._memory)
        return decisions.steps[-1][0]

    def _earlier_place(self, visit: TimePoint, name: str) -> Place | None:
        earlier = (each.lesions.get(name) for each in self.course.visits[: self.course.visits.index(visit)][::-1])
        # What a look back found depends on the link that is being changed.
        return next((each.places[0] for each in earlier if each and each.places and each.source != "look back"), None)

    def _on_contours(
        self, action: str, visit: TimePoint, name: str, states: Sequence[str] = (PRESENT,), same_as: Place | None = None
    ) -> list[Decision]:
        """Make a decision for each piece of a lesion, which must be in one of these states."""
        lesion = visit.lesions.get(name)
        if not lesion or lesion.state not in states:
            raise TumSamError(f"{name} has no contour of its own on {visit.date}, so there is nothing to decide.")
        return [
            self._decision(action, visit, [name], place=at, same_as=same_as, on_checked_contour=lesion.checked_in_mask)
            for at in lesion.places
        ]

    def _decision(self, action: str, visit: TimePoint, lesions: list[str], **details: Any) -> Decision:
        by, at = Signature.now(self._name)
        return Decision(action=action, scan_id=visit.scan_id, lesions=lesions, by=by, at=at, **details)

    def _record(self, step: list[Decision]) -> None:
        if self._held is not None:
            self._held += step
        elif step:
            Decisions([*Decisions.read(self._memory).steps, step]).write(self._memory)


def _decision_in(content: dict) -> Decision:
    places: dict = {key: content[key] and Place(**content[key]) for key in ("place", "same_as")}
    return Decision(**content | places)
