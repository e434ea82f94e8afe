"""Match the brain of a scan to the soft tissue of a CT, as a whole or round one place.

Scalp and marrow are fat, which an MR displaces, and the neck moves. So only what lies within the skull is used. It is
cut into cubes. In each, the CT's values are predicted from the scan's by a curve of that cube's own, so that uneven
brightness, oedema and contrast agent do no harm. The best pose is the one at which the cubes predict best.
"""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from tumsam.boxes import clipped
from tumsam.imaging.space.geometry import Grid
from tumsam.imaging.space.registration.head import SMOOTHING_MM, Head
from tumsam.imaging.space.registration.pose import Registration, about

_SOFT_HU, _BRAIN_HU = (-25, 150), (-5, 70)
_NARROW_MM = 5  # half the width of the openings through which the skull's cavity must not leak
_CUBE_MM, _POINTS_PER_CUBE = 14, 200
_BACKGROUND = 10  # the terms of a quadratic in three dimensions
_BENDS = (0.1, 0.35, 0.7, 0.96)  # the quantiles of the scan's brightness at which a cube's curve may bend
_LEAST_VARIANCE = 0.25  # in square Hounsfield units
_LEVER_MM = 50.0  # a turn is measured by how far it moves a point this far from its centre
_MOST_STEPS, _LONGEST_STEP_MM, _SETTLED_MM = 20, 1.5, 0.03
_FEWEST_CUBES, _CUBES_FOR_STIFFNESS = 10, 150
_REACHES_MM = (24, 40)  # how far round a place its tissue counts. The second is for where the first shows too little.
# A result is given only if its standard error in every direction is under this. A rough fit of the whole brain is
# still better than one of the scalp, but a rough offset would raise false doubts.
_MOST_ERROR_MM, _MOST_LOCAL_ERROR_MM = 0.45, 0.3


