"""A CSV table with one row for each visit of each patient."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path

from tumsam.cohorts.columns import (
    LABELS_COLUMNS,
    MASK_COLUMNS,
    PATIENT_COLUMNS,
    SCAN_COLUMNS,
    SEGMENT_COLUMNS,
    SERIES_COLUMNS,
    Parts,
    patients_in,
    whole_numbers,
)
from tumsam.errors import TumSamError
from tumsam.files.dates import read_dates
from tumsam.files.output import fresh_file, write_csv
from tumsam.files.spelling import folded
from tumsam.files.tables import Row, Table, drop_rows, put_row, read_table
from tumsam.grouping import grouped
from tumsam.imaging.identity import Identity
from tumsam.imaging.masks import referenced_series
from tumsam.imaging.scans import existing_path, is_dicom
from tumsam.notes import Note

_DATE_COLUMNS = ("date", "visit date", "scan date", "study date")
_STEROID_COLUMNS = tuple(
    f"{drug}{dose}{unit}"
    for drug in ("steroids", "steroid", "corticosteroids", "corticosteroid", "dexamethasone", "dexamethason", "dex")
    for dose in ("", " dose")
    for unit in ("", " mg", " (mg)", " [mg]", " mg/day", " (mg/day)", " (mg/d)")
)
_CLINICAL_COLUMNS = ("clinical status", "clinical", "neuro status", "neurological status", "neurologic status")
_IMMUNOTHERAPY_COLUMNS = ("immunotherapy", "immune therapy", "on immunotherapy")
_RESECTED_COLUMNS = ("resected", "resection", "surgery", "operated")
# The headings of each field that a program may set, and of those that an unused column may mean.
_COLUMNS: dict[str, tuple[str, ...]] = {
    "mask": MASK_COLUMNS,
    "steroids": _STEROID_COLUMNS,
    "clinical status": _CLINICAL_COLUMNS,
    "immunotherapy": _IMMUNOTHERAPY_COLUMNS,
    "resected": _RESECTED_COLUMNS,
    "segments": SEGMENT_COLUMNS,
    "labels": LABELS_COLUMNS,
}
# What an unused heading may mean. Leaving such a column out could change a response.
_SEEMS_TO_BE = {
    "steroids": r"steroid|\bdex(a|\b)|predni|[ck]orti[sz]on",
    "clinical status": r"\bneuro(logi\w*)?\b|[ck]lini(cal|sch|que)|kps|karnofsky|ecog|\bnano\b",
    "baseline": r"base ?line",
    "treated": r"treated|treatment$|irradiated|^srs$|^radiosurgery$",
    "immunotherapy": r"immun[eo] ?therap|checkpoint|^ici$",
    "resected": r"resect|\bsurg|craniotomy",
    "reviewed": r"(review|check|approv|verifi)ed$",
    "targets": r"^target( lesions?)?$",
}
_LIKE_A_FILE = re.compile(r"\.(nii|nii\.gz|nrrd|mha|dcm)$", re.IGNORECASE)
_STEROIDS = {
    "none": "none no n false off",
    "taken": "yes y true on",
    "stable": "stable same unchanged",
    "decreased": "decreased decreasing decrease reduced lower",
    "increased": "increased increasing increase higher",
}
_CLINICAL = {
    "improved": "improved improving better",
    "stable": "stable same unchanged",
    "worse": "worse worsened worsening deteriorated deteriorating declined",
}


@dataclass(frozen=True, kw_only=True)
class Visit:
    """One scan of a patient, with its contours if it has any. What the table leaves out is empty or None."""

    patient: str
    date: date | None
    scan: Path
    mask: Path | None = None
    series: str | None = None
    segments: tuple[str, ...] = ()
    labels: tuple[int, ...] = ()
    shares_choice: bool = False
    """Whether those were chosen for all visits, and so apply only where they suit the file."""
    aligned: bool = False
    """Whether the mask may be of another scan that shares this one's space."""
    treated: bool | None = None
    """Whether the mask holds the targets of a treatment on this date."""
    reviewed: bool | None = None
    """Whether a person has checked the mask."""
    immunotherapy: bool | None = None
    """None means as at the visit before."""
    resected: tuple[str, ...] = ()
    """The lesions that were resected since the scan before."""
    baseline: bool = False
    targets: tuple[str, ...] = ()
    steroids: str | float = ""
    """A daily dose, or one of none, taken, stable, decreased and increased."""
    clinical_status: str = ""
    notes: tuple[Note, ...] = ()
    """On the table that lists it."""
    inputs_id: str = ""
    """A fingerprint of its files and of all that decides its contours, once a follow-up has taken it."""


