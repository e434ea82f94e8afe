"""What a folder holds, without what systems hide in it."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path

from tumsam.files.names import is_dicom_file

_SYSTEM_NAME = re.compile(
    r"__MACOSX|\._|\.(Trash|AppleD|Spotlight|TemporaryItems|DocumentRevisions|ipynb_)"
    r"|(?i:[$#@]recycle)|@eaDir|System Volume Information|lost\+found"
)


def visible(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not _is_hidden(path))


def _is_hidden(path: Path) -> bool:
    if _SYSTEM_NAME.match(path.name):
        return True
    if not path.name.startswith(".") or path.name[1:2].isdecimal():
        return False
    with suppress(OSError):  # exports name folders after series, such as ".5mm", ".Ax T1" and ".t1_mprage"
        return not (path.is_dir() and (not path.name[1].islower() or any(map(is_dicom_file, path.iterdir()))))
    return True


def files_in(folder: Path, seen: set[Path] | None = None) -> Iterator[Path]:
    """List the files at any depth. Subsets are often made of links, so those are followed, to each folder once."""
    seen = set() if seen is None else seen
    if folder.resolve() not in seen:
        seen.add(folder.resolve())
        paths = visible(folder)
        yield from filter(Path.is_file, paths)
        for subfolder in filter(Path.is_dir, paths):
            yield from files_in(subfolder, seen)


def folder_meant_by(source: Path) -> Path | None:
    """Give a folder, or the one that a DICOMDIR stands for. Any other file means none."""
    if source.is_dir():
        return source
    return source.parent if source.name.upper() == "DICOMDIR" and source.is_file() else None


def files_meant_by(source: Path) -> Iterable[Path]:
    """List a folder's files, or the one file that is given."""
    return files_in(folder) if (folder := folder_meant_by(source)) else [source]


def free_place(folder: Path, name: str) -> Path:
    """Give the first of NAME, NAME-2, NAME-3 and so on that a folder does not hold yet."""
    places = (folder / (f"{name}-{number}" if number > 1 else name) for number in count(1))
    return next(place for place in places if not place.exists())
