"""The headings that mean the same in every command's table of cases."""

import re
from dataclasses import replace
from typing import NamedTuple

from tumsam.files.spelling import folded
from tumsam.files.tables import Row, Table
from tumsam.imaging.selection import Selection

CASE_COLUMNS = ("case", "case id", "caseid", "case name", "id")
IDENTIFIERS = ("id", "no", "no.", "nr", "nr.", "num", "number", "#", "code", "identifier", "pseudonym", "mrn", "name")
PATIENT_COLUMNS = (
    *(
        heading
        for person in ("patient", "subject", "participant", "person", "pat", "pt")
        for heading in (person, *(f"{person}{space}{word}" for word in IDENTIFIERS for space in (" ", "")))
    ),
    *("mrn", "medical record number", "hospital number", "pid", "pseudonym"),
)
SCAN_COLUMNS = ("scan", "image", "scan path", "image path", "scan file", "image file")
MASK_COLUMNS = (
    *("mask", "masks", "mask path", "mask file"),
    *("segmentation", "seg", "contours", "rtstruct", "reference", "label"),
)
SERIES_COLUMNS = ("series", "series number", "series no", "series no.", "seriesnumber")
SEGMENT_COLUMNS = ("segment", "segments", "segment name", "segment names")
LABELS_COLUMNS = ("labels", "label values", "label value")


class Parts(NamedTuple):
    """What a row says to read of its case: which series of the scan, and which labels or segments of the masks."""

    series: str | None = None
    labels: tuple[int, ...] = ()
    segments: tuple[str, ...] = ()

    @classmethod
    def of(cls, table: Table, row: Row, with_masks: bool = True) -> "Parts":
        series = row.value(table.column(SERIES_COLUMNS)).removesuffix(".0") or None
        if not with_masks:
            return cls(series)
        segments = tuple(filter(None, map(str.strip, row.value(table.column(SEGMENT_COLUMNS)).split(";"))))
        return cls(series, whole_numbers(table, row, table.column(LABELS_COLUMNS)), segments)

    @property
    def chooses(self) -> bool:
        return bool(self.labels or self.segments)

    def in_place_of(self, selection: Selection) -> Selection:
        """Replace the labels and segments that were chosen for all cases. A choice that names its source stands."""
        if self.chooses and (selection.shared or not (selection.labels or selection.segments or selection.every_label)):
            return replace(selection, labels=self.labels, segments=self.segments, shared=True)
        return selection


def patients_in(table: Table) -> list[str]:
    """Read each row's patient. A column of names is refused if a column of IDs shows that two patients share one."""
    names = table.names(column := table.column(PATIENT_COLUMNS))
    for other in (key for key in table.headings if key in PATIENT_COLUMNS and column.endswith("name")):
        ids: dict[str, str] = {}
        for name, row in zip(names, table.rows, strict=True):
            if (own := folded(row.value(other))) and ids.setdefault(name, own) != own:
                problem = f"{name} has another {table.headings[other]!r} than in an earlier row."
                raise table.error(row, f"{problem} Head the column that tells patients apart 'patient'.")
    return names


def whole_numbers(table: Table, row: Row, column: str) -> tuple[int, ...]:
    words = re.findall(r"[^\s,;+]+", folded(row.value(column)).replace("lesion", " ").removesuffix(".0"))
    if not all(word.isdecimal() and int(word) for word in words):
        raise table.error(
            row, f"{table.headings[column]!r} is {row[column]!r}. Give whole numbers from 1, such as 1 3."
        )
    return tuple(dict.fromkeys(map(int, words)))