def read_visits(path: Path) -> dict[str, list[Visit]]:
    """Read a table of visits, and group its rows by patient. No scan is opened."""
    table = read_table(path, [PATIENT_COLUMNS, SCAN_COLUMNS])
    visits, notes = _visits(table), table.notes()
    _check_unused(table)
    return dict(grouped((replace(visit, notes=notes) for visit in dict.fromkeys(visits)), lambda visit: visit.patient))


def put_visit(path: Path, visit: Visit) -> None:
    """Add a visit's scan and contours to a table, or start one. The row of that scan and date gets the new contours."""
    scan = {
        PATIENT_COLUMNS: visit.patient,
        _DATE_COLUMNS: str(visit.date),
        SCAN_COLUMNS: _cell(visit.scan, path),
        SERIES_COLUMNS: visit.series or "",
    }
    contours = {
        MASK_COLUMNS: _cell(visit.mask, path),
        SEGMENT_COLUMNS: ";".join(visit.segments),
        ("treated",): "yes" if visit.treated else "no",
    }
    if not path.exists():
        first = {keys[0]: text for keys, text in (scan | contours).items()}
        with fresh_file(path) as new:
            write_csv(new, list(first), [first])
        return
    table = read_table(path, [PATIENT_COLUMNS, SCAN_COLUMNS])
    same = [row for row, other in zip(table.rows, _visits(table), strict=True) if _is_same(visit, other)]
    cells = contours | ({LABELS_COLUMNS: "", ("reviewed",): ""} if same else scan)
    put_row(table, {table.column(keys) or keys[0]: text for keys, text in cells.items()}, same)


def change_visit(path: Path, visit: Visit, changes: Mapping[str, object] | None) -> None:
    """Set fields of a visit in its row of a table or, with None, delete the row. A new mask is read afresh."""
    table = read_table(path, [PATIENT_COLUMNS, SCAN_COLUMNS])
    own = {row.number: each for row, each in zip(table.rows, _visits(table), strict=True)}
    own = {at: each for at, each in own.items() if folded(each.patient) == folded(visit.patient)}
    same = {at: each for at, each in own.items() if dated(each).date == visit.date}
    numbers = [at for at, each in same.items() if len(set(same.values())) == 1 or _is_same(visit, each)]
    if not (rows := [row for row in table.rows if row.number in numbers]):
        raise TumSamError(f"{path} no longer has this visit of {visit.date}.", "Follow the table again first.")
    if changes is None:
        drop_rows(table, rows)
        return
    afresh = {"segments": "", "labels": "", "reviewed": ""} if "mask" in changes else {}
    names = {key.replace("_", " "): _cell(value, path) for key, value in {**afresh, **changes}.items()}
    headings = {name: _COLUMNS.get(name, (name,)) for name in names}
    put_row(table, {table.column(headings[name]) or headings[name][0]: text for name, text in names.items()}, rows)


def _cell(value: object, table: Path) -> str:
    match value:
        case Path():
            return (value.relative_to(table.parent) if value.is_relative_to(table.parent) else value).as_posix()
        case bool():
            return "yes" if value else "no"
        case float():
            return f"{round(value, 2):g}"
        case tuple() | list():
            return ";".join(value)
    return "" if value is None else str(value)


def dated(visit: Visit) -> Visit:
    """Give a visit the date of its DICOM scan, if the table gave it none."""
    if visit.date:
        return visit
    if text := _identity(visit).date:
        return replace(visit, date=date.fromisoformat(text))
    raise TumSamError(f"{visit.scan} does not say when it was made. Give its date in the table's 'date' column.")


