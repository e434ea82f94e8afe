"""A scan reduced to what placing it needs: voxels of 3 to 4 mm, one scale of intensity, and where it ends."""

from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from tumsam.anatomy.cuts import Cut, slanted_cuts, square_cuts
from tumsam.errors import TumSamError
from tumsam.imaging import bounding_box
from tumsam.imaging.space.geometry import Grid, is_volume

BRIGHTEST = 1.35  # times the brain's median. Tumours, vessels and fat count as no brighter than this.
_VOXEL_MM = 3.5
_PADDING_MM = 18
_LARGEST_BRAIN_ML = 2300
_LARGEST_BRAIN_MM = 170
_CENTRE_SHIFT_MM = 25


class NotPlacedError(TumSamError):
    """The brain could not be put into the template's space. The message says why."""

    code = "not_placed"


@dataclass(frozen=True, eq=False)
class CoarseScan:
    grid: Grid
    values: np.ndarray  # 1 is the median of the brain
    tissue: np.ndarray  # the brain, or the whole head
    exceeds_a_brain: bool  # in size, or by having no blank background, and so is taken for a whole head
    cuts: list[Cut]
    thickness_mm: np.ndarray  # of the tissue along each axis

    def shows(self, points_mm: np.ndarray) -> np.ndarray:
        """Tell which points, of any shape (..., 3), lie in the scanned part of the patient."""
        shown = np.ones(points_mm.shape[:-1], bool)
        for cut in self.cuts:
            shown &= cut.beyond_mm(points_mm) <= 0
        return shown

    def centres_mm(self) -> np.ndarray:
        """Give the places where the brain's centre may be. A neck draws a head's centre of mass away from it."""
        middle = (
            _deepest(self.tissue, self.grid.spacing_mm) if self.exceeds_a_brain else ndimage.center_of_mass(self.tissue)
        )
        middle_mm = self.grid.to_mm(np.array(middle))
        # What is cut off shifts the centre, too.
        ways = [cut.outwards for cut in self.cuts if cut.thickness_mm < _LARGEST_BRAIN_MM]
        return middle_mm + _CENTRE_SHIFT_MM * np.array([np.zeros(3), *ways])


def coarse_scan(scan: sitk.Image, brain: sitk.Image | None) -> CoarseScan:
    """Reduce a scan, and the mask of its brain if there is one."""
    if not is_volume(scan):
        raise NotPlacedError("The image is not a 3-D scan.")
    if brain is not None and not Grid.of(brain).matches(Grid.of(scan)):
        raise TumSamError("The brain's mask is not on the scan's grid. Resample it to the scan first.")
    voxels, grid = _in_standard_order(sitk.GetArrayViewFromImage(scan), Grid.of(scan))
    # Every other voxel of a fine scan is enough, and eight times quicker.
    strides = np.maximum(np.round(_VOXEL_MM / 2 / grid.spacing_mm + 0.01), 1).astype(int)
    thinned = tuple(slice(None, None, stride) for stride in strides)
    grid = Grid(voxels[thinned].shape, grid.affine @ np.diag([*strides, 1]))
    values = np.nan_to_num(voxels[thinned].astype(np.float32), copy=False, posinf=0, neginf=0)
    if brain is None:
        inside, is_head = _find_tissue(values, grid)
    else:
        inside, is_head = _in_standard_order(sitk.GetArrayViewFromImage(brain), Grid.of(scan))[0][thinned] > 0, False
    if not inside.any():
        raise NotPlacedError("The scan shows no brain.")

    black = np.percentile(values[::2, ::2, ::2], 1)
    box = bounding_box(inside)
    values, inside, grid = values[box] - black, inside[box], grid.part(box)
    square, thickness_mm = square_cuts(inside, grid), grid.spacing_mm * grid.shape
    slanted = slanted_cuts(inside, grid, list(square.values()))
    factors = np.maximum(np.round(_VOXEL_MM / grid.spacing_mm - 0.01), 1).astype(int)
    tissue = _block_means(inside, factors) > 0.5
    to_fine = np.diag([*factors, 1.0])
    to_fine[:3, 3] = (factors - 1) / 2
    grid = Grid(tissue.shape, grid.affine @ to_fine)
    level = _level_in_skull(_block_means(values, factors), tissue, grid) if is_head else np.median(values[inside])
    if not (level > 0 and tissue.any()):
        raise NotPlacedError("The scan shows no brain.")
    values = _block_means(np.clip(values / level, 0, BRIGHTEST) * inside, factors)

    air = np.ceil(_PADDING_MM / grid.spacing_mm).astype(int)
    padding = [[0 if (axis, end) in square else air[axis] for end in (0, 1)] for axis in range(3)]
    grid = grid.part([slice(-low, length + high) for (low, high), length in zip(padding, grid.shape, strict=True)])
    values = _continued(np.pad(values, padding), grid, slanted) if slanted else np.pad(values, padding)
    return CoarseScan(grid, values, np.pad(tissue, padding), is_head, [*square.values(), *slanted], thickness_mm)


