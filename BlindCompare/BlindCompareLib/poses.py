"""Where the views look, and which of the scan's slices that shows."""

import numpy as np
import slicer

from BlindCompareLib.layouts import PLANES, SOLID
from BlindCompareLib.linking import CameraPose, SlicePose
from tumsam.boxes import Box
from tumsam.imaging.space.geometry import LPS_TO_RAS, Grid
from tumsam.study.reader.voxels import middle_of

Poses = dict[str, SlicePose | CameraPose]

_LEAST_SHARE_OF_SCAN = 0.3  # so that a small lesion is seen with its surroundings
_LEAST_RADIUS_MM = 4.0
_CAMERA_DISTANCE_RADII = 4.0
# From the front and the feet, in RAS: the axial slice then lies as it does in its own view.
_TOWARDS_CAMERA = np.array([-0.26, 0.77, -0.58])
_PARALLEL = 0.999


def scan_planes(scene: slicer.vtkMRMLScene, volume: slicer.vtkMRMLScalarVolumeNode) -> dict[str, SlicePose]:
    """Turn each plane to the scan's own slices. The patient's right is on the side that the user's settings say."""
    planes = {}
    for plane in PLANES:
        default = scene.CreateNodeByClass("vtkMRMLSliceNode")
        default.UnRegister(None)
        default.SetOrientation(plane)
        node = slicer.vtkMRMLSliceNode()
        node.GetSliceToRAS().DeepCopy(default.GetSliceToRAS())
        node.RotateToVolumePlane(volume)
        planes[plane] = SlicePose.of(node)
    return planes


def poses_for(planes: dict[str, SlicePose], grid: Grid, lesion: Box, around: Box) -> Poses:
    """Look at the middle of `lesion`, from far enough to see all of the box `around` it."""
    centre_mm, corners_mm = grid.to_mm(np.array(middle_of(lesion))), grid.part(around).corners_mm(0.5)
    reach_mm, scan_mm = float(np.abs(corners_mm - centre_mm).max()), float((grid.spacing_mm * grid.shape).max())
    field_mm = float(np.clip(3.5 * reach_mm, _LEAST_SHARE_OF_SCAN * scan_mm, max(scan_mm, 2 * reach_mm)))
    poses: Poses = {plane: pose.centred(centre_mm * LPS_TO_RAS, field_mm) for plane, pose in planes.items()}
    focus = corners_mm.mean(axis=0) * LPS_TO_RAS
    radius_mm = max(float(np.linalg.norm(corners_mm[-1] - corners_mm[0])) / 2, _LEAST_RADIUS_MM)
    position = focus + _CAMERA_DISTANCE_RADII * radius_mm * _TOWARDS_CAMERA
    poses[SOLID] = CameraPose(tuple(position), tuple(focus), (0.0, 0.0, 1.0), radius_mm)
    return poses


def screen_axes(pose: SlicePose) -> np.ndarray:
    """The directions, as rows in LPS, of the next slice, of down, and of right on the screen."""
    right, up, normal = pose.matrix[:3, :3].T
    return np.array([normal, -up, right]) * LPS_TO_RAS


def slice_shown(pose: SlicePose, grid: Grid) -> tuple[int, int] | None:
    """The array axis across the view and the slice's index on it, or None if the view was turned off the slices."""
    along = np.abs(grid.directions @ screen_axes(pose)[0])
    axis = int(along.argmax())
    index = grid.to_index(pose.matrix[:3, 3] * LPS_TO_RAS)
    return (axis, round(index[axis])) if along[axis] > _PARALLEL else None


def on_screen(pose: SlicePose, pixels: tuple[int, int], grid: Grid, indices: np.ndarray) -> np.ndarray:
    """Tell which voxels of its slice, given as rows of indices, lie within a view of so many pixels."""
    from_middle_mm = (grid.to_mm(indices) * LPS_TO_RAS - pose.matrix[:3, 3]) @ pose.matrix[:3, :2] - pose.pan_mm[:2]
    return (np.abs(from_middle_mm) <= np.multiply(pixels, pose.field_mm / max(1, min(pixels)) / 2)).all(axis=1)
