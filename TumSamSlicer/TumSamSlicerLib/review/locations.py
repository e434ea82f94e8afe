"""Locations for lesions that no detector found, and a brain for results that have none, from the average brain."""

import numpy as np

from tumsam.anatomy import Placement
from tumsam.imaging.space.geometry import Grid
from tumsam.scan import Scan
from tumsam.scene.volumes import volume_grid
from TumSamSlicerLib.review.lesions import Lesion, Review
from TumSamSlicerLib.review.three_d import BRAIN_VOXEL_MM, attach_brain
from TumSamSlicerLib.scene import ScanNode, SegmentationNode
from TumSamSlicerLib.scene.results import BRAIN, is_result
from TumSamSlicerLib.scene.scan_file import version_of
from TumSamSlicerLib.scene.scan_identity import identified_image


class Locator:
    """Places a scan in the average brain when that is first needed, and remembers the last one."""

    def __init__(self) -> None:
        self._version: object = None
        self._placement: Placement | None = None
        self._given_a_brain: SegmentationNode | None = None

    def complete(self, review: Review, lesions: list[Lesion]) -> bool:
        """Add what a result lacks. True if it has just been given its brain."""
        node, scan = review.node, review.scan
        unplaced = [lesion for lesion in lesions if lesion.counts and not lesion.location]
        # Only once, since the user may delete the model.
        lacks_brain = not node.GetNodeReference(BRAIN) and node is not self._given_a_brain
        if not (is_result(node) and scan and scan.GetImageData() and lesions and (unplaced or lacks_brain)):
            return False
        if scan.GetTransformNodeID() != node.GetTransformNodeID() or not (placement := self._placement_of(scan)):
            return False
        for lesion in unplaced:
            voxels = review.voxels(lesion.key)
            review.locate(lesion.key, placement.location(voxels.grid.to_mm(np.argwhere(voxels.mask))))
        if lacks_brain:
            self._given_a_brain = node
            corners_mm = volume_grid(scan).corners_mm()
            shape = np.ptp(corners_mm, axis=0) // BRAIN_VOXEL_MM + 1
            grid = Grid.from_axes(shape, list(np.eye(3) * BRAIN_VOXEL_MM), corners_mm.min(axis=0))
            attach_brain(node, placement.depth_mm(grid.to_mm(np.moveaxis(np.indices(grid.shape), 0, -1))) > 0, grid)
        return lacks_brain

    def _placement_of(self, scan: ScanNode) -> Placement | None:
        if self._version != (version := (scan.GetID(), version_of(scan))):
            self._version, self._placement = version, Scan(identified_image(scan)).placement
        return self._placement
