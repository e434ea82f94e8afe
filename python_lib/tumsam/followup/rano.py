"""Response by RANO-BM (Lin et al., Lancet Oncology 2015), from the sizes and states of lesions over time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise, takewhile

from tumsam.errors import TumSamError
from tumsam.followup.record import (
    GONE,
    MERGED,
    NOT_EVALUABLE,
    NOT_FOUND,
    PENDING,
    PRESENT,
    REJECTED,
    Assessment,
    Sighting,
    TimePoint,
    number_of,
)
from tumsam.notes import lesion_note
from tumsam.wording import listed

MOST_TARGETS = 5
_MEASURABLE_MM, _PERPENDICULAR_MM = 10, 5
_RESPONSE_SHARE, _PROGRESSION_SHARE, _PROGRESSION_MM = 0.3, 0.2, 5
_CONFIRMATION_DAYS = _BASELINE_DAYS = 28
# An MR that follows a planning CT this closely belongs to the same treatment.
_PLANNING_DAYS = 14
_ROUNDING_MM = 1e-6
_ABSENT = Sighting(state=GONE, reviewed=True)


@dataclass(frozen=True)
class BestResponse:
    response: str
    confirmed: bool
    """Whether a CR or PR still held four weeks later."""
    change: float | None
    """The best change in the targets' sum, as a share of the baseline's."""
    progression_date: str
    reviewed: bool


def is_measurable(lesion: Sighting) -> bool:
    if lesion.state != PRESENT or lesion.cut or lesion.slices < 2:
        return False
    return (lesion.axial_diameter_mm or 0) >= _MEASURABLE_MM and (lesion.perpendicular_mm or 0) >= _PERPENDICULAR_MM


def check_targets(names: Sequence[str], baseline: TimePoint) -> None:
    if len(names) > MOST_TARGETS:
        raise TumSamError(f"RANO-BM allows {MOST_TARGETS} targets, not {len(names)}. Take one out first.")
    for name in names:
        if not is_measurable(baseline.lesions.get(name, _ABSENT)):
            raise TumSamError(
                f"{name} cannot be a target, because it is not measurable at the baseline of {baseline.date}. "
                f"That takes {_MEASURABLE_MM} mm by {_PERPENDICULAR_MM} mm, on two slices or more."
            )


def assess(visits: Sequence[TimePoint]) -> None:
    """Give each visit its assessment, and each of its lesions a status. The visits are in order of date."""
    starts = baselines(visits)
    for visit in visits[: starts[0]]:
        visit.assessment = Assessment(response="NE", reason="This planning CT comes before the baseline MR.")
        for lesion in visit.lesions.values():
            lesion.status = "known" if lesion.state == PRESENT else lesion.state
    for start, stop in pairwise([*starts, len(visits)]):
        period = _Period(visits[start:stop])
        for index, visit in enumerate(period.visits):
            visit.assessment = period.assessment(index)
            for name, lesion in visit.lesions.items():
                lesion.target = name in period.targets
                lesion.status = period.status(name, index, visits[:start])
                if (growth := period.growth(name, index)) and visit.treated_before(lesion):
                    text = f"It has grown by {growth:.1f} mm after treatment: possibly radiation effect."
                    lesion.notes.append(lesion_note("radiation_effect", text))


def baselines(visits: Sequence[TimePoint]) -> list[int]:
    """Give the places of the first baseline, and of each later one that the user has marked."""
    first = next((index for index, visit in enumerate(visits) if not visit.is_ct), 0)
    if visits[first].days_after(visits[0].date) > _PLANNING_DAYS or visits[0].baseline:
        first = 0
    return sorted({first, *(index for index, visit in enumerate(visits) if visit.baseline)})


def best_response(visits: Sequence[TimePoint]) -> BestResponse:
    """Find the best response from the latest baseline up to progression."""
    later = [(visit, visit.assessment) for visit in visits[baselines(visits)[-1] + 1 :] if visit.assessment]
    stop = next((index for index, (_, each) in enumerate(later) if each.response == "PD"), len(later))
    counted = later[: stop + 1]
    responses = [each.response for _, each in counted]
    best = next((response for response in (PENDING, "CR", "PR", "SD", "PD") if response in responses), "NE")
    confirmed = False
    if best in ("CR", "PR"):
        for index in (index for index, response in enumerate(responses) if response == best):
            held = takewhile(lambda pair: pair[1].response in (best, "NE"), counted[index:])
            since = counted[index][0].date
            confirmed |= any(each.response == best and at.days_after(since) >= _CONFIRMATION_DAYS for at, each in held)
    changes = [
        each.sum_mm / each.baseline_sum_mm - 1
        for _, each in counted
        if each.sum_mm is not None and each.baseline_sum_mm
    ]
    progression_date = later[stop][0].date if stop < len(later) else ""
    progression_date = PENDING if best == PENDING else progression_date
    reviewed = all(each.reviewed for _, each in counted)
    return BestResponse(best, confirmed, min(changes, default=None), progression_date, reviewed)


class _Period:
    """The visits from one baseline up to the next."""

    def __init__(self, visits: Sequence[TimePoint]) -> None:
        self.visits, baseline = visits, visits[0]
        self.known = [name for name, lesion in baseline.lesions.items() if lesion.state not in (GONE, REJECTED)]
        # What was treated straight after the baseline was there at the baseline, even if its contours missed it.
        for visit in visits[1:2]:
            if visit.is_ct and visit.days_after(baseline.date) <= _BASELINE_DAYS:
                self.known += [
                    name for name, each in visit.lesions.items() if each.state == PRESENT and name not in self.known
                ]
        self.targets = _choose_targets(baseline)
        self._members = [_members(visit) for visit in visits]
        self._equivocal = [
            [name for name in visit.lesions if self._is_equivocal(name, index)] for index, visit in enumerate(visits)
        ]
        self.baseline_mm = self._sum_mm(0)

    def lesion(self, name: str, index: int) -> Sighting:
        return self.visits[index].lesions.get(name, _ABSENT)

    def assessment(self, index: int) -> Assessment:
        visit = self.visits[index]
        if index == 0:
            are = "targets are" if len(self.targets) > 1 else "target is"
            about = f"The {are} {listed(self.targets)}." if self.targets else "No lesion is a target."
            sum_mm = self.baseline_mm if self.targets else None
            return Assessment(
                response="baseline", reason=about, reviewed=visit.reviewed, sum_mm=sum_mm, baseline_sum_mm=sum_mm
            )
        if visit.is_ct:
            return Assessment(response="NE", reason="A planning CT shows what was treated, and is not assessed.")
        progression = list(self._progression(index))
        if visit.clinical_status == "worse":
            progression.append("The clinical status is worse.")
        response, reasons = ("PD", progression) if progression else self._without_progression(index)
        if doubtful := self._equivocal[index]:
            reasons.append(f"Equivocal, and not counted as progression until confirmed: {listed(doubtful)}.")
        if seen := [name for name in self.known if index == 1 and self.lesion(name, 0).source == "look back"]:
            reasons.append(f"Not new, because a look back found it at baseline: {listed(seen)}.")
        assessment = Assessment(response=response, reason=" ".join(reasons))
        assessment.reviewed = visit.reviewed and self.visits[0].reviewed
        if visit.clinical_status and _steroids(visit, self.visits[0]) not in ("", "taken"):
            assessment.basis = "overall"
        if self.targets:
            nadir = self._nadirs(index)[0]
            assessment.baseline_sum_mm, assessment.nadir_mm = self.baseline_mm, self._nadir_mm(index, nadir)
            assessment.sum_mm = None if self._unknown(self.targets, index) else self._sum_mm(index)
            assessment.reviewed &= self.visits[nadir].reviewed
        return assessment

    def status(self, name: str, index: int, before: Sequence[TimePoint]) -> str:
        lesion = self.lesion(name, index)
        if lesion.state != PRESENT or lesion.cut:
            return NOT_EVALUABLE if lesion.cut else lesion.state
        if self.visits[index].treated_before(lesion):
            return "previously treated"
        if name in self._equivocal[index]:
            return "equivocal new"
        earlier = [visit.lesions.get(name, _ABSENT).state for visit in (*before, *self.visits[:index])]
        if name not in self.known and PRESENT not in earlier:
            return "new"
        return "returned" if PRESENT in earlier and earlier[-1] == GONE else "known"

    def growth(self, name: str, index: int) -> float:
        """How much a lesion has grown from its smallest, if that is 20% and more than a contour's own error."""
        if self.lesion(name, index).state != PRESENT or self.visits[index].is_ct:
            return 0.0
        now, smallest = self._size_mm([name], index), self._smallest_mm(name, index)
        return now - smallest if smallest is not None and _has_grown(now, smallest, 2) else 0.0

    def _progression(self, index: int) -> Iterator[str]:
        visit, counted = self.visits[index], set(self._carriers(self.targets, index))
        for nadir in self._nadirs(index) if self.targets else ():
            total, least = self._sum_mm(index), self._nadir_mm(index, nadir)
            rises = {
                name: self._size_mm([name], index) - self._size_mm(self._members[index][name], nadir)
                for name in counted
            }
            most = max(sorted(rises), key=rises.__getitem__, default="")
            if most and _has_grown(total, least, 0) and rises[most] >= _PROGRESSION_MM - _ROUNDING_MM:
                grown = [name for name in sorted(rises) if self.growth(name, index)]
                yield (
                    f"The targets' sum is {_changed(total, least)} the nadir of {least:.1f} mm, at {total:.1f} mm, "
                    f"and {most} is up {rises[most]:.1f} mm.{self._radiation_effect(grown, index)}"
                )
                break
        for name, lesion in visit.lesions.items():
            if name not in self.known or self._returned_after_complete_response(name, index):
                if confirmed_on := self._confirmed_on(name, index):
                    how = "has come back" if name in self.known else "is a new lesion"
                    when = f", confirmed on {confirmed_on}" if confirmed_on > visit.date else ""
                    yield f"{name} {how}{when}.{self._radiation_effect([name], index)}"
            elif name not in counted and lesion.reviewed and self._non_target_has_grown(name, index):
                yield (
                    f"{name}, a non-target, has grown from {self._smallest_mm(name, index):.1f} to "
                    f"{lesion.axial_diameter_mm:.1f} mm.{self._radiation_effect([name], index)}"
                )

    def _without_progression(self, index: int) -> tuple[str, list[str]]:
        visit, total = self.visits[index], self._sum_mm(index)
        others = [name for name in self.known if name not in self.targets]
        if not self.known:
            return "NE", ["There was no lesion at baseline, and no new one is confirmed."]
        if unknown := self._unknown(self.targets or others, index):
            return "NE", [_why_unknown(name, visit) for name in unknown]
        unknown = self._unknown(others, index)
        left = [name for name, lesion in visit.lesions.items() if lesion.state in (PRESENT, MERGED)]
        steroids = _steroids(visit, self.visits[0])
        if not left and not unknown:
            response, reasons = "CR", ["All lesions are gone."]
        elif not self.targets:
            return "SD", ["There is no target, and the other lesions have neither all gone nor clearly grown."]
        else:
            responded = total <= (1 - _RESPONSE_SHARE) * self.baseline_mm + _ROUNDING_MM
            response = "PR" if responded else "SD"
            change = f"{_changed(total, self.baseline_mm)} the baseline of {self.baseline_mm:.1f} mm"
            reasons = [f"The targets' sum is {change}, at {total:.1f} mm."]
            if not total and left:
                reasons.append(f"Still there: {listed(left)}.")
            if total and _has_grown(total, self._nadir_mm(index, self._nadirs(index)[0]), 0):
                reasons.append(f"It is 20% or more above the nadir, but no lesion is up {_PROGRESSION_MM} mm.")
            reasons += [_why_unknown(name, visit) for name in unknown]
        if response == "CR" and steroids not in ("", "none"):
            response = "PR" if self.targets else "SD"
            reasons.append("CR also needs the patient to be off steroids.")
        if response == "PR" and steroids == "increased":
            response = "SD"
            reasons.append("PR also needs steroids not to have increased.")
        if growing := [name for name in others if self._non_target_has_grown(name, index)]:
            reasons.append(f"Growth that would be progression if its contour were confirmed: {listed(growing)}.")
        return response, reasons

    def _non_target_has_grown(self, name: str, index: int) -> bool:
        """The criteria leave "unequivocal" to the physician. We ask of one lesion what they ask of the targets."""
        now, smallest = self._size_mm([name], index), self._smallest_mm(name, index)
        if self.lesion(name, index).state != PRESENT or smallest is None:
            return False
        return now >= _MEASURABLE_MM and _has_grown(now, smallest, _PROGRESSION_MM)

    def _confirmed_on(self, name: str, index: int) -> str:
        """Give the date of the first checked sighting of a lesion that has appeared, and is not known to have gone."""
        earlier = list(takewhile(lambda at: self.lesion(name, at).state != GONE, range(index, 0, -1)))
        if not any(self.lesion(name, at).state in (PRESENT, MERGED) for at in earlier):
            return ""
        later = takewhile(lambda at: self.lesion(name, at).state != GONE, range(index, len(self.visits)))
        for at in sorted({*earlier, *later}):
            lesion = self.lesion(name, at)
            if lesion.state == PRESENT and lesion.reviewed and not lesion.unseen_before:
                return self.visits[at].date
        return ""

    def _is_equivocal(self, name: str, index: int) -> bool:
        appeared = name not in self.known or self._gone_before(name, index)
        return appeared and self.lesion(name, index).state == PRESENT and not self._confirmed_on(name, index)

    def _gone_before(self, name: str, index: int) -> bool:
        return any(self.lesion(name, at).state == GONE for at in range(1, index))

    def _returned_after_complete_response(self, name: str, index: int) -> bool:
        gone = (at for at in range(1, index) if self.lesion(name, at).state == GONE)
        return any(all(self.lesion(other, at).state == GONE for other in self.known) for at in gone)

    def _radiation_effect(self, names: Sequence[str], index: int) -> str:
        treated = [name for name in names if self.visits[index].treated_before(self.lesion(name, index))]
        return f" After the treatment of {listed(treated)}, this is possibly radiation effect." if treated else ""

    def _unknown(self, names: Sequence[str], index: int) -> list[str]:
        lesions = {name: self.lesion(self.lesion(name, index).merged_into or name, index) for name in names}
        return [
            name for name, each in lesions.items() if each.cut or each.state in (NOT_FOUND, NOT_EVALUABLE, REJECTED)
        ]

    def _carriers(self, names: Sequence[str], index: int) -> list[str]:
        """Give the lesions whose contours hold these, each once. What has come back unconfirmed is not measured."""
        hosts = dict.fromkeys(self.lesion(name, index).merged_into or name for name in names)
        return [
            name
            for name in hosts
            if self.lesion(name, index).state == PRESENT and not (name in self._equivocal[index] and name in self.known)
        ]

    def _size_mm(self, names: Sequence[str], index: int) -> float:
        return round(sum(self.lesion(name, index).axial_diameter_mm or 0 for name in self._carriers(names, index)), 1)

    def _sum_mm(self, index: int) -> float:
        return self._size_mm(self.targets, index)

    def _nadir_mm(self, index: int, nadir: int) -> float:
        """Give the targets' sum at a nadir, with the lesions that have merged with them by the visit `index`."""
        merged = (name for host in self._carriers(self.targets, index) for name in self._members[index][host])
        return self._size_mm([*self.targets, *merged], nadir)

    def _assessed_before(self, names: Sequence[str], index: int) -> list[int]:
        return [at for at in range(index) if not (at and self.visits[at].is_ct) and not self._unknown(names, at)]

    def _nadirs(self, index: int) -> list[int]:
        sums = {at: self._sum_mm(at) for at in self._assessed_before(self.targets, index)}
        return [at for at, total in sums.items() if total == min(sums.values())]

    def _smallest_mm(self, name: str, index: int) -> float | None:
        members = self._members[index][name]
        visits = [at for at in self._assessed_before(members, index) if name in self.visits[at].lesions]
        return min((self._size_mm(members, at) for at in visits), default=None)


def _choose_targets(baseline: TimePoint) -> list[str]:
    if baseline.chosen_targets is not None:
        check_targets(baseline.chosen_targets, baseline)
        return sorted(baseline.chosen_targets, key=number_of)
    # A lesion that an earlier course treated is a target only by the user's choice, as is one that only a click found.
    eligible = {
        name: (lesion.axial_diameter_mm or 0, lesion.volume_ml or 0)
        for name, lesion in baseline.lesions.items()
        if is_measurable(lesion)
        and (lesion.source != "look back" or lesion.reviewed)
        and not (lesion.treated_on and baseline.days_after(lesion.treated_on) > _PLANNING_DAYS)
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


def _steroids(visit: TimePoint, baseline: TimePoint) -> str:
    """Give none, stable, decreased or increased. It is "taken" if the change is not known, and empty if nothing is."""
    now, then = visit.steroids, baseline.steroids
    if now == 0:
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
