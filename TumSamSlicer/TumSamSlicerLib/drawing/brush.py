"""Segment Editor's Paint and Erase, without its panel."""

from typing import Any

import slicer

from TumSamSlicerLib.scene import ScanNode, SegmentationNode

_DIAMETER_PERCENT = 2  # of the view; Shift and the wheel change it


class Brush:
    """Paints one segment, or erases from it, and never changes another."""

    def __init__(self, scene: slicer.vtkMRMLScene) -> None:
        self._scene = scene
        self._editor: Any = None

    @property
    def placing(self) -> bool:
        """False once the user has chosen another mouse mode, or the segment has gone."""
        return bool(self._editor and self._editor.activeEffect())

    def begin(self, node: SegmentationNode, segment_id: str, scan: ScanNode, erase: bool) -> None:
        settings = self._settings()
        if self._editor is None:
            self._editor = slicer.qMRMLSegmentEditorWidget()
            self._editor.undoEnabled = self._editor.autoShowSourceVolumeNode = False
        editor = self._editor
        editor.setMRMLSegmentEditorNode(settings)
        editor.setMRMLScene(self._scene)
        editor.setSegmentationNode(node)
        editor.setSourceVolumeNode(scan)
        editor.setCurrentSegmentID(segment_id)
        editor.rotateSliceViewsToSegmentation()  # across an oblique scan's slices, a brush would leave stripes
        editor.setActiveEffectByName("Erase" if erase else "Paint")

    def end(self) -> None:
        self._editor.setActiveEffect(None)
        self._editor.removeViewObservations()
        self._editor.setSegmentationNode(None)

    def close(self) -> None:
        """Delete the editor. Slicer would crash on leaving if that waited until Python itself ends."""
        self._editor = None

    def _settings(self) -> slicer.vtkMRMLSegmentEditorNode:
        settings = self._scene.GetSingletonNode("TumSamBrush", "vtkMRMLSegmentEditorNode")
        if settings is None:
            settings = slicer.vtkMRMLSegmentEditorNode()
            settings.SetSingletonTag("TumSamBrush")
            settings.SetAttribute("BrushRelativeDiameter", str(_DIAMETER_PERCENT))
            settings = self._scene.AddNode(settings)
        settings.SetSaveWithScene(False)
        settings.SetOverwriteMode(settings.OverwriteNone)
        return settings
