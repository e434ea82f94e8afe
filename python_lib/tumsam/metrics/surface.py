"""Distances between the surfaces of two masks, measured between the centres of their boundary voxels."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.spatial import KDTree

from tumsam.errors import TumSamError
from tumsam.metrics.masks import Mask, as_masks, as_spacing, joint_box

HD95_DEFINITIONS = ("directed", "pooled")
# Headers store spacing in single precision, which must not push a distance of exactly one tolerance over it.
ROUNDING_MM = 1e-5


@dataclass(frozen=True)
class SurfaceDistances:
    """From each boundary voxel of one mask to the nearest of the other; infinite if the other is empty."""

    a_to_b_mm: NDArray[np.float64]
    b_to_a_mm: NDArray[np.float64]

    def hd95_mm(self, definition: str = "directed") -> float:
        if definition not in HD95_DEFINITIONS:
            raise TumSamError(f"Unknown HD95 definition {definition!r}. Choose {' or '.join(HD95_DEFINITIONS)}.")
        if not (self.a_to_b_mm.size and self.b_to_a_mm.size):
            return self.mean_mm()
        sets = [self._pooled_mm()] if definition == "pooled" else [self.a_to_b_mm, self.b_to_a_mm]
        return max(float(np.percentile(distances, 95)) for distances in sets)

    def mean_mm(self) -> float:
        pooled = self._pooled_mm()
        return float(pooled.mean()) if pooled.size else math.nan

    def dice(self, tolerance_mm: float) -> float:
        pooled = self._pooled_mm()
        return float(np.mean(pooled <= _reach_mm(tolerance_mm))) if pooled.size else math.nan

    def _pooled_mm(self) -> NDArray[np.float64]:
        return np.concatenate([self.a_to_b_mm, self.b_to_a_mm])


def surface_distances(a: ArrayLike, b: ArrayLike, spacing: ArrayLike) -> SurfaceDistances:
    """Measure once for several metrics. A boundary voxel shares a face with the outside or with the array's edge."""
    first, second = _cropped(a, b)
    spacing_mm = as_spacing(spacing, first.ndim)
    first, second = (boundary(mask, range(mask.ndim)) for mask in (first, second))
    return SurfaceDistances(nearest_mm(first, second, spacing_mm), nearest_mm(second, first, spacing_mm))


def hd95(a: ArrayLike, b: ArrayLike, spacing: ArrayLike, definition: str = "directed") -> float:
    """The 95th percentile Hausdorff distance in mm: infinite if one mask is empty, NaN if both are.

    "directed" is the larger of the two directed percentiles, as in MONAI. "pooled" is the percentile of both
    directions' distances together, as in MedPy.
    """
    return surface_distances(a, b, spacing).hd95_mm(definition)


def mean_surface_distance(a: ArrayLike, b: ArrayLike, spacing: ArrayLike) -> float:
    """The mean over the boundary voxels of both masks, in mm: infinite if one mask is empty, NaN if both are."""
    return surface_distances(a, b, spacing).mean_mm()


def surface_dice(a: ArrayLike, b: ArrayLike, spacing: ArrayLike, tolerance_mm: float) -> float:
    """The share of both masks' boundary voxels that lie within the tolerance of the other's boundary."""
    return surface_distances(a, b, spacing).dice(tolerance_mm)


def added_path_length(
    reference: ArrayLike, candidate: ArrayLike, spacing: ArrayLike, tolerance_mm: float = 0.0, slice_axis: int = 0
) -> float:
    """The length in mm of outline to draw, slice by slice, to turn the candidate into the reference.

    As in Vaassen et al. (2020), it counts the reference's outline pixels that are farther than the tolerance from the
    candidate's outline on the same slice. Each counts for the mean pixel size.
    """
    wanted, drawn = _cropped(reference, candidate)
    spacing_mm = as_spacing(spacing, wanted.ndim).copy()
    reach_mm = _reach_mm(tolerance_mm)
    in_plane = list(range(wanted.ndim))
    if wanted.ndim == 3:
        del in_plane[slice_axis]
        spacing_mm[slice_axis] = reach_mm + 1  # puts every other slice out of reach
    distances_mm = nearest_mm(boundary(wanted, in_plane), boundary(drawn, in_plane), spacing_mm)
    return float(np.count_nonzero(distances_mm > reach_mm) * spacing_mm[in_plane].mean())


def boundary(mask: Mask, axes: Iterable[int]) -> Mask:
    """The voxels of the mask with a neighbour outside it along one of the axes."""
    inner = mask.copy()
    for axis in axes:
        kept, source = np.moveaxis(inner, axis, 0), np.moveaxis(mask, axis, 0)
        kept[1:] &= source[:-1]
        kept[:-1] &= source[1:]
        kept[0] = kept[-1] = False
    inner ^= mask
    return inner


def nearest_mm(source: Mask, target: Mask, spacing_mm: NDArray[np.float64]) -> NDArray[np.float64]:
    """From each voxel of `source`, in C order, to the nearest voxel of `target`."""
    starts, ends = np.flatnonzero(source), np.flatnonzero(target)
    if not ends.size:
        return np.full(starts.size, np.inf)

    def points_mm(voxels: NDArray[np.intp]) -> NDArray[np.float64]:
        return np.column_stack(np.unravel_index(voxels, source.shape)) * spacing_mm

    distances_mm = np.zeros(starts.size)
    apart = ~target.ravel()[starts]
    tree = KDTree(points_mm(ends), leafsize=32, balanced_tree=False, compact_nodes=False)
    distances_mm[apart] = tree.query(points_mm(starts[apart]))[0]
    return distances_mm


def _cropped(a: ArrayLike, b: ArrayLike) -> list[Mask]:
    masks = as_masks([a, b])
    box = joint_box(masks)
    return [np.ascontiguousarray(mask[box]) for mask in masks]


def _reach_mm(tolerance_mm: float) -> float:
    if not 0 <= tolerance_mm < math.inf:
        raise TumSamError(f"The tolerance must be 0 mm or more, not {tolerance_mm}.")
    return tolerance_mm + ROUNDING_MM
