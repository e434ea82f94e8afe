"""Response by RANO-BM (Lin et al., Lancet Oncology 2015), from the sizes and states of lesions over time."""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache
from itertools import islice, takewhile

from tumsam.errors import TumSamError
from tumsam.followup.findings import LOOK_BACK
from tumsam.followup.record import Assessment, Query, Sighting, TimePoint, number_of
from tumsam.followup.terms import (
    BASELINE,
    DECLARATIONS,
    GONE,
    JUDGEMENTS,
    MERGED,
    NON_CR,
    NOT_EVALUABLE,
    NOT_FOUND,
    PRESENT,
    REJECTED,
)
from tumsam.notes import NoteCode, lesion_note
from tumsam.wording import listed

MOST_TARGETS = 5
BASELINE_DAYS = 28
# An MR that follows a planning CT this closely belongs to the same treatment.
PLANNING_DAYS = 14
_MEASURABLE_MM, _PERPENDICULAR_MM = 10, 5
_RESPONSE_SHARE, _PROGRESSION_SHARE, _PROGRESSION_MM = 0.3, 0.2, 5
_SMALL_MM = 5  # a new lesion under this size is equivocal
_CONTOUR_ERROR_MM = 2.5
_ROUNDING_MM = 1e-6
_ABSENT = Sighting(state=GONE, reviewed=True)

Finds = Callable[[Sequence[Query], bool], Query | None]
"""Gives the first of some queries on one matter whose answer speaks against the patient, if any does.

With False, they are not raised, so that only answers that were given count.
"""
Answered = Callable[[Query, TimePoint], Query]
"""Gives a visit's query with the answer that was recorded for it, if there is one."""


def is_measurable(lesion: Sighting) -> bool:
    if lesion.state != PRESENT or lesion.cut or lesion.resected or lesion.slices < 2:
        return False
    least_mm = max(_MEASURABLE_MM, 2 * lesion.slice_mm)
    return (lesion.axial_diameter_mm or 0) >= least_mm and (lesion.perpendicular_mm or 0) >= _PERPENDICULAR_MM


def check_targets(names: Sequence[str], baseline: TimePoint) -> None:
    if len(names) > MOST_TARGETS:
        raise TumSamError(f"RANO-BM allows {MOST_TARGETS} targets, not {len(names)}. Take one out first.")
    for name in names:
        if not is_measurable(baseline.lesions.get(name, _ABSENT)):
            raise TumSamError(
                f"{name} cannot be a target, because it is not measurable at the baseline of {baseline.date}. "
                f"That takes {_MEASURABLE_MM} mm by {_PERPENDICULAR_MM} mm, two slices, and twice the slices' spacing."
            )


def baselines(visits: Sequence[TimePoint]) -> list[int]:
    """Give the places of the baselines: those that are marked, and the last MR before the first treatment.

    The first MR is one too, since another therapy may have started there, unless the next is that of the treatment.
    """
    scans = [index for index, visit in enumerate(visits) if not visit.is_plan]
    starts = {index for index, visit in enumerate(visits) if visit.baseline}
    if (treated := next((index for index, visit in enumerate(visits) if visit.treatment), None)) is not None:
        days = {index: visits[index].days_after(visits[treated].date) for index in scans}
        before = [index for index in scans if -BASELINE_DAYS <= days[index] <= 0]
        start = [*before[-1:], *(index for index in scans if 0 < days[index] <= PLANNING_DAYS), treated][0]
        starts |= {start} if all(index > max(start, treated) for index in starts) else set()
    earlier = [index for index in scans if not starts or index < min(starts)]
    superseded = len(earlier) == 1 and starts and not visits[min(starts)].baseline
    return sorted(starts.union(() if superseded else earlier[:1])) or [0]


