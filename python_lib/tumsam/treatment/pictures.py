"""The record's pictures: three planes of the fusion at each target, and of the whole head."""

from collections.abc import Sequence

import numpy as np
import SimpleITK as sitk
from PIL import Image

from tumsam.imaging.space.geometry import Grid
from tumsam.report.overlay import Contour, draw_overlay, tissue_window
from tumsam.report.pictures import BRAIN_WINDOW_HU, row_source
from tumsam.treatment.edges import BONE_COLOUR, FLUID_COLOUR, bone_and_fluid
from tumsam.treatment.job import TargetSet
from tumsam.treatment.targets import COLOURS, Target

_NORMALS = {"axial": 0, "coronal": 1, "sagittal": 2}
_PIXELS, _DPI = 240, 200
_HEAD_MM, _AROUND_MM = 230, 50


def target_picture(result: TargetSet, targets: Sequence[Target]) -> str:
    """Draw a GTV and its PTV in three planes: on the scan with the CT's edges, and then on the CT."""
    box, inside = targets[0].shape.voxels()
    voxels_mm = targets[0].shape.grid.part(box).to_mm(np.argwhere(inside))
    # The centre of a curved or divided lesion may lie outside it.
    centre_mm = voxels_mm[np.linalg.norm(voxels_mm - targets[0].centre_lps_mm, axis=1).argmin()]
    width_mm = 2 * (np.abs(voxels_mm - centre_mm).max() + targets[-1].margin_mm) + _AROUND_MM
    planes = {name: _plane(centre_mm, name, width_mm, _PIXELS) for name in _NORMALS}
    scans = {name: _scan_on(result, plane) for name, plane in planes.items()}
    close = np.concatenate([sitk.GetArrayFromImage(each).ravel() for each in scans.values()])
    window = tissue_window(sitk.GetArrayViewFromImage(result.scan.image), close)
    window = BRAIN_WINDOW_HU if result.scan.is_ct else window
    on_scan, on_ct = [], []
    for name, plane in planes.items():
        points_mm = plane.to_mm(np.moveaxis(np.indices(plane.shape), 0, -1))
        contours = [Contour(target.shape.holds(points_mm), COLOURS[target.type], 0.6) for target in targets]
        ct = _ct_on(result, plane) if result.fusion else None
        on_scan.append(_drawn(scans[name], [*(_edges_of(ct) if ct else ()), *contours], name, window))
        on_ct += [_drawn(ct, contours, name, BRAIN_WINDOW_HU)] if ct else []
    return row_source(on_scan + on_ct)


def fusion_picture(result: TargetSet) -> str:
    """Draw the CT's edges on the registered scan, in three planes through its middle."""
    assert result.fusion
    middle_mm = result.fusion.registration.move(Grid.of(result.scan.image).corners_mm().mean(axis=0))
    pictures = []
    for name in _NORMALS:
        plane = _plane(middle_mm, name, _HEAD_MM, 2 * _PIXELS)
        pictures.append(_drawn(_scan_on(result, plane), _edges_of(_ct_on(result, plane)), name, None))
    return row_source(pictures)


def _drawn(image: sitk.Image, contours: list[Contour], name: str, window: tuple[float, float] | None) -> Image.Image:
    return draw_overlay(image, contours, max(image.GetSize()) / _DPI, _DPI, plane=name, margin_mm=None, window=window)


def _edges_of(ct: sitk.Image) -> list[Contour]:
    bone, fluid = bone_and_fluid(sitk.GetArrayFromImage(ct), Grid.of(ct).spacing_mm)
    return [Contour(fluid, FLUID_COLOUR, 0.3), Contour(bone, BONE_COLOUR, 0.35)]


def _plane(centre_mm: np.ndarray, name: str, width_mm: float, pixels: int) -> Grid:
    """Make a square grid in the patient's axes. It has two layers, since one would be drawn as a 2-D picture."""
    across = np.arange(3) == _NORMALS[name]
    shape, steps_mm = np.where(across, 2, pixels), np.eye(3)[::-1] * np.where(across, 1e-3, width_mm / pixels)[:, None]
    return Grid.from_axes(shape.tolist(), list(steps_mm), centre_mm - (shape - 1) / 2 @ steps_mm)


def _scan_on(result: TargetSet, plane: Grid) -> sitk.Image:
    transform = result.fusion.registration.transform if result.fusion else sitk.Transform()
    return sitk.Resample(result.scan.image, plane.image(), transform, sitk.sitkLinear, 0, sitk.sitkFloat32)


def _ct_on(result: TargetSet, plane: Grid) -> sitk.Image:
    return sitk.Resample(
        result.planning.image, plane.image(), sitk.Transform(), sitk.sitkLinear, -1000, sitk.sitkFloat32
    )
