"""A scan prepared for registration: coarse voxels on one scale of brightness, and the part of it that is rigid."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from tumsam.boxes import bounding_box
from tumsam.imaging.hounsfield import has_hounsfield_units
from tumsam.imaging.noisy_air import without_noisy_air
from tumsam.imaging.space.geometry import Grid, is_volume
from tumsam.imaging.space.registration.pose import RegistrationError

FINE_MM = 1.75
COARSE_MM = 4.0
SMOOTHING_MM = 1.0
TISSUE_LEVEL = 0.15
_BRAIN_LEVEL = 0.5
# Air, fat, fluid, brain and bone each get a share of the scale, so that a histogram of 32 bins tells them apart.
_HOUNSFIELD_LEVELS = ((-1000, -130, 0, 70, 1500), (0, 0.22, 0.38, 0.62, 1))
# Lower than this below the top of the head come the jaw and the neck, which move against the skull.
_CRANIUM_MM = 150
_MARGIN_MM = 4
_NOISE_SLOPE = 0.008  # per millimetre


@dataclass(frozen=True, eq=False)
class Head:
    """Voxels from 0 (air) to 1, with the brain near a half."""

    voxels: np.ndarray
    grid: Grid
    is_ct: bool
    hounsfield: np.ndarray | None = None  # a CT's own values, not smoothed

    @classmethod
    def of(cls, scan: sitk.Image) -> "Head":
        if not is_volume(scan):
            raise RegistrationError("Only 3-D scans of four slices or more can be registered.")
        if scan.GetPixelID() in (sitk.sitkUInt8, sitk.sitkInt8):
            scan = sitk.Cast(scan, sitk.sitkFloat32)
        small = _binned(scan, FINE_MM)
        is_ct = has_hounsfield_units(small)
        if not is_ct and (quiet := without_noisy_air(scan)):
            small = _binned(quiet, FINE_MM)
        values = np.nan_to_num(sitk.GetArrayFromImage(small).astype(np.float32), posinf=0, neginf=0)
        voxels = np.interp(values, *_HOUNSFIELD_LEVELS).astype(np.float32) if is_ct else _scaled_mr(values)
        grid = Grid.of(small)
        box = bounding_box(voxels > TISSUE_LEVEL, np.ceil(3 * _MARGIN_MM / grid.spacing_mm).astype(int))
        if min(voxels[box].shape) < 4:
            raise RegistrationError("One of the scans is blank, so it cannot be registered.")
        return cls(voxels[box], grid.part(box), is_ct, values[box] if is_ct else None).smoothed(SMOOTHING_MM)

    def smoothed(self, sigma_mm: float) -> "Head":
        voxels = ndimage.gaussian_filter(self.voxels, sigma_mm / self.grid.spacing_mm, mode="nearest", truncate=2.5)
        return replace(self, voxels=voxels)

    def binned(self, spacing_mm: float) -> "Head":
        small = _binned(self.grid.image(self.voxels), spacing_mm)
        return Head(sitk.GetArrayFromImage(small), Grid.of(small), self.is_ct)

    @cached_property
    def coarse(self) -> "Head":
        return self.binned(COARSE_MM).smoothed(COARSE_MM / 2)

    @cached_property
    def tissue_ml(self) -> float:
        return np.count_nonzero(self.voxels > TISSUE_LEVEL) * float(self.grid.spacing_mm.prod()) / 1000

    @cached_property
    def cranium(self) -> np.ndarray:
        """A mask of the head above the jaw, with a rim of the air around it."""
        spacing_mm = self.grid.spacing_mm
        mask = ndimage.maximum_filter(self.voxels > TISSUE_LEVEL, 2 * np.rint(_MARGIN_MM / spacing_mm).astype(int) + 1)
        # Counted along the scan's own axis, so that the same voxels are used however its header tilts it.
        upwards = self.grid.directions[:, 2]
        axis = int(np.abs(upwards).argmax())
        from_top = np.moveaxis(mask, axis, 0)[:: -1 if upwards[axis] > 0 else 1]
        areas = from_top.sum(axis=(1, 2))
        from_top[int(np.argmax(areas > areas.max() / 4) + _CRANIUM_MM / spacing_mm[axis]) :] = False
        return mask

    @cached_property
    def points_mm(self) -> np.ndarray:
        """The position of each voxel of the cranium."""
        return self.grid.to_mm(np.argwhere(self.cranium))

    @cached_property
    def edges(self) -> np.ndarray:
        """A mask of the half of the cranium where the brightness changes fastest, which is what fixes a position."""
        steepness = np.square(np.gradient(self.voxels, *self.grid.spacing_mm.tolist())).sum(axis=0)
        return self.cranium & (steepness >= max(np.median(steepness[self.cranium]), _NOISE_SLOPE**2))

    def at(self, points_mm: np.ndarray) -> np.ndarray:
        """Interpolate the brightness at some positions. It is NaN outside the scan."""
        indices = np.moveaxis(self.grid.to_index(points_mm), -1, 0)
        return ndimage.map_coordinates(self.voxels, indices, order=1, cval=np.nan)


def _binned(image: sitk.Image, spacing_mm: float) -> sitk.Image:
    factors = np.clip(np.rint(spacing_mm / np.array(image.GetSpacing())), 1, np.array(image.GetSize()) // 4)
    return sitk.BinShrink(image, factors.astype(int).tolist())


def _scaled_mr(voxels: np.ndarray) -> np.ndarray:
    voxels = np.maximum(voxels - np.percentile(voxels[::2, ::2, ::2], 2), 0)
    bright = voxels[voxels > voxels.mean()]
    if not bright.size:
        return voxels
    relative = voxels / np.median(bright)
    # Fat and enhancement are many times as bright as brain on some scans, and must not take most of the scale.
    return np.interp(relative, (0, 1.5, 3), (0, 1.5 * _BRAIN_LEVEL, 1)).astype(np.float32)
