"""One trial made ready out of sight: its nodes, its window, and where the views look."""

import numpy as np
import slicer

from BlindCompareLib.all_slices import all_slices
from BlindCompareLib.layouts import ALL_SLICES, AXIAL, PLANES, Layout
from BlindCompareLib.picture import Picture
from BlindCompareLib.picture_nodes import PictureNodes
from BlindCompareLib.poses import Poses, poses_for, scan_planes, screen_axes
from tumsam.boxes import Box
from tumsam.imaging.space.geometry import LPS_TO_RAS
from tumsam.study import Trial

_SOFT_TISSUE_HU = (400.0, 40.0)
_AIR_HU = -900


class TrialNodes:
    def __init__(self, scene: slicer.vtkMRMLScene, trial: Trial) -> None:
        self._scene, self.trial = scene, trial
        self.picture = picture = Picture.of(trial)
        self.usual_window = _usual_window(picture.voxels, picture.box)
        self._scan = PictureNodes(scene, picture, PLANES)
        self._planes = scan_planes(scene, self._scan.volume)
        self.axial_axis = int(np.abs(picture.grid.directions @ screen_axes(self._planes[AXIAL])[0]).argmax())
        self.contoured_slices = () if picture.flat else trial.contoured_slices[self.axial_axis]
        self.first_poses = poses_for(self._planes, picture.grid, picture.lesions[0], picture.box)
        self.lesion = 0  # the place, in `picture.lesions`, of the one that is looked at
        self._laid_out: dict[int, tuple[PictureNodes, Box]] = {}  # all slices, by lesion
        self._current = self._scan

    @property
    def volume(self) -> slicer.vtkMRMLScalarVolumeNode:
        """The volume for the layout that was last prepared."""
        return self._current.volume

    @property
    def window(self) -> tuple[float, float]:
        display = self.volume.GetDisplayNode()
        return display.GetWindow(), display.GetLevel()

    @window.setter
    def window(self, window_and_level: tuple[float, float]) -> None:
        self.volume.GetDisplayNode().SetWindowLevel(*window_and_level)

    @property
    def crop_laid_out(self) -> Box:
        """The part of the scan that the view of all slices shows."""
        return self._all_slices()[1]

    def prepare(self, layout: Layout) -> None:
        """Make the nodes that a layout shows. They take over the window."""
        window = self.window
        wanted = self._all_slices()[0] if layout.all_slices else self._scan
        if wanted is not self._current:
            self._current.show_contours(False)
        self._current = wanted
        wanted.prepare(layout.overlay)
        self.window = window

    def show_contours(self, visible: bool, overlay: bool = False) -> None:
        self._current.show_contours(visible, overlay)

    def lesion_poses(self) -> Poses:
        box = self.picture.lesions[self.lesion]
        return poses_for(self._planes, self.picture.grid, box, box)

    def all_slices_poses(self) -> Poses:
        grid = self._all_slices()[0].picture.grid
        centre = grid.corners_mm().mean(axis=0) * LPS_TO_RAS
        field_mm = float((grid.spacing_mm * grid.shape)[1:].max())
        return {ALL_SLICES: self._planes[AXIAL].centred(centre, field_mm)}

    def remove(self) -> None:
        for nodes in (self._scan, *(nodes for nodes, _ in self._laid_out.values())):
            nodes.remove()

    def _all_slices(self) -> tuple[PictureNodes, Box]:
        if self.lesion not in self._laid_out:
            picture, crop = all_slices(
                self.picture, self.picture.lesions[self.lesion], screen_axes(self._planes[AXIAL])
            )
            self._laid_out[self.lesion] = PictureNodes(self._scene, picture, (ALL_SLICES,)), crop
        return self._laid_out[self.lesion]


def _usual_window(voxels: np.ndarray, box: tuple[slice, ...]) -> tuple[float, float]:
    """Window and level for both sides. What is in `box` is not saturated, since a saturated lesion looks larger."""
    sample = voxels.ravel()[:: max(1, voxels.size // 200_000) | 1]
    if np.mean(sample < _AIR_HU) > 0.01:
        return _SOFT_TISSUE_HU
    low, high = float(sample.min()), float(sample.max())
    if voxels.dtype != np.uint8 and high > low:
        high = float(max(np.percentile(sample[sample > low], 99.9), np.percentile(voxels[box], 99.5)))
    return max(high - low, 1e-6), (high + low) / 2
