"""The folder that one reader is given.

Blinding rests on this module's arguments: `write_bundle` is never told a source, a case, a path of the originals or
the seed. It sees voxels in the order of reading, so no name, order, size or time that it writes can depend on more.
"""

import json
import os
import re
import secrets
import sqlite3
from collections.abc import Iterable, Sequence
from dataclasses import asdict, astuple, dataclass
from pathlib import Path
from typing import Any

from tumsam.errors import TumSamError
from tumsam.files.database import new_database, rows_if_any, transaction
from tumsam.files.output import link_or_copy
from tumsam.study.reader.answers import ANSWERS_FILE, Identity, create_log
from tumsam.study.reader.voxels import PackedMask

TRIALS_FILE = "trials.sqlite"
BUNDLE_VERSION = 3
SCANS_FOLDER = "scans"
PERSON, COMPUTER, UNSURE = "person", "computer", "unsure"
CONTOURS_SCHEMA = """
CREATE TABLE contours (
    item INTEGER, place INTEGER, start TEXT NOT NULL, shape TEXT NOT NULL, bits BLOB NOT NULL, PRIMARY KEY (item, place)
);
"""
_SCHEMA = f"""
CREATE TABLE bundle (study TEXT NOT NULL, bundle TEXT NOT NULL, task TEXT NOT NULL);
CREATE TABLE trials (number INTEGER PRIMARY KEY, scan TEXT NOT NULL);
CREATE TABLE guesses (trial INTEGER PRIMARY KEY);
{CONTOURS_SCHEMA}
"""
_FILE_TIME = 946_684_800  # 2000-01-01, which every file system and archive format can hold


@dataclass(frozen=True)
class Category:
    name: str
    definition: str = ""


@dataclass(frozen=True)
class Task:
    """What readers are asked."""

    design: str  # "pairwise", "rating" or "origin"
    unit: str  # "lesion" or "image"
    instructions: str
    ties: bool = False
    categories: tuple[Category, ...] = ()  # the answers, unless the design is pairwise
    ordered: bool = False  # whether the categories are a scale, in its order

    @property
    def choices(self) -> tuple[str, ...]:
        if self.design != "pairwise":
            return tuple(category.name for category in self.categories)
        return ("left", "right", "tie") if self.ties else ("left", "right")

    @property
    def guesses(self) -> tuple[str, ...]:
        """The side that a computer drew or, of one contour, who drew it."""
        return ("left", "right", UNSURE) if self.design == "pairwise" else (PERSON, COMPUTER, UNSURE)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Task":
        categories = tuple(Category(**category) for category in stored["categories"])
        ordered = bool(scale_numbers(categories))  # for format 1, which does not say
        return cls(**{"ordered": ordered, **stored, "categories": categories})


def scale_numbers(categories: Sequence[Category]) -> list[int]:
    """Give the numbers that the categories' names start with, if all have one and they rise or fall throughout."""
    numbers = [int(found[0]) for one in categories if (found := re.match(r"[+-]?[0-9]{1,9}(?![.,]?\w)", one.name))]
    in_order = sorted(set(numbers)) in (numbers, numbers[::-1])
    return numbers if in_order and len(numbers) == len(categories) else []


@dataclass(frozen=True)
class Bundle:
    folder: Path
    identity: Identity
    task: Task
    total: int
    guess_after: frozenset[int]  # trials

    def trial(self, number: int) -> tuple[Path, list[PackedMask]]:
        with transaction(self.folder / TRIALS_FILE, BUNDLE_VERSION) as database:
            (scan,) = database.execute("SELECT scan FROM trials WHERE number = ?", (number,)).fetchone()
            return self.folder / SCANS_FOLDER / scan, select_contours(database, number)


def write_bundle(
    folder: Path,
    identity: Identity,
    task: Task,
    trials: Iterable[tuple[Path, Sequence[PackedMask]]],
    guess_after: Iterable[int],
) -> None:
    """Write trials, each a stored scan and the contours to show on it, in the order in which they will be read."""
    (folder / SCANS_FOLDER).mkdir(parents=True)
    names: dict[Path, str] = {}
    with new_database(folder / TRIALS_FILE, BUNDLE_VERSION, _SCHEMA) as database:
        database.execute("INSERT INTO bundle VALUES (?, ?, ?)", (*astuple(identity), json.dumps(asdict(task))))
        database.executemany("INSERT INTO guesses VALUES (?)", [(number,) for number in guess_after])
        for number, (scan, contours) in enumerate(trials, start=1):
            if scan not in names:
                names[scan] = f"{secrets.token_hex(8)}.npz"
                link_or_copy(scan, folder / SCANS_FOLDER / names[scan])
            database.execute("INSERT INTO trials VALUES (?, ?)", (number, names[scan]))
            # Every trial has its own copy: shared rows would mark the repeats.
            insert_contours(database, number, contours)
    create_log(folder / ANSWERS_FILE, identity)
    # The answers keep their true time, so that a file manager can tell which of two copies is the newer.
    for path in [folder / TRIALS_FILE, *(folder / SCANS_FOLDER).iterdir()]:
        os.utime(path, (_FILE_TIME, _FILE_TIME))


def open_bundle(folder: Path) -> Bundle:
    if not (folder / TRIALS_FILE).is_file():
        raise TumSamError(
            f"{folder} is not a reader's bundle: it has no {TRIALS_FILE}. "
            "Open the folder with your name, from the study's 'readers' folder."
        )
    with transaction(folder / TRIALS_FILE, BUNDLE_VERSION) as database:
        study, bundle, task = database.execute("SELECT study, bundle, task FROM bundle").fetchone()
        (total,) = database.execute("SELECT count(*) FROM trials").fetchone()
        guess_after = frozenset(number for (number,) in rows_if_any(database, "guesses"))
    return Bundle(folder, Identity(study, bundle), Task.from_json(json.loads(task)), total, guess_after)


def insert_contours(database: sqlite3.Connection, item: int, contours: Sequence[PackedMask]) -> None:
    rows = [(item, place, *contour) for place, contour in enumerate(contours)]
    database.executemany("INSERT INTO contours VALUES (?, ?, ?, ?, ?)", rows)


def select_contours(database: sqlite3.Connection, item: int) -> list[PackedMask]:
    rows = database.execute("SELECT start, shape, bits FROM contours WHERE item = ? ORDER BY place", (item,))
    return rows.fetchall()
