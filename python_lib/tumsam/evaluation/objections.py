"""Reasons why a comparison with the raters would flatter a candidate, however good or bad it is."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping

from tumsam.evaluation.scores import CaseScores
from tumsam.wording import counted, listed

_MOST_CASES_ALONE = 0.25
# A copy has this Dice or more, and differs by under a quarter as much as the nearest rater does.
_COPY_DICE, _COPY_SHARE = 0.98, 0.25
_LONE_RATER_DICE = 0.996  # stands in for the nearest rater's, if there is none or that one is a copy too
_MOST_CASES_COPIED = 0.1


def objections_to_raters(raters: Collection[str], scores: Mapping[str, CaseScores]) -> Iterator[str]:
    """Name each rater whose masks are a computer's, or have nothing to do with those of the others."""
    cases, alone = Counter[str](), {rater: list[str]() for rater in raters}
    for case, each in scores.items():
        between = [scan for scan in each.scans if scan.reference in raters and scan.candidate in raters]
        for rater in {scan.reference for scan in between} if set(each.drew).intersection(raters) else ():
            cases[rater] += 1
            if all(scan.dice == 0 for scan in between if scan.reference == rater):  # two empty masks have NaN
                alone[rater].append(case)
    for rater in raters:
        if drafts := [case for case, each in scores.items() if rater in each.automatic]:
            yield (
                f"The reference {rater} is a computer's draft, or was made from one of TumSam's, in {_some(drafts)}. "
                "That is no independent reference, even if a physician has accepted it."
            )
        if len(alone[rater]) > _MOST_CASES_ALONE * cases[rater]:
            yield (
                f"The mask of {rater} shares nothing with any other rater's in {_some(alone[rater])}. Check whether "
                "it is empty, flipped or another patient's."
            )


def objections_to(candidate: str, raters: Collection[str], scores: Mapping[str, CaseScores]) -> Iterator[str]:
    """Say so if a candidate keeps matching a rater, or their consensus, far better than any other rater does."""
    copied, cases = {}, 0
    for case, each in scores.items():
        own = [scan for scan in each.scans if scan.candidate == candidate and scan.dice >= 0]
        cases += bool(own)
        for scan in sorted(own, key=lambda scan: scan.dice):
            rivals = [one.dice for one in each.scans if one.reference == scan.reference and one.candidate in raters]
            nearest = min(max(rivals, default=1), _LONE_RATER_DICE)
            if scan.dice >= _COPY_DICE and 1 - scan.dice < _COPY_SHARE * (1 - nearest):
                copied[case] = scan.reference
    if copied and len(copied) >= min(cases, max(2, _MOST_CASES_COPIED * cases)):  # one small lesion may match by chance
        yield (
            f"Its mask is all but the same as that of {listed(dict.fromkeys(copied.values()))} in {_some(copied)}, so "
            "one seems to have been made from the other."
        )


def _some(cases: Collection[str]) -> str:
    return f"{counted(len(cases), 'case')} ({listed(cases, 3)})"
