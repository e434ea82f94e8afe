"""Assess a course under the answers that its open queries may get. Where they lead apart, the response is pending.

A physician's judgement moves a response one way, so the best and the worst answers bound all others. A doubt about a
scan can move it either way, so each combination of those is tried. So can a target's return, since a no lowers a nadir.
"""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from itertools import chain, compress, pairwise, product
from typing import Any

from tumsam.errors import TumSamError
from tumsam.followup import rano
from tumsam.followup.rano import Answered
from tumsam.followup.record import Assessment, BestResponse, Query, TimePoint
from tumsam.followup.terms import BASELINE, GONE, JUDGEMENTS, NOT_EVALUABLE, NOT_FOUND, PENDING, PRESENT, RESPONSES
from tumsam.wording import listed

# With more doubts about scans than this, too many courses are possible to try, and no response is given.
_MOST_DOUBTS = 5
_UNFIT = "A query was answered no, so this scan is not used."
_BEFORE_BASELINE = "This scan comes before the baseline, which is the last MR before treatment."


def assess(visits: Sequence[TimePoint], answered: Answered = lambda query, _: query) -> BestResponse:
    """Give each visit its assessment and its queries, and each lesion its status. The visits are in order of date."""
    for visit in visits:
        visit.queries = [answered(each, visit) for each in visit.queries]
        carried = {(each.code, each.text): each for each in visit.queries}
        for place, note in enumerate(visit.notes):
            if query := carried.get((note.code, note.text)):
                visit.notes[place] = replace(note, answer=query.answer, signature=query.signature)
    doubts = [each for visit in visits if not visit.is_unfit for each in visit.queries if each.is_open]
    too_many = len(doubts) > _MOST_DOUBTS
    groups = [own := _Reading.bounds(visits, answered, ())]
    for denials in () if too_many else list(product((False, True), repeat=len(doubts)))[1:]:
        try:
            groups.append(_Reading.bounds(visits, answered, list(compress(doubts, denials))))
        except TumSamError:  # as when the targets were chosen for a baseline that is left out
            too_many = True

    # What arises only from a yes to an open query is asked when that has been given.
    asked = {(each.visit, each.key): each for each in (*own[0].asked, *(q for q in own[-1].asked if q.answer))}
    for index, (visit, read) in enumerate(zip(visits, own[0].described(), strict=True)):
        visit.lesions, visit.reviewed = read.lesions, read.reviewed
        visit.queries += [query for query in asked.values() if query.visit == visit.name]
        visit.assessment = read.assessment
        by_group = [{each.visits[index].response for each in group} for group in groups]
        responses = set[str]().union(*by_group)
        if read.response == BASELINE or (visit.is_plan and "PD" not in responses) or visit.is_unfit:
            continue
        if too_many or len(responses) > 1:
            waits = own[0].waits[index] if len(by_group[0]) > 1 else []
            by_scans = too_many or any(each != by_group[0] for each in by_group)
            visit.assessment = _pending(read, responses, [*(doubts if by_scans else ()), *waits])
    return _agreed([BestResponse.of(each.visits) for group in groups for each in group], too_many and len(visits) > 1)


def _pending(visit: TimePoint, responses: set[str], queries: Sequence[Query]) -> Assessment:
    possible = [each for each in (BASELINE, *RESPONSES) if each in responses]
    reasons = [f"It could be {', '.join(possible[:-1])} or {possible[-1]}."] if len(possible) > 1 else []
    texts = list(dict.fromkeys(each.text for each in queries if each.visit == visit.name))
    reasons += texts if len(texts) <= 2 else [f"It waits for the answers to {len(texts)} queries."]
    if others := sorted({each.visit for each in queries} - {visit.name}):
        reasons.append(f"It waits for the answer to a query on {listed(others)}.")
    codes: list[str] = list(dict.fromkeys(each.code for each in queries))
    pending = replace(visit.assessment, response=PENDING, reason=" ".join(reasons), possible=possible, waits_for=codes)
    return pending if set(codes) <= set(JUDGEMENTS) else replace(pending, sum_mm=None, nadir_mm=None)


def _agreed(bests: Sequence[BestResponse], unknown: bool) -> BestResponse:
    """Keep what every reading of the course has in common."""

    def shared(name: str, otherwise: object) -> Any:
        values = {getattr(each, name) for each in bests}
        return otherwise if unknown or len(values) > 1 else values.pop()

    response, responses = shared("response", PENDING), {each.response for each in bests}
    return BestResponse(
        response,
        response != PENDING and shared("confirmed", False),
        shared("change", None),
        shared("progression_date", PENDING),
        bests[0].reviewed,
        shared("awaiting", ""),
        [each for each in RESPONSES if each in responses and response == PENDING and not unknown],
    )


