"""What the 3-D view shows of a result: surfaces that are true to their voxels, within a faint brain."""

from pathlib import Path

import numpy as np
import SimpleITK as sitk
import slicer

from tumsam.imaging import read_image
from tumsam.imaging.space.geometry import Grid
from tumsam.scene.segmentations import LABELMAP
from tumsam.scene.surfaces import true_surface
from TumSamSlicerLib.review.lesions import Lesion, Review
from TumSamSlicerLib.scene import SegmentationNode
from TumSamSlicerLib.scene.results import BRAIN, OWNER, is_result
from TumSamSlicerLib.scene.views import nodes_of

_SURFACE = slicer.vtkSegmentationConverter.GetSegmentationClosedSurfaceRepresentationName()
BRAIN_VOXEL_MM = 3
_MOST_VOXELS = 300_000  # smoothing a larger structure, such as a body outline, would stall the window


class Surfaces:
    """Replaces the surfaces of a result whenever Slicer has made them anew."""

    def __init__(self) -> None:
        self._made: dict[str, int] = {}

    def update(self, review: Review, lesions: list[Lesion]) -> None:
        node, segmentation = review.node, review.node.GetSegmentation()
        if not is_result(node) or segmentation.GetSourceRepresentationName() != LABELMAP:
            return
        if segmentation.GetConversionParameter("Smoothing factor") != "0":
            # For edits in other modules: the voxels' own faces, which are angular but true.
            segmentation.SetConversionParameter("Conversion method", "1")
            segmentation.SetConversionParameter("Smoothing factor", "0")
        if segmentation.GetNumberOfSegments() and not segmentation.ContainsRepresentation(_SURFACE):
            node.CreateClosedSurfaceRepresentation()
        for lesion in lesions:
            if lesion.key.set_aside or not lesion.shape or lesion.shape.voxels > _MOST_VOXELS:
                continue
            surface = review.segment(lesion.key).GetRepresentation(_SURFACE)
            if surface and surface.GetMTime() != self._made.get(lesion.key.segment_id):
                voxels = review.voxels(lesion.key)
                surface.ShallowCopy(true_surface(voxels.mask, voxels.grid))
                node.GetDisplayNode().Modified()  # or the views keep what they had, which may be nothing
                self._made[lesion.key.segment_id] = surface.GetMTime()


def add_brain(node: SegmentationNode, result: Path) -> None:
    """Give a result a see-through model of the brain, if its folder has a mask of that."""
    if not (result / "brain.nii.gz").is_file():
        return
    mask = read_image(result / "brain.nii.gz")
    steps = [max(1, round(BRAIN_VOXEL_MM / spacing)) for spacing in mask.GetSpacing()]
    coarse = sitk.BinShrink(sitk.Cast(mask != 0, sitk.sitkFloat32), steps)
    attach_brain(node, sitk.GetArrayViewFromImage(coarse) > 0.5, Grid.of(coarse))


def attach_brain(node: SegmentationNode, mask: np.ndarray, grid: Grid) -> None:
    brain = node.GetScene().AddNewNodeByClass("vtkMRMLModelNode", f"{node.GetName()} brain")
    brain.SetAndObservePolyData(true_surface(mask, grid))
    brain.SetAndObserveTransformNodeID(node.GetTransformNodeID())
    brain.SetSelectable(False)
    display = node.GetScene().AddNewNodeByClass("vtkMRMLModelDisplayNode")
    display.SetColor(0.95, 0.9, 0.85)
    display.SetOpacity(0.15)
    display.SetBackfaceCulling(True)
    brain.SetAndObserveDisplayNodeID(display.GetID())
    give_brain(node, brain)


def give_brain(node: SegmentationNode, brain: slicer.vtkMRMLModelNode) -> None:
    if earlier := brain.GetNodeReference(OWNER):
        earlier.SetNodeReferenceID(BRAIN, None)
    brain.SetNodeReferenceID(OWNER, node.GetID())
    brain.SetAttribute(BRAIN, "1")
    node.SetNodeReferenceID(BRAIN, brain.GetID())


def show_only_brain_of(scene: slicer.vtkMRMLScene, node: SegmentationNode | None) -> None:
    for brain in nodes_of(scene, "vtkMRMLModelNode"):
        if brain.GetAttribute(BRAIN) and brain.GetDisplayNode():
            brain.GetDisplayNode().SetVisibility(node is not None and brain.GetNodeReference(OWNER) is node)


def brain_sphere(node: SegmentationNode) -> tuple[list[float], float] | None:
    """The centre and radius of a result's brain, if it has one."""
    if not (brain := node.GetNodeReference(BRAIN)):
        return None
    bounds = [0.0] * 6
    brain.GetRASBounds(bounds)
    ends = np.reshape(bounds, (3, 2))
    return ends.mean(axis=1).tolist(), float(np.ptp(ends, axis=1).max() / 2)
