"""Slicer's points and ROIs as prompts, and the markup that the user is placing for one."""

from collections.abc import Iterable, Sequence
from itertools import product

import numpy as np
import slicer
import vtk

from tumsam.errors import TumSamError
from tumsam.prompting.request import LesionPrompt
from tumsam.scene.observers import Observers
from tumsam.scene.volumes import volume_grid
from TumSamSlicerLib.scene import ScanNode
from TumSamSlicerLib.scene.segments import index_in, to_world
from TumSamSlicerLib.scene.views import look_at, nodes_of

# More than the corners, because a non-linear transform bends the faces.
_ALL_OVER_A_BOX = np.array(list(product((-0.5, 0.0, 0.5), repeat=3)))
_FLAT_MM = 0.01


def prompt_from(markup: slicer.vtkMRMLMarkupsNode, scan: ScanNode) -> LesionPrompt:
    """The voxels round an ROI, or else the markup's points as clicks inside a lesion."""
    if not (points := _placed_points(markup)):
        raise TumSamError(f'"{markup.GetName()}" has not been placed yet.')
    if not markup.IsA("vtkMRMLMarkupsROINode"):
        return LesionPrompt(inside=tuple(voxel_at(point, scan) for point in points))
    to_node = markup.GetObjectToNodeMatrix()
    places = (to_node.MultiplyPoint([*place, 1.0])[:3] for place in _ALL_OVER_A_BOX * markup.GetSize())
    return LesionPrompt(box=box_round([to_world(markup, np.array(place)) for place in places], scan))


def box_round(points_world: Iterable[Sequence[float]], scan: ScanNode) -> tuple[int, ...]:
    """The first and last voxel whose centres lie among the points; between two slices, the nearer one."""
    indices = np.array([index_in(scan, point) for point in points_world])
    middle = np.rint(indices.mean(axis=0))
    low = np.minimum(np.ceil(indices.min(axis=0)), middle).clip(min=0)
    high = np.maximum(np.floor(indices.max(axis=0)), middle).clip(max=np.array(volume_grid(scan).shape[::-1]) - 1)
    if (low > high).any():
        raise TumSamError(f'That box is outside "{scan.GetName()}".')
    return (*low, *high)


def voxel_at(point_world: Sequence[float], scan: ScanNode) -> tuple[int, int, int]:
    voxel = np.rint(index_in(scan, point_world)).astype(int)
    if (voxel < 0).any() or (voxel >= volume_grid(scan).shape[::-1]).any():
        raise TumSamError(f'That click is outside "{scan.GetName()}".')
    return tuple(voxel.tolist())


def add_markup(scene: slicer.vtkMRMLScene, kind: str, colour: tuple[float, ...]) -> slicer.vtkMRMLMarkupsNode:
    """Add a plain markup that shows in the slice views only, and that no saved scene holds."""
    markup = scene.AddNewNodeByClass(kind, "TumSam prompt")
    markup.CreateDefaultDisplayNodes()
    markup.SetSaveWithScene(False)
    display = markup.GetDisplayNode()
    display.SetSaveWithScene(False)
    display.SetSelectedColor(colour)
    display.SetPropertiesLabelVisibility(False)
    display.SetPointLabelsVisibility(False)
    display.SetFillVisibility(False)
    display.SetGlyphScale(1.5)
    display.SetTranslationHandleVisibility(False)
    # A click in a 3-D view lands on a surface, or on nothing.
    display.SetViewNodeIDs([view.GetID() for view in nodes_of(scene, "vtkMRMLSliceNode")])
    return markup


