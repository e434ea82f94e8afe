"""A segment's voxels as they are now, and where they lie when nodes have different transforms above them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import slicer
import vtk

from tumsam.errors import TumSamError
from tumsam.imaging import Segment, bounding_box
from tumsam.imaging.boxed import BoxedMask
from tumsam.imaging.space.alignment import align, place
from tumsam.imaging.space.geometry import LPS_TO_RAS, SWAP_RAS_LPS, Grid
from tumsam.imaging.structure_types import Origin
from tumsam.imaging.tags import CONFIDENCE_TAG, ORIGIN_TAG, PROMPT_TAG
from tumsam.scene.segmentations import LABELMAP
from tumsam.scene.volumes import volume_grid
from tumsam.scene.voxels import fill, ijk_to_ras, labelmap_grid, numbers_of, voxels_of
from TumSamSlicerLib.scene import ScanNode, SegmentationNode


@dataclass(frozen=True, eq=False)
class Voxels:
    """A boolean block, cropped to the segment, in the coordinates of `node`."""

    node: slicer.vtkMRMLTransformableNode
    mask: np.ndarray
    grid: Grid

    @classmethod
    def of(cls, node: SegmentationNode, segment_id: str) -> "Voxels":
        segment = node.GetSegmentation().GetSegment(segment_id)
        labelmap = labelmap_of(node, segment_id)
        if labelmap.IsEmpty() or not labelmap.GetPointData().GetScalars():
            return cls(node, np.zeros((0, 0, 0), bool), Grid((0, 0, 0), np.eye(4)))
        return cls.cropped(node, voxels_of(labelmap) == segment.GetLabelValue(), labelmap_grid(labelmap))

    @classmethod
    def cropped(cls, node: slicer.vtkMRMLTransformableNode, mask: np.ndarray, grid: Grid) -> "Voxels":
        box = bounding_box(mask)
        return cls(node, mask[box].copy(), grid.part(box))

    @classmethod
    def on(cls, scan: ScanNode, mask: BoxedMask) -> "Voxels":
        return cls(scan, mask.voxels, volume_grid(scan).part(mask.box))

    def grid_for(self, other: slicer.vtkMRMLTransformableNode) -> Grid:
        """The same place on the screen, in the coordinates of another node."""
        if not self.mask.size or self.node.GetTransformNodeID() == other.GetTransformNodeID():
            return self.grid
        if (matrix := alignment(self.node, other)) is None:
            raise TumSamError(
                f'"{self.node.GetName()}" and "{other.GetName()}" are under different non-linear transforms. '
                "Put both under the same transform, or harden it, in the Data module."
            )
        return Grid(self.grid.shape, matrix @ self.grid.affine)

    def within(self, scan: ScanNode, name: str) -> BoxedMask:
        """The segment among the scan's voxels. This takes no longer for a large scan."""
        return place(self.mask, self.grid_for(scan), volume_grid(scan), f'"{name}"')

    @property
    def checksum(self) -> str:
        """Of the shape alone, which saving the scene or hardening a linear transform does not change."""
        return BoxedMask((), self.mask).checksum

    def among_segments_of(self, node: SegmentationNode, name: str) -> "Voxels":
        """On the grid of that node's segments. Slicer saves them all on one grid, and must not resample the others."""
        own = self.grid_for(node)
        others = (labelmap_of(node, each) for each in node.GetSegmentation().GetSegmentIDs())
        grid = next((labelmap_grid(each) for each in others if not each.IsEmpty()), own)
        grid = grid.part(grid.box_around(own.corners_mm(0.5)))
        return Voxels.cropped(node, align(self.mask, own, grid, f'"{name}"'), grid)

    def labelmap_for(self, other: SegmentationNode) -> slicer.vtkOrientedImageData:
        labelmap = slicer.vtkOrientedImageData()
        fill(labelmap, self.mask.view(np.uint8))
        labelmap.SetImageToWorldMatrix(ijk_to_ras(self.grid_for(other)))
        return labelmap


def labelmap_of(node: SegmentationNode, segment_id: str) -> slicer.vtkOrientedImageData:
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


def tags_of(segment: slicer.vtkSegment) -> dict[str, str]:
    """The tags that TumSam gives or reads."""
    found, value = {}, vtk.reference("")
    # Python cannot list a segment's tags, but VTK prints them.
    for name in re.findall(r"^\s+(TumSam\.\w+|TerminologyEntry|Segmentation\.Status): ", str(segment), re.MULTILINE):
        if segment.GetTag(name, value):
            found[name] = value.get()
    return found


def description_of(segment: slicer.vtkSegment, node: SegmentationNode) -> Segment:
    """What the name and the tags of one of a node's segments say."""
    tags = tags_of(segment)
    # Segment Editor gives a status to what it draws. A file's other segments may come from any program.
    from_a_file = node.GetStorageNode() and node.GetStorageNode().GetFileName()
    origin = Origin.UNKNOWN if from_a_file and "Segmentation.Status" not in tags else Origin.MANUAL
    if CONFIDENCE_TAG in tags or PROMPT_TAG in tags:  # an earlier release, which did not note edits
        origin = Origin.SEMIAUTOMATIC
    try:
        return Segment.from_tags(segment.GetName(), 1, segment.GetColor(), {ORIGIN_TAG: origin, **tags})
    except (ValueError, TypeError) as error:
        raise TumSamError(f'The tags of "{segment.GetName()}" are damaged. Load its file again.') from error


def redescribe(segment: slicer.vtkSegment, node: SegmentationNode, new: Segment) -> None:
    """Store a description. Only what differs is written, so a user's own terminology stays."""
    old, tags = description_of(segment, node).slicer_tags(), new.slicer_tags()
    for tag in old.keys() - tags.keys():
        segment.RemoveTag(tag)
    for tag, text in tags.items():
        if text != old.get(tag) or tag == ORIGIN_TAG:
            segment.SetTag(tag, text)
    segment.SetName(new.name)
    segment.SetColor(*new.colour)
    node.StorableModified()  # or Slicer would not offer to save it


def alignment(node: slicer.vtkMRMLTransformableNode, other: slicer.vtkMRMLTransformableNode) -> np.ndarray | None:
    """Give the matrix from a node's LPS millimetres to another's, as the scene shows them, if it is linear."""
    matrix, parents = vtk.vtkMatrix4x4(), (node.GetParentTransformNode(), other.GetParentTransformNode())
    if not slicer.vtkMRMLTransformNode.GetMatrixTransformBetweenNodes(*parents, matrix):
        return None
    return SWAP_RAS_LPS @ numbers_of(matrix) @ SWAP_RAS_LPS


def to_world(node: slicer.vtkMRMLTransformableNode, point_ras: np.ndarray) -> tuple[float, ...]:
    world = [0.0, 0.0, 0.0]
    node.TransformPointToWorld(list(point_ras), world)
    return tuple(world)


def index_in(scan: ScanNode, point_world: Sequence[float]) -> np.ndarray:
    """A point's place among a scan's voxels, as (i, j, k), through the transforms above the scan."""
    point_ras = [0.0, 0.0, 0.0]
    scan.TransformPointFromWorld(point_world, point_ras)
    return volume_grid(scan).to_index(LPS_TO_RAS * point_ras)[::-1]
