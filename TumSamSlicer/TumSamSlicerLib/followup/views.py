"""Two linked slice views, with an earlier scan beside the current one, in the current scan's space."""

from collections.abc import Callable, Sequence

import numpy as np
import SimpleITK as sitk
import slicer
import vtk
from numpy.typing import ArrayLike

from tumsam.imaging import Segment, identity_of
from tumsam.imaging.space.geometry import LPS_TO_RAS, SWAP_RAS_LPS
from tumsam.scene import add_segments, image_to_volume, new_segmentation
from tumsam.scene.observers import Observers
from tumsam.scene.volumes import volume_grid
from tumsam.scene.voxels import vtk_matrix
from TumSamSlicerLib.scene import ScanNode
from TumSamSlicerLib.scene.scan_identity import IDENTITY
from TumSamSlicerLib.scene.segments import to_world
from TumSamSlicerLib.scene.views import TemporaryNodes, hide_contours, nodes_of, zoom_view
from TumSamSlicerLib.scene.window import fit_window

EARLIER, CURRENT = "TumSamEarlier", "TumSamCurrent"
_LAYOUT_ID = _VIEW_GROUP = 7400
_LAYOUT = '<layout type="horizontal">{}</layout>'.format(
    "".join(f'<item><view class="vtkMRMLSliceNode" singletontag="{name}"/></item>' for name in (EARLIER, CURRENT))
)
_EARLIER_COLOUR, _TREATED_COLOUR = (1.0, 1.0, 1.0), (0.1, 0.9, 0.9)

Contours = tuple[sitk.Image, Sequence[Segment]]


