"""The JSON files that TumSam stores, each with the version of its format."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tumsam.errors import TumSamError, check_format_version
from tumsam.files.output import fresh_file, write_json


def read_record(path: Path, newest_version: int, remedy: str = "Restore it from a copy.") -> dict[str, Any]:
    """Read a stored record, unless it is damaged or in a newer format. `remedy` is the advice if it is damaged."""
    try:
        record = json.loads(path.read_bytes())
        version = int(record.get("format_version", 0))
    except (ValueError, TypeError, AttributeError) as error:
        raise TumSamError(f"{path} is damaged.", remedy) from error
    check_format_version(version, newest_version, path)
    return record


def write_record(path: Path, version: int, content: Mapping[str, Any]) -> None:
    """Replace a record, whole or not at all."""
    with fresh_file(path, overwrite=True) as new:
        write_json(new, {"format_version": version, **content})