def _identity(visit: Visit) -> Identity:
    if not is_dicom(existing_path(visit.scan)):
        return Identity()
    from tumsam.imaging.dicom.series import find_series  # only DICOM needs pydicom

    return find_series(visit.scan, visit.series, [referenced_series([visit.mask] if visit.mask else [])]).identity


def _is_same(visit: Visit, other: Visit) -> bool:
    if (folded(visit.patient), visit.scan.resolve()) != (folded(other.patient), other.scan.resolve()):
        return False
    return visit.date == dated(other).date and _identity(visit).series == _identity(other).series


def _visits(table: Table) -> list[Visit]:
    patients = patients_in(table)
    dates = read_dates(table, table.column(_DATE_COLUMNS))
    return [_visit(table, *each) for each in zip(table.rows, patients, dates, strict=True)]


def _visit(table: Table, row: Row, patient: str, day: date | None) -> Visit:
    scan, mask = (table.path_in(row, table.column(keys)) for keys in (SCAN_COLUMNS, MASK_COLUMNS))
    if scan is None:
        raise table.error(row, "it names no scan. Fill in its 'scan' cell, or delete the row.")
    treated, reviewed, baseline = (table.flag(row, table.column([key])) for key in ("treated", "reviewed", "baseline"))
    if treated and not mask:
        raise table.error(row, "it is marked as treated, but has no mask to show what was treated.")
    return Visit(
        patient=patient,
        date=day,
        scan=scan,
        mask=mask,
        **Parts.of(table, row)._asdict(),
        treated=treated,
        reviewed=reviewed,
        immunotherapy=table.flag(row, table.column(_IMMUNOTHERAPY_COLUMNS)),
        resected=_resected(table, row),
        baseline=bool(baseline),
        targets=tuple(f"Lesion {number}" for number in whole_numbers(table, row, table.column(["targets"]))),
        steroids=_steroids(table, row),
        clinical_status=table.word(row, table.column(_CLINICAL_COLUMNS), _CLINICAL),
    )


def _resected(table: Table, row: Row) -> tuple[str, ...]:
    column = table.column(_RESECTED_COLUMNS)
    if (text := folded(row.value(column))) in ("no", "n", "false", "0"):
        return ()
    is_flag = column != "resected" or any(each[column] == "0" for each in table.rows)
    if text in ("yes", "y", "true", "x") or (text in ("1", "1.0") and is_flag):
        problem = f"{table.headings[column]!r} does not say which lesions were resected."
        raise table.error(row, f"{problem} Give their names, such as Lesion 1 Lesion 3.")
    return tuple(f"Lesion {number}" for number in whole_numbers(table, row, column))


def _steroids(table: Table, row: Row) -> str | float:
    text = folded(row[column := table.column(_STEROID_COLUMNS)])
    if dose := re.fullmatch(r"(\d+(?:[.,]\d\d?)?) ?(?:mg)?", text):
        return float(dose[1].replace(",", "."))
    # Elsewhere in a table, "none" stands for a missing value.
    return "none" if text == "none" else table.word(row, column, _STEROIDS, "a daily dose in mg, or ")


def _check_unused(table: Table) -> None:
    """Refuse an unused column that seems to be a known one under another heading, unless that one is there too."""
    for key, heading in table.unused().items():
        cells = {folded(row.value(key)) for row in table.rows} - {""}
        meanings = [name for name, pattern in _SEEMS_TO_BE.items() if cells and re.search(pattern, key)]
        meanings += ["mask"] * any(map(_LIKE_A_FILE.search, cells))
        meanings += ["clinical status"] * bool(cells & {"improved", "better", "worse", "deteriorated"})
        for name in meanings:
            if not table.column(_COLUMNS.get(name, [name])):
                raise TumSamError(
                    f"The column {heading!r} of {table.path} would not be used, though it may change a response.",
                    f"If it means {name!r}, name that column {name!r}. If not, add an empty column {name!r}.",
                )
