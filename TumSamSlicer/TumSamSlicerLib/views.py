"""Turn the user's slice and 3-D views to a scan or a lesion."""

from collections.abc import Sequence

import numpy as np
import slicer


def show_scan(scene: slicer.vtkMRMLScene, scan: slicer.vtkMRMLScalarVolumeNode) -> None:
    """A view that has it as its foreground is left alone: that is a fusion which the user set up."""
    for composite in nodes_of(scene, "vtkMRMLSliceCompositeNode"):
        if composite.GetForegroundVolumeID() != scan.GetID():
            composite.SetBackgroundVolumeID(scan.GetID())


def look_at(scene: slicer.vtkMRMLScene, point_ras: Sequence[float]) -> None:
    """Each view is set, because linking spreads only what the mouse does. Zoom and angle stay as they are."""
    for view in nodes_of(scene, "vtkMRMLSliceNode"):
        view.SetXYZOrigin(0, 0, 0)
        view.JumpSliceByCentering(*point_ras)
    for camera in nodes_of(scene, "vtkMRMLCameraNode"):
        camera.SetPosition(np.add(camera.GetPosition(), np.subtract(point_ras, camera.GetFocalPoint())).tolist())
        camera.SetFocalPoint(list(point_ras))
        camera.ResetClippingRange()


def nodes_of(scene: slicer.vtkMRMLScene, kind: str) -> list[slicer.vtkMRMLNode]:
    """Without other modules' temporary nodes: a run that ends during a blinded reading must not move its views."""
    nodes = (scene.GetNthNodeByClass(number, kind) for number in range(scene.GetNumberOfNodesByClass(kind)))
    return [node for node in nodes if node.GetSaveWithScene()]
