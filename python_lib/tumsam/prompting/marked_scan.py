"""A scan with a box or clicks on it, turned to one orientation without a copy."""

from dataclasses import dataclass, replace

import numpy as np
import SimpleITK as sitk

from tumsam.errors import TumSamError
from tumsam.imaging.hounsfield import LUNG_WINDOW_HU, in_hounsfield
from tumsam.imaging.space.geometry import is_volume
from tumsam.networks.arrays import ORIENTATION, axes_between, orientation_of, upright
from tumsam.prompting.request import LesionPrompt, NoLesionError, Voxel
from tumsam.prompting.space import Lattice, Marks, resample
from tumsam.scan import Scan
from tumsam.segmentation.chest import LUNG_CT, ct_window
from tumsam.segmentation.choice import kind_of
from tumsam.segmentation.prepared import ScanKind

LARGEST_LESION_MM = 200
_NEARBY_MM = 25
_LUNG_REACH_MM = 70  # from a click in the middle of the largest tumour
_AERATED_HU = -800
_BEYOND_A_CLICK_MM = 3  # how far a box grows past an inside click that it did not hold


@dataclass(frozen=True)
class Outline:
    """A lesion's probabilities, on a lattice of their own."""

    probability: np.ndarray
    lattice: Lattice
    contoured_by: str
    confidence: float | None = None  # the guide's mean probability in its contour or, in a lung, its expected Dice
    disputed: bool = False  # the guide's views disagreed on how much of the scan is this lesion


@dataclass(frozen=True)
class MarkedScan:
    """Its axes run superior, posterior and left or, in an oblique scan, as nearly so as the scan's own do."""

    scan: sitk.Image
    lattice: Lattice
    marks: Marks
    kind: ScanKind
    window: tuple[float, float] | None
    in_lung: bool = False  # whether it is a CT with lung near the prompt, in a window that shows the lung

    def sample(self, lattice: Lattice) -> np.ndarray:
        return resample(upright(self.scan)[0], self.lattice, lattice, self.window)

    def nearby(self, reach_mm: float = _NEARBY_MM) -> Lattice:
        corners_mm = self.marks.extent_mm()
        return Lattice.around(corners_mm.mean(0), corners_mm[1] - corners_mm[0] + 2 * reach_mm, (40, 40, 40))


def mark_scan(
    source: Scan, prompt: LesionPrompt, window: tuple[float, float] | None, of_lung: bool = False
) -> MarkedScan:
    """Place a prompt on a scan. `of_lung` says that it marks a lung tumour, even with no aerated lung near."""
    scan, kind = source.image, kind_of(source)
    if not is_volume(scan):
        raise TumSamError("This image is not a 3-D scan. Give the whole series, as one volume or its DICOM folder.")
    prompt.check_within(scan.GetSize())
    (order, flipped), (values, spacing_mm) = axes_between(orientation_of(scan), ORIENTATION), upright(scan)
    size, lattice = np.array(values.shape), Lattice.of(values.shape, spacing_mm)

    def places_mm(voxels: tuple[Voxel, ...]) -> np.ndarray:
        indices = np.array(voxels, float).reshape(-1, 3)[:, ::-1][:, order].clip(0, size - 1)
        return lattice.places_mm(np.where(flipped, size - 1 - indices, indices))

    marks = Marks(None, places_mm(prompt.inside), places_mm(prompt.outside))
    if prompt.box:
        low, high = np.sort(places_mm(prompt.corners), 0) + np.outer((-0.5, 0.5), lattice.step_mm)
        for click in marks.inside_mm:
            low = np.where(click < low, click - _BEYOND_A_CLICK_MM, low)
            high = np.where(click > high, click + _BEYOND_A_CLICK_MM, high)
        marks = replace(marks, box_mm=lattice.corners_mm(lattice.region_in(np.array([low, high]))))
    if (longest_mm := np.ptp(marks.extent_mm(), 0).max()) > LARGEST_LESION_MM:
        raise TumSamError(
            f"The box or the inside clicks span {longest_mm:.0f} mm, over the limit of {LARGEST_LESION_MM} mm. "
            "Mark one lesion at a time, and check the scan's voxel spacing."
        )
    marked = MarkedScan(scan if window else in_hounsfield(scan), lattice, marks, kind, window)
    if kind is LUNG_CT:
        near_mm = marked.nearby(_NEARBY_MM if prompt.box else _LUNG_REACH_MM).corners_mm()
        usual = LUNG_WINDOW_HU if of_lung else ct_window(marked.scan, near_mm)
        black, white = window or usual
        in_lung = usual == LUNG_WINDOW_HU and black < _AERATED_HU < 0 < white
        marked = replace(marked, window=(black, white), in_lung=in_lung)
    if np.ptp(seen := marked.sample(marked.nearby())) <= 1e-5 * np.abs(seen).max():
        remedy = "Choose a window that holds the lesion's values." if window else "Mark a place on the lesion."
        raise NoLesionError(f"The scan is blank round the box or click. {remedy}")
    return marked