class Period:
    """The visits from one baseline up to the next. What the criteria leave to the physician, it asks of `finds`."""

    def __init__(
        self, visits: Sequence[TimePoint], before: Sequence[TimePoint], finds: Finds, answered: Answered
    ) -> None:
        self.visits, self._before, baseline = visits, before, visits[0]
        self._finds, self._answered = finds, answered
        self.known = [name for name, lesion in baseline.lesions.items() if lesion.state not in (GONE, REJECTED)]
        # What was treated straight after the baseline was there at the baseline, even if its contours missed it.
        for visit in takewhile(
            lambda each: each.is_plan and each.days_after(baseline.date) <= BASELINE_DAYS, visits[1:]
        ):
            self.known += [
                name for name, each in visit.lesions.items() if each.state == PRESENT and name not in self.known
            ]
        self.targets = _choose_targets(baseline, before)
        # What had gone after a treatment before this baseline may come back as that treatment's effect.
        absent = {name: lesion for name, lesion in baseline.lesions.items() if name not in self.known}
        self._healed = [name for name, lesion in absent.items() if lesion.state == GONE and lesion.treated_on]
        self._members = [_members(visit) for visit in visits]
        self._sizes_mm, self._excusable = cache(self._measure), cache(self._find_excusable)
        self._rises, self._grown_non_targets = cache(self._find_rises), cache(self._find_grown_non_targets)
        self._comparable = cache(self._find_comparable)
        self._first_gone = {
            name: index
            for index in range(len(visits) - 1, 0, -1)
            for name, lesion in visits[index].lesions.items()
            if lesion.state == GONE
        }
        self.baseline_mm = self._size_mm(self.targets, 0)

    def lesion(self, name: str, index: int) -> Sighting:
        return self.visits[index].lesions.get(name, _ABSENT)

    def assessment(self, index: int) -> Assessment:
        visit, reviewed = self.visits[index], self._is_checked(index) and self._is_checked(0)
        if index == 0:
            are = "targets are" if len(self.targets) > 1 else "target is"
            about = f"The {are} {listed(self.targets)}." if self.targets else "No lesion is a target."
            sum_mm = self.baseline_mm if self.targets else None
            return Assessment(response=BASELINE, reason=about, reviewed=reviewed, sum_mm=sum_mm, baseline_sum_mm=sum_mm)
        if visit.is_plan:
            first_here = [name for name in visit.lesions if self._sightings(name, index)[:1] == [index]]
            if new := list(self._of_new_lesions([name for name in first_here if name not in self.known], index)):
                return Assessment(response="PD", reason=" ".join(new), reviewed=reviewed)
            return Assessment(response="NE", reason="This visit shows what was treated, and is not assessed.")
        progression = list(self._progression(index))
        response, reasons = ("PD", progression) if progression else self._without_progression(index)
        if seen := [name for name in self.known if index == 1 and self.lesion(name, 0).source == LOOK_BACK]:
            reasons.append(f"Not new, because a look back found it at baseline: {listed(seen)}.")
        assessment = Assessment(response=response, reason=" ".join(reasons), reviewed=reviewed)
        if visit.clinical_status and _steroids(visit, self.visits[:index]) not in ("", "taken"):
            assessment.basis = "overall"
        if self.targets:
            assessment.baseline_sum_mm = self.baseline_mm
        if self.targets and self._unresected(self.targets, index) == self.targets:
            nadir = self._nadirs(index)[0]
            assessment.sum_mm = None if self._unknown(self.targets, index) else self._sum_mm(self.targets, index)
            assessment.nadir_mm = self._nadir_mm(index, nadir)
            assessment.reviewed &= self._is_checked(nadir)
        return assessment

    def describe(self) -> None:
        """Give each lesion its status and its trend, and mark the targets."""
        for index, visit in enumerate(self.visits):
            visit.reviewed = self._is_checked(index)
            for name, lesion in visit.lesions.items():
                growth_mm = self._growth_mm(name, index)
                lesion.target, lesion.status = name in self.targets, self._status(name, index)
                lesion.trend = "growing" if growth_mm and name in self.known else self._trend(name, index)
                if growth_mm and visit.treated_before(lesion):
                    text = f"It has grown by {growth_mm:.1f} mm after treatment: possibly radiation effect."
                    lesion.notes.append(lesion_note("radiation_effect", text))

    def _is_checked(self, index: int) -> bool:
        """Tell whether a person has checked a visit's contours. To answer that one is no metastasis does that too."""
        visit = self.visits[index]
        drafts = [name for name, lesion in visit.lesions.items() if not lesion.reviewed]
        looked_at = visit.reviewed or any(visit.lesions[name].state == PRESENT for name in drafts)
        return looked_at and all(self._is_denied(name, index) for name in drafts)

    def _status(self, name: str, index: int) -> str:
        lesion = self.lesion(name, index)
        if lesion.resected and lesion.state != MERGED:
            return "cavity" if lesion.state == PRESENT else "resected"
        if lesion.state != PRESENT or lesion.cut:
            return NOT_EVALUABLE if lesion.cut else lesion.state
        if self.visits[index].treated_before(lesion):
            return "previously treated"
        if self._is_equivocal(name, index):
            return "equivocal new"
        earlier = [visit.lesions.get(name, _ABSENT).state for visit in (*self._before, *self.visits[:index])]
        if PRESENT in earlier:
            return "returned" if earlier[-1] == GONE else "known"
        if name in self.known:
            return "known"
        return "new" if self._is_new(name) else "equivocal new"

    def _trend(self, name: str, index: int) -> str:
        lesion, sizes_mm = self.lesion(name, index), self._sizes_mm(name)
        if lesion.state == GONE:
            return "gone"
        if lesion.state == PRESENT and name not in self.known and not lesion.resected:
            return "new"
        now, then = sizes_mm[index], sizes_mm[0]
        if lesion.state != PRESENT or lesion.resected or now is None or not (then and index):
            return "unknown"
        return "shrinking" if _has_responded(now, then) else "stable"

    def _progression(self, index: int) -> Iterator[str]:
        """Give each reason why a visit shows progression."""
        visit = self.visits[index]
        yield from self._of_targets(index)
        yield from self._of_non_targets(index)
        yield from self._of_new_lesions(visit.lesions, index)
        if found := self._finds([visit.declaration("flair_growth")], False):
            yield f"Tumour has progressed unequivocally on T2 or FLAIR, said {found.signature}."
        if visit.clinical_status == "worse":
            yield "The clinical status is worse."

    def _of_new_lesions(self, names: Collection[str], index: int) -> Iterator[str]:
        visit = self.visits[index]
        for name in names:
            if not self._has_appeared(name, index) or not (real := self._is_real(name, index)):
                continue
            when, lesion = f", confirmed on {real}" if real > visit.date else "", visit.lesions[name]
            seen = [at for at in self._sightings(name, index) if at <= index]
            if name in self.known or name in self._healed:
                if self._is_relapse(name, index) and not self._is_excused(name, seen[-1]):
                    yield f"{name} has come back{when}."
            elif self._is_new(name) and not self.visits[seen[0]].immunotherapy:
                yield f"{name} is a new lesion{when}."
                if visit.treated_before(lesion):
                    yield f"It was treated on {lesion.treated_on}. Set a new baseline to assess that treatment."

    def _of_targets(self, index: int) -> Iterator[str]:
        """Growth that is treatment effect is taken out of the sum."""
        for least, total, rises in self._rises(index):
            counted = {name: rise for name, rise in rises.items() if not self._is_excused(name, index)}
            total -= sum(rise for name, rise in rises.items() if name not in counted)
            if _sum_has_grown(total, least, counted):
                most = max(counted, key=counted.__getitem__)
                yield (
                    f"The targets' sum is {_changed(total, least)} the nadir of {least:.1f} mm, at {total:.1f} mm, "
                    f"and {most} is up {rises[most]:.1f} mm."
                )
                return

    def _of_non_targets(self, index: int) -> Iterator[str]:
        """Growth after a treatment dates from its first scan, if a later scan shows that it was progression."""
        visit, grown = self.visits[index], self._grown_non_targets(index)
        treated = {name for name in grown if self._is_treated(name, index)}
        run = self._run(index, lambda at: bool(treated.intersection(self._grown_non_targets(at)))) if grown else []
        queries = [self._growth_query("unequivocal_growth", self._grown_non_targets(at), at) for at in run]
        if found := self._finds(queries or [visit.declaration("unequivocal_growth")], bool(queries)):
            said = f", said {found.signature}" if found.signature else ""
            yield f"The non-targets have progressed unequivocally{said}. {found.text}".strip()

    def _without_progression(self, index: int) -> tuple[str, list[str]]:
        visit = self.visits[index]
        known = self._unresected(self.known, 0)
        others = [name for name in known if name not in self.targets]
        if resected := [name for name in self.targets or known if self.lesion(name, index).resected]:
            return "NE", [f"A resection is no response: {listed(resected)}. Set a new baseline after it."]
        if not known:
            return "NE", ["There was no lesion to assess at baseline, and nothing shows progression."]
        if unknown := self._unknown(self.targets or others, index):
            return "NE", [_why_unknown(name, visit) for name in unknown]
        there = [name for name, lesion in visit.lesions.items() if lesion.state in (PRESENT, MERGED)]
        left = [name for name in there if not self._is_equivocal(name, index)]
        # A lesion that came after the baseline must be gone for CR too, though it did not mean progression.
        later = [name for name in visit.lesions if name not in self.known and not self._is_equivocal(name, index)]
        must_go = others + self._unresected(later, 0)
        lacking = [_why_unknown(name, visit) for name in self._unknown(must_go, index)]
        lacking += [f"{name} was resected." for name in must_go if self.lesion(name, index).resected]
        shown = [name for name in others if self.lesion(name, index).state == PRESENT]
        if unmeasured := [name for name in self._unresected(shown, index) if not self._smallest(name, index)]:
            lacking.append(f"No earlier scan gives a size with which to compare {listed(unmeasured)}.")
        if not self._unresected(left, index) and not lacking:
            response, reasons = "CR", ["All lesions are gone."]
        elif self.targets:
            response, reasons = self._by_sum(index, left)
        elif unmeasured:
            return "NE", lacking
        else:
            response, reasons = NON_CR, ["There is no target, and the other lesions have not all gone."]
        if new := [name for name in left if name in later and visit.immunotherapy and self._is_new(name)]:
            lacking.append(f"Under immunotherapy, new lesions alone are not progression: {listed(new)}.")
        if effects := [name for name in self._excusable(index) if self._is_treated(name, index) and name in left]:
            lacking.append(f"Growth that is taken for treatment effect: {listed(effects)}.")
        if dismissed := [name for name in there if name not in left]:
            lacking.append(f"Equivocal, and not counted: {listed(dismissed)}.")
        steroids = _steroids(visit, self.visits[:index])
        if steroids == "increased":
            lacking.append(f"That would be {response}, but steroids have increased, which alone is not progression.")
            response = "NE"
        elif response == "CR" and steroids not in ("", "none"):
            lacking.append("CR also needs the patient to be off steroids.")
            response = "PR" if self.targets else NON_CR
        return response, reasons + lacking

    def _by_sum(self, index: int, left: Sequence[str]) -> tuple[str, list[str]]:
        total, least = self._sum_mm(self.targets, index), self._nadir_mm(index, self._nadirs(index)[0])
        change = f"{_changed(total, self.baseline_mm)} the baseline of {self.baseline_mm:.1f} mm"
        reasons = [f"The targets' sum is {change}, at {total:.1f} mm."]
        if not total and left:
            reasons.append(f"Still there: {listed(left)}.")
        if _has_grown(total, least, 0) and not self._rises(index):
            reasons.append(f"It is 20% or more above the nadir, but no lesion is up {_PROGRESSION_MM} mm.")
        return "PR" if _has_responded(total, self.baseline_mm) else "SD", reasons

    # What the physician is asked

    def _has_appeared(self, name: str, index: int) -> bool:
        """Tell whether a lesion was not there at baseline, or has gone since. A cavity is not a new lesion."""
        absent_before = name not in self.known or self._first_gone.get(name, index) < index
        return absent_before and not self.lesion(name, index).resected

    def _is_equivocal(self, name: str, index: int) -> bool:
        """Tell whether a lesion has appeared, and nothing confirms it. It then counts for nothing."""
        return self._has_appeared(name, index) and not self._is_real(name, index)

    def _sightings(self, name: str, index: int) -> list[int]:
        """Give the visits that show a lesion, between the two nearest ones at which it was not there."""

        def while_there(places: range) -> list[int]:
            run = takewhile(lambda at: self.lesion(name, at).state not in (GONE, REJECTED), places)
            return [at for at in run if self.lesion(name, at).state == PRESENT]

        earlier = while_there(range(index, 0, -1))[::-1]
        return earlier and earlier + while_there(range(index + 1, len(self.visits)))

    def _is_real(self, name: str, index: int) -> str:
        """Give the date on which a lesion that has appeared was confirmed, if it has been.

        A checked contour does that, unless it is small, and is seen only once or was called no metastasis before.
        A small one that then vanishes needs no answer.
        """
        if not (places := self._sightings(name, index)):
            return ""
        lesions = {at: self.lesion(name, at) for at in places}
        small = [at for at, each in lesions.items() if (each.axial_diameter_mm or 0) < _SMALL_MM]
        for at, each in lesions.items():
            vouched = each.confirmed or each.treated_on == self.visits[at].date
            persists = at > places[0] and not any(self._is_denied(name, then) for then in places if then < at)
            if each.reviewed and (at not in small or persists or vouched):
                return self.visits[at].date
        later = (self.lesion(name, at).state for at in range(places[-1], len(self.visits)))
        found = self._finds([self._appearance(name, at) for at in places], not (small == places and GONE in later))
        return found.visit[:10] if found else ""

    def _appearance(self, name: str, index: int) -> Query:
        lesion = self.lesion(name, index)
        doubt = "is small" if lesion.reviewed else "has a contour that nobody has checked"
        text = f"{name} has appeared at {lesion.axial_diameter_mm:.1f} mm, and {doubt}."
        return self._query("new_lesion", text, [name], index, self._sightings(name, index)[0] - 1)

    def _is_denied(self, name: str, index: int) -> bool:
        """Tell whether a physician has answered that a lesion's latest contour is no metastasis."""
        places = [at for at in self._sightings(name, index) if at <= index] if self._has_appeared(name, index) else []
        return any(self._answered(self._appearance(name, at), self.visits[at]).answer == "no" for at in places[-1:])

    def _is_new(self, name: str) -> bool:
        """Tell whether a lesion that the baseline's contours lack was really not there."""
        first = next(at for at, visit in enumerate(self.visits) if name in visit.lesions)
        if not first or not (lesion := self.lesion(name, first)).unseen_before:
            return True
        why = (note.text for note in lesion.notes if note.code == "unseen_before")
        text = " ".join([f"{name} has no earlier contour.", *why])
        return bool(self._finds([self._query("unseen_before", text, [name], first, 0)], True))

    def _is_treated(self, name: str, index: int) -> bool:
        return self.visits[index].treated_before(self.lesion(name, index)) or self.visits[index].immunotherapy

    def _find_excusable(self, index: int) -> list[str]:
        """Give the lesions whose growth would make this visit progression by the rules alone."""
        risen = [name for *_, rises in self._rises(index) for name, rise in rises.items() if rise >= _CONTOUR_ERROR_MM]
        returned = [name for name in (*self._first_gone, *self._healed) if self._is_relapse(name, index)]
        return [name for name in dict.fromkeys(risen + returned) if self.lesion(name, index).state == PRESENT]

    def _is_excused(self, name: str, index: int) -> bool:
        """Tell whether a lesion's growth does not count. If a later scan overturns that, it counts from the first."""
        if not (self._is_treated(name, index) and name in self._excusable(index)):
            return False
        run = self._run(index, lambda at: self._is_treated(name, at) and name in self._excusable(at))
        return not self._finds([self._growth_query("treatment_effect", [name], at) for at in run], True)

    def _run(self, index: int, goes_on: Callable[[int], bool]) -> list[int]:
        """Give a visit with those round it that show the same thing, across any that cannot tell."""
        telling = [at for at, size_mm in enumerate(self._sizes_mm(*self.targets)) if at and size_mm is not None]
        earlier = takewhile(goes_on, (at for at in telling[::-1] if at < index))
        return sorted([*earlier, index, *takewhile(goes_on, (at for at in telling if at > index))])

    def _growth_query(self, code: NoteCode, names: Sequence[str], index: int) -> Query:
        sentences, since = [], index
        for name in names:
            smallest, at = self._smallest(name, index) or (0.0, 0)
            lesion, since = self.lesion(name, index), min(since, at)
            after = f"after its treatment on {lesion.treated_on}, which may be radiation effect"
            if not self.visits[index].treated_before(lesion):
                after = "under immunotherapy" if self.visits[index].immunotherapy else "without local treatment"
            after = "in or at its resection cavity" if lesion.resected else after
            sentences.append(f"{name} has grown from {smallest:.1f} to {lesion.axial_diameter_mm:.1f} mm {after}.")
        return self._query(code, " ".join(sentences), names, index, since)

    def _query(self, code: NoteCode, text: str, names: Sequence[str], index: int, since: int) -> Query:
        visit, lesions = self.visits[index], [self.lesion(name, at) for name in names for at in (since, index)]
        facts = [[each.axial_diameter_mm, [place.centre_mm for place in each.places]] for each in lesions]
        if code not in DECLARATIONS and code != "treatment_effect":
            facts = facts[1:]  # a lesion is what it is, whichever scan came before
        return Query(
            code,
            text,
            JUDGEMENTS[code],
            visit=visit.name,
            lesion="" if code in DECLARATIONS else names[0],
            lesions=tuple(names),
            since=self.visits[since].name,
            evidence=str([facts, self.visits[0].scan_id if code == "unseen_before" else ""]),
        )

    # What is measured

    def _find_rises(self, index: int) -> list[tuple[float, float, dict[str, float]]]:
        """Give each nadir from which the targets' sum shows progression, with the sum and each lesion's rise."""
        found, targets = [], self._unresected(self.targets, index)
        for nadir in self._nadirs(index) if targets else ():
            rises = {
                name: self._size_mm([name], index) - self._sum_mm(self._members[index][name], nadir)
                for name in self._carriers(self._counted(targets, index), index)
            }
            least, total = self._nadir_mm(index, nadir), self._sum_mm(targets, index)
            found += [(least, total, rises)] if _sum_has_grown(total, least, rises) else []
        return found

    def _find_grown_non_targets(self, index: int) -> list[str]:
        """Give the non-targets that have grown, if together they have gained what one target must."""
        counted = self._carriers(self._unresected(self.targets, index), index)
        others = (
            name for name in self.visits[index].lesions if name not in counted and self._is_non_target(name, index)
        )
        growths = {name: self._growth_mm(name, index) for name in others}
        grown = [name for name, growth_mm in growths.items() if growth_mm]
        return grown if sum(growths.values()) + _ROUNDING_MM >= _PROGRESSION_MM else []

    def _is_non_target(self, name: str, index: int) -> bool:
        """A new lesion counts among them if its appearance alone may not be progression."""
        if name in self.known or self.lesion(name, index).resected:
            return True
        shown = (visit for visit in self.visits if visit.lesions.get(name, _ABSENT).state == PRESENT)
        return any(first.immunotherapy or first.lesions[name].unseen_before for first in islice(shown, 1))

    def _growth_mm(self, name: str, index: int) -> float:
        """How much a lesion has grown from its smallest, if that is 20% and more than a contour's own error."""
        if self.lesion(name, index).state != PRESENT or self.visits[index].is_plan:
            return 0.0
        now, smallest = self.lesion(name, index).axial_diameter_mm or 0, self._smallest(name, index)
        return now - smallest[0] if smallest and _has_grown(now, smallest[0], _CONTOUR_ERROR_MM) else 0.0

    def _is_relapse(self, name: str, index: int) -> bool:
        """Tell whether a lesion's return alone is progression: it had healed by the baseline, or all had gone since."""
        if name in self._healed:
            return not self.lesion(name, index).resected
        known = self._unresected(self.known, 0)
        gone = (at for at in range(1, index) if self.lesion(name, at).state == GONE)
        return name in known and any(all(self.lesion(other, at).state == GONE for other in known) for at in gone)

    def _unresected(self, names: Collection[str], index: int) -> list[str]:
        return [name for name in names if not self.lesion(name, index).resected]

    def _unknown(self, names: Sequence[str], index: int) -> list[str]:
        lesions = {name: self.lesion(self.lesion(name, index).merged_into or name, index) for name in names}
        return [
            name for name, each in lesions.items() if each.cut or each.state in (NOT_FOUND, NOT_EVALUABLE, REJECTED)
        ]

    def _carriers(self, names: Sequence[str], index: int) -> list[str]:
        """Give the lesions whose contours hold these, each once."""
        hosts = dict.fromkeys(self.lesion(name, index).merged_into or name for name in names)
        return [name for name in hosts if self.lesion(name, index).state == PRESENT]

    def _size_mm(self, names: Sequence[str], index: int) -> float:
        return round(sum(self.lesion(name, index).axial_diameter_mm or 0 for name in self._carriers(names, index)), 1)

    def _counted(self, names: Sequence[str], index: int) -> list[str]:
        """Leave out a target that had gone, if what lies at its place is equivocal."""
        return [name for name in names if name not in self.targets or not self._is_equivocal(name, index)]

    def _sum_mm(self, names: Sequence[str], index: int) -> float:
        return self._size_mm(self._counted(names, index), index)

    def _measure(self, *names: str) -> list[float | None]:
        """Give the summed size of some lesions at each visit, or None where it is not known."""
        return [
            None if (at and visit.is_plan) or self._unknown(names, at) else self._size_mm(names, at)
            for at, visit in enumerate(self.visits)
        ]

    def _nadir_mm(self, index: int, nadir: int) -> float:
        """Give the targets' sum at a nadir, with the lesions that have merged with them by the visit `index`."""
        targets = self._unresected(self.targets, index)
        merged = (name for host in self._carriers(targets, index) for name in self._members[index][host])
        return self._sum_mm([*targets, *merged], nadir)

    def _nadirs(self, index: int) -> list[int]:
        targets = self._unresected(self.targets, index)
        sizes_mm = self._sizes_mm(*targets)
        sums = {at: self._sum_mm(targets, at) for at in range(index) if sizes_mm[at] is not None}
        least = min(sums.values(), default=None)
        return [at for at, total in sums.items() if total == least]

    def _smallest(self, name: str, index: int) -> tuple[float, int] | None:
        """Give a lesion's smallest size so far, and its visit. A resection starts afresh, and a new lesion too."""
        sizes = self._comparable(self.lesion(name, index).resected, *self._members[index][name])
        return min(filter(None, sizes[:index]), default=None) or self._size_elsewhere(name, index)

    def _size_elsewhere(self, name: str, index: int) -> tuple[float, int] | None:
        """Give the latest size of a lesion that the baseline's contours lack, from a plan or a scan before it."""
        if name not in self.known or self.lesion(name, 0).state == PRESENT or self.lesion(name, index).resected:
            return None
        earlier = (visit.lesions.get(name, _ABSENT) for visit in (*self._before, *self.visits[:index])[::-1])
        return next(((each.axial_diameter_mm or 0, 0) for each in earlier if each.state == PRESENT), None)

    def _find_comparable(self, resected: bool, name: str, *merged: str) -> list[tuple[float, int] | None]:
        found: list[tuple[float, int] | None] = [None] * len(self.visits)
        for at, size_mm in enumerate(self._sizes_mm(name, *merged)):
            alike = name in self.visits[at].lesions and self.lesion(name, at).resected == resected
            if alike and size_mm is not None and (size_mm or resected or name in self.known + self._healed):
                found[at] = size_mm, at
        return found


