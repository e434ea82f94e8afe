"""Register two heads: search, refine, and refuse a result that cannot be shown to be right.

The limits were set on real glioma scans and on heads generated round them (Testing/benchmarks/registration_checks.py).
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

from tumsam.imaging.space.registration.agreement import Agreement, measure_agreement
from tumsam.imaging.space.registration.brain import BrainMatch, Cavity
from tumsam.imaging.space.registration.fit import refine
from tumsam.imaging.space.registration.head import Head
from tumsam.imaging.space.registration.pose import Registration, RegistrationError
from tumsam.imaging.space.registration.search import best_shifts, mirror_of

_LEAST_SHARE = 0.4
# A real head fits clearly better than its mirror image. A symmetric phantom does not, and must fit nearly everywhere.
_CLEAR_LEAD = 0.25
_LEAST_SHARE_IF_SYMMETRIC = 0.75
# With this many, any orientation is usually within 20 degrees of several.
_ORIENTATIONS = 700


@dataclass(frozen=True, eq=False)
class Fit:
    """The best fit of two scans, against which another registration of them is judged."""

    best: Registration
    _swapped: bool
    _brain: BrainMatch | None

    @classmethod
    def of(cls, moving: sitk.Image, fixed: sitk.Image, hint: np.ndarray | None = None) -> "Fit":
        """Fit the scans as `register` does. `hint` is a rigid matrix to start from, if the first search fails."""
        sampled, other, swapped = _roles(moving, fixed)
        found, brain = _fit(sampled, other, np.linalg.inv(hint) if swapped and hint is not None else hint)
        best = Registration(found.pose, found.share, found.residual_mm)
        return cls(best.inverse() if swapped else best, swapped, brain)

    @property
    def by_brain(self) -> bool:
        """Whether a CT's brain led the fit. Otherwise the whole head did, with its fat."""
        return self._brain is not None

    def place_mm(self, centre_mm: np.ndarray, radius_mm: float) -> np.ndarray | None:
        """Find where a ball of the moving scan lies in the fixed one, by the brain in and round it alone.

        Give None if neither scan is a CT, or if that tissue has too little structure to tell.
        """
        sampled_mm = self.best.move(centre_mm) if self._swapped else centre_mm
        if not (self._brain and (found := self._brain.fitted_round(sampled_mm, radius_mm))):
            return None
        return Registration(np.linalg.inv(found.pose) if self._swapped else found.pose).move(centre_mm)


def register(moving: sitk.Image, fixed: sitk.Image) -> Registration:
    """Find the rigid motion that puts the head in `moving` onto the head in `fixed`, from any starting pose.

    Each may be a CT or an MR, whole or stripped. `RegistrationError` is raised for another patient's head, a mirrored
    one, another part of the body, and any other fit that fails.
    """
    return Fit.of(moving, fixed).best


def _roles(moving: sitk.Image, fixed: sitk.Image) -> tuple[Head, Head, bool]:
    """Choose the scan to draw points from, and say whether it is the fixed one.

    It is the MR, or else the one that holds less, so that no point lies on a couch or on a scalp that was stripped.
    """
    first, second = Head.of(moving), Head.of(fixed)
    swapped = (second.is_ct, second.tissue_ml) < (first.is_ct, first.tissue_ml)
    return (second, first, True) if swapped else (first, second, False)


def _fit(sampled: Head, other: Head, hint: np.ndarray | None) -> tuple[Agreement, BrainMatch | None]:
    for starts in _starts(sampled, other, hint):
        found = _best_from(starts, sampled, other)
        mirrored = _best_from(_mirrored_starts(sampled, other, found.pose), sampled, other)
        if mirrored.share >= _LEAST_SHARE and mirrored.total > found.total:
            # The first fit may merely have stuck, so it gets the same good start that the mirror image had from it.
            again = _best_from(_mirrored_starts(sampled, other, mirrored.pose), sampled, other)
            found = max(found, again, key=lambda each: each.total)
        lead = found.lead_over(mirrored)
        if lead <= -_CLEAR_LEAD and mirrored.share >= _LEAST_SHARE:
            raise RegistrationError(
                "One scan is a mirror image of the other: they fit only with left and right swapped. "
                "Export both again from the archive, and do not use the mirrored one."
            )
        least_share = _LEAST_SHARE if lead >= _CLEAR_LEAD else _LEAST_SHARE_IF_SYMMETRIC
        if (lead > -_CLEAR_LEAD and found.share >= least_share) or (other.is_ct and lead >= _CLEAR_LEAD):
            pose, brain = _finished(sampled, other, found.pose)
            finished = measure_agreement(sampled, other, pose)
            # Displaced fat and distortion spoil the outer regions. A brain that fits by itself then shows the head.
            if finished.share >= least_share or (brain and finished.lead_over(mirrored) >= _CLEAR_LEAD):
                return finished, brain
    raise RegistrationError(
        "The registration failed: the two scans do not match at any pose. "
        "Check that both show the head of the same patient, and that they share most of the brain."
    )


def _finished(sampled: Head, other: Head, pose: np.ndarray) -> tuple[np.ndarray, BrainMatch | None]:
    """Make the last, exact fit. On a CT the brain alone leads it, unless the CT shows too little of the brain."""
    cavity = Cavity.of(other, sampled, pose) if other.is_ct else None
    if cavity and (brain := BrainMatch.of(sampled, cavity, pose).fitted()):
        return brain.pose, brain
    return refine(sampled, other, pose, sampled.edges, 50_000), None


def _starts(sampled: Head, other: Head, hint: np.ndarray | None) -> Iterator[Sequence[np.ndarray]]:
    """Yield sets of starting poses, the quickest to find first."""
    yield best_shifts(sampled, other, [np.eye(3)], spacing_mm=8)
    if hint is not None:
        yield [hint]
    yield best_shifts(sampled, other, Rotation.random(_ORIENTATIONS, 0).as_matrix(), spacing_mm=14)[:8]


def _mirrored_starts(sampled: Head, other: Head, pose: np.ndarray) -> list[np.ndarray]:
    """Two starts that are found in different ways, since a mirrored scan would pass if its true fit were missed."""
    left_right = sampled.grid.directions[np.abs(sampled.grid.directions @ pose[0, :3]).argmax()]
    flipped = pose[:3, :3] @ (np.eye(3) - 2 * np.outer(left_right, left_right))
    return [pose @ mirror_of(sampled), *best_shifts(sampled, other, [flipped], spacing_mm=8)]


def _best_from(starts: Sequence[np.ndarray], sampled: Head, other: Head) -> Agreement:
    poses = [refine(sampled.coarse, other.coarse, pose, sampled.coarse.cranium, 4_000) for pose in starts]
    if len(poses) > 1:
        poses = [max(poses, key=lambda pose: measure_agreement(sampled.coarse, other.coarse, pose).total)]
    return measure_agreement(sampled, other, refine(sampled, other, poses[0], sampled.edges, 8_000))
