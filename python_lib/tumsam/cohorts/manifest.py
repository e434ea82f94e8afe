"""A CSV table with one row for each case."""

import re
from dataclasses import dataclass
from pathlib import Path

from tumsam.cohorts.columns import (
    CASE_COLUMNS,
    IDENTIFIERS,
    MASK_COLUMNS,
    PATIENT_COLUMNS,
    SCAN_COLUMNS,
    Parts,
    patients_in,
)
from tumsam.cohorts.finding import PLACEHOLDER, Role, is_scan
from tumsam.errors import TumSamError
from tumsam.files.names import name_of_case
from tumsam.files.spelling import case_key
from tumsam.files.tables import Row, Table, column_key, read_table

_LIKE_A_PATIENT = re.compile(
    r"^(subj|individual|pa[cz]iente|patienten ?(id|nr|nummer)\.?|patient ?(uid|key|index|\(.*))$"
)
_OF_SOMETHING_ELSE = re.compile(
    r"case|site|centre|center|scanner|series|visit|session|lesion|fold|split|rater|reader|model|protocol|set|cohort"
)


@dataclass(frozen=True)
class Manifest:
    table: Table
    rows: dict[str, Row]  # by case name

    def files(self, place: Path, role: Role) -> dict[str, Path | None] | None:
        """Give each case's file, if `place` is a column's heading, a pattern, or the manifest itself."""
        column = column_key(place.as_posix())
        if place == self.table.path:
            choices = SCAN_COLUMNS if is_scan(role) else MASK_COLUMNS
            if not (column := self.table.column(choices)):
                raise TumSamError(f"{place} has no {choices[0]!r} column. Add one, with the path of each case's file.")
        if self.table.column([column]):
            return {case: self.table.path_in(row, column) for case, row in self.rows.items()}
        if PLACEHOLDER in str(place):
            return {case: Path(str(place).replace(PLACEHOLDER, case)) for case in self.rows}
        return None

    def parts(self, with_masks: bool = True) -> dict[str, Parts]:
        return {case: Parts.of(self.table, row, with_masks) for case, row in self.rows.items()}

    def patients(self) -> dict[str, str]:
        """Give each case's patient, if a column names them. An empty cell is refused: it may mean "as above"."""
        if self.table.column(PATIENT_COLUMNS):
            return dict(zip(self.rows, patients_in(self.table), strict=True))
        for key, heading in self.table.headings.items():
            cells = [row[key] for row in self.table.rows if row.value(key)]
            identifies = (
                key.split()[-1] in IDENTIFIERS or re.search("[a-z]I[Dd]$", heading) or _LIKE_A_PATIENT.search(key)
            )
            if identifies and not _OF_SOMETHING_ELSE.search(key) and len(set(cells)) < len(cells):
                raise TumSamError(
                    f"In {self.table.path}, several cases have the same {heading!r}. If that is the patient, head the "
                    "column 'patient'. If not, add a column 'patient' that names each case's."
                )
        return {}


def is_manifest(path: Path) -> bool:
    """Tell whether a path names a table. Workbooks count, so that they get the advice to save as CSV."""
    return path.suffix.lower() in (".csv", ".tsv", ".txt", ".xlsx", ".xls", ".ods") and not path.is_dir()


def read_manifest(path: Path, *required: tuple[str, ...]) -> Manifest:
    """Read a manifest. Cases are named by the case column, or else by the patient column, or else after their scans."""
    table = read_table(path, required or [CASE_COLUMNS + PATIENT_COLUMNS + SCAN_COLUMNS])
    naming, rows = table.column(CASE_COLUMNS + PATIENT_COLUMNS), dict[str, Row]()
    table.rows[:] = sorted({tuple(row.cells.items()): row for row in table.rows}.values(), key=lambda row: row.number)
    first_rows: dict[str, Row] = {}
    for row in table.rows:
        scan = None if naming else table.path_in(row, table.column(SCAN_COLUMNS))
        case = name_of_case(scan) if scan else row[naming]
        if not case:
            raise table.error(row, f"its {naming or 'scan'!r} cell is empty. Fill it in, or delete the row.")
        first = first_rows.setdefault(case_key(case), row)
        if first is not row:
            raise table.error(row, f"case {case} is in row {first.number} too. Name each once, in a 'case' column.")
        rows[case] = row
    return Manifest(table, rows)
