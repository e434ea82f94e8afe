"""Observations of VTK objects that end together."""

from collections.abc import Callable

import vtk


class Observers:
    def __init__(self) -> None:
        self._tags: list[tuple[vtk.vtkObject, int]] = []

    def watch(self, subject: vtk.vtkObject, event: int, callback: Callable[[], None]) -> None:
        self._tags.append((subject, subject.AddObserver(event, lambda *_: callback())))

    def watch_nodes(self, scene: vtk.vtkObject, event: int, callback: Callable[[vtk.vtkObject], None]) -> None:
        """Call `callback` with the node that one of the scene's events is about."""

        @vtk.calldata_type(vtk.VTK_OBJECT)
        def relay(_scene: vtk.vtkObject, _event: str, node: vtk.vtkObject) -> None:
            callback(node)

        self._tags.append((scene, scene.AddObserver(event, relay)))

    def forget(self, subject: vtk.vtkObject) -> None:
        for pair in [pair for pair in self._tags if pair[0] is subject]:
            self._tags.remove(pair)
            subject.RemoveObserver(pair[1])

    def clear(self) -> None:
        while self._tags:
            subject, tag = self._tags.pop()
            subject.RemoveObserver(tag)
