"""The one rule for a scan's grey window, in every tab."""

import numpy as np
import slicer

from tumsam.imaging import bounding_box
from tumsam.report.overlay import tissue_window
from tumsam.report.pictures import BRAIN_WINDOW_HU
from tumsam.scene.volumes import scan_voxels
from TumSamSlicerLib.scene import ScanNode
from TumSamSlicerLib.scene.scan_identity import identity_in

_FITTED = "TumSam.WindowFitted"
_SAMPLES_ACROSS = 64
_AIR_HU, _LUNG_HU = -950, -400
_MOST_LUNG = 0.15  # of the middle of a head, whose sinuses are as dark


def fit_window(scan: ScanNode) -> None:
    """Window a scan on the brain, once. A window that the user has set is kept, and so is that of a chest CT."""
    display = scan.GetDisplayNode()
    if not (display and scan.GetImageData()) or scan.GetAttribute(_FITTED):
        return
    scan.SetAttribute(_FITTED, "1")
    if _is_as_loaded(display) and (window := _window_for(scan)):
        display.SetAutoWindowLevel(False)
        display.SetWindowLevelMinMax(*window)


def _is_as_loaded(display: slicer.vtkMRMLScalarVolumeDisplayNode) -> bool:
    from_header = display.GetNumberOfWindowLevelPresets() and (display.GetWindowPreset(0), display.GetLevelPreset(0))
    return bool(display.GetAutoWindowLevel()) or from_header == (display.GetWindow(), display.GetLevel())


def _window_for(scan: ScanNode) -> tuple[float, float] | None:
    """Go by the middle of the head. Slicer's automatic window, and often the header's, reach up to fat or bone."""
    voxels = scan_voxels(scan)
    sample = np.nan_to_num(voxels[tuple(slice(None, None, max(side // _SAMPLES_ACROSS, 1)) for side in voxels.shape)])
    if not np.ptp(sample):
        return None
    head = sample[bounding_box(sample > sample.mean())]
    middle = head[tuple(slice(side // 4, side - side // 4) for side in head.shape)]
    if (identity_in(scan).modality or ("CT" if sample.min() < _AIR_HU else "MR")) != "CT":
        return tissue_window(sample, middle)
    return BRAIN_WINDOW_HU if np.mean(middle < _LUNG_HU) < _MOST_LUNG else None
