"""CSV tables as people and spreadsheets save them."""

import codecs
import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice, product
from pathlib import Path

from tumsam.errors import TumSamError
from tumsam.files.output import fresh_file
from tumsam.files.spelling import folded, guarded, unguarded, usual_spellings
from tumsam.notes import Note

MAX_TABLE_MB = 20
MAX_TABLE_LINES = 1_048_576  # as in a spreadsheet
MAX_TABLE_COLUMNS = 16_384
_SEPARATORS = ",;\t|"
_ROWS_SEARCHED_FOR_HEADER = 50
# What people and programs write for a missing value, and a spreadsheet's errors.
_NO_VALUE = re.compile(r"|[-\N{EN DASH}\N{EM DASH}?]|#?n/?a|nan|null|none|#.*[!?]")
_YES_NO = {"yes": "y true 1 1.0 x", "no": "n false 0 0.0"}
_ASKS = re.compile(r"(\?|\((y/n|yes/no)\)|\s)+$")  # as in "Baseline?"
_SCIENTIFIC = re.compile(r"\d(?:[.,](\d+))?e\+(\d{1,3})")


@dataclass(frozen=True, slots=True)
class Row:
    """Cells by column key, without surrounding spaces. A column that the table lacks reads as empty."""

    number: int  # as a spreadsheet shows it
    cells: dict[str, str]

    def __getitem__(self, column: str) -> str:
        return self.cells.get(column, "")

    def value(self, column: str) -> str:
        """Give a cell's text, or an empty text for N/A and its like."""
        return "" if _NO_VALUE.fullmatch(folded(self[column])) else self[column]


@dataclass(frozen=True)
class Table:
    path: Path
    headings: dict[str, str]  # column key to the heading as written, in the file's order
    rows: list[Row]
    separator: str = ","
    header_number: int = 1
    _used: set[str] = field(default_factory=set, compare=False)

    def column(self, choices: Sequence[str]) -> str:
        """Give the first of these column keys that the table has, or an empty text. It then counts as used."""
        self._used.add(key := next((key for key in choices if key in self.headings), ""))
        return key

    def unused(self) -> dict[str, str]:
        """Give the headings, by key, that `column` has not given so far."""
        return {key: heading for key, heading in self.headings.items() if key not in self._used}

    def notes(self) -> tuple[Note, ...]:
        """Name the unused columns, for the result that is made from the table."""
        text = f"Columns of {self.path.name} that were not used: {', '.join(self.unused().values())}."
        return (Note("unused_columns", text),) if self.unused() else ()

    def word(self, row: Row, column: str, meanings: Mapping[str, str], other: str = "") -> str:
        """Read a cell as one of a few words, each given with its other spellings. An empty cell gives an empty text."""
        if (text := folded(row.value(column))) in ("", "unknown"):
            return ""
        for meaning, spellings in meanings.items():
            if text == meaning or text in spellings.split():
                return meaning
        raise self.error(
            row, f"{self.headings[column]!r} is {row[column]!r}. Write {other}one of: {', '.join(meanings)}."
        )

    def flag(self, row: Row, column: str) -> bool | None:
        return {"yes": True, "no": False}.get(self.word(row, column, _YES_NO))

    def names(self, *columns: str, initials: bool = False) -> list[str]:
        """Read columns of names row by row, each in its most common spelling. With `initials`, NA is a name."""
        spellings = usual_spellings(row[column] for row in self.rows for column in columns)
        known: dict[str, str] = {}
        for row, column in product(self.rows, columns):
            if (text := row[column]) not in known:
                if _is_rounded(text):
                    remedy = "A spreadsheet has rounded it. Format the column as text, and enter the names again."
                    raise self.error(row, f"{self.headings[column]!r} is {text!r}. {remedy}")
                if not (row.value(column) or (initials and text == "NA")):
                    found = f"is {text!r}" if text else "is empty"
                    remedy = "Write the name in full in every row, and delete rows of totals or notes."
                    raise self.error(row, f"{self.headings[column]!r} {found}. {remedy}")
                known[text] = spellings[folded(text)]
        return [known[row[column]] for row, column in product(self.rows, columns)]

    def path_in(self, row: Row, column: str) -> Path | None:
        """Read a cell as a path, relative to the table's folder. An empty cell gives None."""
        # Windows' "Copy as path" adds quotes, and a table written there should work elsewhere.
        text = row.value(column).strip('"').replace("\\", "/")
        return self.path.parent / (Path(text).expanduser() if text.startswith("~/") else text) if text else None

    def error(self, row: Row, problem: str) -> TumSamError:
        return TumSamError(f"{self.path}, row {row.number}: {problem}")


def column_key(heading: str) -> str:
    """Put a heading in lower case, with single spaces between words: "Patient_ID " becomes "patient id"."""
    return " ".join(re.split(r"[\s_:-]+", _ASKS.sub("", unicodedata.normalize("NFKC", heading).casefold()))).strip()


