"""A segment's voxels as they are now, and where they lie when nodes have different transforms above them."""

from dataclasses import dataclass

import numpy as np
import slicer
import vtk

from tumsam.errors import TumSamError
from tumsam.imaging import bounding_box
from tumsam.imaging.alignment import align
from tumsam.imaging.geometry import Grid
from tumsam.scene.volumes import volume_grid
from tumsam.scene.voxels import fill, grid_of, ijk_to_ras, voxels_of

LABELMAP = "Binary labelmap"
LPS_TO_RAS = np.array([-1.0, -1.0, 1.0])


@dataclass(frozen=True, eq=False)
class Voxels:
    """A boolean block, cropped to the segment, in the coordinates of `node`."""

    node: slicer.vtkMRMLTransformableNode
    mask: np.ndarray
    grid: Grid

    @classmethod
    def of(cls, node: slicer.vtkMRMLSegmentationNode, segment_id: str) -> "Voxels":
        segment = node.GetSegmentation().GetSegment(segment_id)
        labelmap = labelmap_of(node, segment_id)
        if labelmap.IsEmpty() or not labelmap.GetPointData().GetScalars():
            return cls(node, np.zeros((0, 0, 0), bool), Grid((0, 0, 0), np.eye(4)))
        matrix = vtk.vtkMatrix4x4()
        labelmap.GetImageToWorldMatrix(matrix)
        mask = voxels_of(labelmap) == segment.GetLabelValue()
        box = bounding_box(mask)
        return cls(node, mask[box].copy(), grid_of(labelmap, matrix).part(box))

    def grid_for(self, other: slicer.vtkMRMLTransformableNode) -> Grid:
        """The same place on the screen, in the coordinates of another node."""
        if self.node.GetTransformNodeID() == other.GetTransformNodeID():
            return self.grid
        matrix = vtk.vtkMatrix4x4()
        parents = self.node.GetParentTransformNode(), other.GetParentTransformNode()
        if not slicer.vtkMRMLTransformNode.GetMatrixTransformBetweenNodes(*parents, matrix):
            raise TumSamError(
                f'"{self.node.GetName()}" and "{other.GetName()}" are under different non-linear transforms. '
                "Put both under the same transform, or harden it, in the Data module."
            )
        vtk.vtkMatrix4x4.Multiply4x4(matrix, ijk_to_ras(self.grid), matrix)
        return grid_of(_block(self.mask), matrix)

    def on_scan(self, scan: slicer.vtkMRMLScalarVolumeNode, name: str) -> np.ndarray:
        grid = volume_grid(scan)
        if not self.mask.size:
            return np.zeros(grid.shape, bool)
        return align(self.mask, self.grid_for(scan), grid, f'"{name}"')

    def labelmap_for(self, other: slicer.vtkMRMLSegmentationNode) -> slicer.vtkOrientedImageData:
        if not self.mask.size:
            return slicer.vtkOrientedImageData()
        labelmap = _block(self.mask)
        labelmap.SetImageToWorldMatrix(ijk_to_ras(self.grid_for(other)))
        return labelmap


def labelmap_of(node: slicer.vtkMRMLSegmentationNode, segment_id: str) -> slicer.vtkOrientedImageData:
    segmentation = node.GetSegmentation()
    if not segmentation.ContainsRepresentation(LABELMAP) and not segmentation.CreateRepresentation(LABELMAP):
        raise TumSamError(f'"{node.GetName()}" cannot be turned into voxels. Convert it in the Segmentations module.')
    return segmentation.GetSegment(segment_id).GetRepresentation(LABELMAP)


def tags_of(segment: slicer.vtkSegment, *names: str) -> dict[str, str]:
    found, value = {}, vtk.reference("")
    for name in names:
        if segment.GetTag(name, value):
            found[name] = value.get()
    return found


def to_world(node: slicer.vtkMRMLTransformableNode, point_ras: np.ndarray) -> tuple[float, ...]:
    world = [0.0, 0.0, 0.0]
    node.TransformPointToWorld(list(point_ras), world)
    return tuple(world)


def _block(mask: np.ndarray) -> slicer.vtkOrientedImageData:
    labelmap = slicer.vtkOrientedImageData()
    fill(labelmap, mask.view(np.uint8))
    return labelmap
