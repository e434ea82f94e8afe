"""The scan as a file for the child process. It is written once, so that a click does not wait for it."""

import tempfile
import zlib
from pathlib import Path

from scipy.spatial.distance import cdist

from tumsam.imaging.scans import hand_over_scan
from tumsam.scene.volumes import scan_voxels, volume_grid
from TumSamSlicerLib.scene import ScanNode
from TumSamSlicerLib.scene.irregular_series import require_regular
from TumSamSlicerLib.scene.scan_identity import DICOM_PLACE, dicom_origin, identified_image, identity_in, place_of

_SAMPLED_VOXELS = 20_000
_SAME_PLACE_MM = 0.25


class ScanFile:
    """Holds one scan at a time, in a private temporary folder."""

    def __init__(self) -> None:
        self.scan: ScanNode | None = None
        self._folder: tempfile.TemporaryDirectory | None = None
        self._version: object = None
        self._path = Path()

    def path_of(self, scan: ScanNode) -> Path:
        require_regular(scan)
        version = (version_of(scan), identity_in(scan))
        if scan is not self.scan or version != self._version or not self._path.exists():
            self.delete()
            self._folder = tempfile.TemporaryDirectory(prefix="tumsam-", ignore_cleanup_errors=True)
            self._path = hand_over_scan(identified_image(scan), Path(self._folder.name))
            self.scan, self._version = scan, version
        return self._path

    def delete(self) -> None:
        if self._folder:
            self._folder.cleanup()
        self.scan = self._folder = None


def version_of(scan: ScanNode) -> tuple[int, int, bytes]:
    """A value that changes with the scan's voxels and their place."""
    voxels = scan_voxels(scan).ravel()
    sample = voxels[:: voxels.size // _SAMPLED_VOXELS | 1]  # notices a script that changed them and told nobody
    return scan.GetImageData().GetMTime(), zlib.crc32(sample.tobytes()), volume_grid(scan).affine.tobytes()


def source_of(scan: ScanNode, folder: Path) -> tuple[Path, str | None]:
    """Give a scan's DICOM folder and series, or else write the scan into the new `folder`."""
    if origin := unmoved_dicom(scan):
        return origin
    require_regular(scan)
    folder.mkdir(parents=True)
    return hand_over_scan(identified_image(scan), folder), None


def unmoved_dicom(scan: ScanNode) -> tuple[Path, str | None] | None:
    """Give the DICOM folder and series of a scan, unless its voxels have since been put somewhere else."""
    if not (origin := dicom_origin(scan)):
        return None
    if scan.GetAttribute(DICOM_PLACE) != place_of(scan):  # or else its headers need not be read again
        from tumsam.imaging.dicom.series import find_series

        stored, grid = find_series(*origin).grid, volume_grid(scan)
        if not (stored and stored.holds_same_voxels(grid)):
            return None
        if cdist(stored.corners_mm(), grid.corners_mm()).min(axis=1).max() >= _SAME_PLACE_MM:
            return None
        scan.SetAttribute(DICOM_PLACE, place_of(scan))
    return origin
