"""The study's own views: they replace the user's layout while a reader reads, and then go."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial

import slicer
import vtk

from BlindCompareLib.isolation import Isolation, add_study_node
from BlindCompareLib.layouts import ALL_SLICES, AXIAL, BOTH, LEFT, RIGHT, SOLID, VIEW_KINDS, Layout, View
from BlindCompareLib.linking import Link, SlicePose
from BlindCompareLib.poses import Poses
from tumsam.panels.application import drop_queued_jumps
from tumsam.scene.observers import Observers

# Not L and R, which a reader would take for the patient's.
_LABELS = {LEFT: "1", RIGHT: "2", BOTH: "1+2"}
_VIEW_GROUP = 7300
_BAR_COLOUR = (0.72, 0.74, 0.78)
_BACKGROUND = (0.1, 0.1, 0.12)
_SLICE_OPACITY = 0.75  # in 3-D, so that no surface is lost behind a slice


@contextmanager
def drawn_at_once() -> Iterator[None]:
    """Draw nothing until the block ends. Slicer would draw each step, which is slow and shows one side first."""
    with slicer.util.RenderBlocker() if hasattr(slicer, "app") else nullcontext():
        yield


class StudyViews:
    """`displaced` is called when another layout is put on the screen, and `moved` when the reader scrolls."""

    def __init__(self, scene: slicer.vtkMRMLScene, displaced: Callable[[], None], moved: Callable[[], None]) -> None:
        self._scene, self._displaced = scene, displaced
        self.layout: Layout | None = None
        self._volume_id: str | None = None
        self._links = {plane: Link(moved) for plane in VIEW_KINDS}
        self._nodes: list[slicer.vtkMRMLNode] = []
        self._composites: dict[View, slicer.vtkMRMLSliceCompositeNode] = {}
        self._cameras: dict[View, slicer.vtkMRMLCameraNode] = {}
        self._observers = Observers()
        self._isolation = Isolation(scene)
        self._layout_node = scene.GetFirstNodeByClass("vtkMRMLLayoutNode") or scene.AddNewNodeByClass(
            "vtkMRMLLayoutNode"
        )
        self._users_layout = self._layout_node.GetViewArrangement()
        self._layout_node.SetSaveWithScene(False)  # no other Slicer could show the study's layouts
        self._observers.watch(self._layout_node, vtk.vtkCommand.ModifiedEvent, self._check_layout)
        self._mouse = scene.GetFirstNodeByClass("vtkMRMLInteractionNode")
        if self._mouse:
            self._users_mouse_mode = self._mouse.GetCurrentInteractionMode()
            self._mouse.SetCurrentInteractionMode(self._mouse.AdjustWindowLevel)

    def arrange(self, layout: Layout) -> None:
        # A view that fills the window hides the other side.
        if self._layout_node.GetNumberOfMaximizedViewNodes():
            self._layout_node.RemoveAllMaximizedViewNodes()
        if layout == self.layout:
            return
        self.layout = None
        for view in layout.views:
            if not self._scene.GetNodeByID(view.node_id):
                self._add_view(view)
            node = self._scene.GetNodeByID(view.node_id)
            node.SetLayoutLabel(_LABELS[view.side] if layout.pair else "")
            if view.plane != SOLID:  # a 2-D picture may have no true scale
                node.SetRulerType(node.RulerTypeNone if layout.flat else node.RulerTypeThin)
        self._layout_node.AddLayoutDescription(layout.id, layout.xml)
        self._layout_node.SetViewArrangement(layout.id)
        self.layout = layout
        self.show_volume(self._volume_id)
        self._make_slices_translucent()
        for plane, link in self._links.items():
            views = [view for view in layout.views if view.plane == plane]
            link.join([self._cameras.get(view) or self._scene.GetNodeByID(view.node_id) for view in views])

    def show_volume(self, volume_id: str | None) -> None:
        self._volume_id = volume_id
        in_3d = self.layout.views if volume_id and self.layout and SOLID in self.layout.planes else []
        for view in self._composites:
            self._hold_layers(view)
            if node := self._scene.GetNodeByID(view.node_id):
                node.SetSliceVisible(view in in_3d)

    def look(self, poses: Poses) -> None:
        for plane, pose in poses.items():
            self._links[plane].look(pose)
        if self.layout and hasattr(slicer, "app"):
            drop_queued_jumps(self._scene.GetNodeByID(view.node_id) for view in self.layout.views)

    def slice_pose(self, plane: str) -> SlicePose:
        pose = self._links[plane].pose
        assert isinstance(pose, SlicePose)
        return pose

    def close(self) -> None:
        self._observers.clear()
        for link in self._links.values():
            link.join([])
        if self.layout and self._layout_node.GetViewArrangement() == self.layout.id:
            self._layout_node.RemoveAllMaximizedViewNodes()
            self._layout_node.SetViewArrangement(self._users_layout)
        self._layout_node.SetSaveWithScene(True)
        for node in reversed(self._nodes):
            if node.GetScene():
                self._scene.RemoveNode(node)
        if self._mouse:
            self._mouse.SetCurrentInteractionMode(self._users_mouse_mode)
        self._isolation.end()

    def _check_layout(self) -> None:
        if self.layout and self._layout_node.GetViewArrangement() != self.layout.id:
            self._displaced()

    def _make_slices_translucent(self) -> None:
        # Slicer makes a model of each slice. Those of earlier sittings stay, hidden, under the same names.
        names = {f"{view.name} Volume Slice" for view in self._composites}
        for node in self._scene.GetNodes():
            if node.GetName() in names and node.GetDisplayNode():
                node.GetDisplayNode().SetOpacity(_SLICE_OPACITY)

    def _hold_layers(self, view: View) -> None:
        """The scan and nothing else, even if a loader or the reader chooses another volume for the view."""
        composite = self._composites[view]
        wanted = (self._volume_id if self.layout and view in self.layout.views else None, None, None)
        layers = composite.GetBackgroundVolumeID(), composite.GetForegroundVolumeID(), composite.GetLabelVolumeID()
        if layers != wanted:
            was_modifying = composite.StartModify()
            composite.SetBackgroundVolumeID(wanted[0])
            composite.SetForegroundVolumeID(None)
            composite.SetLabelVolumeID(None)
            composite.EndModify(was_modifying)

    def _add_view(self, view: View) -> None:
        node = self._scene.CreateNodeByClass(view.node_class)
        node.UnRegister(None)
        node.SetViewGroup(_VIEW_GROUP)
        node.SetLayoutColor(_BAR_COLOUR)
        if view.plane == SOLID:
            node.SetBoxVisible(False)
            node.SetAxisLabelsVisible(False)
            node.SetBackgroundColor(_BACKGROUND)
            node.SetBackgroundColor2(_BACKGROUND)
            node.SetOrientationMarkerType(node.OrientationMarkerTypeAxes)
            self._cameras[view] = self._add(slicer.vtkMRMLCameraNode(), view)
        else:
            node.SetOrientation(AXIAL if view.plane == ALL_SLICES else view.plane)
            node.AddThreeDViewID(View(view.side, SOLID).node_id)
            node.SetSliceEdgeVisibility3D(False)
            composite = self._composites[view] = self._add(slicer.vtkMRMLSliceCompositeNode(), view)
            composite.SetDoPropagateVolumeSelection(False)
            self._observers.watch(composite, vtk.vtkCommand.ModifiedEvent, partial(self._hold_layers, view))
        self._add(node, view)

    def _add(self, node: slicer.vtkMRMLNode, view: View) -> slicer.vtkMRMLNode:
        node.SetLayoutName(view.name)
        node.SetName(view.name)
        self._nodes.append(add_study_node(self._scene, node))
        return self._nodes[-1]