@dataclass(frozen=True, eq=False)
class Cavity:
    """The soft tissue within a CT's skull, blurred as much as the other scan is."""

    grid: Grid
    share: np.ndarray  # of each blurred voxel that comes from that tissue
    fields: np.ndarray  # the Hounsfield units, and their slope along each axis of the grid

    @classmethod
    def of(cls, ct: Head, sampled: Head, pose: np.ndarray) -> "Cavity | None":
        assert ct.hounsfield is not None
        box = clipped(ct.grid.box_around(Registration(pose).move(sampled.coarse.points_mm)), ct.grid.shape)
        values, grid = ct.hounsfield[box], ct.grid.part(box)
        soft = (values > _SOFT_HU[0]) & (values < _SOFT_HU[1])
        width = 2 * np.ceil(_NARROW_MM / grid.spacing_mm).astype(int) + 1
        parts, count = ndimage.label(ndimage.minimum_filter(soft, width))
        if not count or min(grid.shape) < 2:
            return None
        largest = parts == np.bincount(parts.ravel())[1:].argmax() + 1
        # The voxels next to bone are left out, since they hold some of it.
        mask = ndimage.maximum_filter(largest, width) & ndimage.binary_erosion(soft, border_value=1)
        (box,) = ndimage.find_objects(mask.view(np.uint8))
        mask, values, grid = mask[box], values[box].clip(*_BRAIN_HU), grid.part(box)
        extents_mm = grid.directions @ pose[:3, :3] @ sampled.grid.affine[:3, :3]
        wider_mm2 = np.maximum(np.square(extents_mm).sum(axis=1) - grid.spacing_mm**2, 0) / 12
        sigma = np.sqrt(SMOOTHING_MM**2 + wider_mm2) / grid.spacing_mm
        share, total = (
            ndimage.gaussian_filter(each, sigma, output=np.float32, mode="constant", truncate=3)
            for each in (mask, values * mask)
        )
        blurred = (total + 0.01 * np.median(values[mask])) / (share + 0.01)
        return cls(grid, share, np.array([blurred, *np.gradient(blurred)]))

    def holds(self, points_mm: np.ndarray) -> np.ndarray:
        """Tell which points lie so deep in it that neither scan shows bone or fat there."""
        return self._at([self.share], points_mm)[0] > 0.6

    def values_and_slopes(self, points_mm: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, *slopes = self._at(self.fields, points_mm)
        return values, np.stack(slopes, axis=-1) @ np.linalg.inv(self.grid.affine[:3, :3])

    def _at(self, fields: Iterable[np.ndarray], points_mm: np.ndarray) -> list[np.ndarray]:
        indices = np.ascontiguousarray(np.moveaxis(self.grid.to_index(points_mm), -1, 0))
        return [ndimage.map_coordinates(field, indices, order=1, mode="nearest") for field in fields]


@dataclass(frozen=True, eq=False)
class BrainMatch:
    """Cubes of a scan's brain, and the 4 x 4 `pose` that takes them to the CT. The arrays are by cube and point."""

    cavity: Cavity
    pose: np.ndarray
    points_mm: np.ndarray
    weights: np.ndarray  # 0 for a point outside the cavity
    terms: np.ndarray  # orthonormal in each cube: those of a smooth background, and then those of the curve

    @classmethod
    def of(cls, sampled: Head, cavity: Cavity, pose: np.ndarray) -> "BrainMatch":
        sides = np.maximum(np.rint(_CUBE_MM / sampled.grid.spacing_mm), 2).astype(int)
        inside = np.random.default_rng(0).permutation(np.argwhere(np.ones(sides, bool)))[:_POINTS_PER_CUBE]
        corners = np.argwhere(np.ones(-(-np.array(sampled.grid.shape) // sides), bool)) * sides
        move = Registration(pose).move
        corners = corners[cavity.holds(move(sampled.grid.to_mm(corners[:, None] + inside[:12]))).any(axis=1)]
        indices = corners[:, None] + inside
        used = (indices < sampled.grid.shape).all(axis=-1) & cavity.holds(move(sampled.grid.to_mm(indices)))
        at = tuple(np.moveaxis(indices * used[..., None], -1, 0))
        kept = used.mean(axis=1) > 0.3
        indices, used, values = indices[kept], used[kept], sampled.voxels[at][kept]
        bends = np.quantile(values[used], _BENDS) if used.any() else ()
        along = (np.ones(len(inside)), *(inside / sides - 0.5).T)
        background = (one * other * used for one, other in itertools.combinations_with_replacement(along, 2))
        terms = np.stack([*background, values, *(np.maximum(values - bend, 0) for bend in bends)], axis=-1)
        terms *= used[..., None]
        axes, sizes = np.linalg.qr(terms)
        axes *= np.abs(sizes.diagonal(axis1=1, axis2=2))[:, None] > 1e-4  # a cube may have no value beyond some bend
        return cls(cavity, pose, sampled.grid.to_mm(indices), used.astype(float), axes)

    def fitted(self) -> "BrainMatch | None":
        """Find the best pose. Give None if the tissue does not fix one."""
        return self._solved(turns=True)

    def fitted_round(self, centre_mm: np.ndarray, radius_mm: float) -> "BrainMatch | None":
        """Find the best shift for the tissue in and round a ball of the scan. Give None if that does not fix one."""
        distances_mm = np.linalg.norm(self.points_mm - centre_mm, axis=-1) - radius_mm
        for reach_mm in _REACHES_MM:
            weights = self.weights * np.cos(np.pi / 2 * np.clip(distances_mm / reach_mm - 0.3, 0, 1)) ** 2
            if found := self._of_cubes(weights.max(axis=1, initial=0) > 0.05, weights)._solved(turns=False):
                return found
        return None

    def _of_cubes(self, chosen: np.ndarray | slice, weights: np.ndarray) -> "BrainMatch":
        return replace(self, points_mm=self.points_mm[chosen], weights=weights[chosen], terms=self.terms[chosen])

    def _solved(self, turns: bool) -> "BrainMatch | None":
        if len(self.weights) < _FEWEST_CUBES:
            return None
        match, taken, before = self, None, None
        for _ in range(_MOST_STEPS):
            pulls, stiffness = match._pulls(turns)
            step = np.linalg.lstsq(stiffness, pulls.sum(axis=0))[0]
            # Noise makes the steps too short. The last one shows by how much, as in Barzilai and Borwein's method.
            gain = 1 if taken is None else np.clip(taken @ taken / max(taken @ (before - step), 1e-9), 0.5, 3)
            length_mm = gain * np.linalg.norm(step)
            taken, before = gain * step * _LONGEST_STEP_MM / max(length_mm, _LONGEST_STEP_MM), step
            match = match._moved(taken)
            if length_mm < _SETTLED_MM:
                return match if match._error_mm(pulls) < (_MOST_ERROR_MM if turns else _MOST_LOCAL_ERROR_MM) else None
        return None

    def _error_mm(self, pulls: np.ndarray) -> float:
        """Give the standard error in the least certain direction, from how much the cubes disagree.

        The stiffness is measured, since noise alone would make the calculated one large.
        """
        every, steps = max(len(pulls) // _CUBES_FOR_STIFFNESS, 1), np.eye(pulls.shape[1])
        some = self._of_cubes(slice(None, None, every), self.weights)
        rest, *moved = (some._moved(step)._pulls(len(step) > 3)[0].sum(axis=0) for step in (0 * steps[0], *steps))
        stiffness = every * (rest - moved)
        stiffness = (stiffness + stiffness.T) / 2
        if np.linalg.eigvalsh(stiffness)[0] <= 0:
            return np.inf
        return float(np.linalg.norm(np.linalg.solve(stiffness, pulls.T), 2))

    def _pulls(self, turns: bool) -> tuple[np.ndarray, np.ndarray]:
        """Give each cube's pull on the shift and turn, and the stiffness of them all, for a Gauss-Newton step."""
        points_mm = Registration(self.pose).move(self.points_mm)
        values, slopes = self.cavity.values_and_slopes(points_mm)
        if turns:
            slopes = np.concatenate([slopes, np.cross(points_mm - self._centre_mm(), slopes) / _LEVER_MM], axis=-1)
        used = (self.weights > 0)[..., None]
        both = np.concatenate([values[..., None], slopes], axis=-1) * used
        sizes = self.terms.transpose(0, 2, 1) @ both
        varying = (both - self.terms[..., :_BACKGROUND] @ sizes[:, :_BACKGROUND]) * used
        unexplained = (both - self.terms @ sizes) * used
        total, left = (each.transpose(0, 2, 1) @ each / used.sum(axis=1)[..., None] for each in (varying, unexplained))
        before, after = (each[:, 0, :1] + _LEAST_VARIANCE for each in (total, left))
        weights = self.weights.sum(axis=1)[:, None]
        pulls = weights * (total[:, 0, 1:] / before - left[:, 0, 1:] / after)
        return pulls, np.einsum("c,cij->ij", (weights * (1 / after - 1 / before))[:, 0], left[:, 1:, 1:])

    def _centre_mm(self) -> np.ndarray:
        return Registration(self.pose).move(self.points_mm[:, 0].mean(axis=0))

    def _moved(self, step: np.ndarray) -> "BrainMatch":
        turn = Rotation.from_rotvec(step[3:] / _LEVER_MM).as_matrix() if len(step) > 3 else np.eye(3)
        motion = about(self._centre_mm(), turn)
        motion[:3, 3] += step[:3]
        return replace(self, pose=motion @ self.pose)
