"""A table of comparisons from anywhere: columns winner and loser, and whatever else is known."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tumsam.cohorts.columns import PATIENT_COLUMNS
from tumsam.errors import TumSamError
from tumsam.files.spelling import folded
from tumsam.files.tables import Row, Table, read_table
from tumsam.notes import Note
from tumsam.stats import Comparison
from tumsam.study.analysis.preference import PairwiseChoice

MAX_COMPARISONS = 1_000_000
# Each column's headings, best first.
_HEADINGS = {
    "winner": ("winner",),
    "loser": ("loser",),
    "patient": (*PATIENT_COLUMNS, "case", "case id"),
    "reader": ("reader", "reader id", "rater", "rater id", "observer"),
    "case": ("case", "case id"),
    "lesion": ("lesion", "lesion id"),
    "side": ("winner side",),
    "tie": ("tie",),
    "repeat": ("repeat",),
    "count": ("count", "wins", "freq", "frequency"),
}
_SIDES = {"left": "l", "right": "r"}
_NOT_A_SOURCE = ("tie", "tied", "draw", "equal", "both", "neither")


@dataclass(frozen=True)
class ComparisonsTable:
    path: Path
    choices: list[PairwiseChoice]
    notes: tuple[Note, ...]


def read_comparisons(path: Path) -> ComparisonsTable:
    """Read a table of comparisons. Names that differ only in letter case or spacing are one name."""
    table = read_table(path, ["winner", "loser"])
    _refuse_stopped_early(table)
    keys = {name: _column(table, options) for name, options in _HEADINGS.items()}
    sources = table.names("winner", "loser")
    columns = {"winner": sources[::2], "loser": sources[1::2]}
    for name in ("patient", "reader", "case", "lesion"):
        columns[name] = table.names(keys[name], initials=name == "reader") if keys[name] else [""] * len(table.rows)
    choices: list[PairwiseChoice] = []
    for place, row in enumerate(table.rows):
        choice = _choice(table, row, keys, {name: column[place] for name, column in columns.items()})
        count = _count(table, row, keys["count"])
        if len(choices) + count > MAX_COMPARISONS:
            raise table.error(row, f"the table holds more than {MAX_COMPARISONS:,} comparisons, which is the limit.")
        choices += [choice] * count
    if all(choice.repeat for choice in choices):
        raise TumSamError(f"{path} holds no comparison to fit: every row is a repeat or has a count of 0.")
    return ComparisonsTable(path, choices, table.notes())


def _refuse_stopped_early(table: Table) -> None:
    """Refuse the table of such a study, which says so itself or, from an earlier release, in the summary beside it."""
    summary, column = table.path.with_name("summary.json"), table.column(("may stop early",))
    if column:
        stopped = any(_flag(table, row, column) for row in table.rows)
    else:
        beside = table.path.name == "comparisons.csv" and summary.is_file()
        stopped = beside and bool(re.search(rb'"intervals_valid_after_stopping": *true', summary.read_bytes()))
    if stopped:
        raise TumSamError(
            f"{table.path} is from a study that could stop early. Ranking assumes a fixed number of patients, so its "
            "intervals would be too narrow.",
            "Use 'tumsam study analyse' on the study's folder.",
        )


def _column(table: Table, options: tuple[str, ...]) -> str:
    """Find the first of these columns that the table has and that is not empty."""
    return table.column([key for key in options if key in table.headings and any(row[key] for row in table.rows)])


def _choice(table: Table, row: Row, keys: dict[str, str], names: dict[str, str]) -> PairwiseChoice:
    winner, loser = names["winner"], names["loser"]
    if winner == loser:
        raise table.error(row, f"{winner!r} is both winner and loser. Name two different sources.")
    if word := next((name for name in (winner, loser) if name.casefold() in _NOT_A_SOURCE), None):
        raise table.error(row, f"{word!r} is not a source. For a tie, name both and put 1 in a column named 'tie'.")
    side: Any = table.word(row, keys["side"], _SIDES)
    tie, repeat = (_flag(table, row, keys[name]) for name in ("tie", "repeat"))
    comparison = Comparison(winner, loser, names["patient"], names["reader"], side, tie)
    # A case alone may hold several lesions, so it does not say what was compared.
    item = (names["case"], names["lesion"]) if names["lesion"] else ()
    return PairwiseChoice(comparison, item, repeat)


def _flag(table: Table, row: Row, key: str) -> bool:
    if (flag := table.flag(row, key)) is None and row[key]:
        raise table.error(row, f"{table.headings[key]!r} is {row[key]!r}. Write 1 or 0.")
    return bool(flag)


def _count(table: Table, row: Row, key: str) -> int:
    if not key:
        return 1
    # 1.000 could be one or a thousand, but 1 000 cannot.
    if not (found := re.fullmatch(r"([0-9]{1,9}|[0-9]{1,3}( [0-9]{3})+)([.,]00?)?", folded(row[key]))):
        raise table.error(row, f"{table.headings[key]!r} is {row[key]!r}. Write a whole number, in digits alone.")
    return int(found[1].replace(" ", ""))
