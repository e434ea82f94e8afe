"""Whole heads and planning CTs generated round a stripped brain, and the changes that come between two scans."""

import numpy as np
import SimpleITK as sitk
from scipy import ndimage
from scipy.spatial.transform import Rotation

from tumsam.imaging import image_like
from tumsam.imaging.space.geometry import Grid
from tumsam.imaging.space.registration.pose import about
from tumsam.phantom.lesion import smooth_noise


def random_pose(rng, scan, degrees=20, shift_mm=100):
    """A 4 x 4 rigid motion of up to so much, about the scan's centre."""
    axis, way = (vector / np.linalg.norm(vector) for vector in rng.normal(size=(2, 3)))
    rotation = Rotation.from_rotvec(axis * degrees * rng.random() ** (1 / 3), degrees=True)
    pose = about(Grid.of(scan).corners_mm().mean(axis=0), rotation.as_matrix())
    pose[:3, 3] += way * shift_mm * rng.random() ** (1 / 3)
    return pose


def placed(scan, pose):
    """The same voxels, with the header moved by `pose`."""
    grid = Grid.of(scan)
    return Grid(grid.shape, pose @ grid.affine).image(sitk.GetArrayFromImage(scan))


def rescanned(scan, pose, spacing_mm, rng, noise=0.03):
    """The head moved by `pose` and scanned again on upright voxels, each the mean over its thickness."""
    corners = Grid.of(placed(scan, pose)).corners_mm()
    low, high = corners.min(axis=0), corners.max(axis=0)
    layers = max(round(spacing_mm[2] / 1.5), 1)
    fine = np.divide(spacing_mm, (1, 1, layers))
    size = np.ceil((high - low) / fine).astype(int).tolist()
    air = float(sitk.GetArrayViewFromImage(scan).min())
    again = sitk.Resample(
        placed(scan, pose), size, sitk.Transform(), sitk.sitkLinear, low, fine, np.eye(3).ravel(), air, sitk.sitkFloat32
    )
    again = sitk.BinShrink(again, (1, 1, layers))
    voxels = sitk.GetArrayFromImage(again)
    tissue = voxels > air
    voxels[tissue] += rng.normal(0, noise * np.median(voxels[tissue] - air), np.count_nonzero(tissue))
    return image_like(voxels, again)


def mirrored(scan):
    """Left and right swapped in the voxels, under the same header."""
    axis = int(np.abs(Grid.of(scan).directions[:, 0]).argmax())
    return image_like(np.flip(sitk.GetArrayFromImage(scan), axis), scan)


def whole_head(brain, seed=0, fat_shift_mm=(0, 0, 0), sunk_mm=0, grey_hu=0):
    """An MR and a planning CT of one head, with a skull that follows the brain. The CT has a neck, mask and couch.

    On the MR, the fat of scalp and marrow is displaced by `fat_shift_mm` (LPS). A brain that has sunk back in the skull
    leaves `sunk_mm` more fluid in front of it, on both scans. On the CT, grey matter is `grey_hu` denser than white.
    """
    rng = np.random.default_rng(seed)
    brain = sitk.DICOMOrient(sitk.Cast(brain, sitk.sitkFloat32), "LPS")
    margin = np.ceil(np.divide((25, 35, 25), brain.GetSpacing())).astype(int)
    brain = sitk.ConstantPad(brain, (margin * (1, 1, 3)).tolist(), margin.tolist())
    values, spacing = sitk.GetArrayFromImage(brain), np.array(brain.GetSpacing()[::-1])
    inside = values > 0
    relative = values / np.median(values[inside])
    height_mm = ndimage.gaussian_filter(ndimage.distance_transform_edt(~inside, spacing), 2 / spacing)
    height_mm *= 1 + 0.15 * smooth_noise(values.shape, 25 / spacing, rng).clip(-2, 2)
    centre = np.argwhere(inside).mean(axis=0)
    up, back, left = (np.indices(values.shape).T - centre).T * spacing[:, None, None, None]
    height_mm -= sunk_mm * np.maximum(-back, 0) / np.sqrt(up**2 + back**2 + left**2 + 1)
    neck_mm = np.hypot(back - 15, left)
    neck = (up < 0) & (neck_mm < 50) & (height_mm > 9)
    layers_mm = (0, 2, 3, 5, 6, 7, 9, 10, 14, 16)
    mr = np.where(inside, relative, np.interp(height_mm, layers_mm, (0.4, 0.4, 0.1, 0.1, 0.6, 0.1, 0.1, 1.9, 1.3, 0)))
    if np.any(fat_shift_mm):
        fat = np.interp(height_mm, layers_mm, (0, 0, 0, 0, 0.5, 0, 0, 1.8, 0.9, 0)) * ~inside
        mr += ndimage.shift(fat, np.divide(fat_shift_mm[::-1], spacing), order=1) - fat
    mr = np.where(neck, 0.8, mr) * (1 + 0.1 * smooth_noise(values.shape, 90 / spacing, rng))
    ct = np.interp(height_mm, layers_mm, (10, 10, 1300, 1300, 600, 1400, 1300, -90, 30, -1000))
    ct = np.where(inside, np.interp(relative, (0.4, 0.8, 1.15), (8, 34 + grey_hu / 2, 34 - grey_hu / 2)), ct)
    ct = np.where(neck, np.where(neck_mm < 14, 600, 50), ct)
    ct[(np.abs(height_mm - 19) < 1) & (back < 20) & ~neck] = -300
    ct[:, -4:] = 200
    ct += rng.normal(0, 4, values.shape)
    mr = np.abs(300 * mr + rng.normal(0, 8, values.shape))
    return image_like(mr.astype(np.float32), brain), image_like(ct.astype(np.float32), brain)


