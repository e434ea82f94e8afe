"""Put a brain into the template's space, and say where things lie in it."""

from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

from tumsam.anatomy.coarse import NotPlacedError, coarse_scan
from tumsam.anatomy.fitting import rotations_of
from tumsam.anatomy.search import coverage_of, find_pose, is_upright, turn_degrees
from tumsam.anatomy.template import REGIONS, load_template, transformed
from tumsam.imaging.space.geometry import Grid

UNKNOWN_LOCATION = "unknown"
_MIDLINE_MM = 4.0  # the fissure between the hemispheres is no plane, so nothing this near it is given a side
# Where a scan shows much less of one hemisphere than of the other, the middle is less sure.
_ONE_SIDED_COVERAGE, _ONE_SIDED_MM = 0.25, 12.0
_OUTSIDE_MM = 15.0
_SQUARE_DEGREES = 30
_ACROSS_DEGREES = 15  # however a scanner tilts its slices, one of their axes stays this near to left-right


@dataclass(frozen=True, eq=False)
class Placement:
    """Where a patient's brain lies. Points have any shape (..., 3), and are the scan's LPS millimetres."""

    matrix: np.ndarray  # affine, from the scan to template coordinates
    coverage: float  # the share of the brain that the scan shows, from 0 to 1
    score: float  # the correlation of scan and template
    sides_known: bool = True
    one_sided: bool = False

    def to_template(self, points_mm: np.ndarray) -> np.ndarray:
        """Give template coordinates: millimetres left of, behind and above the centre of the average brain."""
        return transformed(self.matrix, points_mm)

    def from_template(self, template_mm: np.ndarray) -> np.ndarray:
        return transformed(np.linalg.inv(self.matrix), template_mm)

    def mirror(self, points_mm: np.ndarray) -> np.ndarray:
        """Give the matching points in the other hemisphere."""
        return self.from_template(self.to_template(points_mm) * [-1, 1, 1])

    def expected_intensity(self, points_mm: np.ndarray) -> np.ndarray:
        """Give the average contrast-enhanced T1 intensity at these places, where the brain's median is 1."""
        template = load_template()
        return template.sample(template.brain, self.to_template(points_mm))

    def depth_mm(self, points_mm: np.ndarray) -> np.ndarray:
        """Give the depth below the surface of the average brain, which is negative outside it."""
        template = load_template()
        return template.sample(template.depth_mm, self.to_template(points_mm))

    def regions(self, points_mm: np.ndarray) -> np.ndarray:
        """Give each point's region, or the nearest one, as an index into `REGIONS`."""
        template = load_template()
        return template.sample(template.regions, self.to_template(points_mm), order=0)

    def location(self, points_mm: np.ndarray) -> str:
        """Name the side and region that hold most of one lesion's points, such as "left parietal"."""
        points_mm = np.reshape(points_mm, (-1, 3))
        if not len(points_mm) or self.depth_mm(points_mm).max() < -_OUTSIDE_MM:
            return UNKNOWN_LOCATION
        region = REGIONS[np.bincount(self.regions(points_mm)).argmax()]
        if region == "brainstem":
            return region
        left_mm = self.to_template(points_mm)[:, 0].mean()
        if abs(left_mm) < _MIDLINE_MM:
            return f"midline {region}"
        if not self.sides_known or (self.one_sided and abs(left_mm) < _ONE_SIDED_MM):
            return f"{region}, side unknown"
        return f"{'left' if left_mm > 0 else 'right'} {region}"


def place_brain(scan: sitk.Image, brain: sitk.Image | None = None) -> Placement:
    """Place a T1-weighted scan, in any pose, or raise `NotPlacedError`.

    `brain` is a mask on the scan's grid. Without it, the scan may be a whole head or a stripped brain.
    """
    coarse, template = coarse_scan(scan, brain), load_template()
    fit = find_pose(coarse, template)
    left, right = coverage_of(coarse, template, fit.poses[0]).tolist()
    one_sided = abs(left - right) > _ONE_SIDED_COVERAGE
    sides_known = not _lost_its_orientation(Grid.of(scan), fit.poses[0])
    return Placement(np.linalg.inv(fit.poses[0]), (left + right) / 2, float(fit.scores[0]), sides_known, one_sided)


def placement_of(scan: sitk.Image, brain: sitk.Image | None = None) -> Placement | None:
    """As `place_brain`, but give None for a scan that cannot be placed."""
    try:
        return place_brain(scan, brain)
    except NotPlacedError:
        return None


def _lost_its_orientation(grid: Grid, pose: np.ndarray) -> bool:
    """Tell whether the header seems to name the wrong axes, in which case it may as well have left and right wrong.

    A brain looks like its mirror image, so only the header can tell its sides. A head that was merely turned lies at
    any angle. One whose file lost its orientation, or whose voxels were flipped under the header, lies about square
    in a scanner's usual grid, but on its face, side or top.
    """
    if is_upright(pose) or np.abs(grid.directions[:, 0]).max() < np.cos(np.radians(_ACROSS_DEGREES)):
        return False
    square = Rotation.create_group("O").as_matrix()
    return bool(turn_degrees(square @ rotations_of(pose)).min() < _SQUARE_DEGREES)
