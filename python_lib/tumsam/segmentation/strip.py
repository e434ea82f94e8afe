"""Find the brain in a scan, which may have been stripped already."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import ndimage

from tumsam.errors import TumSamError
from tumsam.models import catalogue
from tumsam.networks.arrays import Device, without_holes
from tumsam.networks.protocols import NO_BRAIN
from tumsam.networks.store import open_store
from tumsam.progress import silent

FindBrain = Callable[[np.ndarray, Sequence[float]], np.ndarray]  # from a head and its spacing to a mask
_LARGEST_BRAIN_ML = 2300
_SMALLEST_BRAIN_ML = 100


def find_brain(
    scan: np.ndarray, spacing_mm: Sequence[float], strip: str, stripper: FindBrain
) -> tuple[np.ndarray, bool]:
    """Give the brain's mask, and whether a skull had to be removed. `strip` is auto, always or never."""
    background = _background(scan)
    tissue = scan != background
    if strip == "never" or (strip == "auto" and _is_plainly_stripped(scan, tissue, background, spacing_mm)):
        return without_holes(tissue), False
    brain = stripper(scan, spacing_mm)
    if brain.sum() * np.prod(spacing_mm) < 1000 * _SMALLEST_BRAIN_ML:
        raise TumSamError(NO_BRAIN)
    if strip == "auto" and np.count_nonzero(brain & tissue) > 0.85 * np.count_nonzero(tissue):
        return without_holes(tissue), False
    return brain, True


def _background(scan: np.ndarray) -> float:
    """The commonest value, which is 0 in a stripped scan unless its intensities were shifted."""
    values, counts = np.unique(scan[::4, ::4, ::4], return_counts=True)
    return float(values[counts.argmax()]) if counts.max() > 0.1 * counts.sum() else float(scan.min())


def _is_plainly_stripped(scan: np.ndarray, tissue: np.ndarray, background: float, spacing_mm: Sequence[float]) -> bool:
    """Whether all that is not background is the size of a brain, and has no dark layer of bone under its surface."""
    strides = [max(1, round(2.5 / step)) for step in spacing_mm]
    coarse = tuple(slice(None, None, stride) for stride in strides)
    spacing = np.multiply(spacing_mm, strides)
    inside = without_holes(tissue[coarse])
    if inside.mean() > 0.9 or inside.sum() * spacing.prod() > 1000 * _LARGEST_BRAIN_ML:
        return False
    depth_mm = ndimage.distance_transform_edt(inside, sampling=spacing)
    signal = scan[coarse] - min(background, scan.min())
    deep, shallow = signal[depth_mm > 15], signal[(depth_mm > 3) & (depth_mm <= 15)]
    return deep.size > 0 and shallow.size > 0 and bool(np.mean(shallow < 0.5 * np.median(deep)) < 0.12)


def by_deepbet(device: Device) -> FindBrain:
    store, entry = open_store(str(device or "cpu")), catalogue.find("stripper", "deepbet")
    return lambda head, spacing_mm: store.load(entry).brain_mask(head, spacing_mm, silent)
