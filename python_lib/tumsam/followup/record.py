"""A patient's course, as the tables, the report and the Slicer panel show it. It is stored as course.json."""

import json
import math
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tumsam.batch.results import folder_name
from tumsam.errors import TumSamError
from tumsam.files.records import read_record, write_record
from tumsam.files.spelling import case_key
from tumsam.followup.findings import Finding
from tumsam.followup.terms import BASELINE, DECLARATIONS, JUDGEMENTS, NOT_FOUND, RESPONSES
from tumsam.notes import Note, NoteCode, Signature

COURSE = "course.json"
MEMORY = ".follow"
REPORT = "report.html"
_RUN = "run.json"
_FORMAT_VERSION, _COURSE_VERSION = 1, 2
_SAME_LESION_MM = 3
_CONFIRMATION_DAYS = 28


@dataclass(frozen=True)
class Place:
    """Where a finding lies in one scan. Names and decisions are tied to places, which outlast any new matching."""

    scan_id: str
    centre_mm: list[float]
    radius_mm: float

    def is_same(self, other: "Place") -> bool:
        """Tell whether two findings are one, though its contour may have been drawn again."""
        reach_mm = max(min(self.radius_mm, other.radius_mm), 1.0)
        return self.scan_id == other.scan_id and math.dist(self.centre_mm, other.centre_mm) <= reach_mm


@dataclass(frozen=True, kw_only=True)
class Query(Note):
    """A question on one visit. Its text gives the evidence."""

    visit: str
    lesion: str = ""
    """The one lesion that it asks about, if the visit may have several queries of this code."""
    lesions: tuple[str, ...] = ()
    since: str = ""
    """The earlier visit with which to compare those lesions."""
    evidence: str = ""
    """The facts behind it. An answer counts only while they stay the same."""

    @property
    def key(self) -> str:
        """The name by which it is answered, such as "too_soon" or "treatment_effect:2"."""
        return f"{self.code}:{number_of(self.lesion)}" if self.lesion else self.code

    def labelled(self) -> str:
        return super().labelled().replace(self.code, self.key, 1)


@dataclass(kw_only=True)
class Sighting:
    """One lesion at one visit."""

    state: str = NOT_FOUND
    pieces: list[Finding] = field(default_factory=list, compare=False, repr=False)
    """Its contours. They are stored in the visit's segmentation, so a course that was read from a file has none."""
    rejected: list[Finding] = field(default_factory=list, compare=False, repr=False)
    axial_diameter_mm: float | None = None
    perpendicular_mm: float | None = None
    callipers_mm: list[list[list[float]]] = field(default_factory=list)
    """The two ends of the line that was measured, or of each line if the lesion has split."""
    across_mm: list[list[float]] = field(default_factory=list)
    slices: int = 0
    slice_mm: float = 0.0
    volume_ml: float | None = None
    reviewed: bool = False
    checked_in_mask: bool = False
    confirmed: Signature | None = None
    cut: bool = False
    """Whether the end of the scan or a blank part cuts it, so that its size is only a lower limit."""
    unseen_before: bool = False
    """Whether this is its first sighting, and the earlier scans cannot show that it is new."""
    merged_into: str = ""
    treated_on: str = ""
    """The date of its latest treatment, up to this visit."""
    retreated: bool = False
    """Whether this visit treats it, and an earlier one did too."""
    resected: bool = False
    source: str = ""
    contour_name: str = ""
    location: str = ""
    centre_mm: list[float] = field(default_factory=list)
    """In LPS millimetres of this visit's scan. For a lesion that is not there, it is where it would be."""
    places: list[Place] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    status: str = ""
    trend: str = "unknown"
    """Its course since the baseline: new, growing, stable, shrinking, gone or unknown."""
    target: bool = False


@dataclass(kw_only=True)
class Assessment:
    """The response at one visit."""

    response: str = "NE"
    reason: str = ""
    basis: str = "radiographic"
    reviewed: bool = True
    """Whether a person has checked every contour that it rests on."""
    sum_mm: float | None = None
    baseline_sum_mm: float | None = None
    nadir_mm: float | None = None
    possible: list[str] = field(default_factory=list)
    """The responses between which a pending one lies."""
    waits_for: list[str] = field(default_factory=list)
    """The codes of the queries that keep it pending, which may be those of other visits."""

    @property
    def label(self) -> str:
        return self.response + ("" if self.reviewed else " (draft)")


