"""How well two heads agree at a pose, region by region.

A wrong head can be fitted as a whole, and gives a respectable mutual information. But its regions each fit best
somewhere else. A resection or oedema, on the other hand, spoils only the regions that it lies in.
"""

from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk

from tumsam.boxes import whole_box, widen
from tumsam.imaging.space.geometry import Grid
from tumsam.imaging.space.registration.head import Head

_REGION_MM = 28
_STEP_MM = 2
_STEPS = 3
_POINTS = 40_000
_FEWEST_REGIONS = 20
# A slope, per millimetre, that is too small to have a direction.
_FLAT = 0.002
# Two fits of a region whose likeness differs by less than this are equally good.
_TIE = 0.02


@dataclass(frozen=True, eq=False)
class Agreement:
    """How alike two scans are in each region, at a pose and at small shifts from it.

    Likeness is the mean squared cosine between the scans' gradients, because an edge runs the same way in MR and in CT.
    It is 1 for the same edges, and a third by chance.
    """

    pose: np.ndarray
    likeness: np.ndarray
    """By axis, shift and region. It is NaN for a region that the other scan does not cover."""
    step_mm: np.ndarray

    @property
    def share(self) -> float:
        """The share of regions that fit best within one step of the pose. It is 0 if there are too few to tell."""
        curves = self._covered
        if curves.shape[-1] < _FEWEST_REGIONS:
            return 0.0
        return float((np.abs(curves.argmax(axis=1) - _STEPS) <= 1).all(axis=0).mean())

    @property
    def total(self) -> float:
        """Likeness beyond chance, summed over the regions, by which to rank poses."""
        return float((self._covered[0, _STEPS] - 1 / 3).sum())

    @property
    def residual_mm(self) -> float:
        """The median distance that a region would move, across its clearest edge, if it were fitted alone."""
        curves = self._covered
        axes = np.ptp(curves, axis=1).argmax(axis=0)
        regions = np.arange(len(axes))
        peaks = curves[axes, :, regions].argmax(axis=1).clip(1, 2 * _STEPS - 1)
        before, best, after = (curves[axes, peaks + shift, regions] for shift in (-1, 0, 1))
        between = ((after - before) / np.maximum(2 * (2 * best - before - after), 1e-6)).clip(-1, 1)
        return float(np.median(np.abs(peaks + between - _STEPS) * self.step_mm[axes]))

    def lead_over(self, rival: "Agreement") -> float:
        """The share of regions that fit better here than at a rival pose, less the share that fit worse."""
        gain = self.likeness[0, _STEPS] - rival.likeness[0, _STEPS]
        gain = gain[np.isfinite(gain)]
        return float(np.mean(gain > _TIE) - np.mean(gain < -_TIE)) if gain.size else 0.0

    @property
    def _covered(self) -> np.ndarray:
        return self.likeness[..., np.isfinite(self.likeness[0, _STEPS])]


def measure_agreement(sampled: Head, other: Head, pose: np.ndarray) -> Agreement:
    """Compare the two heads in cubes of `sampled`, which the 4 x 4 `pose` takes to `other`."""
    spacing_mm = sampled.grid.spacing_mm
    indices = np.argwhere(sampled.edges)
    indices = indices[:: max(len(indices) // _POINTS, 1)]
    region_mm = min(_REGION_MM, (spacing_mm * sampled.grid.shape).max() / 6)
    cubes = (indices * spacing_mm // region_mm).astype(int)
    regions = np.ravel_multi_index(tuple(cubes.T), tuple(cubes.max(axis=0, initial=0) + 1))
    own = _edge_directions(sampled.voxels, spacing_mm)[:, *indices.T]

    step = np.maximum(np.rint(_STEP_MM / spacing_mm), 1).astype(int)
    margin = _STEPS * step
    wider = sampled.grid.part(widen(whole_box(sampled.grid.shape), margin))
    placed = Grid(other.grid.shape, np.linalg.solve(pose, other.grid.affine)).image(other.voxels)
    moved = sitk.Resample(placed, wider.image(np.zeros(wider.shape, np.uint8)), defaultPixelValue=np.nan)
    theirs = _edge_directions(sitk.GetArrayFromImage(moved), spacing_mm)

    shifts = [shift * along for along in np.diag(step) for shift in range(-_STEPS, _STEPS + 1)]
    alike = np.array([np.square((own * theirs[:, *(indices + margin + shift).T]).sum(axis=0)) for shift in shifts])
    seen = np.isfinite(alike).all(axis=0)
    sizes = np.bincount(regions, minlength=1)
    counts = np.bincount(regions[seen], minlength=len(sizes))
    likeness = np.array([np.bincount(regions[seen], row[seen], len(sizes)) for row in alike]) / np.maximum(counts, 1)
    likeness[:, counts <= sizes.max() / 5] = np.nan
    return Agreement(pose, likeness.reshape(3, 2 * _STEPS + 1, -1), step * spacing_mm)


def _edge_directions(voxels: np.ndarray, spacing_mm: np.ndarray) -> np.ndarray:
    slopes = np.array(np.gradient(voxels, *spacing_mm.tolist()))
    return slopes / np.sqrt(np.square(slopes).sum(axis=0) + _FLAT**2)
