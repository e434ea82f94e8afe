"""Results appear whole or not at all, and replace earlier ones only on request."""

import csv
import errno
import json
import math
import os
import shutil
import uuid
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from tumsam.errors import TumSamError, is_disk_full, setting
from tumsam.files.spelling import guarded
from tumsam.files.staging import cannot_write, clear_abandoned, move, staged, swap

FILE_BROWSER_LITTER = frozenset({".DS_Store", "Thumbs.db", "desktop.ini"})
_LEAST_ROOM_BYTES = 65_536


@contextmanager
def fresh_folder(
    target: Path, *, overwrite: bool = False, owned: Collection[str] = (), private: bool = False
) -> Iterator[Path]:
    """Yield a hidden folder to write into, and rename it to `target` if the block succeeds.

    `owned` holds glob patterns for the names that such a result consists of. With `overwrite`, a folder that holds
    nothing else is replaced; anything else in it may be the user's own work, so it is never removed.
    A `private` folder is closed to other accounts.
    """
    target = target.resolve()
    check_replaceable(target, overwrite, owned)
    with staged(target, private=private) as new, _in_users_words(new, target):
        yield new
        flush([*new.rglob("*"), new])
        _check_folder(target, overwrite, owned)
        try:
            if overwrite:
                swap(new, target)
            else:
                _claim_folder(new, target, owned)
        except PermissionError as error:  # a program that holds a file stops a rename, but not a copy
            copy = shutil.copytree(new, target.with_name(f"{target.name}-{uuid.uuid4().hex[:4]}"))
            raise TumSamError(
                f"Another program is using {target} or its new files, so the result is in {copy} instead."
            ) from error
        flush([target.parent])


@contextmanager
def fresh_file(target: Path, *, overwrite: bool = False) -> Iterator[Path]:
    """Yield a path with the name of `target` to write to, and move the file into place if the block succeeds."""
    target = target.resolve()
    clear_abandoned(target)
    _check_file(target, overwrite)
    with staged(target) as folder, _in_users_words(new := folder / target.name, target):
        yield new
        flush([new])
        _check_file(target, overwrite)
        if overwrite:
            move(new, target)
        else:
            _claim_file(new, target)
        flush([target.parent])


def link_or_copy(path: Path, new: Path) -> None:
    """Give a file a second name that is still free, without using more disk where the file system allows that."""
    if not new.exists():
        try:
            new.hardlink_to(path)
        except OSError:  # this disk has no links
            with fresh_file(new) as copy:
                shutil.copyfile(path, copy)


def discard(folder: Path) -> None:
    """Remove a folder in one step, so that a kill cannot leave a part of it under its name."""
    clear_abandoned(folder)
    with suppress(OSError, TumSamError), staged(folder) as bin_:
        move(folder, bin_ / folder.name)


def spare_inputs(output: Path, inputs: Iterable[Path | None]) -> None:
    """Refuse a file or folder to write that is, or holds, one of the job's inputs."""
    for given in filter(None, inputs):
        places = (given.resolve(), *given.resolve().parents) if output.exists() and given.exists() else ()
        if any(map(output.samefile, places)):
            raise TumSamError(f"{given} is an input, and the result would replace it. Give the result another name.")


def write_json(path: Path, content: Any) -> None:
    """Write strict JSON: NaN and infinity become null."""
    text = json.dumps(_plain(content), indent=2, ensure_ascii=False, allow_nan=False)
    path.write_text(text + "\n", encoding="utf-8", errors="backslashreplace")


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    """Write a table whose text a spreadsheet cannot take for a formula. None and NaN are empty cells."""
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(_cell, columns))
        writer.writerows([_cell(row[column]) for column in columns] for row in rows)


def check_replaceable(target: Path, overwrite: bool, owned: Collection[str]) -> None:
    """Raise what `fresh_folder` would, so that a long job can be refused before it starts."""
    clear_abandoned(target.resolve())
    _check_folder(target.resolve(), overwrite, owned)


def _claim_folder(new: Path, target: Path, owned: Collection[str]) -> None:
    """Rename onto a name that is free, which fails if another run has just put its result there."""
    with suppress(OSError):
        for name in FILE_BROWSER_LITTER:
            (target / name).unlink(missing_ok=True)
        target.rmdir()
    try:
        swap(new, target, replace=False)
    except OSError:
        _check_folder(target, False, owned)
        raise


def _claim_file(new: Path, target: Path) -> None:
    """Unlike a rename, a link fails if another run has just put its file there."""
    try:
        target.hardlink_to(new)
    except OSError:  # or this disk has no links
        _check_file(target, False)
        move(new, target)


def _check_folder(target: Path, overwrite: bool, owned: Collection[str]) -> None:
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
        raise TumSamError(
            f"{target} holds an earlier result.",
            f"Choose another folder, or use {setting('overwrite')} to replace it.",
            "exists",
        )
    if not os.access(target, os.W_OK):
        raise TumSamError(f"Cannot write in {target}: it is read-only. Choose another place.")


def _check_file(target: Path, overwrite: bool) -> None:
    if target.is_dir():
        raise TumSamError(f"{target} is a folder. Give the name of a file to write.")
    if target.exists() and not overwrite:
        raise TumSamError(
            f"{target} already exists.", f"Choose another name, or use {setting('overwrite')} to replace it.", "exists"
        )


@contextmanager
def _in_users_words(new: Path, target: Path) -> Iterator[None]:
    """Let errors name the result, not its hidden stand-in, and a full disk even where a library hides that cause."""
    try:
        yield
    except TumSamError as error:
        error.args, error.cause = (
            (str(error).replace(str(new), str(target)),),
            error.cause.replace(str(new), str(target)),
        )
        raise
    except Exception as error:
        if is_disk_full(error) or _has_no_room(new.parent):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(target)) from error
        if isinstance(error, PermissionError) and str(error.filename).startswith(str(new)):
            raise cannot_write(target.parent, error) from error
        raise


def _has_no_room(folder: Path) -> bool:
    try:
        (folder / "room").write_bytes(os.urandom(_LEAST_ROOM_BYTES))  # random, since some disks compress
    except OSError as error:
        return is_disk_full(error)
    return False


def flush(paths: Iterable[Path]) -> None:
    """Wait until files, and the entries of folders, are on the disk."""
    for path in paths:
        if path.is_file():
            with path.open("r+b") as file:
                os.fsync(file.fileno())
        else:  # a folder's entries, where the system lets us
            with suppress(OSError), ExitStack() as stack:
                stack.callback(os.close, descriptor := os.open(path, os.O_RDONLY))
                os.fsync(descriptor)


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
    return guarded(str(value)) if isinstance(value, str | Path) else value