class _Reading:
    """The course if the doubts in `denied` were answered no, the others yes, and every open judgement one way.

    `returned` overrules that way for the queries on a target's return, and is keyed as they are.
    """

    def __init__(
        self,
        visits: Sequence[TimePoint],
        answered: Answered,
        denied: Sequence[Query],
        worst: bool,
        returned: Mapping[str, bool],
    ) -> None:
        self.visits, self._answered, self._worst, self._returned = list(map(copy, visits)), answered, worst, returned
        self.asked: list[Query] = []
        self.waits: list[list[Query]] = [[] for _ in visits]
        """For each visit, the open judgements on which its response drew."""
        self._by_name = {visit.name: visit for visit in self.visits}
        for visit in self.visits:
            visit.queries = [replace(each, answer="no") if each in denied else each for each in visit.queries]
            visit.assessment = Assessment(response="NE", reason=_UNFIT if visit.is_unfit else _BEFORE_BASELINE)
        usable = _usable(self.visits)
        starts = [*rano.baselines(usable), len(usable)] if usable else []
        self._periods = [rano.Period(usable[a:b], usable[:a], self._finds, answered) for a, b in pairwise(starts)]
        places = {visit.name: index for index, visit in enumerate(self.visits)}
        for period in self._periods:
            for index, visit in enumerate(period.visits):
                first = len(self.asked)
                visit.assessment = period.assessment(index)
                self.waits[places[visit.name]] = [each for each in self.asked[first:] if each.is_open]

    @classmethod
    def bounds(cls, visits: Sequence[TimePoint], answered: Answered, denied: Sequence[Query]) -> list["_Reading"]:
        """Read the course with the best answers first, and with the worst last."""
        readings = [best := cls(visits, answered, denied, worst=False, returned={})]
        targets = {name for period in best._periods for name in period.targets}
        keys = {each.key for each in chain(*best.waits) if each.code == "new_lesion" and each.lesion in targets}
        for worst, *returned in list(product((False, True), repeat=1 + len(keys)))[1:] if any(best.waits) else ():
            readings.append(cls(visits, answered, denied, worst, dict(zip(keys, returned, strict=True))))
        return readings

    def described(self) -> list[TimePoint]:
        """Give the visits, with the status of each lesion."""
        for visit in self.visits:
            for lesion in visit.lesions.values():
                lesion.status = (
                    NOT_EVALUABLE if visit.is_unfit else "known" if lesion.state == PRESENT else lesion.state
                )
        for period in self._periods:
            period.describe()
        return self.visits

    def _finds(self, queries: Sequence[Query], raising: bool) -> Query | None:
        queries = [self._answered(each, self._by_name[each.visit]) for each in queries]
        adverse = (each for each in queries if each.answer == ("no" if each.code == "treatment_effect" else "yes"))
        found = next(adverse, None)
        unanswered = [each for each in queries if each.is_open and raising and not found]
        self.asked += [each for each in queries if each.answer] + unanswered
        return found or next((each for each in unanswered if self._returned.get(each.key, self._worst)), None)


def _usable(visits: Sequence[TimePoint]) -> list[TimePoint]:
    """Give the visits that are not unfit. A lesion stays gone until one of them shows it.

    If an unfit visit was to start a new baseline, the next MR does.
    """
    usable, owed, gone = [], False, set[str]()
    for visit in visits:
        owed = owed or visit.baseline or any(each.code == "too_soon" and each.answer == "no" for each in visit.queries)
        if visit.is_unfit:
            continue
        if owed and (visit.baseline or not visit.is_ct):
            owed, visit.baseline = False, True
        visit.lesions = dict(visit.lesions)
        for name, lesion in visit.lesions.items():
            if name in gone and lesion.state == (NOT_EVALUABLE if visit.is_ct else NOT_FOUND):
                notes = [note for note in lesion.notes if note.code not in ("not_found", "not_covered")]
                lesion = replace(lesion, state=GONE, axial_diameter_mm=0.0, volume_ml=0.0, reviewed=True, notes=notes)
                visit.lesions[name] = lesion
            if lesion.state != NOT_EVALUABLE:
                (gone.add if lesion.state == GONE else gone.discard)(name)
        usable.append(visit)
    return usable
