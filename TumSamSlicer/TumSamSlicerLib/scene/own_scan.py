"""Whether a segmentation belongs to a scan. The scan that is loaded next may be another patient's, on the same grid."""

from pathlib import Path

from tumsam.errors import TumSamError
from tumsam.imaging import Identity
from tumsam.imaging.identity import check_same_patient
from tumsam.imaging.masks import check_made_on
from tumsam.scene.volumes import volume_grid
from TumSamSlicerLib.scene import ScanNode, SegmentationNode
from TumSamSlicerLib.scene.results import is_result, scan_of, was_made_from
from TumSamSlicerLib.scene.scan_identity import IDENTITY, identity_in, listed
from TumSamSlicerLib.scene.scan_transforms import reference_grid


def require_own_scan(node: SegmentationNode, scan: ScanNode, to_export: bool = False) -> None:
    """Refuse contours of another patient or scan. `to_export` also refuses those that nothing ties to this one."""
    identity, stored = identity_in(scan), node.GetAttribute(IDENTITY)
    drawn_on = Identity.from_json(stored) if stored else Identity(patient=listed(node, "DICOM.PatientID"))
    names = f'"{node.GetName()}" and "{scan.GetName()}"'
    check_same_patient(drawn_on, identity, names, "Choose the scan that the contours were drawn on.")
    if is_result(node):
        is_named = scan_of(node) is scan and drawn_on.series in ("", identity.series)  # Segment Editor can name another
        own = (is_named and not to_export) or was_made_from(node, scan)
    else:
        own = _file_names(node, identity) or not to_export or scan_of(node) is scan or _fits(node, scan)
    if not own:
        raise TumSamError(
            f'"{node.GetName()}" was not made from "{scan.GetName()}". Choose its own scan, and load that again if it '
            "has been closed or changed."
        )


def _file_names(node: SegmentationNode, identity: Identity) -> bool:
    """Whether the file that Slicer read a segmentation from names this scan. One that names another is refused."""
    file = Path((node.GetStorageNode() and node.GetStorageNode().GetFileName()) or "")
    return file.is_file() and check_made_on(file, identity)


def _fits(node: SegmentationNode, scan: ScanNode) -> bool:
    """Whether contours of unknown origin lie on the scan's grid or a crop of it, or were registered by the user."""
    grid, own = volume_grid(scan), reference_grid(node)
    registered = node.GetTransformNodeID() != scan.GetTransformNodeID() and node.GetParentTransformNode()
    return bool(registered or (own and grid.lines_up_with(own) and grid.holds(own)))
