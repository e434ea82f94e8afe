"""The coordinator's folder: who drew what, and what each reader was shown."""

import json
import os
import sqlite3
from contextlib import AbstractContextManager, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import SimpleITK as sitk

from tumsam.errors import TumSamError
from tumsam.files.database import new_database, transaction
from tumsam.study.design.items import Drawings, Item
from tumsam.study.design.plan import View
from tumsam.study.design.style import style_of
from tumsam.study.reader.answers import Identity
from tumsam.study.reader.bundle import CONTOURS_SCHEMA, SCANS_FOLDER, TRIALS_FILE, Task, select_contours
from tumsam.study.reader.voxels import load_scan, load_spacing_mm, unpacked

COORDINATOR_FOLDER = "coordinator"
READERS_FOLDER = "readers"
KEY_FILE = "key.sqlite"
STUDY_FILE = "study.toml"
KEY_VERSION = 3
_SCHEMA = f"CREATE TABLE study (key TEXT NOT NULL); {CONTOURS_SCHEMA}"


@dataclass(frozen=True)
class Assignment:
    reader: str
    bundle: str  # the token in the reader's files
    hidden: list[str]  # the reader's own sources
    views: list[View]  # trial n is views[n - 1]
    guess_after: list[int] = field(default_factory=list)  # trials


@dataclass(frozen=True)
class PartialLesion:
    """A lesion that some source did not find."""

    case: str
    found_by: list[str]
    voxels: int  # the median over those sources
    centre: list[int]  # i, j, k


@dataclass(frozen=True)
class Key:
    study: str  # the token in every reader's files
    seed: int
    title: str
    simulated: bool
    task: Task
    sources: list[str]
    agreeing: list[str]
    consensus: list[str]
    items: list[Item]
    assignments: list[Assignment]
    partial_lesions: list[PartialLesion]
    skipped_cases: dict[str, str]
    warnings: list[str]
    # Format 1 has none of these.
    under_test: str = ""
    patient_order: list[str] = field(default_factory=list)  # of a study that may stop early
    margin: float = 0
    consensus_method: str = ""
    computer: list[str] = field(default_factory=list)
    min_diameter_mm: float = 0
    small_lesions: int = 0
    faces_removed: int | None = None  # None if faces were kept
    even_style: bool = False  # format 2 has no evening, guesses or cues

    @property
    def stop_early(self) -> bool:
        return bool(self.patient_order)

    @property
    def sources_in_order(self) -> list[str]:
        """The sources as a report lists them, with the one under test first."""
        return sorted(self.sources, key=lambda name: name != self.under_test)

    def identity(self, assignment: Assignment) -> Identity:
        return Identity(self.study, assignment.bundle)

    def lesions_drawn_by(self, source: str) -> int:
        """Count this source's lesions among those that not every source found."""
        return sum(source in lesion.found_by for lesion in self.partial_lesions)


def new_key(coordinator: Path) -> AbstractContextManager[sqlite3.Connection]:
    """Make the coordinator's folder and an empty key, both closed to other accounts."""
    coordinator.mkdir(0o700)
    (coordinator / SCANS_FOLDER).mkdir()
    (coordinator / KEY_FILE).touch(0o600)
    return new_database(coordinator / KEY_FILE, KEY_VERSION, _SCHEMA)


def insert_key(database: sqlite3.Connection, key: Key) -> None:
    database.execute("INSERT INTO study VALUES (?)", (json.dumps(asdict(key)),))


def read_key(study: Path) -> Key:
    path = study / COORDINATOR_FOLDER / KEY_FILE
    if path.parent.exists() and not os.access(path.parent, os.X_OK):
        raise TumSamError(f"{path.parent} belongs to another account. Only the coordinator may open the key.")
    if not path.is_file():
        what = "is a reader's bundle" if (study / TRIALS_FILE).is_file() else f"has no {path.relative_to(study)}"
        raise TumSamError(
            f"{study} {what}. Give the study's folder, which holds '{COORDINATOR_FOLDER}' and '{READERS_FOLDER}'."
        )
    _close_to_others(path.parent)
    with transaction(path, KEY_VERSION) as database:
        stored = json.loads(database.execute("SELECT key FROM study").fetchone()[0])
    for assignment in stored["assignments"]:
        assignment["views"] = [View(one["item"], tuple(one["sources"]), one["repeat"]) for one in assignment["views"]]
    for name, kind in (("items", Item), ("assignments", Assignment), ("partial_lesions", PartialLesion)):
        stored[name] = [kind(**fields) for fields in stored[name]]
    return Key(**{**stored, "task": Task.from_json(stored["task"])})


def with_styles(study: Path, key: Key) -> Key:
    """Measure the cues of a key that is too old to hold them."""
    items = []
    for item in key.items:
        if not item.style:
            spacing_mm = load_spacing_mm(study / COORDINATOR_FOLDER / SCANS_FOLDER / item.scan)
            style = {name: style_of(contour, spacing_mm) for name, contour in load_drawings(study, item).items()}
        items.append(item if item.style else replace(item, style=style))
    return replace(key, items=items)


def _close_to_others(coordinator: Path) -> None:
    """Close a key that an earlier release, or copying, left open. Some drives have no such rights."""
    for path in (coordinator, coordinator / KEY_FILE, coordinator / STUDY_FILE):
        with suppress(OSError):
            if (mode := path.stat().st_mode) & 0o077:
                path.chmod(mode & 0o700)


def load_item(study: Path, item: Item) -> tuple[sitk.Image, Drawings]:
    """Load the voxels that readers saw from the coordinator's copy, since the original files may have changed."""
    return load_scan(study / COORDINATOR_FOLDER / SCANS_FOLDER / item.scan), load_drawings(study, item)


def load_drawings(study: Path, item: Item) -> Drawings:
    with transaction(study / COORDINATOR_FOLDER / KEY_FILE, KEY_VERSION) as database:
        return dict(zip(item.sources, map(unpacked, select_contours(database, item.number)), strict=True))
