"""Find the brain in a scan, which may have been stripped already."""

from collections.abc import Callable, Sequence

import numpy as np

from tumsam.errors import TumSamError
from tumsam.models import catalogue
from tumsam.networks.arrays import Device, without_holes
from tumsam.networks.protocols import NO_BRAIN
from tumsam.networks.store import open_store
from tumsam.progress import silent
from tumsam.scan import Scan

FindBrain = Callable[[np.ndarray, Sequence[float]], np.ndarray]  # from a head and its spacing to a mask
_SMALLEST_BRAIN_ML = 100


def find_brain(
    values: np.ndarray, spacing_mm: Sequence[float], scan: Scan, strip: str, stripper: FindBrain
) -> tuple[np.ndarray, bool]:
    """Give the brain's mask, and whether a skull had to be removed. `values` are the scan's, turned upright."""
    tissue = values != _background(values)
    if strip == "never" or (strip == "auto" and scan.skull == "absent"):
        return without_holes(tissue), False
    brain = stripper(values, spacing_mm)
    if brain.sum() * np.prod(spacing_mm) < 1000 * _SMALLEST_BRAIN_ML:
        raise TumSamError(NO_BRAIN)
    if strip == "auto" and np.count_nonzero(brain & tissue) > 0.85 * np.count_nonzero(tissue):
        return without_holes(tissue), False
    return brain, True


def _background(scan: np.ndarray) -> float:
    """The commonest value, which is 0 in a stripped scan unless its intensities were shifted."""
    values, counts = np.unique(scan[::4, ::4, ::4], return_counts=True)
    return float(values[counts.argmax()]) if counts.max() > 0.1 * counts.sum() else float(scan.min())


def by_deepbet(device: Device) -> FindBrain:
    store, entry = open_store(str(device or "cpu")), catalogue.find("stripper", "deepbet")
    return lambda head, spacing_mm: store.load(entry).brain_mask(head, spacing_mm, silent)
