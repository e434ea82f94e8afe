"""Removing the face from a scan of a head, so that a surface rendering cannot identify the patient."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from tumsam.anatomy import NotPlacedError, place_brain
from tumsam.anatomy.coarse import CoarseScan, coarse_scan
from tumsam.anatomy.skull import skull_in
from tumsam.errors import TumSamError, setting
from tumsam.imaging.hounsfield import has_hounsfield_units
from tumsam.imaging.lesions import bounding_box
from tumsam.imaging.space.geometry import Grid, image_like, is_volume
from tumsam.metrics.masks import Mask
from tumsam.study.design.head_outline import LEAST_HEAD_WIDTH_MM, beyond_rounded_mm, is_head, may_hold_a_face

CONTOUR_MARGIN_MM = 15
_FACE_FROM_MM = 25  # in front of the brain's centre, which spares the brainstem and the cord
_BRAIN_MARGIN_MM = 17  # round the average brain, which a patient's may exceed
_LEAST_BRAIN_MARGIN_MM = 14
_MOST_BRAIN_OUTSIDE = 0.01  # the cranium; with more, the brain was placed wrongly
_LEAST_FACE = 0.005  # of the tissue; a stripped brain has none
_MOST_SPARED = 0.25  # of the face, for the sake of contours in it
_AIR_HU, _BONE_HU = -1000, 200
# A CT is placed as the T1 that it resembles with these intensities: air, fat, soft tissue and bone.
_HU, _AS_T1 = (-500, -150, -30, 0, 80, 200), (0, 135, 135, 100, 100, 25)


def without_face(scan: sitk.Image, masks: Sequence[Mask]) -> sitk.Image | None:
    """Give the scan with air in place of its face, or None if it shows no face.

    The brain, and all within 15 mm of any of the masks, keeps its voxels. A face that cannot be removed is an error.
    """
    if not is_volume(scan) or np.median(np.multiply(scan.GetSize(), scan.GetSpacing())) < LEAST_HEAD_WIDTH_MM:
        return None
    voxels = sitk.GetArrayViewFromImage(scan)
    air = max(np.percentile(voxels[::4, ::4, ::4], 1), _AIR_HU)
    is_ct = has_hounsfield_units(scan)
    picture = _as_t1(scan) if is_ct else _with_dark_background(scan, air)
    try:
        coarse = coarse_scan(picture, None)
    except NotPlacedError:  # it is blank
        return None
    bone = voxels[_nearest(Grid.of(scan), _points_mm(coarse))] > _BONE_HU if is_ct else None
    beyond_mm = _beyond_kept_mm(picture, coarse, bone)
    if beyond_mm is None or (face := coarse.tissue & (beyond_mm > 0)).sum() < _LEAST_FACE * coarse.tissue.sum():
        return None

    distances = coarse.grid.image(beyond_mm.astype(np.float32))
    on_scan = sitk.Resample(distances, scan, useNearestNeighborExtrapolator=True, outputPixelType=sitk.sitkFloat32)
    removed = sitk.GetArrayViewFromImage(on_scan) > 0
    spared = _near_contours(masks, removed, scan.GetSpacing()[::-1])
    spared_face = coarse.tissue[_nearest(coarse.grid, Grid.of(scan).to_mm(np.argwhere(spared)))].sum()
    if spared_face * np.prod(scan.GetSpacing()) > _MOST_SPARED * face.sum() * coarse.grid.spacing_mm.prod():
        raise TumSamError(
            f"The face cannot be removed, because much of it lies within {CONTOUR_MARGIN_MM} mm of a contour. Choose "
            f"only the structure to judge with 'segment' or 'labels', or use {setting('keep_faces', 'true')}."
        )
    return image_like(np.where(removed & ~spared, voxels.dtype.type(air), voxels), scan)


def _as_t1(scan: sitk.Image) -> sitk.Image:
    table = np.interp(np.arange(_HU[0], _HU[-1] + 1), _HU, _AS_T1).astype(np.uint8)
    return image_like(table[sitk.GetArrayViewFromImage(scan).clip(_HU[0], _HU[-1]).astype(np.int16) - _HU[0]], scan)


def _with_dark_background(scan: sitk.Image, air: float) -> sitk.Image:
    """Make a masked background the darkest value. Z-scoring leaves it at zero, among the values of the tissue."""
    voxels = sitk.GetArrayViewFromImage(scan)
    corners = np.unique(voxels[np.ix_(*[[0, -1]] * 3)])
    if len(corners) > 1 or corners[0] <= air:
        return scan
    return image_like(np.where(voxels == corners[0], voxels.min(), voxels), scan)


def _beyond_kept_mm(scan: sitk.Image, coarse: CoarseScan, bone: Mask | None) -> np.ndarray | None:
    """Measure how far each coarse voxel lies beyond what is kept, or give None if the scan shows no head.

    A head is always rounded off on all sides, so its face goes even if the header or the placed brain is wrong about
    where that is. Where the brain can be placed, all in front of it goes too.
    """
    doubtful = may_hold_a_face(coarse, bone)
    rounded_mm = beyond_rounded_mm(coarse) if doubtful or skull_in(coarse) == "present" else None
    with suppress(NotPlacedError):
        placement, points_mm = place_brain(scan), _points_mm(coarse)
        brain = placement.depth_mm(points_mm) > 0
        outside_mm = ndimage.distance_transform_edt(~brain, coarse.grid.spacing_mm)
        face_mm = np.minimum(-placement.to_template(points_mm)[..., 1] - _FACE_FROM_MM, outside_mm - _BRAIN_MARGIN_MM)
        if rounded_mm is None and not doubtful:  # a stripped brain, perhaps with the eyes left on
            return face_mm
        if rounded_mm is not None and np.mean((~coarse.tissue | (rounded_mm > 0))[brain]) <= _MOST_BRAIN_OUTSIDE:
            return np.maximum(face_mm, np.minimum(rounded_mm, outside_mm - _LEAST_BRAIN_MARGIN_MM))
        doubtful = True
    if rounded_mm is not None and is_head(coarse, rounded_mm, bone):
        return rounded_mm
    if doubtful:
        raise TumSamError(
            "The scan may show part of a head, but the face cannot be found in it to be removed. Give a scan of "
            f"the whole head or of the stripped brain. If it shows no face, use {setting('keep_faces', 'true')}."
        )
    return None


def _near_contours(masks: Sequence[Mask], among: Mask, spacing_mm: Sequence[float]) -> Mask:
    """Find which of the voxels in `among` lie within the margin of any mask."""
    union, reach_mm = np.logical_or.reduce(masks), CONTOUR_MARGIN_MM + min(spacing_mm)
    box = bounding_box(union, np.ceil(np.divide(reach_mm, spacing_mm)).astype(int).tolist())
    near = np.zeros(union.shape, bool)
    if among[box].any():
        near[box] = among[box] & (ndimage.distance_transform_edt(~union[box], spacing_mm) <= reach_mm)
    return near


def _points_mm(coarse: CoarseScan) -> np.ndarray:
    return coarse.grid.to_mm(np.moveaxis(np.indices(coarse.grid.shape), 0, -1))


def _nearest(grid: Grid, points_mm: np.ndarray) -> tuple[np.ndarray, ...]:
    index = np.rint(grid.to_index(points_mm)).astype(int).clip(0, np.subtract(grid.shape, 1))
    return tuple(np.moveaxis(index, -1, 0))