def positions_mm(scan):
    return Grid.of(scan).to_mm(np.moveaxis(np.indices(scan.GetSize()[::-1], np.float32), 0, -1))


def bent(points_mm, centre_mm, at_80_mm):
    """Where the tissue really lies that an MR without correction for its gradients shows at these points."""
    away_mm = points_mm - centre_mm
    return points_mm + away_mm * at_80_mm / 80**3 * np.square(away_mm).sum(axis=-1, keepdims=True)


def distorted(mr, centre_mm, at_80_mm):
    indices = Grid.of(mr).to_index(bent(positions_mm(mr), centre_mm, at_80_mm))
    return image_like(ndimage.map_coordinates(sitk.GetArrayFromImage(mr), np.moveaxis(indices, -1, 0), order=1), mr)


def as_ratio(mr, rng):
    """The uniform image of MP2RAGE, in which air and bone are noise round mid grey."""
    voxels = sitk.GetArrayFromImage(mr)
    relative = voxels / np.median(voxels[voxels > voxels.mean()])
    signal, contrast = np.clip(7 * relative - 1, 0, 1), np.tan(np.arcsin(np.clip(relative - 1, -0.98, 0.98)) / 2)
    first, second = (each + rng.normal(0, 0.03, (*each.shape, 2)) @ (1, 1j) for each in (signal * contrast, signal))
    ratio = (first.conj() * second).real / (abs(first) ** 2 + abs(second) ** 2)
    return image_like((4095 * (ratio + 0.5)).astype(np.float32), mr)


def roughened(ct, rng, contrast=1.0):
    """A CT whose brain is no copy of the MR's: it has less `contrast`, patches of its own, noise, and a bright rim."""
    voxels, spacing = sitk.GetArrayFromImage(ct), Grid.of(ct).spacing_mm
    soft = np.abs(voxels - 25) < 30
    voxels[soft] = 30 + contrast * (voxels[soft] - 30)
    voxels += 3 * smooth_noise(voxels.shape, 8 / spacing, rng) + 40 * ndimage.gaussian_filter(
        (voxels > 300).astype(np.float32), 4 / spacing
    )
    return image_like(ndimage.gaussian_filter(voxels, 0.6 / spacing) + np.float32(rng.normal(0, 4, voxels.shape)), ct)


def in_frame(ct):
    """A CT with the four metal posts of a stereotactic frame, whose pins throw streaks across their slices."""
    voxels, points = sitk.GetArrayFromImage(ct), positions_mm(ct)
    low, high = points[0, 0, 0] + 12, points[-1, -1, -1] - 12
    pins_mm = high[2] - 70
    for x in (low[0], high[0]):
        for y in (low[1], high[1]):
            across, along = points[..., 0] - x, points[..., 1] - y
            voxels[(np.hypot(across, along) < 6) & (points[..., 2] < pins_mm + 5)] = 3000
            near = np.abs(points[..., 2] - pins_mm) < 4
            voxels[near] += 25 * np.sin(60 * np.arctan2(across[near], along[near]))
    return image_like(voxels, ct)