class Change(NamedTuple):
    volume_ml: float
    percent: float | None  # of the volume, if it had any
    diameter_mm: float


@dataclass(kw_only=True)
class TimePoint:
    """One visit, with each lesion that has been seen by then."""

    date: str
    lesions: dict[str, Sighting]
    name: str = ""
    """The date, with a suffix for a planning CT. It names the visit's files."""
    is_ct: bool = False
    treatment: bool = False
    repeated: bool = False
    """Whether an earlier visit has the same scan."""
    immunotherapy: bool = False
    resected: list[str] = field(default_factory=list)
    """The lesions that were resected since the scan before."""
    baseline: bool = False
    """Whether the user has marked it as one."""
    reviewed: bool = True
    chosen_targets: list[str] | None = None
    steroids: str | float = ""
    clinical_status: str = ""
    assessment: Assessment = field(default_factory=Assessment)
    notes: list[Note] = field(default_factory=list)
    queries: list[Query] = field(default_factory=list)
    scan: str = ""
    series: str | None = None
    scan_id: str = ""
    patient_key: str = ""
    """A digest of the patient's ID in the scan's header, by which this follow-up is found again."""
    inputs_id: str = ""
    contours_id: str = ""
    to_first: list[list[float]] = field(default_factory=list)
    """The 4 x 4 matrix from this scan's LPS millimetres to those of the patient's first scan."""
    agreement: float | None = None
    residual_mm: float | None = None

    @property
    def is_unfit(self) -> bool:
        """Whether a person has answered no to a query on its scan, so that it takes no part in any response."""
        return any(each.answer == "no" and each.code not in (*JUDGEMENTS, "too_soon") for each in self.queries)

    @property
    def is_plan(self) -> bool:
        """Whether it only shows what was treated, on a planning CT or on the scan of an earlier visit."""
        return self.is_ct or (self.treatment and self.repeated)

    @property
    def is_assessed(self) -> bool:
        """A plan is only if it is the baseline, or shows a new lesion."""
        return not self.is_plan or self.response != "NE"

    @property
    def response(self) -> str:
        return self.assessment.response

    @property
    def verdict(self) -> str:
        """Its response, with the mark of a draft and what a pending one may become."""
        return _with_possible(self.assessment.label, self.assessment.possible)

    def declaration(self, code: NoteCode) -> Query:
        return Query(code, "", DECLARATIONS[code], visit=self.name)

    def headline(self) -> str:
        """Give its date and response in one line."""
        return f"{self.date}  {self.assessment.label}: {self.assessment.reason}"

    def days_after(self, earlier: str) -> int:
        return (date.fromisoformat(self.date) - date.fromisoformat(earlier)).days

    def treated_before(self, lesion: Sighting) -> bool:
        return lesion.retreated or "" < lesion.treated_on < self.date

    def change_since(self, earlier: "TimePoint", name: str) -> Change | None:
        """Compare a lesion with itself and with all that have merged into it since. Give None if they are unlike."""
        now = self.lesions[name]
        guests, then = (
            {other for other, each in visit.lesions.items() if each.merged_into == name} for visit in (self, earlier)
        )
        if name not in earlier.lesions or then - guests:
            return None
        parts = [earlier.lesions[each] for each in (name, *sorted(guests - then)) if each in earlier.lesions]
        parts = [each for each in parts if each.merged_into not in guests]  # those are measured with that guest
        is_new_cavity = now.volume_ml and now.resected and not earlier.lesions[name].resected
        if is_new_cavity or any(each.cut or each.volume_ml is None for each in (now, *parts)):
            return None
        before_ml = sum(each.volume_ml or 0 for each in parts)
        volume_ml = (now.volume_ml or 0) - before_ml
        diameter_mm = (now.axial_diameter_mm or 0) - sum(each.axial_diameter_mm or 0 for each in parts)
        percent = round(100 * volume_ml / before_ml, 1) if before_ml else None
        return Change(round(volume_ml, 4), percent, round(diameter_mm, 1))

    def to(self, other: "TimePoint") -> np.ndarray:
        """Give the 4 x 4 matrix from this scan's LPS millimetres to those of another visit."""
        return np.linalg.solve(other.to_first, self.to_first)

    def lesion_at(self, centre_mm: Sequence[float], radius_mm: float) -> Sighting | None:
        """Find the lesion that another contour of this visit's scan would be, whether or not it was seen here."""

        def apart_mm(lesion: Sighting) -> float:
            return min(
                math.dist(at, centre_mm) for at in (lesion.centre_mm, *(each.centre_mm for each in lesion.places))
            )

        within_reach = (
            each
            for each in self.lesions.values()
            if apart_mm(each) <= max(radius_mm, (each.axial_diameter_mm or 0) / 2) + _SAME_LESION_MM
        )
        return min(within_reach, key=apart_mm, default=None)

    def name_at(self, centre_mm: Sequence[float], radius_mm: float) -> str:
        """Name the lesion that `lesion_at` finds, if there is one."""
        found = self.lesion_at(centre_mm, radius_mm)
        return next((name for name, each in self.lesions.items() if each is found), "")

    @property
    def contours_file(self) -> str:
        return f"{self.name}.seg.nrrd"


