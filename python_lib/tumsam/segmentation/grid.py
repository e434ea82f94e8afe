"""Resampling between grids that cover the same box in space and differ only in their number of voxels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage
from torch.nn import functional

Shape = tuple[int, ...]
Region = tuple[slice, ...]


def shape_at(shape: Shape, spacing_mm: Sequence[float], new_spacing_mm: Sequence[float]) -> Shape:
    return tuple(max(1, round(n * old / new)) for n, old, new in zip(shape, spacing_mm, new_spacing_mm, strict=True))


def resize(volume: np.ndarray, shape: Shape, kernel: str = "bilinear") -> np.ndarray:
    """Resample a whole volume, averaging where voxels merge so that fine detail does not alias."""
    values = torch.from_numpy(np.ascontiguousarray(volume, dtype=np.float32))
    # PyTorch anti-aliases in two dimensions only: within slices first, then across them.
    if values.shape[1:] != shape[1:]:
        values = functional.interpolate(values[:, None], shape[1:], mode=kernel, antialias=True)[:, 0]
    if values.shape[0] != shape[0]:
        columns = values.reshape(1, 1, values.shape[0], -1)
        values = functional.interpolate(columns, (shape[0], columns.shape[3]), mode=kernel, antialias=True)
    return values.reshape(shape).numpy()


def widen(region: Region, margin: Sequence[int], shape: Shape) -> Region:
    return tuple(
        slice(max(0, part.start - extra), min(size, part.stop + extra))
        for part, extra, size in zip(region, margin, shape, strict=True)
    )


@dataclass(frozen=True)
class Patch:
    """Values on one region of a grid; they are zero on the rest of it."""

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
        axes = zip(*(patch.region for patch in patches), strict=True)
        region = tuple(slice(min(part.start for part in parts), max(part.stop for part in parts)) for parts in axes)
        values = sum((patch.within(region).values for patch in patches), np.zeros((), np.float32))
        return Patch(values, region, patches[0].grid)
