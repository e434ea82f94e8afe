"""Search all poses for the one in which the template fits a scan, and refuse where no pose clearly does."""

import numpy as np
from scipy.spatial.transform import Rotation

from tumsam.anatomy.coarse import CoarseScan, NotPlacedError
from tumsam.anatomy.fitting import FINE, MIDDLE, SEARCH, Fits, fit_poses, rotations_of
from tumsam.anatomy.template import Template, transformed

_THINNEST_MM = 60
_WHOLE = 0.85  # coverage
_LEAST_SCORE = {"brain": 0.75, "head": 0.5}
_SIZES = (0.65, 1.3)  # along any axis, as multiples of the template's
# A pose is clearly better than another if it leaves at most this share of the other's misfit. Whole brains leave a
# quarter to a half of the misfit of their best wrong pose.
_CLEARLY_BETTER = 0.75
_UPRIGHT_DEGREES = 60
_USUAL_DEGREES = 35
_SAME_POSE_MM = 20
_LANDMARKS = np.vstack([np.hstack([60 * np.eye(3), -60 * np.eye(3)]), np.ones(6)])
_NO_BRAIN = "The scan does not look like a T1-weighted MRI of a brain."


def find_pose(scan: CoarseScan, template: Template) -> Fits:
    """Give the one fit that is right, or raise `NotPlacedError`."""
    thinnest_mm = min([*scan.thickness_mm, *(cut.thickness_mm for cut in scan.cuts)])
    if thinnest_mm < _THINNEST_MM:
        raise NotPlacedError(f"The scan shows only a slab of {thinnest_mm:.0f} mm, not the whole brain.")
    fits = fit_poses(scan, template, _starts(scan), SEARCH)
    upright = is_upright(fits.poses)
    chosen = np.concatenate([_best_different(fits, upright), _best_different(fits, ~upright)])
    fits = fit_poses(scan, template, fits.poses[chosen], MIDDLE)
    if scan.exceeds_a_brain:  # skulls differ more than brains do, so the fit takes longer to settle
        fits = fit_poses(scan, template, fits.poses, MIDDLE)
    if fits.scores.max() < _LEAST_SCORE["head" if scan.exceeds_a_brain else "brain"]:
        raise NotPlacedError(_NO_BRAIN)
    fit = fit_poses(scan, template, _choose(scan, template, fits)[None], FINE)
    sizes = np.linalg.svd(fit.poses[0, :3, :3], compute_uv=False)
    if not (_SIZES[0] < sizes.min() and sizes.max() < _SIZES[1]):
        raise NotPlacedError(_NO_BRAIN)
    return fit


def coverage_of(scan: CoarseScan, template: Template, pose: np.ndarray) -> np.ndarray:
    """Measure the shares of the template's left and right halves that lie in the scanned part of the patient."""
    brain_mm = template.grid.to_mm(3 * np.argwhere(template.depth_mm[::3, ::3, ::3] > 0))
    left_mm = brain_mm[brain_mm[:, 0] > 0]
    return scan.shows(transformed(pose, np.stack([left_mm, left_mm * [-1, 1, 1]]))).mean(axis=1)


def _choose(scan: CoarseScan, template: Template, fits: Fits) -> np.ndarray:
    """Choose a pose. A wrong one can swap left and right, so one that contradicts the header must be beyond doubt."""
    ranked = _best_different(fits, np.ones(len(fits.poses), bool), len(fits.poses))
    misfits = 1 - fits.scores[ranked]
    close = fits.poses[ranked[_CLEARLY_BETTER * misfits <= misfits[0]]]
    if coverage_of(scan, template, close[0]).mean() < _WHOLE:
        if len(close) > 1 or not is_upright(close[0]):
            raise NotPlacedError("The scan shows only a part of the brain, too little to tell where that part lies.")
        return close[0]
    if len(close) > 1:
        close = close[turn_degrees(close) < _USUAL_DEGREES]
    if not len(close):
        raise NotPlacedError("The shape of the brain does not show which way the head lies.")
    return close[0]


def _starts(scan: CoarseScan) -> np.ndarray:
    """List poses to start from: three as the header says for each likely centre, and sixty turned every way."""
    centres_mm = scan.centres_mm()
    nodding = Rotation.from_euler("x", [[0], [-25], [25]], degrees=True).as_matrix()
    starts = [(rotation, centre_mm) for centre_mm in centres_mm for rotation in nodding]
    starts += [(rotation, centres_mm[0]) for rotation in Rotation.create_group("I").as_matrix()]
    return np.array([np.vstack([np.column_stack(start), [0, 0, 0, 1]]) for start in starts])


def turn_degrees(poses: np.ndarray) -> np.ndarray:
    """Measure how far each pose turns the template."""
    return np.degrees(Rotation.from_matrix(rotations_of(poses)).magnitude())


def is_upright(poses: np.ndarray) -> np.ndarray:
    """Tell which poses agree with the header about where the patient's top, front and left are."""
    return turn_degrees(poses) < _UPRIGHT_DEGREES


def _best_different(fits: Fits, among: np.ndarray, count: int = 3) -> np.ndarray:
    """Give the indices of the best fits, leaving out those that have reached the same pose as a better one."""
    chosen: list[int] = []
    landmarks_mm = fits.poses[:, :3] @ _LANDMARKS
    for index in np.argsort(-fits.scores, kind="stable"):
        apart_mm = np.linalg.norm(landmarks_mm[chosen] - landmarks_mm[index], axis=1).max(axis=1)
        if among[index] and len(chosen) < count and (apart_mm > _SAME_POSE_MM).all():
            chosen.append(index)
    return np.array(chosen, int)