def _choose_targets(baseline: TimePoint, before: Sequence[TimePoint]) -> list[str]:
    """A lesion that the user took out at an earlier visit, perhaps as dural or cystic, stays out."""
    if baseline.chosen_targets is not None:
        check_targets(baseline.chosen_targets, baseline)
        return sorted(baseline.chosen_targets, key=number_of)
    taken_out: set[str] = set()
    for visit in before:
        if visit.chosen_targets is not None:
            taken_out = taken_out.union(_largest(visit, taken_out)).difference(visit.chosen_targets)
    return _largest(baseline, taken_out)


def _largest(baseline: TimePoint, taken_out: Collection[str]) -> list[str]:
    # A lesion that an earlier course treated is a target only by the user's choice, as is one that only a click found.
    eligible = {
        name: (lesion.axial_diameter_mm or 0, lesion.volume_ml or 0)
        for name, lesion in baseline.lesions.items()
        if is_measurable(lesion)
        and name not in taken_out
        and (lesion.source != LOOK_BACK or lesion.reviewed)
        and not (lesion.treated_on and baseline.days_after(lesion.treated_on) > PLANNING_DAYS)
    }
    return sorted(sorted(eligible, key=eligible.__getitem__, reverse=True)[:MOST_TARGETS], key=number_of)