def _in_standard_order(voxels: np.ndarray, grid: Grid) -> tuple[np.ndarray, Grid]:
    """Turn the axes to run superior, posterior and left, without a copy, so that the storage order has no effect."""
    stored = sitk.DICOMOrientImageFilter.GetOrientationFromDirectionCosines(grid.directions[::-1].T.ravel().tolist())
    affine = grid.affine.copy()
    for axis, letter in enumerate(stored[::-1]):
        if letter in "RAI":
            voxels = np.flip(voxels, axis)
            affine[:, 3] += affine[:, axis] * (grid.shape[axis] - 1)
            affine[:, axis] *= -1
    order = sorted(range(3), key=lambda axis: "SIPALR".index(stored[::-1][axis]))
    voxels = voxels.transpose(order)
    return voxels, Grid(voxels.shape, affine[:, [*order, 3]])


def _find_tissue(values: np.ndarray, grid: Grid) -> tuple[np.ndarray, bool]:
    """Separate the patient from the air, and tell whether there is more of them than a brain."""
    sample = values[::2, ::2, ::2]
    corner = np.median(values[np.ix_(*[[0, -1]] * 3)])
    share = np.mean(sample != corner)
    if share < 0.9 and share * values.size * grid.spacing_mm.prod() < 1000 * _LARGEST_BRAIN_ML:
        return values != corner, False
    black, bright = np.percentile(sample, [1, 98])
    parts, count = ndimage.label(values > black + 0.1 * (bright - black))
    if not count:
        return parts > 0, True
    sizes = np.bincount(parts.ravel())[1:]
    air = np.append(True, sizes < 0.1 * sizes.max())[parts]
    # Holes are filled slice by slice, since the dark skull and the sinuses are open to the outside.
    in_plane = np.zeros((3, 3, 3), bool)
    in_plane[1] = ndimage.generate_binary_structure(2, 1)
    parts, _ = ndimage.label(np.pad(air, ((0, 0), (1, 1), (1, 1)), constant_values=True), in_plane)
    return (parts != parts[:, :1, :1])[:, 1:-1, 1:-1], True


def _deepest(tissue: np.ndarray, spacing_mm: np.ndarray) -> np.ndarray:
    """Find the index of the middle of the thickest part."""
    depth_mm = ndimage.distance_transform_edt(np.pad(tissue[::2, ::2, ::2], 1), sampling=2 * spacing_mm)
    return 2 * (np.argwhere(depth_mm > 0.85 * depth_mm.max()).mean(axis=0) - 1)


def _level_in_skull(values: np.ndarray, tissue: np.ndarray, grid: Grid) -> float:
    """Estimate the brain's median intensity from the middle of the head."""
    if not tissue.any():
        return 0.0
    offsets_mm = (np.argwhere(tissue) - _deepest(tissue, grid.spacing_mm)) * grid.spacing_mm
    distances_mm = np.linalg.norm(offsets_mm, axis=1)
    return float(np.median(values[tissue][distances_mm <= distances_mm.min() + 55]))


def _continued(values: np.ndarray, grid: Grid, cuts: list[Cut]) -> np.ndarray:
    """Continue the scan beyond some cuts, so that a cut does not look like the brain's surface once it is blurred."""
    points_mm = grid.to_mm(np.moveaxis(np.indices(grid.shape), 0, -1))
    missing = np.any([cut.beyond_mm(points_mm) > -grid.spacing_mm.max() for cut in cuts], axis=0)
    nearest = ndimage.distance_transform_edt(missing, grid.spacing_mm, return_distances=False, return_indices=True)
    return values[tuple(nearest)]


def _block_means(values: np.ndarray, factors: np.ndarray) -> np.ndarray:
    values = np.pad(
        values, [(0, -length % factor) for length, factor in zip(values.shape, factors, strict=True)], "edge"
    )
    values = values.astype(np.float32, copy=False)
    for axis, factor in enumerate(factors):
        values = sum(values[(slice(None),) * axis + (slice(start, None, factor),)] for start in range(factor)) / factor
    return values.astype(np.float32, copy=False)
