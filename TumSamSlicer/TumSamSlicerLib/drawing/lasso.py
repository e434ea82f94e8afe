"""A loop that the user drags round a lesion in a slice view, and the prompt that it means."""

from collections.abc import Iterable
from contextlib import suppress
from functools import partial

import numpy as np
import slicer
import vtk

from tumsam.errors import TumSamError
from tumsam.prompting.request import LesionPrompt
from tumsam.scene.voxels import numbers_of
from TumSamSlicerLib.scene import ScanNode
from TumSamSlicerLib.scene.markups import add_markup, box_round, voxel_at
from TumSamSlicerLib.scene.views import look_at

SliceView = tuple[slicer.vtkMRMLSliceNode, vtk.vtkRenderWindowInteractor]
_BEFORE_SLICER = 2.0  # an observer's priority
_STEP_PX = 4
_OUTSIDE_POINTS, _OUTSIDE_MM = 8, 2.0


class Lasso:
    """Takes the left mouse button of the slice views until one loop is drawn, or the right button is pressed."""

    def __init__(self, scene: slicer.vtkMRMLScene, views: Iterable[SliceView], colour: tuple[float, ...]) -> None:
        self.placing = True
        self._scene, self._view, self._pixel = scene, None, (0, 0)
        self._loop: list[tuple[float, ...]] = []
        self._finished = False
        self._curve = add_markup(scene, "vtkMRMLMarkupsClosedCurveNode", colour)
        self._curve.SetCurveTypeToLinear()
        self._curve.SetLocked(True)
        self._curve.GetDisplayNode().SetGlyphScale(0.6)
        self._curve.GetDisplayNode().SetLineThickness(1.0)
        events = ("LeftButtonPressEvent", "MouseMoveEvent", "LeftButtonReleaseEvent", "RightButtonPressEvent")
        self._tags = {
            (interactor, event): interactor.AddObserver(event, partial(self._moved, view), _BEFORE_SLICER)
            for view, interactor in views
            for event in events
        }

    def new_prompts(self, scan: ScanNode) -> list[LesionPrompt]:
        finished, self._finished = self._finished, False
        if not finished:
            return []
        prompt = _prompt_from(np.array(self._loop), self._view, scan)
        look_at(self._scene, np.mean(self._loop, axis=0).tolist(), spare_its_view=True)
        return [prompt]

    def end(self) -> None:
        for (interactor, _), tag in self._tags.items():
            interactor.RemoveObserver(tag)
        if self._scene.IsNodePresent(self._curve):
            self._scene.RemoveNode(self._curve)

    def _moved(self, view: slicer.vtkMRMLSliceNode, interactor: vtk.vtkRenderWindowInteractor, event: str) -> None:
        if self.placing and event == "LeftButtonPressEvent":
            self._view = view
        if not self.placing or (view is not self._view and event != "RightButtonPressEvent"):
            return
        interactor.GetCommand(self._tags[interactor, event]).SetAbortFlag(True)
        pixel = interactor.GetEventPosition()
        if not self._loop or np.hypot(*np.subtract(pixel, self._pixel)) >= _STEP_PX:
            self._pixel = pixel
            self._loop.append(view.GetXYToRAS().MultiplyPoint([*pixel, 0, 1])[:3])
            self._curve.AddControlPointWorld(self._loop[-1])
        if event in ("LeftButtonReleaseEvent", "RightButtonPressEvent"):
            self.placing, self._finished = False, event == "LeftButtonReleaseEvent"
            self._curve.Modified()  # which the panel notices


def _prompt_from(loop: np.ndarray, view: slicer.vtkMRMLSliceNode, scan: ScanNode) -> LesionPrompt:
    """A box round the loop, as deep as it is wide, and outside clicks just beyond the loop."""
    if len(loop) < 4:
        raise TumSamError("Keep the mouse button down, and drag a loop round the lesion.")
    axes = numbers_of(view.GetSliceToRAS())[:3, :3].T
    reach = axes[2] * np.ptp(loop @ axes[:2].T, axis=0).max() / 2
    box = box_round([*(loop + reach).tolist(), *(loop - reach).tolist()], scan)
    along = np.roll(loop, -1, axis=0) - np.roll(loop, 1, axis=0)
    outward = np.cross(along, np.cross(loop - loop.mean(axis=0), along).sum(axis=0))
    beyond = loop + _OUTSIDE_MM * outward / np.linalg.norm(outward, axis=1, keepdims=True).clip(min=1e-9)
    outside = []
    for point in beyond[:: -(-len(loop) // _OUTSIDE_POINTS)]:
        with suppress(TumSamError):  # the loop may reach over the scan's edge
            outside.append(voxel_at(point.tolist(), scan))
    return LesionPrompt(box=box, outside=tuple(outside))