@dataclass(frozen=True)
class BestResponse:
    """The best response from the latest baseline up to progression. A confirmed PR stands until a CR is too."""

    response: str
    confirmed: bool = False
    """Whether a CR or PR still held four weeks later."""
    change: float | None = None
    """The best change in the targets' sum, as a share of the baseline's."""
    progression_date: str = ""
    reviewed: bool = True
    awaiting: str = ""
    """A CR that has followed a confirmed PR, and is not yet confirmed itself."""
    possible: list[str] = field(default_factory=list)
    """The responses between which a pending one lies."""

    @classmethod
    def of(cls, visits: Sequence[TimePoint]) -> "BestResponse":
        start = max((at for at, visit in enumerate(visits) if visit.response == BASELINE), default=0)
        stop = next((at for at in range(start, len(visits)) if visits[at].response == "PD"), len(visits))
        counted = visits[start : stop + 1]
        assessments = [visit.assessment for visit in counted]
        best = next((each for each in RESPONSES if any(visit.response == each for visit in counted)), "NE")
        first_cr = next((at for at, visit in enumerate(counted) if visit.response == "CR"), len(counted))
        confirmed = "CR" if _lasts(counted, ["CR"]) else "PR" if _lasts(counted[: first_cr + 1], ["PR", "CR"]) else ""
        latest = next((visit.response for visit in counted[::-1] if visit.response != "NE"), "")
        sums = ((each.sum_mm, each.baseline_sum_mm) for each in assessments[1:])
        return cls(
            confirmed or best,
            bool(confirmed),
            min((now / then - 1 for now, then in sums if now is not None and then), default=None),
            visits[stop].date if stop < len(visits) else "",
            all(each.reviewed for each in assessments),
            "CR" if confirmed == "PR" and latest == "CR" else "",
        )

    @property
    def label(self) -> str:
        label = self.response
        if label in ("CR", "PR"):
            label += ", confirmed" if self.confirmed else ", not confirmed"
        return _with_possible(label + ("" if self.reviewed else " (draft)"), self.possible)


def _with_possible(label: str, possible: Sequence[str]) -> str:
    return f"{label}: {' or '.join(possible)}" if len(possible) > 1 else label


def _lasts(visits: Sequence[TimePoint], held: Sequence[str]) -> bool:
    """Tell whether these responses hold for four weeks. A visit that cannot be evaluated does not break them."""
    return any(
        later.response in held and later.days_after(first.date) >= _CONFIRMATION_DAYS
        for index, first in enumerate(visits)
        if first.response in held
        for later in takewhile(lambda each: each.response in (*held, "NE"), visits[index:])
    )


class Treatment(NamedTuple):
    date: str  # for a resection or immunotherapy, that of the first scan after its start
    kind: str  # radiation, resection or immunotherapy
    lesions: list[str]


