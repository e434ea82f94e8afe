"""DICOM series whose slices Slicer has not stacked as they lie, as with a tilt, so that sizes in the node are wrong."""

from pathlib import Path

import numpy as np
import slicer

from tumsam.errors import TumSamError
from tumsam.imaging import read_image
from tumsam.scene.volumes import volume_grid
from TumSamSlicerLib.scene import ScanNode
from TumSamSlicerLib.scene.scan_identity import add_scan, dicom_files, dicom_origin

_LEAST_ERROR_MM = 0.2  # Slicer also adds its correction for the rounding in ordinary headers
_PLACE_TAGS = ("0020,0032", "0020,0037")
_SLICE_ERROR, _CORRECTED = "TumSam.SliceErrorMm", "TumSam.Corrected"


def corrected(scan: ScanNode) -> ScanNode:
    """The scan itself or, if its series is irregular, a new volume that is resampled from its DICOM files."""
    if not _is_irregular(scan):
        return scan
    if not scan.GetNodeReference(_CORRECTED):
        if not (origin := dicom_origin(scan)):
            raise _refusal(scan)
        copy = add_scan(scan.GetScene(), read_image(*origin), f"{scan.GetName()} corrected", origin[0])
        copy.SetAndObserveTransformNodeID((_acquisition_transform(scan) or scan).GetTransformNodeID())
        scan.SetNodeReferenceID(_CORRECTED, copy.GetID())
    return scan.GetNodeReference(_CORRECTED)


def require_regular(scan: ScanNode) -> None:
    if _is_irregular(scan):
        raise _refusal(scan)


def _is_irregular(scan: ScanNode) -> bool:
    if transform := _acquisition_transform(scan):
        corners = volume_grid(scan).corners_mm()
        ends = zip(corners[:4], corners[4:], strict=True)
        points = np.concatenate([np.linspace(*pair, volume_grid(scan).shape[0]) for pair in ends]) * (-1, -1, 1)
        moved = [transform.GetTransformToParent().TransformPoint(point) for point in points.tolist()]
        return bool(np.linalg.norm(moved - points, axis=1).max() > _LEAST_ERROR_MM)
    if not scan.GetAttribute(_SLICE_ERROR):
        scan.SetAttribute(_SLICE_ERROR, f"{_slice_error_mm(scan):.3f}")
    return float(scan.GetAttribute(_SLICE_ERROR)) > _LEAST_ERROR_MM


def _slice_error_mm(scan: ScanNode) -> float:
    """How far the files' slices lie from an even, upright stack of the node's height.

    Add Data corrects no tilt or unevenness, and may stack the files out of order.
    """
    files = dicom_files(scan)
    if len(files) < 2:
        return 0.0
    places = [_place_of(file, in_database=bool(scan.GetAttribute("DICOM.instanceUIDs"))) for file in files]
    if not all(map(all, places)):
        return 0.0
    normal = np.cross(*np.array(places[0][1], float).reshape(2, 3))
    positions = np.array([position for position, _ in places], float)
    positions = positions[np.argsort(positions @ normal)]
    even = np.linspace(positions[0], positions[0] + normal * np.ptp(positions @ normal), len(positions))
    grid = volume_grid(scan)
    stacked_mm = grid.spacing_mm[0] * (len(files) - 1) if grid.shape[0] == len(files) else np.ptp(positions @ normal)
    return float(max(*np.linalg.norm(positions - even, axis=1), abs(stacked_mm - np.ptp(positions @ normal))))


def _place_of(file: Path, in_database: bool) -> list:
    """A slice's position and orientation. Slicer's database knows them, which saves reading the file."""
    if in_database and all(known := [slicer.dicomDatabase.fileValue(str(file), tag) for tag in _PLACE_TAGS]):
        return [text.split("\\") for text in known]
    from tumsam.imaging.dicom.datasets import read_dataset

    header = read_dataset(file, pixels=False)
    return [header.get("ImagePositionPatient"), header.get("ImageOrientationPatient")]


def _acquisition_transform(scan: ScanNode) -> slicer.vtkMRMLTransformNode | None:
    parent = scan.GetParentTransformNode()
    is_slicers = parent and parent.IsA("vtkMRMLGridTransformNode") and "acquisition transform" in parent.GetName()
    return parent if is_slicers else None


def _refusal(scan: ScanNode) -> TumSamError:
    return TumSamError(
        f'The slices of "{scan.GetName()}" are out of order, tilted or unevenly spaced, so sizes would be wrong.',
        "Load it again from its DICOM files and press Contour metastases, which makes a corrected copy.",
    )