def _members(visit: TimePoint) -> dict[str, list[str]]:
    members = {name: [name] for name in visit.lesions}
    for name, lesion in visit.lesions.items():
        if lesion.merged_into:
            members[lesion.merged_into].append(name)
    return members


def _has_grown(now_mm: float, then_mm: float, least_mm: float) -> bool:
    return now_mm > then_mm and now_mm + _ROUNDING_MM >= then_mm + max(_PROGRESSION_SHARE * then_mm, least_mm)


def _sum_has_grown(total_mm: float, least_mm: float, rises_mm: dict[str, float]) -> bool:
    most_mm = max(rises_mm.values(), default=0)
    return _has_grown(total_mm, least_mm, 0) and most_mm + _ROUNDING_MM >= _PROGRESSION_MM


def _has_responded(now_mm: float, then_mm: float) -> bool:
    return now_mm <= (1 - _RESPONSE_SHARE) * then_mm + _ROUNDING_MM


def _steroids(visit: TimePoint, earlier: Sequence[TimePoint]) -> str:
    """Give none, stable, decreased or increased, against the baseline or else the first visit that states them.

    It is "taken" if the change is not known, and empty if nothing is.
    """
    now, then = visit.steroids, next((each.steroids for each in earlier if each.steroids != ""), "")
    if now == 0 or (now == "stable" and then in (0, "none")):
        return "none"
    if then in (0, "none") and (now == "taken" or not isinstance(now, str)):
        return "increased"
    if isinstance(now, str) or isinstance(then, str):
        return now if isinstance(now, str) else "taken"
    return "increased" if now > then else "stable"


def _why_unknown(name: str, visit: TimePoint) -> str:
    lesion = visit.lesions[visit.lesions[name].merged_into or name]
    if lesion.state == NOT_EVALUABLE or lesion.cut:
        return f"{name} is not wholly within the scan."
    return f"{name} was not found, and nobody has confirmed that it is gone."


def _changed(now_mm: float, then_mm: float) -> str:
    if now_mm == then_mm or not then_mm:
        return "the same as" if now_mm == then_mm else "up from"
    return f"{'up' if now_mm > then_mm else 'down'} {100 * abs(now_mm / then_mm - 1):.1f}% from"
