"""Keep everything else in the scene out of the study's views, and put it back afterwards."""

from functools import partial

import slicer
import vtk

from BlindCompareLib.layouts import STUDY_VIEW_IDS
from tumsam.scene.observers import Observers

STUDY_NODE = "BlindCompare.Node"
# An empty list of views means every view, so the list needs an entry even if it is to mean none.
_NOWHERE = "BlindCompareNoView"


def add_study_node(scene: slicer.vtkMRMLScene, node: slicer.vtkMRMLNode, listed: bool = False) -> slicer.vtkMRMLNode:
    """Add a node that no saved scene holds."""
    node.SetAttribute(STUDY_NODE, "1")
    node.SetHideFromEditors(not listed)
    node.SetSaveWithScene(False)
    return scene.AddNode(node)


class Isolation:
    """Covers the nodes that are there, those that are added later, and those that ask to be shown everywhere again."""

    def __init__(self, scene: slicer.vtkMRMLScene) -> None:
        self._other_views = [view.GetID() for view in scene.GetNodes() if view.IsA("vtkMRMLAbstractViewNode")]
        self._view_lists: dict[slicer.vtkMRMLDisplayNode, list[str]] = {}
        self._slices_in_3d: set[slicer.vtkMRMLSliceNode] = set()
        self._observers = Observers()
        self._observers.watch_nodes(scene, scene.NodeAddedEvent, self._cover)
        for node in list(scene.GetNodes()):
            self._cover(node)

    def end(self) -> None:
        self._observers.clear()
        for display, views in self._view_lists.items():
            display.SetViewNodeIDs(views)
        for node in self._slices_in_3d:
            node.SetSliceVisible(True)

    def _cover(self, node: slicer.vtkMRMLNode) -> None:
        if node.GetAttribute(STUDY_NODE):
            return
        if node.IsA("vtkMRMLSliceNode"):
            keep_out = partial(self._hide_slice, node)
        # Slice logic keeps setting the views of the planes that it draws in 3-D; those are hidden by their slice.
        elif node.IsA("vtkMRMLDisplayNode") and not slicer.vtkMRMLSliceLogic.IsSliceModelDisplayNode(node):
            keep_out = partial(self._restrict, node)
        else:
            return
        keep_out()
        self._observers.watch(node, vtk.vtkCommand.ModifiedEvent, keep_out)

    def _hide_slice(self, node: slicer.vtkMRMLSliceNode) -> None:
        if node.GetSliceVisible():
            self._slices_in_3d.add(node)
            node.SetSliceVisible(False)

    def _restrict(self, display: slicer.vtkMRMLDisplayNode) -> None:
        views = [display.GetNthViewNodeID(number) for number in range(display.GetNumberOfViewNodeIDs())]
        if not views or not STUDY_VIEW_IDS.isdisjoint(views):
            own = [view for view in views if view not in STUDY_VIEW_IDS]
            self._view_lists.setdefault(display, own)
            display.SetViewNodeIDs(own or self._other_views or [_NOWHERE])
