"""A segment's voxels as they are now, and where they lie when nodes have different transforms above them."""

import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import slicer
import vtk

from tumsam.errors import TumSamError
from tumsam.imaging import bounding_box
from tumsam.imaging.space.alignment import align, outside_the_scan
from tumsam.imaging.space.geometry import Grid
from tumsam.scene.segmentations import LABELMAP
from tumsam.scene.volumes import volume_grid
from tumsam.scene.voxels import LPS_TO_RAS, fill, grid_of, ijk_to_ras, labelmap_grid, voxels_of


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
        return cls.cropped(node, voxels_of(labelmap) == segment.GetLabelValue(), labelmap_grid(labelmap))

    @classmethod
    def cropped(cls, node: slicer.vtkMRMLTransformableNode, mask: np.ndarray, grid: Grid) -> "Voxels":
        box = bounding_box(mask)
        return cls(node, mask[box].copy(), grid.part(box))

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
        """The segment as a mask of the whole scan."""
        whole, (box, mask) = np.zeros(volume_grid(scan).shape, bool), self.within(scan, name)
        whole[box] = mask
        return whole

    def within(self, scan: slicer.vtkMRMLScalarVolumeNode, name: str) -> tuple[tuple[slice, ...], np.ndarray]:
        """The segment's box among the scan's voxels, and its mask there. This takes no longer for a large scan."""
        if not self.mask.size:
            return (slice(0, 0),) * 3, self.mask
        grid, own = volume_grid(scan), self.grid_for(scan)
        reach = zip(grid.box_around(own.corners_mm(0.5)), grid.shape, strict=True)
        box = tuple(slice(max(side.start, 0), min(side.stop, length)) for side, length in reach)
        if any(side.start >= side.stop for side in box):
            raise outside_the_scan(f'"{name}"')
        mask = align(self.mask, own, grid.part(box), f'"{name}"')
        inner = bounding_box(mask)
        return tuple(slice(a.start + b.start, a.start + b.stop) for a, b in zip(box, inner, strict=True)), mask[inner]

    @property
    def checksum(self) -> str:
        """Of the shape alone, which saving the scene or hardening a linear transform does not change."""
        return f"{zlib.crc32(np.packbits(self.mask).data, zlib.crc32(str(self.mask.shape).encode())):08x}"

    def among_segments_of(self, node: slicer.vtkMRMLSegmentationNode, name: str) -> "Voxels":
        """On the grid of that node's segments. Slicer saves them all on one grid, and must not resample the others."""
        own = self.grid_for(node)
        others = (labelmap_of(node, each) for each in node.GetSegmentation().GetSegmentIDs())
        grid = next((labelmap_grid(each) for each in others if not each.IsEmpty()), own)
        grid = grid.part(grid.box_around(own.corners_mm(0.5)))
        return Voxels.cropped(node, align(self.mask, own, grid, f'"{name}"'), grid)

    def share_in(self, other: "Voxels") -> float:
        """How much of this lies in another segment of the same node, from 0 to 1."""
        there = np.rint(other.grid.to_index(self.grid.to_mm(np.argwhere(self.mask)))).astype(int)
        within = ((there >= 0) & (there < other.mask.shape)).all(axis=1)
        return other.mask[tuple(there[within].T)].sum() / len(there)

    def labelmap_for(self, other: slicer.vtkMRMLSegmentationNode) -> slicer.vtkOrientedImageData:
        if not self.mask.size:
            return _block(self.mask)
        labelmap = _block(self.mask)
        labelmap.SetImageToWorldMatrix(ijk_to_ras(self.grid_for(other)))
        return labelmap


def labelmap_of(node: slicer.vtkMRMLSegmentationNode, segment_id: str) -> slicer.vtkOrientedImageData:
    segmentation = node.GetSegmentation()
    if not segmentation.ContainsRepresentation(LABELMAP) and not segmentation.CreateRepresentation(LABELMAP):
        raise TumSamError(f'"{node.GetName()}" cannot be turned into voxels. Convert it in the Segmentations module.')
    return segmentation.GetSegment(segment_id).GetRepresentation(LABELMAP)


def copy_of(segment: slicer.vtkSegment, labelmap: slicer.vtkOrientedImageData | None = None) -> slicer.vtkSegment:
    """A segment with the same name, colour and tags. Its `labelmap` is a layer of its own."""
    copy = slicer.vtkSegment()
    copy.DeepCopyMetadata(segment)
    copy.SetLabelValue(1)
    if labelmap is not None:
        copy.AddRepresentation(LABELMAP, labelmap)
    return copy


def tags_of(segment: slicer.vtkSegment, *names: str) -> dict[str, str]:
    """The values of those of these tags that a segment has. With no names, of every tag that TumSam gives."""
    found, value = {}, vtk.reference("")
    # Python cannot list a segment's tags, but VTK prints them.
    for name in names or re.findall(r"^\s+(TumSam\.\w+|TerminologyEntry): ", str(segment), re.MULTILINE):
        if segment.GetTag(name, value):
            found[name] = value.get()
    return found


def to_world(node: slicer.vtkMRMLTransformableNode, point_ras: np.ndarray) -> tuple[float, ...]:
    world = [0.0, 0.0, 0.0]
    node.TransformPointToWorld(list(point_ras), world)
    return tuple(world)


def index_in(scan: slicer.vtkMRMLScalarVolumeNode, point_world: Sequence[float]) -> np.ndarray:
    """A point's place among a scan's voxels, as (i, j, k), through the transforms above the scan."""
    point_ras = [0.0, 0.0, 0.0]
    scan.TransformPointFromWorld(point_world, point_ras)
    return volume_grid(scan).to_index(LPS_TO_RAS * point_ras)[::-1]


def _block(mask: np.ndarray) -> slicer.vtkOrientedImageData:
    labelmap = slicer.vtkOrientedImageData()
    fill(labelmap, mask.view(np.uint8))
    return labelmap
