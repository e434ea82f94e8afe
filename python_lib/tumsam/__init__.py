"""Brain metastasis contouring, contour evaluation and blinded reader studies."""

from importlib import import_module
from typing import Any

__version__ = "0.4.0.dev0"

# Imported on first use, so that the command starts at once and Slicer loads only what it needs.
_HOMES = {
    "TumSamError": "errors",
    "read_image": "imaging",
    "read_mask": "imaging",
    "dice": "metrics",
    "iou": "metrics",
    "hd95": "metrics",
    "staple": "metrics",
    "bradley_terry": "stats",
    "open_reading": "study",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tumsam' has no attribute {name!r}")
    return getattr(import_module(f"tumsam.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *_HOMES]
