"""Hold back each response that the answer to a visit's query could change."""

from collections.abc import Callable, Collection
from contextlib import suppress

from tumsam.errors import TumSamError
from tumsam.followup import rano
from tumsam.followup.record import NOT_EVALUABLE, PENDING, Assessment, TimePoint
from tumsam.wording import listed

Describe = Callable[[Collection[str]], list[TimePoint]]
"""Gives a patient's visits afresh, as they would be if the scans of those that are named showed nothing."""


def assess_with_queries(describe: Describe) -> list[TimePoint]:
    """Assess the visits, leaving out any whose scan a person has found unfit.

    A response is pending if it would be another without a visit whose query is open.
    """
    visits = describe(())
    unfit = [visit.name for visit in visits if visit.is_unfit]
    doubted = [visit.name for visit in visits if not visit.is_unfit and any(note.is_open for note in visit.notes)]
    visits = _assessed(describe(unfit) if unfit else visits, unfit)
    responses, others = _responses(visits), []
    for names in {(name,) for name in doubted} | {tuple(doubted)} if doubted else ():
        others.append(dict[str, str]())
        with suppress(TumSamError):  # as when the targets were chosen for the baseline that is left out
            others[-1] = _responses(_assessed(describe([*unfit, *names]), [*unfit, *names]))
    for visit in visits:
        response = responses[visit.name]
        if visit.assessment and response != "baseline" and any(each.get(visit.name) != response for each in others):
            reason = f"It waits for the answer to the query on {listed(doubted)}."
            visit.assessment = Assessment(response=PENDING, reason=reason, reviewed=visit.assessment.reviewed)
    return visits


def _assessed(visits: list[TimePoint], unfit: Collection[str]) -> list[TimePoint]:
    """Assess all visits but the unfit. If one of those was to start a new baseline, the next MR does."""
    usable, owed = [], False
    for visit in visits:
        if visit.name in unfit:
            owed, visit.baseline = owed or visit.baseline, False
            visit.assessment = Assessment(response="NE", reason="A query was answered no, so this scan is not used.")
            for lesion in visit.lesions.values():
                lesion.status = NOT_EVALUABLE
        else:
            usable.append(visit)
            if owed and not visit.is_ct:
                owed, visit.baseline = False, True
    if usable:
        rano.assess(usable)
    return visits


def _responses(visits: list[TimePoint]) -> dict[str, str]:
    return {visit.name: visit.assessment.response for visit in visits if visit.assessment}
