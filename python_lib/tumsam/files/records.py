"""The JSON files that TumSam stores, each with the version of its format."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import MISSING, fields, is_dataclass
from pathlib import Path
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin

from tumsam.errors import TumSamError, check_format_version
from tumsam.files.output import fresh_file, write_json
from tumsam.wording import listed

_WRITTEN_AS = {Path: (str,), float: (float, int)}


class WrongValue(TumSamError):
    """A value in JSON is missing, unknown or of the wrong type."""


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


def from_json(value: Any, hint: Any, name: str) -> Any:
    """Turn what JSON holds into the type `hint`, such as a dataclass. `name` stands for the value in messages."""
    origin, parts = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        return None if value is None else from_json(value, parts[0], name)
    if origin in (tuple, Sequence, Collection) and isinstance(value, list):
        return tuple(from_json(each, parts[0], name) for each in value)
    if origin in (dict, Mapping) and isinstance(value, dict):
        return {key: from_json(each, parts[1], name) for key, each in value.items()}
    if origin is Literal and value in parts:
        return value
    if is_dataclass(hint) and isinstance(hint, type) and isinstance(value, dict):
        needed = [each.name for each in fields(hint) if each.default is each.default_factory is MISSING]
        if lacking := [key for key in needed if key not in value]:
            raise WrongValue(f"{name} lacks {listed(lacking)}.")
        hints = {each.name: each.type for each in fields(hint)}
        return hint(**{key: from_json(each, hints.get(key), f"{name}.{key}") for key, each in value.items()})
    if type(value) in _WRITTEN_AS.get(hint, (hint,)) or (hint is int and type(value) is float and value.is_integer()):
        return hint(value)
    raise WrongValue(f"{name} cannot be {json.dumps(value)}." if hint else f"{name} is no setting.")
