"""Ratio images, in which the air is not dark."""

import functools
import itertools

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from tumsam.imaging.space.geometry import Grid


def without_noisy_air(scan: sitk.Image) -> sitk.Image | None:
    """Darken the air and bone of a ratio image, such as MP2RAGE's, where they are grey noise. Give None for others."""
    voxels = sitk.GetArrayViewFromImage(scan)
    if not np.isfinite(sample := voxels[::4, ::4, ::4]).all():
        return None
    dark, bright = np.percentile(sample, (1, 99))
    ways = itertools.product((1, -1), repeat=3)
    corners = np.array([voxels[::k, ::j, ::i][:4, :8, :8] for k, j, i in ways], np.float32)
    level = np.median(corners.mean(axis=(1, 2, 3))) - dark
    noise = np.median(np.abs(np.diff(corners)).mean(axis=(1, 2, 3)))
    if level <= 0.3 * (bright - dark) or noise <= 0.08 * (bright - dark):
        return None
    # An edge in tissue is smooth along at least one axis, and noise along none.
    values = voxels.astype(np.float32)
    steps = (np.abs(np.diff(values, axis=axis, append=values.take([-1], axis))) for axis in range(3))
    roughness = functools.reduce(np.minimum, (ndimage.uniform_filter(each, 3) for each in steps))
    return Grid.of(scan).image(np.where(roughness > 0.4 * noise, np.float32(dark), values))
