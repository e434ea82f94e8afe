"""Keep what was costly to make, for as long as nothing that it depends on changes."""

from collections.abc import Callable
from typing import Any, TypeVar

Value = TypeVar("Value")


class Kept:
    """The last value under each name."""

    def __init__(self) -> None:
        self._values: dict[str, tuple[object, Any]] = {}

    def __call__(self, name: str, key: object, make: Callable[[], Value]) -> Value:
        """Give what `make` gave the last time under this name, unless `key`, all that it depends on, has changed."""
        if name not in self._values or self._values[name][0] != key:
            self._values.pop(name, None)  # frees its memory first
            self._values[name] = key, make()
        return self._values[name][1]
