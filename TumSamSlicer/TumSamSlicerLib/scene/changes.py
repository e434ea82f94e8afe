"""Notices each change of the scene that the panel may have to follow."""

from collections.abc import Callable

import slicer
import vtk

from tumsam.scene.observers import Observers

# A node also passes on the events of its voxels, its display and its transform.
_KINDS = (
    *("ScalarVolume", "Segmentation", "Markups", "ScriptedModule"),  # what is worked on
    *("SliceComposite", "Layout"),  # what the views show
    *("Interaction", "Selection", "SegmentEditor"),  # what the mouse does
)


class SceneChanges:
    """Calls `changed` until `close`. That happens in the middle of a change, so it must only note it for later."""

    def __init__(self, scene: slicer.vtkMRMLScene, changed: Callable[[], None]) -> None:
        self._changed, self._observers = changed, Observers()
        self._observers.watch_nodes(scene, scene.NodeAddedEvent, self._watch)
        self._observers.watch_nodes(scene, scene.NodeRemovedEvent, self._observers.forget)
        for event in (scene.NodeAddedEvent, scene.NodeRemovedEvent, scene.EndBatchProcessEvent):
            self._observers.watch(scene, event, changed)
        for number in range(scene.GetNumberOfNodes()):
            self._watch(scene.GetNthNode(number))

    def close(self) -> None:
        self._observers.clear()

    def _watch(self, node: slicer.vtkMRMLNode) -> None:
        if any(node.IsA(f"vtkMRML{kind}Node") for kind in _KINDS):
            self._observers.watch(node, vtk.vtkCommand.AnyEvent, self._changed)
