"""A case, and the patient whom it belongs to."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tumsam.cohorts.columns import Parts
from tumsam.errors import TumSamError, setting
from tumsam.files.output import write_csv
from tumsam.imaging.selection import Selection
from tumsam.imaging.unclear import check_labels
from tumsam.notes import Note

SCAN, MASK = "scan", "mask"
_PERIOD = r"(?:day|wk|week|mo|month|yr|year)s?"
_VISIT = (
    rf"(?:visit|session|ses|tp|time[ _-]?point|fu|follow[ _-]?up|baseline|{_PERIOD}"
    r"|(?:pre|post)(?:[ _-]?(?:op|rt|srs|gk|tx|treatment))?)"
)
# Case names in which a patient's name is followed by a visit's.
_VISIT_NAMES = (
    r"(sub-[a-z0-9]+)_ses-.*",  # BIDS
    r"(BraTS-[a-z]+-\d+)-\d{3}",
    r"(UPENN-GBM-\d+)_\d+",
    r"(\d{6})[a-z]",  # UCSF-BMSR
    # A name that says whose it is. In pt01-003, the first number may be a site's.
    r"((?:.*[ _.-])?(?:p|pt|pat|patient|sub|subj|subject|case)[ _-]?\d+)(?:[a-z]|[ _.-]+(?!\d{3,}$).+)",
    rf"(.*?\d)(?:[ _.-]*{_VISIT}[ _-]?\d*|[ _.-]+\d+[ _-]?{_PERIOD})+(?:[ _.-]t1.*)?",
    rf"(\D+?)[ _.-]+{_VISIT}\d{{0,2}}",
    r"(.*\d[a-z]*)[ _.-]+(?:19|20)\d\d-?[01]\d-?[0-3]\d",
)


@dataclass(frozen=True)
class Case:
    """One examination of a patient, with its scan and the masks that were drawn on it."""

    name: str
    patient: str
    files: dict[str, Path]  # by source; the scan is under SCAN, and a job's only mask under MASK
    missing: dict[str, str] = field(default_factory=dict)  # by source: where its file was sought, or why it has none
    parts: Parts = field(default_factory=Parts)
    notes: tuple[Note, ...] = ()  # on the table that lists it

    @property
    def scan(self) -> Path:
        return self.files[SCAN]

    @property
    def mask(self) -> Path:
        return self.files[MASK]

    @property
    def masks(self) -> dict[str, Path]:
        return {source: path for source, path in self.files.items() if source != SCAN}

    def as_stated(self) -> dict[str, str]:
        """Give the cells by which a record says what was read of its masks, and what its table left unused."""
        labels, segments = " ".join(map(str, self.parts.labels)), ";".join(self.parts.segments)
        return {"labels": labels, "segment": segments, "notes": " ".join(map(str, self.notes))}


def patient_of(case: str, pattern: str | None = None) -> str:
    """Find the patient in a case's name, by a regular expression or else by the usual ways of naming visits."""
    if pattern is None:
        visits = (re.fullmatch(known, case, re.IGNORECASE) for known in _VISIT_NAMES)
        return next((visit[1] for visit in visits if visit), case)
    try:
        found = re.search(pattern, case)
    except re.error as error:
        raise TumSamError(f"The value of {setting('patient_pattern')} is not a regular expression: {error}.") from error
    if not found or not found[found.lastindex or 0]:
        raise TumSamError(
            f"The pattern {pattern} finds no patient in the case name {case}. Correct {setting('patient_pattern')}."
        )
    return found[found.lastindex or 0]


def by_labels(
    cases: Iterable[Case], selections: Mapping[str, Selection]
) -> dict[tuple[int, ...], list[tuple[Case, str]]]:
    """Group the masks, each as its case and source, by the labels that are to be read of them."""
    groups: dict[tuple[int, ...], list[tuple[Case, str]]] = {}
    for case in cases:
        for source in filter(case.files.__contains__, selections):
            if labels := case.parts.in_place_of(selections[source]).labels:
                groups.setdefault(labels, []).append((case, source))
    return groups


def check_labels_of(cases: Sequence[Case], selections: Mapping[str, Selection]) -> None:
    """Refuse a mask that numbers its tissues otherwise than the labels that are to be read of it."""
    for labels, masks in by_labels(cases, selections).items():
        check_labels({case.files[source]: case.scan for case, source in masks}, labels)


def write_files_read(cases: Iterable[Case], folder: Path) -> None:
    """Write files.csv, which lists each file that a result was made from, and what a table said of its case."""
    rows = (
        {"case": case.name, "patient": case.patient, "source": source, "file": str(path.absolute())}
        | {"series": case.parts.series, **case.as_stated()}
        for case in cases
        for source, path in case.files.items()
    )
    write_csv(folder / "files.csv", ("case", "patient", "source", "file", "series", "labels", "segment", "notes"), rows)
