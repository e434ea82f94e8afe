"""A digest of settings and inputs. It reads the files, since copying changes their dates and some tools keep them."""

import hashlib
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

from tumsam import __version__
from tumsam.files.folders import files_meant_by

_DETACHED_HEADERS = (".mhd", ".nhdr")
_DATA_FILE = re.compile(r"^(?:ElementDataFile\s*=|data ?file:)\s*(.+?)\s*$", re.IGNORECASE | re.MULTILINE)


def fingerprint(value: Any) -> str:
    return hashlib.sha256(json.dumps([__version__, _described(value)], default=str).encode()).hexdigest()


def _described(value: Any) -> Any:
    if is_dataclass(value):
        return [(each.name, _described(getattr(value, each.name))) for each in fields(value) if each.compare]
    if isinstance(value, Mapping):
        return [(key, _described(item)) for key, item in value.items()]
    if isinstance(value, set | frozenset):
        return sorted(map(_described, value), key=repr)
    if isinstance(value, list | tuple):
        return [_described(item) for item in value]
    if not isinstance(value, Path):
        return value
    try:
        return [(file.name, _digest(file)) for entry in files_meant_by(value) for file in _with_its_data(entry)]
    except OSError:  # The job reports it, in the words that suit the file.
        return "unreadable"


def _with_its_data(path: Path) -> list[Path]:
    if path.suffix.lower() not in _DETACHED_HEADERS:
        return [path]
    named = [path.parent / name for name in _DATA_FILE.findall(path.read_text("utf-8", "replace"))]
    # A header may also give a list or a pattern of files, which lie beside it.
    return [path, *(named if all(map(Path.is_file, named)) else filter(Path.is_file, sorted(path.parent.iterdir())))]


def _digest(path: Path) -> str:
    if not path.is_file():
        return "missing"
    with suppress(OSError), path.open("rb") as file:  # one that is locked must not hide a change in the others
        return hashlib.file_digest(file, "sha256").hexdigest()
    return "unreadable"