def read_table(path: Path, required: Sequence[str | Collection[str]], *, may_be_empty: bool = False) -> Table:
    """Read the table whose header has the `required` column keys. A tuple among them asks for any one of its keys."""
    text = _read_text(path)
    wanted = [(keys,) if isinstance(keys, str) else tuple(keys) for keys in required]
    separator, header_number, header = _find_header(path, text, wanted)
    keys = [column_key(heading) for heading in header]
    if repeated := next((key for key, count in Counter(keys).items() if key and count > 1), None):
        raise TumSamError(f"{path} has two columns named {repeated!r}. Rename or remove one.")

    headings = {key: heading for key, heading in zip(keys, header, strict=True) if key}
    table = Table(path, headings, [], separator, header_number)
    number = header_number
    try:
        for number, cells in islice(_records(text, separator, strict=True), header_number, None):
            row = Row(number, {key: cell for key, cell in zip(keys, cells, strict=False) if key})
            repeats_header = all(column_key(row[key]) == key for key in table.headings)
            if _share_headings(cells, header) and _is_header(cells, wanted) and not repeats_header:
                raise table.error(row, "it is a second header, with other columns. Put all rows under one header.")
            if any(cells[len(keys) :]):
                raise table.error(row, f"it has more cells than the header. Put quotes round text with {separator!r}.")
            if any(row.cells.values()) and not repeats_header:
                table.rows.append(row)
    except csv.Error as error:
        raise table.error(Row(number + 1, {}), f"it is not valid CSV ({error}). Check its quotation marks.") from error
    if not (table.rows or may_be_empty):
        raise TumSamError(f"{path} has a header but no rows.")
    return table


def put_row(table: Table, cells: Mapping[str, str], instead_of: Collection[Row] = ()) -> None:
    """Add a row to a table's file, or set these cells of some rows. Columns are added as needed, and the rest stays."""
    lines = _lines_of(table)
    header = lines[table.header_number - 1]
    header += [key for key, text in cells.items() if text and key not in table.headings]
    if not instead_of:
        lines.append([])
    for line in [lines[row.number - 1] for row in instead_of] or lines[-1:]:
        line += [""] * (len(header) - len(line))
        for place, key in enumerate(column_key(heading.strip()) for heading in header):
            line[place] = guarded(cells[key]) if key in cells else line[place]
    _rewrite(table, lines)


def drop_rows(table: Table, rows: Collection[Row]) -> None:
    numbers = {row.number for row in rows}
    _rewrite(table, [line for number, line in enumerate(_lines_of(table), 1) if number not in numbers])


def _lines_of(table: Table) -> list[list[str]]:
    return list(csv.reader(io.StringIO(_read_text(table.path)), delimiter=table.separator, skipinitialspace=True))


def _rewrite(table: Table, lines: list[list[str]]) -> None:
    # A spreadsheet needs the byte order mark to read accents, and scripts stumble over one that was not there before.
    plain = not table.path.read_bytes().startswith(codecs.BOM_UTF8) and str(lines).isascii()
    encoding = "utf-8" if plain else "utf-8-sig"
    with fresh_file(table.path, overwrite=True) as new, new.open("w", encoding=encoding, newline="") as file:
        csv.writer(file, delimiter=table.separator).writerows(lines)


def _is_rounded(identifier: str) -> bool:
    """A spreadsheet saves long numbers as 1.2E+11, which makes different patients one."""
    found = _SCIENTIFIC.fullmatch(folded(identifier))
    return bool(found and int(found[2]) > len(found[1] or ""))


def _read_text(path: Path) -> str:
    if not path.is_file():
        raise TumSamError(f"{path} is not a file. Give the path of a CSV table.")
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise TumSamError(f'{path} is a workbook. In your spreadsheet, save it as "CSV UTF-8".')
    if path.stat().st_size > MAX_TABLE_MB * 1e6:
        raise TumSamError(f"{path} is larger than {MAX_TABLE_MB} MB, the limit for a table. Remove unused columns.")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise TumSamError(f'{path} is not UTF-8 text. In your spreadsheet, save it as "CSV UTF-8".') from error
    if text.count("\n") > MAX_TABLE_LINES:
        raise TumSamError(f"{path} has over {MAX_TABLE_LINES:,} lines, the limit for a table. Remove unused rows.")
    return text


def _records(text: str, separator: str, *, strict: bool) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=strict)
    for number, cells in enumerate(reader, start=1):
        if len(cells) > MAX_TABLE_COLUMNS:
            raise csv.Error(f"over {MAX_TABLE_COLUMNS:,} columns, the limit for a table")
        yield number, [unguarded(cell.strip()) for cell in cells]


def _find_header(path: Path, text: str, wanted: list[tuple[str, ...]]) -> tuple[str, int, list[str]]:
    headers = []
    for separator in _SEPARATORS:
        with suppress(csv.Error):
            for number, cells in islice(_records(text, separator, strict=False), _ROWS_SEARCHED_FOR_HEADER):
                if _is_header(cells, wanted):
                    headers.append((separator, number, cells))
    if not headers:
        names = " and ".join(repr(choices[0]) for choices in wanted)
        raise TumSamError(f"{path} has no header row with {names}. Name the columns in the table's first row.")
    # A title or a row of values may happen to hold a column's name, but it has fewer of them, or fewer cells.
    known = set[str]().union(*wanted)
    best = max(
        headers, key=lambda each: (len(known & set(map(column_key, each[2]))), sum(map(bool, each[2])), -each[1])
    )
    return next(each for each in headers if each == best or (each[0] == best[0] and _share_headings(each[2], best[2])))


def _is_header(cells: Sequence[str], wanted: list[tuple[str, ...]]) -> bool:
    keys = set(map(column_key, cells))
    return all(keys.intersection(choices) for choices in wanted)


def _share_headings(a: Sequence[str], b: Sequence[str]) -> bool:
    return len(set(a).intersection(b) - {""}) > 1