@dataclass
class Course:
    patient: str
    visits: list[TimePoint]
    best: BestResponse
    patient_id: str = ""
    """As the scans' headers give it."""
    to_template: list[list[float]] | None = None
    """The 4 x 4 matrix from the first scan to the average brain, if the brain could be placed and its sides told."""

    def write(self, path: Path) -> None:
        content = {"format_version": _COURSE_VERSION, **vars(self)}
        path.write_text(json.dumps(content, default=_stored, allow_nan=False), encoding="utf-8")

    @classmethod
    def read(cls, path: Path) -> "Course":
        content = read_stored(path, _COURSE_VERSION)
        visits = list(map(_visit_in, content["visits"]))
        best = BestResponse(**content["best"]) if "best" in content else BestResponse.of(visits)
        return cls(content["patient"], visits, best, content.get("patient_id", ""), content.get("to_template"))

    def visit(self, name: str) -> TimePoint:
        for visit in self.visits:
            if visit.name == name:
                return visit
        raise TumSamError(f"There is no visit {name}.", f"Choose from: {', '.join(v.name for v in self.visits)}.")

    def baseline_of(self, visit: TimePoint) -> TimePoint:
        """Give the baseline that a visit is assessed against, or the first one if it comes before them all."""
        baselines = [each for each in self.visits if each.response == BASELINE] or self.visits
        return next((each for each in baselines[::-1] if each.name <= visit.name), baselines[0])

    @property
    def queries(self) -> list[Query]:
        return [query for visit in self.visits for query in visit.queries]

    @property
    def treatments(self) -> list[Treatment]:
        found = []
        for index, visit in enumerate(self.visits):
            if visit.resected:
                found.append(Treatment(visit.date, "resection", visit.resected))
            if visit.immunotherapy and not (index and self.visits[index - 1].immunotherapy):
                found.append(Treatment(visit.date, "immunotherapy", []))
            if visit.treatment:
                treated = [name for name, lesion in visit.lesions.items() if lesion.treated_on == visit.date]
                found.append(Treatment(visit.date, "radiation", treated))
        return found

    @property
    def folder_name(self) -> str:
        return folder_name(self.patient)

    @property
    def lesions(self) -> list[str]:
        """Every lesion's name, in the order of their numbers."""
        return sorted({name for visit in self.visits for name in visit.lesions}, key=number_of)


@dataclass(frozen=True)
class Run:
    """The table and the options of `tumsam follow` that made a result, with which the panel follows it again."""

    table: Path
    arguments: list[str]

    def write(self, output: Path) -> None:
        places = [str(self.table)]
        # A table that is moved together with its result is found again. On another drive it has no relative path.
        with suppress(ValueError):
            places.insert(0, os.path.relpath(self.table, output))
        write_record(output / MEMORY / _RUN, _FORMAT_VERSION, {"table": places, "arguments": self.arguments})


def run_of(output: Path, table: Path | None = None) -> Run:
    """Read how a result was made. With `table`, the run is of that table, and the result need not exist yet."""
    if table:
        return Run(table, run_of(output).arguments if courses_in(output) else [])
    content = read_stored(output / MEMORY / _RUN, _FORMAT_VERSION)
    places = [Path(os.path.normpath(output.absolute() / place)) for place in content["table"]]
    return Run(next(filter(Path.is_file, places), places[-1]), content["arguments"])


def courses_in(output: Path) -> dict[str, Path]:
    """Find each patient's course.json in a result, by the name of its folder."""
    return {path.parent.name: path for path in sorted(output.glob(f"[!.]*/{COURSE}"))}


def course_in(output: Path, patient: str) -> Course:
    if not (path := output / folder_name(patient) / COURSE).is_file():
        raise TumSamError(f"{output} holds no result for the patient {patient}.")
    return Course.read(path)


def number_of(lesion: str) -> int:
    return int(lesion.removeprefix("Lesion "))


def memory_of(output: Path, patient: str) -> Path:
    """Give the folder that keeps a patient's names, decisions and finished work from one run to the next."""
    return output / MEMORY / folder_name(case_key(patient))


def _stored(value: Any) -> Any:
    """Give a record as JSON holds it, without the contours."""
    if isinstance(value, np.generic):
        return value.item()
    return {key: each for key, each in vars(value).items() if key not in ("pieces", "rejected")}


def _visit_in(visit: dict[str, Any]) -> TimePoint:
    for each in (visit, *visit["lesions"].values()):
        each["notes"] = list(map(Note.from_stored, each["notes"]))
    for each in visit["lesions"].values():
        each["places"] = [Place(**place) for place in each["places"]]
        each["confirmed"] = each.get("confirmed") and Signature(*each["confirmed"])
    visit["lesions"] = {name: Sighting(**each) for name, each in visit["lesions"].items()}
    queries = (each | {"lesions": tuple(each["lesions"])} for each in visit.get("queries", ()))
    visit["queries"] = list(map(Query.from_stored, queries))
    visit["assessment"] = Assessment(**visit["assessment"])
    return TimePoint(**visit)


def read_stored(path: Path, newest_version: int) -> dict:
    return read_record(path, newest_version, "Restore it from a copy, or follow the visits into a new folder.")
