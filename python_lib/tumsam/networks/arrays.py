"""The arrays that go into and come out of the networks. Their axes run superior, posterior and left."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from tumsam.boxes import enclosing, widen
from tumsam.imaging import bounding_box, image_like

if TYPE_CHECKING:
    import torch

Device: TypeAlias = "torch.device | None"
Shape = tuple[int, ...]
Region = tuple[slice, ...]
ORIENTATION = "LPS"
_OPPOSITE = dict(zip("LRPASI", "RLAPIS", strict=True))


@dataclass(frozen=True)
class Volume:
    """Intensities, and the mask of the brain or body. They are zero outside the mask."""

    values: np.ndarray
    inside: np.ndarray
    spacing_mm: tuple[float, ...]

    @property
    def shape(self) -> Shape:
        return self.values.shape


def orientation_of(scan: sitk.Image) -> str:
    """Give the directions, such as LPS, that a scan's axes i, j and k run in most nearly."""
    return sitk.DICOMOrientImageFilter.GetOrientationFromDirectionCosines(scan.GetDirection())


def axes_between(old: str, new: str) -> tuple[list[int], list[bool]]:
    """Say for each array axis of one orientation which axis of the old one it is, and whether it is reversed."""
    old = old[::-1]  # an array's axes are k, j, i
    order = [max(old.find(letter), old.find(_OPPOSITE[letter])) for letter in new[::-1]]
    return order, [old[axis] not in new for axis in order]


def reorient(values: np.ndarray, old: str, new: str = ORIENTATION) -> np.ndarray:
    """Give a view of an array in another orientation."""
    order, flipped = axes_between(old, new)
    return np.flip(values.transpose(order), tuple(np.flatnonzero(flipped).tolist()))


def upright(scan: sitk.Image) -> tuple[np.ndarray, tuple[float, ...]]:
    """Give a view of a scan's voxels in `ORIENTATION`, and their spacing. The view lasts as long as the scan."""
    order, _ = axes_between(stored := orientation_of(scan), ORIENTATION)
    return reorient(sitk.GetArrayViewFromImage(scan), stored), tuple(scan.GetSpacing()[2 - axis] for axis in order)


def as_stored(values: np.ndarray, region: Region, scan: sitk.Image) -> tuple[np.ndarray, Region]:
    """Turn values that fill a region of `upright(scan)` to the scan's own order, and give their region there."""
    order, flipped = axes_between(ORIENTATION, stored := orientation_of(scan))
    sides = zip([region[axis] for axis in order], flipped, scan.GetSize()[::-1], strict=True)
    box = tuple(slice(length - side.stop, length - side.start) if flip else side for side, flip, length in sides)
    return reorient(values, ORIENTATION, stored), box


def on_scan_grid(values: np.ndarray, region: Region, scan: sitk.Image) -> sitk.Image:
    """Make an image on the scan's own grid of values that fill a region of `upright(scan)`."""
    values, box = as_stored(values, region, scan)
    whole = np.zeros(scan.GetSize()[::-1], values.dtype)
    whole[box] = values
    return image_like(whole, scan)


def without_holes(mask: np.ndarray) -> np.ndarray:
    from fill_voids import fill  # Slicer's own Python lacks it, and imports this module

    box, filled = bounding_box(mask), np.zeros(mask.shape, bool)
    filled[box] = fill(mask[box])
    return filled


def shape_at(shape: Shape, spacing_mm: Sequence[float], new_spacing_mm: Sequence[float]) -> Shape:
    return tuple(max(1, round(n * old / new)) for n, old, new in zip(shape, spacing_mm, new_spacing_mm, strict=True))


def on_device(values: np.ndarray, device: Device) -> "torch.Tensor":
    """Give an array as 32-bit numbers on a device. A mask travels there as bytes."""
    import torch  # here, so that options can be checked and scans read before PyTorch has started

    return torch.from_numpy(np.ascontiguousarray(values, bool if values.dtype == bool else "f4")).to(device).float()


def resize(volume: np.ndarray, shape: Shape, kernel: str = "bilinear", device: Device = None) -> np.ndarray:
    """Resample a volume to another number of voxels, averaging where they merge so that detail does not alias."""
    return resized(on_device(volume, None if volume.shape == shape else device), shape, kernel).cpu().numpy()


def resized(values: "torch.Tensor", shape: Shape, kernel: str = "bilinear") -> "torch.Tensor":
    """Resample as `resize` does, without leaving the device."""
    import torch

    changed = [axis for axis in range(3) if shape[axis] != values.shape[axis]]
    for axis in sorted(changed, key=lambda axis: shape[axis] / values.shape[axis]):
        # PyTorch anti-aliases in two dimensions only, and not on every device. Its weights work anywhere.
        unit = torch.eye(values.shape[axis])[None, None]
        weights = torch.nn.functional.interpolate(unit, (shape[axis], unit.shape[-1]), mode=kernel, antialias=True)
        values = along_axis(weights[0, 0], values, axis)
    return values


def along_axis(matrix: "torch.Tensor", values: "torch.Tensor", axis: int) -> "torch.Tensor":
    """Multiply each line of `values` along an axis by the matrix, on the values' device."""
    matrix = matrix.to(values.device)
    if axis == values.ndim - 1:
        return values @ matrix.T
    return (matrix @ values.flatten(axis + 1)).unflatten(-1, values.shape[axis + 1 :])


@dataclass(frozen=True)
class Patch:
    """Values on one region of a grid, and zero on the rest. Its grids all cover the same box in space."""

    values: np.ndarray
    region: Region
    grid: Shape

    def on_grid(self, grid: Shape) -> "Patch":
        """The same values, linearly interpolated onto another grid."""
        if grid == self.grid:
            return self
        source = self.within(widen(self.region, (1, 1, 1), self.grid))
        step = np.divide(self.grid, grid)
        corner = np.array([part.start for part in source.region])
        start = np.floor(corner / step).astype(int)
        stop = np.minimum(np.ceil((corner + source.values.shape) / step).astype(int), grid)
        values = ndimage.affine_transform(
            source.values.astype(np.float32),
            step,
            offset=(start + 0.5) * step - 0.5 - corner,
            output_shape=tuple(stop - start),
            order=1,
            mode="nearest",
        )
        return Patch(values, tuple(map(slice, start.tolist(), stop.tolist())), grid)

    def within(self, region: Region) -> "Patch":
        """The same values on a region that contains this one."""
        pairs = zip(self.region, region, strict=True)
        padding = [(own.start - wide.start, wide.stop - own.stop) for own, wide in pairs]
        return Patch(np.pad(self.values, padding), region, self.grid)

    @staticmethod
    def total(patches: Sequence["Patch"]) -> "Patch":
        """The sum of patches on one grid."""
        region = enclosing(patch.region for patch in patches)
        values = sum((patch.within(region).values for patch in patches), np.zeros((), np.float32))
        return Patch(values, region, patches[0].grid)