class Placement:
    """Has the mouse place a markup in the slice views. No saved scene holds it, and `end` removes it."""

    def __init__(self, scene: slicer.vtkMRMLScene, box: bool, colour: tuple[float, ...], repeat: bool) -> None:
        self._scene, self._box = scene, box
        self._mouse = scene.GetNodeByID("vtkMRMLInteractionNodeSingleton")
        self._selection = scene.GetNodeByID("vtkMRMLSelectionNodeSingleton")
        self._users = self._selection.GetActivePlaceNodeClassName(), self._selection.GetActivePlaceNodeID()
        self._users_persistence = self._mouse.GetPlaceModePersistence()
        self.markup = add_markup(scene, f"vtkMRMLMarkups{'ROI' if box else 'Fiducial'}Node", colour)
        self._repeat = repeat
        self._taken = 0
        self._dragged = False
        self._observers = Observers()
        self._observers.watch(self.markup, self.markup.PointEndInteractionEvent, self._released)
        if box:
            self._observers.watch(self.markup, self.markup.PointPositionDefinedEvent, self._turn_to_the_view)
        self._activate(self.markup.GetClassName(), self.markup.GetID())
        self._mouse.SetPlaceModePersistence(repeat)
        self._mouse.SetCurrentInteractionMode(self._mouse.Place)

    @property
    def placing(self) -> bool:
        """False once the markup is complete, or the user has pressed Esc or chosen another mouse mode."""
        return self._is_active() and self._mouse.GetCurrentInteractionMode() == self._mouse.Place

    def new_prompts(self, scan: ScanNode) -> list[LesionPrompt]:
        """One prompt for each click since the last call, or for the box once it is drawn or has been moved."""
        first, points = not self._taken, self._new_points()
        if self._box:
            prompts = [prompt_from(self.markup, scan) for _ in points]
        else:
            prompts = [LesionPrompt(inside=(voxel_at(point, scan),)) for point in points]
        if prompts and first and not self._repeat:
            look_at(self._scene, points[0], spare_its_view=True)
        return prompts

    def _new_points(self) -> list[tuple[float, ...]]:
        points = _placed_points(self.markup)
        if not self._box:
            new, self._taken = points[self._taken :], len(points)
            return new
        drawn = points and self.markup.GetRequiredNumberOfControlPoints() == 1  # two corners have become a centre
        if not drawn or (self._taken and not self._dragged):
            return []
        if not self._taken:
            self._give_depth()
        self._taken, self._dragged = 1, False
        return points

    def hide_clicks(self) -> None:
        for number in range(0 if self._box else min(self._taken, self.markup.GetNumberOfControlPoints())):
            self.markup.SetNthControlPointVisibility(number, False)

    def end(self) -> None:
        self._observers.clear()
        if self._is_active():
            if self.placing:
                self._mouse.SwitchToViewTransformMode()
            self._activate(*self._users)
        self._mouse.SetPlaceModePersistence(self._users_persistence)
        if self._scene.IsNodePresent(self.markup):
            self._scene.RemoveNode(self.markup)

    def _turn_to_the_view(self) -> None:
        """Slicer's ROI starts along the patient's axes, but the views of an oblique scan are along the scan's."""
        cursor = self._scene.GetFirstNodeByClass("vtkMRMLCrosshairNode")
        view = cursor.GetCursorPositionXYZ([0.0, 0.0, 0.0]) if cursor else None
        if view and not any(self.markup.GetSize()):
            turned = vtk.vtkMatrix4x4()
            turned.DeepCopy(view.GetSliceToRAS())
            for row, position in enumerate(self.markup.GetNthControlPointPosition(0)):
                turned.SetElement(row, 3, position)
            self.markup.GetObjectToNodeMatrix().DeepCopy(turned)

    def _give_depth(self) -> None:
        """To a box that was drawn in one view, Slicer gives its shorter side as its depth or, by rounding, none."""
        width, height, depth = self.markup.GetSize()
        if depth < _FLAT_MM or depth == min(width, height):
            self.markup.SetSize(width, height, max(width, height))

    def _released(self) -> None:
        self._dragged = True

    def _is_active(self) -> bool:
        return self._scene.IsNodePresent(self.markup) and self._selection.GetActivePlaceNodeID() == self.markup.GetID()

    def _activate(self, kind: str | None, node_id: str | None) -> None:
        self._selection.SetReferenceActivePlaceNodeClassName(kind)
        self._selection.SetActivePlaceNodeID(node_id)


def _placed_points(markup: slicer.vtkMRMLMarkupsNode) -> list[tuple[float, ...]]:
    """Without the one that follows the mouse."""
    return [
        tuple(markup.GetNthControlPointPositionWorld(number))
        for number in range(markup.GetNumberOfControlPoints())
        if markup.GetNthControlPointPositionStatus(number) == markup.PositionDefined
    ]
