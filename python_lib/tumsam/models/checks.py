"""Which detectors have passed `tumsam models check` on this machine."""

import hashlib
import json
from pathlib import Path
from typing import Any

from tumsam.files.output import fresh_file, write_json
from tumsam.files.records import read_record
from tumsam.models.entry import Entry, sha256

FORMAT_VERSION = 1
_DESCRIPTIVE = ("name", "title", "terms", "trained_on", "validated_on", "preference", "page", "url")


def outcomes(entry: Entry, record: Path) -> dict[str, bool]:
    """Give the detector's last outcome on the "sample" and on the user's "cases", where it has been checked."""
    return _read(record).get(_key(entry), {}) if record.is_file() else {}


def save_outcome(entry: Entry, basis: str, passed: bool, record: Path) -> None:
    checks = _read(record) if record.is_file() else {}
    checks.setdefault(_key(entry), {})[basis] = passed
    with fresh_file(record, overwrite=True) as path:
        write_json(path, {"format_version": FORMAT_VERSION, "checks": checks})


def _read(record: Path) -> dict[str, Any]:
    return read_record(record, FORMAT_VERSION, "Delete it, and check your detectors again.").get("checks", {})


def _key(entry: Entry) -> str:
    """Digest the weights and how they are used, so that a change of either needs a new check."""
    settings = {name: value for name, value in entry.settings().items() if name not in _DESCRIPTIVE}
    unverified = [sha256(file) for file in entry.unverified_files()]
    return hashlib.sha256(json.dumps([settings, unverified], sort_keys=True).encode()).hexdigest()
