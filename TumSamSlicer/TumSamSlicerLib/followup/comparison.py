"""Loads the scans and contours of two visits, and shows them in the Follow-up views."""

from functools import lru_cache, partial
from pathlib import Path

import SimpleITK as sitk

from tumsam.errors import TumSamError
from tumsam.followup.difference import Difference
from tumsam.followup.record import Course, TimePoint
from tumsam.imaging import bounding_box, read_image, read_segments
from tumsam.imaging.space.geometry import Grid
from tumsam.imaging.structure_types import CANDIDATE
from tumsam.scan import Scan
from tumsam.scene import volume_to_image
from TumSamSlicerLib.followup.views import Contours, FollowUpViews
from TumSamSlicerLib.scene import ScanNode
from TumSamSlicerLib.scene.scan_identity import add_scan
from TumSamSlicerLib.workspace import Workspace

VISIT = "TumSam.FollowUpScan"  # an attribute of a scan that was loaded for a visit
_DIFFERENCE_MM = 1.0  # finer voxels would only take memory


class Comparison:
    """`scan` is the current visit's. It stays in the scene when the views are closed."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self.views: FollowUpViews | None = None
        self.scan: ScanNode | None = None
        self.users_scan: ScanNode | None = None  # the one that was chosen before the views took over
        self._compared: object = None

    def show(self, course: Course, folder: Path, current: TimePoint, earlier: TimePoint, difference: bool) -> bool:
        """Show two visits of the course that lies in `folder`, and tell whether the views have turned to them."""
        turned = self._compared != (compared := (current.scan_id, earlier.scan_id, earlier.to(current).tolist()))
        try:
            if turned:
                whose = " ".join(dict.fromkeys((course.patient_id or course.patient, course.patient)))
                self._show_scans(whose, current, earlier)
            assert self.views
            self._compared = compared
            self.views.show_difference(difference, partial(self._difference, current, earlier))
            treatments = [each for each in course.visits[: course.visits.index(current)] if each.treatment]
            now, then, *treated = (
                (contours_in(folder / each.contours_file, each.contours_id), each.to(current))
                for each in (current, earlier, *treatments)
            )
            self.views.show_contours(now[0], *then, treated)
        except (TumSamError, OSError):
            self.close()  # the views must never show one visit while the table shows another
            raise
        return turned

    def close(self) -> None:
        if self.views:
            self.views.close()
        self.views = self._compared = None

    def _difference(self, current: TimePoint, earlier: TimePoint) -> sitk.Image:
        now = volume_to_image(self.scan)
        return Difference(now, scan_of(earlier), earlier.to(current)).image(Grid.of(now).thinned(_DIFFERENCE_MM))

    def _show_scans(self, patient: str, current: TimePoint, earlier: TimePoint) -> None:
        logic, before = self._workspace.logic, self.scan
        if not self.views:
            self.users_scan = self._workspace.scan
        self.close()
        if not before or before.GetAttribute(VISIT) != current.scan_id:
            # One that was opened for planning is still there, with its review.
            kept = next((each for each in logic.scans() if each.GetAttribute(VISIT) == current.scan_id), None)
            self.scan = kept or add_scan(logic.scene, scan_of(current), f"{patient} {current.name}", Path(current.scan))
            self.scan.SetAttribute(VISIT, current.scan_id)
            if before and not logic.results_of(before):
                logic.close_scan(before)
        self._workspace.choose_scan(self.scan)
        self.views = FollowUpViews(logic.scene)
        self.views.show_scans(self.scan, scan_of(earlier), f"{patient} {earlier.name}", earlier.to(current))


@lru_cache(maxsize=8)
def contours_in(path: Path, contours_id: str) -> Contours:
    """Read contours once and keep only the box round them, since those of a CT are shown after each decision."""
    image, segments = read_segments(path, segment="*")
    labels = sitk.GetArrayViewFromImage(image)
    box = bounding_box(labels) if labels.any() else (slice(0, 1),) * 3
    return Grid.of(image).part(box).image(labels[box]), [each for each in segments if each.status != CANDIDATE]


def scan_of(visit: TimePoint) -> sitk.Image:
    """Read a visit's scan, unless it has been moved or changed."""
    path = Path(visit.scan)
    if not path.exists():
        raise TumSamError(
            f"The scan of {visit.date} is no longer at {path}. Correct the table, and choose Open > Update."
        )
    image = read_image(path, visit.series)
    if not visit.scan_id.startswith(Scan(image).digest):
        raise TumSamError(f"{path} has changed since it was followed. Choose Open > Update.")
    return image
