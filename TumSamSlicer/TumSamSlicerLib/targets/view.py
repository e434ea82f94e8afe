"""The fusion in the slice views: the registered scan over the CT, with the targets. The user's nodes are not moved."""

from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
import slicer
import vtk
from vtk.util.numpy_support import vtk_to_numpy

from tumsam.imaging import TISSUE, Segment
from tumsam.imaging.files.transform_files import read_transform_file
from tumsam.imaging.space.geometry import LPS_TO_RAS
from tumsam.imaging.space.registration import Registration
from tumsam.scene import add_segments, new_segmentation
from tumsam.scene.volumes import volume_grid
from tumsam.scene.voxels import ijk_to_ras
from tumsam.treatment.edges import BONE_COLOUR, FLUID_COLOUR, bone_and_fluid
from TumSamSlicerLib.scene import ScanNode, SegmentationNode
from TumSamSlicerLib.scene.segments import to_world
from TumSamSlicerLib.scene.views import TemporaryNodes, hide_contours, look_at, nodes_of, zoom_to
from TumSamSlicerLib.scene.window import fit_window

_HEAD_MM = 110  # as the size of a lesion, at which the views show the whole head


class TargetsView:
    """Temporary nodes that show the targets with these `names`, from their folder. `remove` puts the views back."""

    def __init__(self, scan: ScanNode, ct: ScanNode | None, folder: Path, names: Collection[str]) -> None:
        self._scene, self._planning = scan.GetScene(), ct or scan
        self._nodes = TemporaryNodes()
        self._layers = {
            layers: (layers.GetBackgroundVolumeID(), layers.GetForegroundVolumeID(), layers.GetForegroundOpacity())
            for layers in nodes_of(self._scene, "vtkMRMLSliceCompositeNode")
        }
        self._places = {view: _place_of(view) for view in nodes_of(self._scene, "vtkMRMLSliceNode")}
        # Contours on the scan would lie in the wrong place on the CT.
        self._hidden = hide_contours(self._scene)
        self._nudge = self._keep(
            self._scene.AddNewNodeByClass("vtkMRMLLinearTransformNode", "Nudge"),
            self._planning.GetParentTransformNode(),
        )
        self._fused = fused = self._add_registered(scan, folder / "registration.tfm") if ct else None
        self._edges: SegmentationNode | None = None
        fit_window(self._planning)
        self._add_targets(folder / "targets.seg.nrrd", names)
        for layers in self._layers:
            layers.SetBackgroundVolumeID(self._planning.GetID())
            layers.SetForegroundVolumeID(fused and fused.GetID())
            layers.SetCompositing(layers.Alpha)
        for view in self._places:  # they may be tilted to the scan's slices, but the contours lie on the CT's
            view.RotateToVolumePlane(self._planning)

    def blend(self, scan_share: float) -> None:
        for layers in self._layers:
            layers.SetForegroundOpacity(scan_share)

    def show_edges(self, shown: bool) -> None:
        """Outline the CT's bone and fluid."""
        if shown and self._fused and not self._edges:
            self._edges = self._add_edges(self._fused)
        if self._edges:
            self._edges.GetDisplayNode().SetVisibility(shown)

    def nudge(self, shift_ras_mm: Sequence[float]) -> None:
        """Show the scan and the targets moved on the CT."""
        shift = vtk.vtkTransform()
        shift.Translate(*shift_ras_mm)
        self._nudge.SetMatrixTransformToParent(shift.GetMatrix())

    def look_at(self, centre_ras: tuple[float, ...], diameter_mm: float) -> None:
        look_at(self._scene, to_world(self._planning, np.array(centre_ras)))
        zoom_to(self._scene, diameter_mm)

    def look_at_head(self) -> None:
        middle_mm = volume_grid(self._fused or self._planning).corners_mm().mean(axis=0)
        self.look_at(tuple(middle_mm * LPS_TO_RAS), _HEAD_MM)

    def remove(self) -> None:
        # If the user has since shown another scan, these contours must not come back on top of it.
        still_shown = any(layers.GetBackgroundVolumeID() == self._planning.GetID() for layers in self._layers)
        for layers, (background, foreground, opacity) in self._layers.items():
            layers.SetForegroundVolumeID(foreground if still_shown else None)
            layers.SetForegroundOpacity(opacity)
            if still_shown:
                layers.SetBackgroundVolumeID(background)
        if still_shown:
            for display in self._hidden:
                display.SetVisibility(True)
            for view, (matrix, origin, field) in self._places.items():
                view.GetSliceToRAS().DeepCopy(matrix)
                view.SetXYZOrigin(*origin)
                view.SetFieldOfView(*field)
                view.UpdateMatrices()
        self._nodes.discard()

    def _add_registered(self, scan: ScanNode, transform: Path) -> ScanNode:
        node = self._scene.AddNewNodeByClass("vtkMRMLScalarVolumeNode", f"{scan.GetName()} on the CT")
        node.SetAndObserveImageData(scan.GetImageData())
        moved = Registration.from_transform(read_transform_file(transform)).moved(volume_grid(scan))
        node.SetIJKToRASMatrix(ijk_to_ras(moved))
        node.CreateDefaultDisplayNodes()
        if own := scan.GetDisplayNode():
            node.GetDisplayNode().SetAutoWindowLevel(False)
            node.GetDisplayNode().SetWindowLevel(own.GetWindow(), own.GetLevel())
        return self._keep(node, self._nudge)

    def _add_edges(self, fused: ScanNode) -> SegmentationNode:
        grid = volume_grid(self._planning)
        box = grid.box_reaching(volume_grid(fused))
        values = vtk_to_numpy(self._planning.GetImageData().GetPointData().GetScalars()).reshape(grid.shape)[box]
        bone, fluid = bone_and_fluid(values, grid.spacing_mm)
        node = new_segmentation(self._scene, "Edges of the CT", self._planning)
        segments = [
            Segment("Bone", 1, BONE_COLOUR, terminology=TISSUE),
            Segment("Fluid", 2, FLUID_COLOUR, terminology=TISSUE),
        ]
        add_segments(node, grid.part(box).image(np.where(bone, np.uint8(1), np.uint8(2) * fluid)), segments)
        node.GetDisplayNode().SetOpacity2DFill(0)
        node.GetDisplayNode().SetSliceIntersectionThickness(1)
        return self._keep(node, self._planning.GetParentTransformNode())

    def _add_targets(self, path: Path, names: Collection[str]) -> None:
        node = new_segmentation(self._scene, "Targets", self._planning)
        reader, segmentation = slicer.vtkMRMLSegmentationStorageNode(), node.GetSegmentation()
        reader.SetFileName(str(path))
        reader.ReadData(node)
        for each in segmentation.GetSegmentIDs():
            if segmentation.GetSegment(each).GetName() not in names:
                segmentation.RemoveSegment(each)
        node.GetDisplayNode().SetOpacity2DFill(0)
        node.GetDisplayNode().SetSliceIntersectionThickness(2)
        self._keep(node, self._nudge)

    def _keep(self, node: slicer.vtkMRMLNode, parent: slicer.vtkMRMLTransformNode | None) -> slicer.vtkMRMLNode:
        node.SetAndObserveTransformNodeID(parent and parent.GetID())
        node.SetHideFromEditors(True)
        return self._nodes.keep(node)


def _place_of(view: slicer.vtkMRMLSliceNode) -> tuple[tuple[float, ...], ...]:
    return tuple(view.GetSliceToRAS().GetData()), tuple(view.GetXYZOrigin()), tuple(view.GetFieldOfView())
