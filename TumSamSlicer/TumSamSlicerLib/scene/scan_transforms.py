"""Keep contours on their scan when the user transforms the scan, or hardens that transform."""

from typing import NamedTuple

import numpy as np
import slicer

from tumsam.imaging.space.geometry import Grid
from tumsam.scene.volumes import volume_grid
from tumsam.scene.voxels import labelmap_grid, vtk_matrix
from TumSamSlicerLib.scene import ScanNode, SegmentationNode
from TumSamSlicerLib.scene.results import BRAIN, was_made_from


class _Pose(NamedTuple):
    transform: slicer.vtkMRMLTransformNode | None
    grid: Grid

    def equals(self, other: "_Pose") -> bool:
        return self.transform is other.transform and self.grid.matches(other.grid)


class ScanTransforms:
    """Moves results after their scans. One that the user moved on its own, such as onto a planning CT, stays there."""

    def __init__(self) -> None:
        self._seen: dict[SegmentationNode, _Pose] = {}

    def update(self, scans: dict[SegmentationNode, ScanNode]) -> None:
        """`scans` gives each segmentation's scan."""
        earlier, self._seen = self._seen, {}
        for node, scan in scans.items():
            if not (scan.GetImageData() and scan.GetImageData().GetNumberOfPoints()):
                continue
            self._seen[node] = now = _Pose(scan.GetParentTransformNode(), volume_grid(scan))
            then = earlier.get(node, now._replace(transform=None))
            if now.equals(then) or (grid := reference_grid(node)) is None:
                continue
            was_on_the_scan = then.equals(_Pose(node.GetParentTransformNode(), grid))
            only_transformed = now.transform is not None and now.grid.matches(then.grid)
            # Hardening a non-linear transform resamples the scan. The contours then fit it only under that transform.
            if was_on_the_scan and (only_transformed or was_made_from(node, scan)):
                _move_onto(node, scan)


def catch_up(node: SegmentationNode, scan: ScanNode) -> None:
    """Put set-aside contours where their scan is. They keep a deformation that has been hardened on the scan."""
    transform = node.GetParentTransformNode()
    deformed = transform not in (None, scan.GetParentTransformNode()) and not transform.IsTransformToWorldLinear()
    if not deformed or was_made_from(node, scan):
        _move_onto(node, scan)


def _move_onto(node: SegmentationNode, scan: ScanNode) -> None:
    """Move contours to where the voxels that they were made on are now."""
    moving = list(filter(None, (node, node.GetNodeReference(BRAIN))))
    for each in moving:
        each.SetAndObserveTransformNodeID(scan.GetTransformNodeID())
    if not scan.GetImageData() or (then := reference_grid(node)) is None:
        return
    now = volume_grid(scan)
    if then.shape == now.shape and not now.matches(then):
        for each in moving:
            each.ApplyTransformMatrix(vtk_matrix(now.ijk_to_ras @ np.linalg.inv(then.ijk_to_ras)))


def reference_grid(node: SegmentationNode) -> Grid | None:
    converter, made_on = slicer.vtkSegmentationConverter, slicer.vtkOrientedImageData()
    geometry = node.GetSegmentation().GetConversionParameter(converter.GetReferenceImageGeometryParameterName())
    return labelmap_grid(made_on) if converter.DeserializeImageGeometry(geometry, made_on, False) else None
