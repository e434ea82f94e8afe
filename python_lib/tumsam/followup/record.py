"""A patient's course, as the tables, the report and the Slicer panel show it. It is stored as course.json."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from datetime import date
from pathlib import Path

import numpy as np

from tumsam.batch.results import folder_name
from tumsam.errors import TumSamError, check_format_version
from tumsam.files.output import fresh_file, write_json
from tumsam.files.spelling import case_key
from tumsam.notes import Note

COURSE = "course.json"
MEMORY = ".follow"
REPORT = "report.html"
_RUN = "run.json"
_FORMAT_VERSION, _COURSE_VERSION = 1, 2
_SAME_LESION_MM = 3

PRESENT = "present"
MERGED = "merged"
GONE = "gone"
NOT_FOUND = "not found"
NOT_EVALUABLE = "not evaluable"
REJECTED = "rejected"
PENDING = "pending"  # the response, while the answer to a query could change it


@dataclass(frozen=True)
class Place:
    """Where a finding lies in one scan. Names and decisions are tied to places, which outlast any new matching."""

    scan_id: str
    centre_mm: list[float]
    radius_mm: float


@dataclass(kw_only=True)
class Sighting:
    """One lesion at one visit."""

    state: str
    axial_diameter_mm: float | None = None
    perpendicular_mm: float | None = None
    slices: int = 0
    volume_ml: float | None = None
    reviewed: bool = False
    checked_in_mask: bool = False
    cut: bool = False
    """Whether it reaches the end of the scan, so that its size is only a lower limit."""
    unseen_before: bool = False
    """Whether no earlier scan shows its place, so that it may not be new."""
    merged_into: str = ""
    treated_on: str = ""
    """The date of its latest treatment, up to this visit."""
    retreated: bool = False
    """Whether this visit treats it, and an earlier one did too."""
    source: str = ""
    contour_name: str = ""
    location: str = ""
    centre_mm: list[float] = field(default_factory=list)
    """In LPS millimetres of this visit's scan. For a lesion that is not there, it is where it would be."""
    places: list[Place] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    status: str = ""
    target: bool = False


@dataclass(kw_only=True)
class Assessment:
    """The response at one visit."""

    response: str
    reason: str
    basis: str = "radiographic"
    reviewed: bool = True
    """Whether a person has checked every contour that it rests on."""
    sum_mm: float | None = None
    baseline_sum_mm: float | None = None
    nadir_mm: float | None = None


@dataclass(kw_only=True)
class TimePoint:
    """One visit, with each lesion that has been seen by then."""

    date: str
    lesions: dict[str, Sighting]
    name: str = ""
    """The date, with a suffix for a planning CT. It names the visit's files."""
    is_ct: bool = False
    treatment: bool = False
    baseline: bool = False
    reviewed: bool = True
    chosen_targets: list[str] | None = None
    steroids: str | float = ""
    clinical_status: str = ""
    assessment: Assessment | None = None
    notes: list[Note] = field(default_factory=list)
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
        """Whether a person has answered no to a query on its scan."""
        return any(note.answer == "no" for note in self.notes)

    def headline(self) -> str:
        """Give its date and response in one line."""
        assert self.assessment
        draft = "" if self.assessment.reviewed else " (draft)"
        return f"{self.date}  {self.assessment.response}{draft}: {self.assessment.reason}"

    def days_after(self, earlier: str) -> int:
        return (date.fromisoformat(self.date) - date.fromisoformat(earlier)).days

    def treated_before(self, lesion: Sighting) -> bool:
        return lesion.retreated or "" < lesion.treated_on < self.date

    def to(self, other: "TimePoint") -> np.ndarray:
        """Give the 4 x 4 matrix from this scan's LPS millimetres to those of another visit."""
        return np.linalg.solve(other.to_first, self.to_first)

    def lesion_at(self, centre_mm: Sequence[float], radius_mm: float) -> Sighting | None:
        """Find the lesion that another contour of this visit's scan would be, whether or not it was seen here."""

        def apart_mm(lesion: Sighting) -> float:
            centres_mm = [lesion.centre_mm, *(place.centre_mm for place in lesion.places)]
            return float(np.linalg.norm(np.subtract(centres_mm, centre_mm), axis=1).min())

        within_reach = (
            each
            for each in self.lesions.values()
            if apart_mm(each) <= max(radius_mm, (each.axial_diameter_mm or 0) / 2) + _SAME_LESION_MM
        )
        return min(within_reach, key=apart_mm, default=None)

    @property
    def contours_file(self) -> str:
        return f"{self.name}.seg.nrrd"


@dataclass
class Course:
    patient: str
    visits: list[TimePoint]

    def write(self, path: Path) -> None:
        write_json(path, {"format_version": _COURSE_VERSION, **asdict(self)})

    @classmethod
    def read(cls, path: Path) -> "Course":
        content = read_stored(path, _COURSE_VERSION)
        visits = []
        for visit in content["visits"]:
            for each in (visit, *visit["lesions"].values()):
                each["notes"] = list(map(Note.from_stored, each["notes"]))
            lesions = {
                name: Sighting(**each | {"places": [Place(**place) for place in each["places"]]})
                for name, each in visit["lesions"].items()
            }
            visits.append(TimePoint(**visit | {"lesions": lesions, "assessment": Assessment(**visit["assessment"])}))
        return cls(content["patient"], visits)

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
        with fresh_file(output / MEMORY / _RUN, overwrite=True) as path:
            write_json(path, {"format_version": _FORMAT_VERSION, "table": places, "arguments": self.arguments})


def run_of(output: Path) -> Run:
    content = read_stored(output / MEMORY / _RUN, _FORMAT_VERSION)
    places = [Path(os.path.normpath(output.absolute() / place)) for place in content["table"]]
    return Run(next(filter(Path.is_file, places), places[-1]), content["arguments"])


def courses_in(output: Path) -> dict[str, Path]:
    """Find each patient's course.json in a result, by the name of its folder."""
    return {path.parent.name: path for path in sorted(output.glob(f"[!.]*/{COURSE}"))}


def number_of(lesion: str) -> int:
    return int(lesion.removeprefix("Lesion "))


def memory_of(output: Path, patient: str) -> Path:
    """Give the folder that keeps a patient's names, decisions and finished work from one run to the next."""
    return output / MEMORY / folder_name(case_key(patient))


def read_stored(path: Path, newest_version: int) -> dict:
    try:
        content = json.loads(path.read_text(encoding="utf-8"))
        version = content["format_version"]
    except (ValueError, KeyError, TypeError) as error:
        raise TumSamError(
            f"{path} is damaged. Restore it from a copy, or follow the visits into a new folder."
        ) from error
    check_format_version(version, newest_version, path)
    return content
