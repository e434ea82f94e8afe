"""Results appear whole or not at all, and replace earlier ones only on request."""

import csv
import json
import math
import os
import shutil
import uuid
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tumsam.errors import TumSamError

FILE_BROWSER_LITTER = frozenset({".DS_Store", "Thumbs.db", "desktop.ini"})


@contextmanager
def fresh_folder(target: Path, *, overwrite: bool = False, owned: Collection[str] = ()) -> Iterator[Path]:
    """Yield a hidden folder to write into, and rename it to `target` if the block succeeds.

    `owned` holds glob patterns for the names that such a result consists of. With `overwrite`, a folder that holds
    nothing else is replaced; anything else in it may be the user's own work, so it is never removed.
    """
    target = target.resolve()
    check_replaceable(target, overwrite, owned)
    with _staging_beside(target) as staging:
        new = staging / "new"
        new.mkdir()
        yield new
        check_replaceable(target, overwrite, owned)
        _flush(new.rglob("*"))
        earlier = staging / "earlier"
        try:
            if target.exists():
                target.rename(earlier)
            new.rename(target)
        finally:
            if earlier.exists() and not target.exists():
                earlier.rename(target)


@contextmanager
def fresh_file(target: Path, *, overwrite: bool = False) -> Iterator[Path]:
    """Yield a path with the name of `target` to write to, and move the file into place if the block succeeds."""
    target = target.resolve()
    if target.is_dir():
        raise TumSamError(f"{target} is a folder. Give the name of a file to write.")
    if target.exists() and not overwrite:
        raise TumSamError(f"{target} already exists. Choose another name, or add --overwrite to replace it.")
    with _staging_beside(target) as staging:
        new = staging / target.name
        yield new
        _flush([new])
        new.replace(target)


def write_json(path: Path, content: Any) -> None:
    """Write strict JSON: NaN and infinity become null."""
    text = json.dumps(_plain(content), indent=2, ensure_ascii=False, allow_nan=False)
    path.write_text(text + "\n", encoding="utf-8")


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    """Write a table whose text a spreadsheet cannot take for a formula. None and NaN are empty cells."""
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(_cell, columns))
        writer.writerows([_cell(row[column]) for column in columns] for row in rows)


def check_replaceable(target: Path, overwrite: bool, owned: Collection[str]) -> None:
    """Raise what `fresh_folder` would, so that a long job can be refused before it starts."""
    target = target.resolve()
    if not target.exists():
        return
    if not target.is_dir():
        raise TumSamError(f"{target} is a file. Give the name of a folder to write.")
    if target == Path.cwd() or os.path.ismount(target):
        raise TumSamError(f"{target} is in use and cannot be replaced by a result. Name a new folder inside it.")
    present = [entry for entry in target.iterdir() if entry.name not in FILE_BROWSER_LITTER]
    foreign = sorted(entry.name for entry in present if not any(entry.match(pattern) for pattern in owned))
    if foreign:
        raise TumSamError(f"{target} holds other files, such as {foreign[0]}. Choose a new or empty folder.")
    if present and not overwrite:
        raise TumSamError(f"{target} holds an earlier result. Choose another folder, or add --overwrite to replace it.")


@contextmanager
def _staging_beside(target: Path) -> Iterator[Path]:
    staging = target.with_name(f".partial-{uuid.uuid4().hex[:8]}")
    try:
        staging.mkdir(parents=True)
    except OSError as error:
        raise TumSamError(f"Cannot write in {target.parent}: {error.strerror}. Choose another place.") from error
    try:
        yield staging
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _flush(paths: Iterable[Path]) -> None:
    for path in paths:
        if path.is_file():
            with path.open("r+b") as file:
                os.fsync(file.fileno())


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):  # numpy arrays and scalars
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return str(value) if isinstance(value, Path) else value


def _cell(value: Any) -> Any:
    if isinstance(value, float) and math.isnan(value):
        return None
    if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")):
        return "'" + value
    return value
