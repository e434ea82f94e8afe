"""The one rule for whether contours belong to a scan.

Contours reach the scan that they were drawn on, and others of the same examination and frame of reference. Where the
files do not say which scan that was, a label file must lie on the scan's own voxels. Anything else needs a
registration, or the user's word that the two are aligned.
"""

from collections.abc import Sequence

import numpy as np
import SimpleITK as sitk

from tumsam.errors import TumSamError, setting
from tumsam.imaging.files.mask_file import MaskFile, is_among
from tumsam.imaging.identity import Fingerprint, check_same_patient, fingerprint_of, identity_of
from tumsam.imaging.space.geometry import Grid, describe_size

_CROP_OFFSET_VOXELS = 0.05
_ROUNDING_MM = 0.11  # scanners round positions, some to 0.1 mm
_PARALLEL = 0.002  # radians
_REMEDY = (
    "Give the scan that it was drawn on, or register the two first. If you know that they are already aligned, "
    f"use {setting('aligned')}."
)


def names_the_scan(file: MaskFile, places: Sequence[int], scan: sitk.Image, source: object) -> bool:
    """Tell whether a mask file shows that it shares the scan's space. Refuse one that shows that it does not."""
    if not file.identities:
        drawn, target = file.fingerprint, Grid.in_patient(scan)
        # Programs copy a header's notes and change its geometry. So a file of its scan's size must prove its place.
        same_size = drawn.series == fingerprint_of(scan).series and any(
            sorted(grid.shape) == sorted(target.shape) for grid in file.grids
        )
        return same_space(drawn, fingerprint_of(scan), source, flat=file.flat) and not same_size
    stated = {file.identities[place] for place in places} or set(file.identities[:1])
    for identity in stated:
        check_same_patient(identity, identity_of(scan), f"{source} and the scan", _REMEDY)
    claims = [each.fingerprint for each in stated]
    if is_among(scan, file.series_uids):
        # Some programs give contours a study or a frame of reference of their own. The series that they name decides.
        if len(file.series_uids) == len({each.frame for each in file.identities}) == 1:
            return True
        claims = [Fingerprint(frame=each.frame) for each in claims]
    shown = [same_space(each, fingerprint_of(scan), source, flat=file.flat) for each in claims]
    return all(shown)


def same_space(drawn: Fingerprint, scan: Fingerprint, source: object, *, flat: bool = False) -> bool:
    """Tell whether two fingerprints show one space. Refuse those that show two."""
    known = {
        name: ours == its for name, ours, its in zip(Fingerprint._fields, drawn, scan, strict=True) if ours and its
    }
    if known.get("study") is False:
        raise TumSamError(f"{source} was drawn on another examination, or another patient, than the scan. {_REMEDY}")
    if known.get("study") and known.get("patient") is False:
        raise TumSamError(f"{source} was drawn on another patient's scan. {_REMEDY}")
    if known.get("frame") is False:
        raise TumSamError(f"{source} belongs to another frame of reference than the scan. {_REMEDY}")
    if flat and known.get("series") is False:
        raise TumSamError(f"{source} was drawn on another image than the scan. {_REMEDY}")
    return known.get("series", False) or known.get("frame", False)


def mark_of(scan: sitk.Image) -> str:
    """Tell a scan from others on its grid, whatever its format and the order of its axes, by the sum of its values."""
    return f"{sitk.GetArrayViewFromImage(scan).sum(dtype=np.float64):.7g}"


def check_geometry_kept(grid: Grid, target: Grid, source: object) -> None:
    """Refuse a label file that has the scan's size and the header of a bare array, whatever else it says."""
    bare = not grid.affine[:3, 3].any() and (grid.spacing_mm == 1).all()
    if bare and sorted(grid.shape) == sorted(target.shape) and not target.holds_same_voxels(grid):
        raise TumSamError(
            f"{source} has as many voxels as the scan, but its position and spacing seem to have been lost. "
            "Save it again with the scan's geometry."
        )


def check_on_voxels(grids: Sequence[Grid], target: Grid, source: object, *, planes_only: bool = False) -> None:
    """Refuse a label file, unless one of the grids that it states is the scan's or a crop of it.

    With `planes_only`, for DICOM contours that state one of their slices, only its pixels must be the scan's.
    """
    if not grids or any(_is_part(_as_slice_of(target, grid) if planes_only else grid, target) for grid in grids):
        return
    raise TumSamError(
        f"{source} is not on the scan's grid ({_described(grids[0])}, against {_described(target)}), and nothing else "
        f"shows that it belongs to this scan. {_REMEDY}"
    )


def check_outlines(file: MaskFile, places: Sequence[int], scan: sitk.Image) -> None:
    """Refuse an RTSTRUCT that does not name the scan, unless it has the scan's pixels, or its study and slices."""
    target, source = Grid.in_patient(scan), file.path
    if not file.grids and not (fingerprint_of(scan).study and file.identities[0].study):
        raise TumSamError(
            f"Nothing shows that {source} was drawn on this scan, which does not say whose it is. {_REMEDY}"
        )
    for outline_mm in (outline for place in places for outline in file.outlines_mm[place]):
        indices = target.to_index(outline_mm)
        off_mm = np.abs(indices - indices.mean(axis=0).round()).max(axis=0) * target.spacing_mm
        if off_mm.min() > _ROUNDING_MM + _PARALLEL * np.ptp(outline_mm, axis=0).max() / 2:
            raise TumSamError(
                f"{source} was drawn between the scan's slices or at an angle to them, so on other images, and "
                f"nothing shows that they share this scan's space. {_REMEDY}"
            )


def _is_part(grid: Grid, target: Grid) -> bool:
    if not (target.lines_up_with(grid) and target.holds(grid)):
        return False
    # Any small grid of the same spacing lies within half a voxel of some part of the scan, so a crop must be closer.
    corners = target.to_index(grid.corners_mm())
    off = np.abs(corners - corners.round()).min(axis=0)
    spans = np.ptp(corners.round(), axis=0) + 1 == target.shape
    return bool((spans | (off < np.maximum(_CROP_OFFSET_VOXELS, _ROUNDING_MM / target.spacing_mm))).all())


def _as_slice_of(target: Grid, plane: Grid) -> Grid:
    step = target.affine[:3, np.abs(target.directions @ plane.directions[0]).argmax()]
    return Grid.from_axes((1, *plane.shape[1:]), [step, *plane.affine[:3, 1:3].T], plane.affine[:3, 3])


def _described(grid: Grid) -> str:
    sizes, corner = ([f"{mm:.4g}" for mm in values] for values in (grid.spacing_mm[::-1], grid.affine[:3, 3]))
    return f"{describe_size(grid.shape[::-1])} voxels of {' x '.join(sizes)} mm from ({', '.join(corner)})"