class FollowUpViews:
    """The views replace the user's layout until `close`. Nothing that they add is saved with the scene."""

    def __init__(self, scene: slicer.vtkMRMLScene) -> None:
        self._scene = scene
        self._layout = scene.GetFirstNodeByClass("vtkMRMLLayoutNode") or scene.AddNewNodeByClass("vtkMRMLLayoutNode")
        self._users_layout = self._layout.GetViewArrangement()
        self._scans, self._contours, self._views = TemporaryNodes(), TemporaryNodes(), TemporaryNodes()
        self._current: ScanNode | None = None
        self._left: dict[str, ScanNode] = {}
        # Other contours are shown in every view, and would pass for this visit's.
        self._hidden = hide_contours(scene)
        self._observers, self._undrawn = Observers(), {EARLIER, CURRENT}
        self.views = {name: self._add_view(name) for name in (EARLIER, CURRENT)}
        self._layout.AddLayoutDescription(_LAYOUT_ID, _LAYOUT)
        self._layout.RemoveAllMaximizedViewNodes()
        self._layout.SetViewArrangement(_LAYOUT_ID)
        self._layout.SetSaveWithScene(False)

    def show_scans(self, current: ScanNode, earlier: sitk.Image, earlier_name: str, to_current: np.ndarray) -> None:
        """Show two scans. `to_current` takes the earlier one's LPS millimetres to the current one's."""
        self._current = current
        volume = self._left["Earlier"] = self._scans.keep(image_to_volume(self._scene, earlier, earlier_name))
        volume.SetAttribute(IDENTITY, identity_of(earlier).to_json())
        fit_window(volume)
        volume.SetAndObserveTransformNodeID(self._transform(to_current, self._scans).GetID())
        for name, scan in ((EARLIER, volume), (CURRENT, current)):
            self._composite(name).SetBackgroundVolumeID(scan.GetID())
        for view in self.views.values():
            view.RotateToVolumePlane(current)  # its own slices, on which its lesions were measured

    def show_difference(self, shown: bool, make: Callable[[], sitk.Image]) -> None:
        """Put the difference image in the earlier scan's place, or that scan back."""
        if (name := "Difference" if shown else "Earlier") not in self._left:
            volume = self._left[name] = self._scans.keep(image_to_volume(self._scene, make(), "White is brighter now"))
            volume.SetAndObserveTransformNodeID(self._transform(np.eye(4), self._scans).GetID())
            volume.GetDisplayNode().SetAutoWindowLevel(False)
            volume.GetDisplayNode().SetWindowLevelMinMax(0, 255)
        self._composite(EARLIER).SetBackgroundVolumeID(self._left[name].GetID())
        self.views[EARLIER].SetLayoutLabel(name)

    @property
    def centre_world(self) -> list[float]:
        """The point in the middle of the current scan's view."""
        width, height, _ = (view := self.views[CURRENT]).GetDimensions()
        return list(view.GetXYToRAS().MultiplyPoint([width / 2, height / 2, 0, 1])[:3])

    def show_contours(
        self,
        current: Contours,
        earlier: Contours,
        to_current: np.ndarray,
        treatments: Sequence[tuple[Contours, np.ndarray]],
    ) -> None:
        """Show each visit's contours on its scan, and on the current scan also the earlier and the treated ones."""
        self._contours.discard()
        self._add_contours("Earlier contours", earlier, to_current, EARLIER)
        self._add_contours("Earlier contours", earlier, to_current, CURRENT, _EARLIER_COLOUR)
        for contours, matrix in treatments:
            # Shaded, since any colour of outline may be a lesion's own.
            display = self._add_contours("Treated", contours, matrix, CURRENT, _TREATED_COLOUR)
            display.SetVisibility2DOutline(False)
            display.SetVisibility2DFill(True)
            display.SetOpacity2DFill(0.18)
        self._add_contours("Current contours", current, np.eye(4), CURRENT)

    def set_contours_visible(self, visible: bool) -> None:
        for node in self._contours:
            if node.IsA("vtkMRMLSegmentationNode") and node.GetDisplayNode():
                node.GetDisplayNode().SetVisibility(visible)

    def look_at(self, centre_mm: ArrayLike, diameter_mm: float) -> None:
        """Centre both views on the voxel of the current scan that is nearest a point, given in LPS."""
        grid = volume_grid(self._current)
        centre_mm = grid.to_mm(np.rint(grid.to_index(np.asarray(centre_mm))))
        # Each view is set, because linking spreads only what the mouse does.
        for view in self.views.values():
            view.SetXYZOrigin(0, 0, 0)
            view.JumpSliceByCentering(*to_world(self._current, LPS_TO_RAS * centre_mm))
            zoom_view(view, diameter_mm)

    def were_reset(self) -> bool:
        """Whether a view has just been put back at 0 mm, as its slider does once, when it is first drawn."""
        reset = {name for name in self._undrawn if _is_at_zero(self.views[name])}
        self._undrawn -= reset
        return bool(reset)

    def close(self) -> None:
        self._observers.clear()
        if self._layout.GetViewArrangement() == _LAYOUT_ID:
            self._layout.RemoveAllMaximizedViewNodes()
            self._layout.SetViewArrangement(self._users_layout)
        self._layout.SetSaveWithScene(True)
        for nodes in (self._contours, self._scans, self._views):
            nodes.discard()
        for display in self._hidden:
            display.SetVisibility(True)

    def _add_view(self, name: str) -> slicer.vtkMRMLSliceNode:
        composite, view = slicer.vtkMRMLSliceCompositeNode(), self._scene.CreateNodeByClass("vtkMRMLSliceNode")
        view.UnRegister(None)
        composite.SetDoPropagateVolumeSelection(False)
        view.SetViewGroup(_VIEW_GROUP)
        view.SetLayoutLabel(name.removeprefix("TumSam"))
        view.SetLayoutColor(0.72, 0.74, 0.78)
        view.SetRulerType(view.RulerTypeThin)
        view.SetOrientation("Axial")
        for node in (composite, view):
            node.SetLayoutName(name)
            node.SetName(name)
            self._scene.AddNode(self._views.keep(node))
        composite.SetLinkedControl(True)
        composite.SetHotLinkedControl(True)
        # Otherwise choosing a scan for one view would put it in both.
        composite.SetInteractionFlagsModifier(0)
        # The panel does not watch the views themselves, which change with every turn of the wheel.
        changed = vtk.vtkCommand.ModifiedEvent
        self._observers.watch(view, changed, lambda: composite.Modified() if _is_at_zero(view) else None)
        return view

    def _composite(self, name: str) -> slicer.vtkMRMLSliceCompositeNode:
        return self._scene.GetNodeByID(f"vtkMRMLSliceCompositeNode{name}")

    def _add_contours(
        self, name: str, contours: Contours, matrix: np.ndarray, view: str, colour: tuple[float, ...] | None = None
    ) -> slicer.vtkMRMLSegmentationDisplayNode:
        node = self._contours.keep(new_segmentation(self._scene, name))
        display = node.GetDisplayNode()
        display.SetViewNodeIDs([self.views[view].GetID()])
        display.SetVisibility2DFill(False)
        display.SetSliceIntersectionThickness(1 if colour else 2)
        node.SetAndObserveTransformNodeID(self._transform(matrix, self._contours).GetID())
        for segment_id in add_segments(node, *contours):
            if colour:
                display.SetSegmentOverrideColor(segment_id, *colour)
        return display

    def _transform(self, lps_matrix: np.ndarray, nodes: TemporaryNodes) -> slicer.vtkMRMLTransformNode:
        node = nodes.keep(self._scene.AddNewNodeByClass("vtkMRMLLinearTransformNode", "Follow-up"))
        node.SetMatrixTransformToParent(vtk_matrix(SWAP_RAS_LPS @ lps_matrix @ SWAP_RAS_LPS))
        node.SetAndObserveTransformNodeID(self._current and self._current.GetTransformNodeID())
        return node


def show_three_planes(scene: slicer.vtkMRMLScene) -> None:
    """Turn to Slicer's Four-Up layout, unless the user's own shows three slice views."""
    if sum(view.IsMappedInLayout() for view in nodes_of(scene, "vtkMRMLSliceNode")) < 3:
        layout = scene.GetFirstNodeByClass("vtkMRMLLayoutNode")
        layout.RemoveAllMaximizedViewNodes()
        layout.SetViewArrangement(layout.SlicerLayoutFourUpView)


def _is_at_zero(view: slicer.vtkMRMLSliceNode) -> bool:
    return abs(view.GetSliceOffset()) < 1e-9  # an oblique view's offset is never exactly 0
