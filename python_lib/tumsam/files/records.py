"""Read the JSON files that TumSam has stored."""

import json
from pathlib import Path
from typing import Any

from tumsam.errors import TumSamError, check_format_version


def read_record(path: Path, newest_version: int, remedy: str = "Restore it from a copy.") -> dict[str, Any]:
    """Read a stored record, unless it is damaged or in a newer format. `remedy` is the advice if it is damaged."""
    try:
        record = json.loads(path.read_bytes())
        version = int(record.get("format_version", 0))
    except (ValueError, TypeError, AttributeError) as error:
        raise TumSamError(f"{path} is damaged.", remedy) from error
    check_format_version(version, newest_version, path)
    return record
