"""Turn the user's slice and 3-D views to a scan or a lesion."""

from collections.abc import Sequence

import numpy as np
import slicer

from tumsam.scene.voxels import numbers_of
from TumSamSlicerLib.scene import ScanNode

_IN_PLANE_MM = 0.01
_SURROUNDINGS_MM = 60
_LEAST_SHARE = 0.25  # of a fusion, at which a scan can still be made out


def show_scan(scene: slicer.vtkMRMLScene, scan: ScanNode, align: bool = False) -> None:
    """Show a scan in the slice views. A fusion in which it is seen stays. `align` also turns those that show it."""
    views = {view.GetLayoutName(): view for view in nodes_of(scene, "vtkMRMLSliceNode")}
    for composite in nodes_of(scene, "vtkMRMLSliceCompositeNode"):
        if not (was_shown := _shows(composite, scan)):
            composite.SetBackgroundVolumeID(scan.GetID())
        if not _shows(composite, scan):
            composite.SetForegroundOpacity(0)
        if (align or not was_shown) and (view := views.get(composite.GetLayoutName())) and scan.GetImageData():
            _turn_to(view, scan)


def is_in_view(scene: slicer.vtkMRMLScene, scan: ScanNode) -> bool:
    """Whether every slice view of the present layout shows a scan."""
    return all(_shows(composite, scan) for composite in _on_screen(scene))


def _shows(composite: slicer.vtkMRMLSliceCompositeNode, scan: ScanNode) -> bool:
    above = composite.GetForegroundOpacity() if composite.GetForegroundVolumeID() else 0
    shares = ((composite.GetForegroundVolumeID(), above), (composite.GetBackgroundVolumeID(), 1 - above))
    return any(shown == scan.GetID() and share >= _LEAST_SHARE for shown, share in shares)


def _on_screen(scene: slicer.vtkMRMLScene) -> list[slicer.vtkMRMLSliceCompositeNode]:
    hidden = {view.GetLayoutName() for view in nodes_of(scene, "vtkMRMLSliceNode") if not view.IsMappedInLayout()}
    composites = nodes_of(scene, "vtkMRMLSliceCompositeNode")
    return [each for each in composites if each.GetLayoutName() not in hidden] or composites


def _turn_to(view: slicer.vtkMRMLSliceNode, scan: ScanNode) -> None:
    """Take a view from another scan's slices to this one's, and to its middle if it was looking past it."""
    view.RotateToVolumePlane(scan)
    scan.GetRASBounds(bounds := [0.0] * 6)
    low, high = np.reshape(bounds, (3, 2)).T
    centre = numbers_of(view.GetSliceToRAS())[:3, 3]
    if np.any((centre < low) | (centre > high)):
        view.SetXYZOrigin(0, 0, 0)
        view.JumpSliceByCentering(*(low + high) / 2)


def scans_on_screen(scene: slicer.vtkMRMLScene) -> list[ScanNode]:
    """The scans that the slice views of the present layout show, each once."""
    ids = []
    for composite in _on_screen(scene):
        ids.append(composite.GetBackgroundVolumeID())
        if composite.GetForegroundOpacity() > 0:
            ids.append(composite.GetForegroundVolumeID())
    return [node for each in dict.fromkeys(ids) if each and is_scan(node := scene.GetNodeByID(each))]


def is_scan(node: slicer.vtkMRMLNode | None) -> bool:
    return bool(node and node.GetClassName() == "vtkMRMLScalarVolumeNode" and not node.GetHideFromEditors())


def look_at(scene: slicer.vtkMRMLScene, point_ras: Sequence[float], spare_its_view: bool = False) -> None:
    """Centre the slice views on a point. After a click, the view that it was made in should not move."""
    # Each view is set, because linking spreads only what the mouse does.
    for view in nodes_of(scene, "vtkMRMLSliceNode"):
        normal, origin = numbers_of(view.GetSliceToRAS())[:3, 2:].T
        if spare_its_view and abs(np.dot(normal, np.subtract(point_ras, origin))) < _IN_PLANE_MM:
            continue
        view.SetXYZOrigin(0, 0, 0)
        view.JumpSliceByCentering(*point_ras)


def zoom_to(scene: slicer.vtkMRMLScene, diameter_mm: float) -> None:
    """Zoom the slice views so that a lesion of this size is seen with its surroundings."""
    for view in nodes_of(scene, "vtkMRMLSliceNode"):
        zoom_view(view, diameter_mm)


def zoom_view(view: slicer.vtkMRMLSliceNode, diameter_mm: float) -> None:
    width, height, depth = view.GetFieldOfView()
    scale = (_SURROUNDINGS_MM + 1.5 * diameter_mm) / min(width, height)
    view.SetFieldOfView(width * scale, height * scale, depth)


def aim_cameras(scene: slicer.vtkMRMLScene, point_ras: Sequence[float], radius_mm: float | None = None) -> None:
    """Centre the 3-D views on a point, from the same side as before. With a radius, so that all within it shows."""
    for camera in nodes_of(scene, "vtkMRMLCameraNode"):
        away = np.subtract(camera.GetPosition(), camera.GetFocalPoint())
        if radius_mm:
            away *= radius_mm / np.sin(np.radians(camera.GetViewAngle() / 2)) / np.linalg.norm(away)
            camera.SetParallelScale(radius_mm)
        camera.SetPosition(np.add(point_ras, away).tolist())
        camera.SetFocalPoint(list(point_ras))
        camera.ResetClippingRange()


def hide_contours(scene: slicer.vtkMRMLScene) -> list[slicer.vtkMRMLSegmentationDisplayNode]:
    """Hide every segmentation, and give the displays that were visible."""
    visible = [each for each in nodes_of(scene, "vtkMRMLSegmentationDisplayNode") if each.GetVisibility()]
    for display in visible:
        display.SetVisibility(False)
    return visible


class TemporaryNodes(list[slicer.vtkMRMLNode]):
    """Nodes that no saved scene holds, and that leave the scene together."""

    def keep(self, node: slicer.vtkMRMLNode) -> slicer.vtkMRMLNode:
        for each in filter(None, (node, node.IsA("vtkMRMLDisplayableNode") and node.GetDisplayNode())):
            each.SetSaveWithScene(False)
            self.append(each)
        return node

    def discard(self) -> None:
        for node in self:
            if (scene := node.GetScene()) and scene.IsNodePresent(node):
                scene.RemoveNode(node)
        self.clear()


def nodes_of(scene: slicer.vtkMRMLScene, kind: str) -> list[slicer.vtkMRMLNode]:
    """The nodes of a class, but no temporary ones: a run that ends during a blinded reading must not move its views."""
    nodes = (scene.GetNthNodeByClass(number, kind) for number in range(scene.GetNumberOfNodesByClass(kind)))
    return [node for node in nodes if node.GetSaveWithScene()]
