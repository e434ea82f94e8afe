"""Shrunken real tumours, drawn spots and cysts, set into real brains. Training's generator shares no code with this."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.spatial.distance import pdist
from scipy.spatial.transform import Rotation

from tumsam.phantom.lesion import Look, draw_lesion

_HALF_MM = 14
_LEAST_ENHANCEMENT = 1.15  # of a tumour's upper quartile over its brain's median; others are not given to any brain


@dataclass(frozen=True)
class Tumour:
    signal: np.ndarray  # in 1 mm voxels, as a multiple of its brain's median
    mask: np.ndarray
    length_mm: float


def largest_tumour(scan, core):
    """The largest tumour of a stripped scan in 1 mm voxels, or None if it hardly enhances."""
    parts, _ = ndimage.label(core, np.ones((3, 3, 3)))
    mask = parts == np.bincount(parts[core]).argmax()
    signal = np.where(scan > 0, scan / np.median(scan[scan > 0]), 1)
    if np.percentile(signal[mask], 75) < _LEAST_ENHANCEMENT:
        return None
    box = tuple(slice(max(0, side.start - 25), side.stop + 25) for side in ndimage.find_objects(mask.astype(int))[0])
    surface = np.argwhere(mask & ~ndimage.binary_erosion(mask))
    return Tumour(signal[box], mask[box], pdist(surface[:: 1 + len(surface) // 1500]).max())


def with_small_tumours(scan, core, tumours, count, rng):
    """The scan with `count` tumours of 6 to 13 mm in its tissue, and their mask."""
    scan, added, free = scan.astype(np.float32), np.zeros_like(core), _free_tissue(scan, core)
    for place in rng.permutation(len(tumours))[:count]:
        tumour, centre = tumours[place], rng.choice(np.argwhere(free))
        shrinking = tumour.length_mm / rng.uniform(6.5, 13)
        matrix = Rotation.random(random_state=rng).as_matrix() * shrinking
        offset = np.array(ndimage.center_of_mass(tumour.mask)) - matrix @ np.full(3, _HALF_MM)
        signal, cover = (
            ndimage.affine_transform(
                ndimage.gaussian_filter(layer.astype(np.float32), 0.3 * shrinking),
                *(matrix, offset, (2 * _HALF_MM + 1,) * 3),
                order=1,
                mode="nearest",
            )
            for layer in (tumour.signal, tumour.mask)
        )
        box = tuple(slice(at - _HALF_MM, at + _HALF_MM + 1) for at in centre)
        host, brain = scan[box], scan[box] > 0
        blend = np.minimum(2 * ndimage.gaussian_filter(cover, 0.7), 1) * brain
        host += blend * (signal * np.median(host[brain]) - host)
        added[box] |= (cover > 0.5) & brain
        free[tuple(slice(max(0, at - 25), at + 25) for at in centre)] = False
    return scan, added


def with_spots(scan, core, diameters_mm, rng):
    """The scan with a bright spot of each diameter and two cysts, and the masks of the spots and of the cysts.

    A spot is 30 to 100% brighter than the brain's median, before its voxels blur it. A cyst is as dark as fluid.
    """
    level, free = np.median(scan[scan > 0]), _free_tissue(scan, core)
    signal, spots, cysts = (scan / level - 1).astype(np.float32), np.zeros_like(core), np.zeros_like(core)
    looks = [Look(size, rng.uniform(0.3, 1), mottling=0.03) for size in diameters_mm]
    for look in [*looks, *(Look(rng.uniform(6, 18), -0.6, mottling=0.02) for _ in range(2))]:
        centre = rng.choice(np.argwhere(free))
        mask = spots if look.contrast > 0 else cysts
        mask |= draw_lesion(signal, scan > 0, (1, 1, 1), centre + rng.uniform(-0.5, 0.5, 3), look, rng)
        free[tuple(slice(max(0, at - 20), at + 20) for at in centre)] = False
    return np.maximum(signal + 1, 0.01) * level * (scan > 0), spots, cysts


def _free_tissue(scan, core):
    tissue = np.abs(ndimage.uniform_filter(scan.astype(np.float32), 5) / np.median(scan[scan > 0]) - 1) < 0.2
    free = tissue & ndimage.minimum_filter(scan > 0, 7) & ~ndimage.maximum_filter(core, 31)
    return free & np.pad(np.ones(np.subtract(scan.shape, 2 * _HALF_MM), bool), _HALF_MM)
