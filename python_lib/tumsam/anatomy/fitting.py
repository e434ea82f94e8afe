"""Fit the template to a scan by an affine transform, from many starting poses at once.

Each step is one of inverse compositional Gauss-Newton (Baker and Matthews, 2004), so the derivatives are those of the
template and are computed once. A pose is a 4 x 4 matrix from template coordinates to the scan's LPS millimetres.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import ndimage

from tumsam.anatomy.coarse import BRIGHTEST, CoarseScan
from tumsam.anatomy.template import Template

_OUTLIER = 0.2  # a difference in intensity from which on a point counts less: a tumour, or a wide ventricle
_LEAST_SHOWN = 0.25  # of the template. With less of it in the scan, anything fits.


@dataclass(frozen=True)
class Level:
    blur_mm: float
    spacing_mm: int  # between the points that are compared
    reach_mm: float  # how far outside the brain they lie
    steps: int
    stiffness: float  # how strongly the template keeps its own size and shape


SEARCH = Level(blur_mm=8, spacing_mm=18, reach_mm=24, steps=12, stiffness=1.0)
MIDDLE = Level(blur_mm=4, spacing_mm=11, reach_mm=12, steps=10, stiffness=0.15)
FINE = Level(blur_mm=2, spacing_mm=7, reach_mm=6, steps=8, stiffness=0.08)


def _small_changes() -> np.ndarray:
    """List the twelve ways in which a pose can change: three shifts, three turns, and six changes of shape."""
    changes = np.zeros((12, 4, 4))
    for axis, (one, other) in enumerate([(1, 2), (2, 0), (0, 1)]):
        changes[axis, axis, 3] = 1
        changes[3 + axis, one, other], changes[3 + axis, other, one] = -1, 1
        changes[6 + axis, axis, axis] = 1
        changes[9 + axis, one, other] = changes[9 + axis, other, one] = 1
    return changes


_CHANGES = _small_changes()
_LARGEST_STEP = np.array([15.0] * 3 + [0.3] * 3 + [0.08] * 6)


@dataclass(frozen=True, eq=False)
class Fits:
    poses: np.ndarray
    scores: np.ndarray  # the correlation of scan and template, from -1 to 1


def fit_poses(scan: CoarseScan, template: Template, poses: np.ndarray, level: Level) -> Fits:
    """Improve each of a stack of poses. No step can turn one into a mirror image."""
    points, expected, derivatives, products = _comparison(template, scan.exceeds_a_brain, level)
    blurred = ndimage.gaussian_filter(scan.values, level.blur_mm / scan.grid.spacing_mm, mode="nearest", truncate=3)
    to_index = np.linalg.inv(scan.grid.affine)[:3]
    unknowns = derivatives.shape[1]
    # Shear is rarer than a long or a wide head. The small terms keep the equations solvable when nothing is in view.
    stiffness = np.full(unknowns, 1e-7)
    stiffness[6:12] = level.stiffness * np.array([1, 1, 1, 6, 6, 6])
    stiffness[12:] = 1e-3
    shading = np.zeros((len(poses), len(points)))

    def observe(poses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        indices = (to_index @ poses @ points.T).transpose(1, 0, 2)
        values = ndimage.map_coordinates(blurred, indices, order=1, mode="nearest")
        return values, scan.shows(points @ poses[:, :3].transpose(0, 2, 1))

    for _ in range(level.steps):
        values, shown = observe(poses)
        difference = values - expected
        weights = shown / (1 + ((difference - shading) / _OUTLIER) ** 2) / len(points)
        normal = (weights @ products).reshape(-1, unknowns, unknowns) + np.diag(stiffness)
        pull = (weights * difference) @ derivatives
        pull[:, 6:12] += stiffness[6:12] * _strains(poses)
        step = np.linalg.solve(normal, pull[..., None])[..., 0]
        shading = step[:, 12:] @ derivatives[:, 12:].T
        change = np.tensordot(np.clip(step[:, :12], -_LARGEST_STEP, _LARGEST_STEP), _CHANGES, 1)
        poses = poses @ np.linalg.inv(np.eye(4) + change + change @ change / 2)
    values, shown = observe(poses)
    scores = np.where(shown.mean(axis=1) > _LEAST_SHOWN, _correlation(values, expected, shown), -1)
    return Fits(poses, scores)


def rotations_of(poses: np.ndarray) -> np.ndarray:
    """Give the rotation that is closest to each pose."""
    left, _, right = np.linalg.svd(poses[..., :3, :3])
    return left @ right


def _strains(poses: np.ndarray) -> np.ndarray:
    """Measure how far each pose stretches and shears the template, in the order of the last six changes."""
    strain = rotations_of(poses).transpose(0, 2, 1) @ poses[:, :3, :3] - np.eye(3)
    return strain[:, [0, 1, 2, 1, 2, 0], [0, 1, 2, 2, 0, 1]]


def _correlation(values: np.ndarray, expected: np.ndarray, counted: np.ndarray) -> np.ndarray:
    count = np.maximum(counted.sum(axis=1, keepdims=True), 1)
    one, other = ((each - (each * counted).sum(axis=1, keepdims=True) / count) * counted for each in (values, expected))
    return (one * other).sum(axis=1) / np.sqrt((one**2).sum(axis=1) * (other**2).sum(axis=1) + 1e-12)


@cache
def _comparison(template: Template, has_skull: bool, level: Level) -> tuple[np.ndarray, ...]:
    """Give the points to compare, the template's intensity there, its derivatives, and their products in pairs."""
    axis_mm = level.spacing_mm * np.arange(-(120 // level.spacing_mm), 120 // level.spacing_mm + 1.0)
    points_mm = np.stack(np.meshgrid(axis_mm, axis_mm, axis_mm), axis=-1).reshape(-1, 3)
    points_mm = points_mm[template.sample(template.depth_mm, points_mm) > -level.reach_mm]

    stride = 2 if level.blur_mm >= 4 else 1
    voxels = np.minimum(template.head if has_skull else template.brain, BRIGHTEST)[::stride, ::stride, ::stride]
    blurred = ndimage.gaussian_filter(
        voxels, level.blur_mm / stride / template.grid.spacing_mm, mode="nearest", truncate=3
    )

    def intensity(points_mm: np.ndarray) -> np.ndarray:
        return ndimage.map_coordinates(blurred, template.grid.to_index(points_mm).T / stride, order=1, mode="nearest")

    expected = intensity(points_mm)
    gradient = np.stack([intensity(points_mm + step) - intensity(points_mm - step) for step in 2 * np.eye(3)], 1) / 4
    points = np.column_stack([points_mm, np.ones(len(points_mm))])
    motion = np.einsum("pi,cip->pc", gradient, _CHANGES[:, :3] @ points.T)
    # The scan may be brighter or darker than the template, and more so on one side.
    shading = np.column_stack([np.ones(len(points)), expected, expected[:, None] * points_mm / 100])
    derivatives = np.column_stack([motion, shading])
    return points, expected, derivatives, (derivatives[:, :, None] * derivatives[:, None, :]).reshape(len(points), -1)
