"""Removing the face from a scan of a head, so that a surface rendering cannot identify the patient."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import product

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from tumsam.anatomy import NotPlacedError, place_brain
from tumsam.anatomy.coarse import CoarseScan, coarse_scan
from tumsam.anatomy.skull import skull_in
from tumsam.errors import TumSamError, setting
from tumsam.imaging.hounsfield import has_hounsfield_units
from tumsam.imaging.identity import identity_of
from tumsam.imaging.lesions import bounding_box
from tumsam.imaging.noisy_air import without_noisy_air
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
_LEAST_AIR = 0.2  # of the view of a head
_LEAST_WHITE = 0.1  # of the tissue, in a CT that was saved in a narrow window
_SCALP_MM = 25  # from the brain; skin that is nearer is no part of the face
_MOST_SKIN_MM2 = 2500  # about a nose, and a tenth of a face
_SHELL_MM, _THICKEST_COVER_MM, _SIGHT_MM = 5, 20, 2
_AIR_HU, _SOFT_HU, _BONE_HU = -1000, 30, 200
_KEEP_FACES = setting("keep_faces", "true")
_REMEDY = f"Give a scan of the stripped brain. If readers may see the scan as it is, use {_KEEP_FACES}."
# A CT is placed as the T1 that it resembles with these intensities: air, fat, soft tissue and bone.
_HU, _AS_T1 = (-500, -150, -30, 0, 80, 200), (0, 135, 135, 100, 100, 25)


class FaceStays(TumSamError):
    """A scan shows a face or a name, or may, and it cannot be removed."""

    code = "face_stays"


def without_face(scan: sitk.Image, masks: Sequence[Mask], tell: Callable[[str], object] = str) -> sitk.Image | None:
    """Give the scan with air in place of its face, or None if it shows no face.

    The brain, and all within 15 mm of any of the masks, keeps its voxels. A face that cannot be removed is an error,
    and so is a name in the pixels. `tell` is told if only the face's surface could be removed.
    """
    if identity_of(scan).burnt_in:
        raise FaceStays(
            "The scan's header says that text which identifies the patient is burnt into its pixels.",
            f"Export it without that text. If readers may see the text, use {_KEEP_FACES}.",
        )
    if not is_volume(scan) or np.median(np.multiply(scan.GetSize(), scan.GetSpacing())) < LEAST_HEAD_WIDTH_MM:
        return None
    unpadded = _without_padding(scan)
    voxels, hounsfield = sitk.GetArrayViewFromImage(scan), _in_hounsfield(unpadded)
    air = np.percentile(voxels[::4, ::4, ::4], 1)
    darkened = without_noisy_air(scan) if hounsfield is None else None
    if hounsfield is None:
        picture = plain = _with_dark_background(darkened or scan, air)
    else:
        air = np.percentile(sitk.GetArrayViewFromImage(unpadded)[::4, ::4, ::4], 1)
        air = max(air, _AIR_HU) if has_hounsfield_units(unpadded) else air
        plain = image_like(np.interp(hounsfield, _HU, _AS_T1).astype(np.uint8), scan)
        picture = _without_shells(plain)
    try:
        coarse = coarse_scan(picture, None)
    except NotPlacedError:  # it is blank
        return None
    bone = None if hounsfield is None else hounsfield[Grid.of(scan).nearest(_points_mm(coarse))] > _BONE_HU
    beyond_mm, from_brain_mm = _beyond_kept_mm(picture, coarse, bone)
    if beyond_mm is None or (face := coarse.tissue & (beyond_mm > 0)).sum() < _LEAST_FACE * coarse.tissue.sum():
        if darkened:  # so it is not stripped, and a thin scalp may have been taken for noise
            raise FaceStays("The air round the patient is grey noise, which may hide a face.", _REMEDY)
        return None

    distances = coarse.grid.image(beyond_mm.astype(np.float32))
    on_scan = sitk.Resample(distances, scan, useNearestNeighborExtrapolator=True, outputPixelType=sitk.sitkFloat32)
    removed = sitk.GetArrayViewFromImage(on_scan) > 0
    spared = _near_contours(masks, removed, scan.GetSpacing()[::-1])
    spared_face = coarse.tissue[coarse.grid.nearest(Grid.of(scan).to_mm(np.argwhere(spared)))].sum()
    if spared_face * np.prod(scan.GetSpacing()) > _MOST_SPARED * face.sum() * coarse.grid.spacing_mm.prod():
        raise FaceStays(
            f"The face cannot be removed, because much of it lies within {CONTOUR_MARGIN_MM} mm of a contour.",
            f"Choose only the structure to judge with 'segment' or 'labels', or use {_KEEP_FACES}.",
        )
    for points_mm, area_mm2 in _skin_in_view(plain, removed, is_ct=hounsfield is not None):
        if area_mm2 * np.sum(from_brain_mm[coarse.grid.nearest(points_mm)] > _SCALP_MM) > _MOST_SKIN_MM2:
            raise FaceStays("The face could not be removed: the result still shows skin away from the brain.", _REMEDY)
    if np.isinf(from_brain_mm).all():
        tell("The scan fits no average head, so its skin and nose are removed, but its eye sockets and jaw are not.")
    return image_like(np.where(removed & ~spared, voxels.dtype.type(air), voxels), scan)


def _in_hounsfield(scan: sitk.Image) -> np.ndarray | None:
    """Give a CT's values in Hounsfield units, on whatever scale it is stored, and None for any other scan.

    A CT's soft tissue has nearly one value. Its brightest tissue lies under the skin, whereas an MR's is the scalp.
    """
    voxels = sitk.GetArrayViewFromImage(scan)
    if has_hounsfield_units(scan):
        return voxels
    sample = voxels[::4].astype(np.float32)
    air, bright = np.percentile(sample[:, ::2, ::2], (5, 99))
    if not (tissue := sample[sample > air + 0.2 * (bright - air)]).size:
        return None
    scale = np.float32((_SOFT_HU - _AIR_HU) / (np.median(tissue) - air))
    sample = _AIR_HU + scale * (sample - air)
    dim, soft, bone = np.histogram(sample, (-700, -160, _BONE_HU, np.inf))[0] / tissue.size
    if soft < 0.5 or dim > 0.15 or bone < 0.03:
        return None
    near_air = ndimage.minimum_filter(sample, _shell_voxels(scan)[1:], axes=(1, 2)) < -700
    return None if near_air[sample > _BONE_HU].mean() > 0.5 else _AIR_HU + scale * (voxels - np.float32(air))


def _without_padding(scan: sitk.Image) -> sitk.Image:
    """Put air in place of the one value, far below it, with which a CT marks what is out of its view."""
    voxels = sitk.GetArrayViewFromImage(scan)
    sample = voxels[::4, ::2, ::2].astype(np.float32)
    if not (in_view := sample[sample > sample.min()]).size:
        return scan
    air, bright = np.percentile(in_view, (5, 95))
    is_air = np.mean(in_view < air + 0.05 * (bright - air)) > _LEAST_AIR  # a stripped brain has no such plateau
    if not is_air or air - sample.min() <= 0.1 * (bright - air):
        return scan
    unpadded = image_like(np.maximum(voxels, voxels.dtype.type(air)), scan)
    return scan if _in_hounsfield(unpadded) is None else unpadded  # or else that one value was the air itself


def _shell_voxels(scan: sitk.Image) -> list[int]:
    return [2 * round(_SHELL_MM / 2 / step) + 1 for step in scan.GetSpacing()[::-1]]


def _without_shells(picture: sitk.Image) -> sitk.Image:
    """Take a treatment mask, and all else that is thin, off a CT. It would be taken for the skin."""
    values = sitk.GetArrayViewFromImage(picture)
    return image_like(values * ndimage.grey_opening(values > 0, _shell_voxels(picture)), picture)


def _skin_in_view(picture: sitk.Image, removed: Mask, is_ct: bool) -> Iterator[tuple[np.ndarray, float]]:
    """Look at what is left from all six sides, as a rendering would, and find the surface that is not a cut.

    For each side, give the points at which a line of sight meets it, and the area of one such line.
    """
    grid = Grid.of(picture)
    strides = np.maximum(np.round(_SIGHT_MM / grid.spacing_mm), 1).astype(int)
    thinned = tuple(slice(None, None, stride) for stride in strides)
    values = sitk.GetArrayViewFromImage(picture)[thinned]
    black, bright = np.percentile(values, (1, 98))
    tissue = body = values > black + 0.1 * (bright - black)
    for axis in range(3):
        body = ndimage.binary_fill_holes(body, np.expand_dims(ndimage.generate_binary_structure(2, 1), axis))
    white = values == values.max()  # in a narrow window, a CT's bone; if all the surface is so, an MR's scalp
    is_ct |= bool(white[tissue].mean() > _LEAST_WHITE and white[body & ~ndimage.binary_erosion(body)].mean() < 0.9)
    solid = tissue if is_ct else body  # bone is as dark as air in an MR
    for axis, way in product(range(3), (1, -1)):
        whole, left, inside = (np.moveaxis(each, axis, 0)[::way] for each in (solid, solid & ~removed[thinned], body))
        depth = (left & ~np.roll(whole, 1, axis=0)).argmax(axis=0)
        hidden_mm = (depth - left.argmax(axis=0)) * grid.spacing_mm[axis] * strides[axis]  # as by a thick mask
        lines = np.argwhere((depth > 0) & (hidden_mm < _THICKEST_COVER_MM) & ~inside[0])
        indices = np.insert(lines, axis, np.arange(len(whole))[::way][depth[tuple(lines.T)]], axis=1)
        yield grid.to_mm(indices * strides), float(np.delete(grid.spacing_mm * strides, axis).prod())


def _with_dark_background(scan: sitk.Image, air: float) -> sitk.Image:
    """Make a masked background the darkest value. Z-scoring leaves it at zero, among the values of the tissue."""
    voxels = sitk.GetArrayViewFromImage(scan)
    corners = np.unique(voxels[np.ix_(*[[0, -1]] * 3)])
    if len(corners) > 1 or corners[0] <= air:
        return scan
    return image_like(np.where(voxels == corners[0], voxels.min(), voxels), scan)


def _beyond_kept_mm(scan: sitk.Image, coarse: CoarseScan, bone: Mask | None) -> tuple[np.ndarray | None, np.ndarray]:
    """Measure how far each coarse voxel lies beyond what is kept (None if the scan shows no head), and from the brain.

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
            return face_mm, outside_mm
        if rounded_mm is not None and np.mean((~coarse.tissue | (rounded_mm > 0))[brain]) <= _MOST_BRAIN_OUTSIDE:
            return np.maximum(face_mm, np.minimum(rounded_mm, outside_mm - _LEAST_BRAIN_MARGIN_MM)), outside_mm
        doubtful = True
    unplaced = np.full(coarse.grid.shape, np.inf)
    if rounded_mm is not None and is_head(coarse, rounded_mm, bone):
        return rounded_mm, unplaced
    if doubtful:
        raise FaceStays(
            "The scan may show part of a head, but the face cannot be found in it to be removed.",
            f"Give a scan of the whole head or of the stripped brain. If it shows no face, use {_KEEP_FACES}.",
        )
    return None, unplaced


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
