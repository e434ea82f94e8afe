"""A batch's folder: one subfolder for each finished case, with a record of what it was made from.

The record appears together with the case's files, in one rename, so a kill at any moment leaves both or neither.
"""

import json
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from tumsam.batch.fingerprint import fingerprint
from tumsam.batch.tasks import Task
from tumsam.errors import TumSamError, check_format_version, errors_about, setting
from tumsam.files.output import FILE_BROWSER_LITTER
from tumsam.files.staging import cannot_write, clear_unlocked, move
from tumsam.files.tables import put_row, read_table
from tumsam.progress import Progress

RECORD = ".batch.json"
TABLE = "batch.csv"
_FORMAT_VERSION = 1
STATE = ".batch"
# What some system forbids in a name, or would hide or drop at its ends.
_UNSAFE = re.compile(r'[<>:"/\\|?*%\x00-\x1f]|^\.|[. ]$|(?i:^(?=(?:con|prn|aux|nul|com\d|lpt\d)(?:\.|$)).)')


@dataclass(frozen=True)
class Record:
    settings: str
    inputs: str
    files: list[str]
    result: Any

    def write(self, folder: Path) -> None:
        text = json.dumps({"format_version": _FORMAT_VERSION, **vars(self)}, default=lambda value: value.tolist())
        (folder / RECORD).write_text(text, encoding="utf-8")

    @classmethod
    def read(cls, folder: Path) -> "Record | None":
        try:
            content = json.loads((folder / RECORD).read_text(encoding="utf-8"))
            check_format_version(content.pop("format_version"), _FORMAT_VERSION, folder)
            return cls(**content)
        except TumSamError:
            raise
        except (OSError, ValueError, TypeError, KeyError):
            return None


def folder_name(case: str) -> str:
    """Name a case's subfolder after it, with what no file name may hold written as in a URL."""
    return _UNSAFE.sub(lambda found: f"%{ord(found.group()):02X}", case)


def case_of(folder: Path) -> str:
    """Name the case that a subfolder holds, whether or not a batch wrote it."""
    return unquote(folder.name) if (folder / RECORD).is_file() else folder.name


def restate(folder: Path, summary: str, sentences: Mapping[str, str]) -> None:
    """Give a case whose files have been changed a new summary, and new words for some of its notes."""
    if not (record := Record.read(folder)):
        return

    def reworded(text: str) -> str:
        return reduce(lambda so_far, pair: so_far.replace(*pair), sentences.items(), text)

    replace(record, result="\n".join([summary, *reworded(record.result).splitlines()[1:]])).write(folder)
    if (path := folder.resolve().with_name(TABLE)).is_file():
        with errors_about("The result is saved, but its row in the cohort's table is out of date"):
            table = read_table(path, ["case"], may_be_empty=True)
            for row in (row for row in table.rows if row["case"] == case_of(folder.resolve())):
                cells = {"result": summary, "notes": reworded(row["notes"])}  # an older table has neither
                put_row(table, {name: cell for name, cell in cells.items() if name in table.headings}, [row])


@dataclass(frozen=True)
class BatchFolder:
    path: Path
    settings: str  # the job's fingerprint

    def of(self, case: str) -> Path:
        return self.path / folder_name(case)

    def is_open(self) -> bool:
        return (self.path / STATE).is_dir()

    def attempt_marker(self, case: str) -> Path:
        """Name a file that outlasts the case's run only if its process died."""
        return self.path / STATE / "started" / folder_name(case)

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Hold the folder against other runs, and clear away what a killed one was writing."""
        from filelock import FileLock, Timeout

        if self.path.is_file():
            raise TumSamError(f"{self.path} is a file. Give the name of a folder to write.")
        if self.path.is_dir() and not self.is_open() and (names := _names_in(self.path)):
            raise TumSamError(f"{self.path} holds other files, such as {min(names)}. Choose a new or empty folder.")
        try:
            (self.path / STATE / "started").mkdir(parents=True, exist_ok=True)
            held = FileLock(self.path / STATE / "lock").acquire(timeout=0)
        except Timeout:
            raise TumSamError(f"Another run is writing {self.path}. Wait for it, or choose another folder.") from None
        except OSError as error:
            raise cannot_write(self.path if self.path.exists() else self.path.parent, error) from None
        with held:
            clear_unlocked(self.path)
            try:
                yield
            finally:
                clear_unlocked(self.path)

    def finished(self, tasks: Sequence[Task], overwrite: bool, progress: Progress) -> dict[str, Any]:
        """Give the results that still hold. With `overwrite` the others are set aside, so that none passes for new."""
        task_of = {folder_name(task.case): task for task in tasks}
        folders = sorted(path for path in self.path.iterdir() if path.name in task_of or (path / RECORD).is_file())
        results, outdated = {}, []
        for done, folder in enumerate(folders):
            progress("Checking earlier results", done, len(folders))
            task, record = task_of.get(folder.name), Record.read(folder)
            if record and self._holds(record, folder, task):
                if task:
                    results[task.case] = record.result
            elif folder.is_file() or _names_in(folder):
                _check_replaceable(folder, record)
                outdated.append(folder)
        if outdated and not overwrite:
            raise TumSamError(
                f"{self.path} holds {len(outdated)} earlier result(s), such as {outdated[0].name}, whose inputs, "
                "settings, files or TumSam version have changed since.",
                f"Use {setting('overwrite')} to redo those, or choose another folder.",
                "outdated",
            )
        for folder in outdated:
            self.forget_outdated(folder.name)
            self._outdated(folder.name).parent.mkdir(exist_ok=True)
            move(folder, self._outdated(folder.name))
        return results

    def forget_outdated(self, name: str) -> None:
        shutil.rmtree(self._outdated(name), ignore_errors=True)

    def restore_outdated(self, tasks: Sequence[Task]) -> None:
        """Put back the results that were set aside, where no new one has taken their place."""
        names = {folder_name(task.case) for task in tasks}
        for earlier in sorted(self._outdated("").glob("*")):
            if earlier.name in names and not (self.path / earlier.name).exists():
                move(earlier, self.path / earlier.name)

    def _holds(self, record: Record, folder: Path, task: Task | None) -> bool:
        if record.settings != self.settings:
            return False
        return task is None or (set(record.files) <= _names_in(folder) and record.inputs == fingerprint(task))

    def _outdated(self, name: str) -> Path:
        return self.path / STATE / "outdated" / name


def _check_replaceable(folder: Path, record: Record | None) -> None:
    foreign = {folder.name} if folder.is_file() else _names_in(folder) - {RECORD, *(record.files if record else ())}
    if foreign:
        raise TumSamError(
            f"{folder} has to be written anew, but {min(foreign)} there may be your own work. "
            "Move it away, or choose another folder."
        )


def _names_in(folder: Path) -> set[str]:
    return {entry.name for entry in folder.iterdir()} - FILE_BROWSER_LITTER
