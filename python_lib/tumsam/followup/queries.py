"""Hold back each response that the answer to a visit's query could change."""

from collections.abc import Sequence
from contextlib import suppress
from copy import deepcopy

from tumsam.errors import TumSamError
from tumsam.followup import rano
from tumsam.followup.record import NOT_EVALUABLE, PENDING, Assessment, TimePoint
from tumsam.wording import listed


def assess_with_queries(visits: Sequence[TimePoint]) -> None:
    """Assess the visits, leaving out any whose scan a person has found unfit.

    A response is pending if it would be another without a visit whose query is open.
    """
    unfit = [visit for visit in visits if any(note.answer == "no" for note in visit.notes)]
    usable = [visit for visit in visits if visit not in unfit]
    doubted = [visit.name for visit in usable if any(note.is_open for note in visit.notes)]
    others = [_responses_without(usable, names) for names in {(name,) for name in doubted} | {tuple(doubted)} if names]
    if usable:
        rano.assess(usable)
    for visit in unfit:
        visit.assessment = Assessment(response="NE", reason="A query was answered no, so this scan is not assessed.")
        for lesion in visit.lesions.values():
            lesion.status = NOT_EVALUABLE
    for visit in usable:
        assert visit.assessment
        response = visit.assessment.response
        if response not in ("baseline", "NE") and any(each.get(visit.name) != response for each in others):
            reason = f"It waits for the answer to the query on {listed(doubted)}."
            visit.assessment = Assessment(response=PENDING, reason=reason, reviewed=visit.assessment.reviewed)


def _responses_without(visits: Sequence[TimePoint], names: Sequence[str]) -> dict[str, str]:
    rest = deepcopy([visit for visit in visits if visit.name not in names])
    with suppress(TumSamError):  # as when the targets were chosen for the baseline that is left out
        if rest:
            rano.assess(rest)
    return {visit.name: visit.assessment.response for visit in rest if visit.assessment}
