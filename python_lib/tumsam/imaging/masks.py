"""Open a mask in any format, and put its segments on a scan's grid."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from tumsam.boxes import bounding_box
from tumsam.errors import TumSamError
from tumsam.files.records import read_record
from tumsam.imaging.boxed import BoxedMask
from tumsam.imaging.drawn_on import check_geometry_kept, check_on_voxels, check_outlines, names_the_scan, same_space
from tumsam.imaging.files.label_images import open_stored_labels
from tumsam.imaging.files.mask_file import MaskFile
from tumsam.imaging.files.seg_nrrd import is_seg_nrrd, open_seg_nrrd
from tumsam.imaging.files.volume_files import read_volume_file, stored_header, volume_ending
from tumsam.imaging.headers import PIXELS_ONLY, SLICE_AFFINE
from tumsam.imaging.identity import Identity
from tumsam.imaging.scans import AnyPath, existing_path, is_dicom, noted_fingerprint, read_image
from tumsam.imaging.segments import Segment
from tumsam.imaging.space.alignment import place
from tumsam.imaging.space.geometry import Grid, describe_size
from tumsam.notes import Note
from tumsam.wording import counted

LESIONS, CANDIDATES, RUN = "lesions", "small_candidates", "run.json"  # the names of a result's files
RUN_VERSION = 1


def read_run(result: Path) -> dict:
    return read_record(result / RUN, RUN_VERSION, "Restore it, or contour the scan again.")


def is_in_result(path: Path) -> bool:
    """Tell whether a file is one of the masks in a folder that `tumsam segment` or `tumsam prompt` wrote."""
    return path.name.partition(".")[0] in (LESIONS, CANDIDATES) and path.with_name(RUN).is_file()


def open_mask(path: Path, threshold: float | None = None) -> MaskFile:
    """Open a mask's file or DICOM folder, or a probability map from `threshold` up. A result stands for its lesions."""
    if is_in_result(lesions := path / f"{LESIONS}.seg.nrrd"):
        return _result_lesions(lesions)
    if is_dicom(existing_path(path)):
        from tumsam.imaging.dicom.masks import open_dicom_mask  # only DICOM needs pydicom

        file = open_dicom_mask(path)
    elif ending := volume_ending(path):
        image = read_volume_file(path, ending)
        as_labels = partial(open_stored_labels, threshold=threshold, in_result=is_in_result(path))
        file = (open_seg_nrrd if is_seg_nrrd(image) else as_labels)(image, path)
    else:
        from tumsam.imaging.files.png import read_png_labels, read_png_scan

        file = open_stored_labels((read_png_scan if threshold else read_png_labels)(path), path, threshold)
    if not is_in_result(path):
        return file
    file = replace(file, counts_lesions=True)
    run = read_run(path.parent) if path.with_name(RUN).stat().st_size else {}
    if run and not file.scan_notes:  # as from release 0.3.0, or after another program has saved it
        with suppress(ValueError, KeyError, TypeError):
            file = replace(file, notes=tuple(_notes_of_run(run)))
    return file


def _result_lesions(path: Path) -> MaskFile:
    """Open a result's segments, unless they or its label image have been edited so that the two differ."""
    file, plain = open_mask(path), path.with_name(f"{LESIONS}.nii.gz")
    if plain.is_file():
        like = file.own_grid()
        drawn = [on_grid(each, range(len(each.segments)), like, crop=True) for each in (file, open_mask(plain))]
        if drawn[0].count != drawn[1].count or (drawn[0].count and drawn[0].share_in(drawn[1]) < 1):
            raise TumSamError(
                f"{path} and {plain.name} differ, so one of them has been edited.",
                f"If it is the first, delete {plain.name}. If it is the second, `tumsam convert` it over the first.",
            )
    return file


def _notes_of_run(run: dict) -> Iterator[Note]:
    if "coded_notes" in run:
        yield from map(Note.from_stored, run["coded_notes"])
        return
    yield from map(Note.from_stored, run["notes"])
    if models := [f"{kind.capitalize()}: {run[kind]['name']}." for kind in ("detector", "refiner") if run.get(kind)]:
        yield Note("models", " ".join(models))
    if run["small_candidates"]:
        yield Note("set_aside", f"The automatic draft had {counted(run['small_candidates'], 'finding')} set aside.")


def named_segments(path: AnyPath) -> list[Segment] | None:
    """Give all the segments that a file describes, or None for a plain label image."""
    file = open_mask(Path(path))
    return list(file.segments) if file.named else None


def read_contoured_image(path: Path, series: str | int | None, *contours: Iterable[Path]) -> sitk.Image:
    """Read a scan and, of several DICOM series, the one that the contours name.

    A later group of `contours` has a say only if the earlier ones name none of the series.
    """
    return read_image(path, series, drawn_on=map(referenced_series, contours))


def check_made_on(path: Path, scan: Identity) -> bool:
    """Refuse a label file whose header shows that it was made on another scan. Tell whether it shows this one."""
    header = stored_header(path)
    return bool(header and same_space(noted_fingerprint(header), scan.fingerprint, path))


def referenced_series(masks: Iterable[Path]) -> set[str]:
    """Give the series that masks say they were drawn on: as UIDs from DICOM, and as digests from label files."""
    uids: set[str] = set()
    for path in masks:
        with suppress(TumSamError, OSError):  # reported when the mask is read
            if header := stored_header(path):
                uids.add(noted_fingerprint(header).series)
            elif is_dicom(existing_path(path)):
                file = open_mask(path)
                uids.update(file.series_uids, [file.fingerprint.series])
    return uids - {""}


def check_belongs(file: MaskFile, places: Sequence[int], like: sitk.Image, aligned: bool) -> bool:
    """Refuse a mask of another scan. Tell whether more than its position shows that it belongs to this one."""
    target, path = Grid.in_patient(like), file.path
    if file.flat and target.shape[0] > 1:
        raise TumSamError(f"{path} is a 2-D mask, but the scan is 3-D. Give the 2-D image that it was drawn on.")
    grids = [grid for grid in file.grids if not _pixel_for_pixel(file, like, grid)]
    for grid in () if file.identities else grids:
        check_geometry_kept(grid, target, path)
    if aligned or names_the_scan(file, places, like, path):
        return True
    check_on_voxels(grids, target, path, planes_only=bool(file.identities))
    if file.outlines_mm:
        check_outlines(file, places, like)
    return False


def on_grid(file: MaskFile, places: Sequence[int], like: sitk.Image, *, crop: bool = False) -> BoxedMask:
    """Give the union of some segments on a scan's grid. Unless `crop` is set, they must lie within it."""
    target, source, masks = Grid.in_patient(like), file.name_of(places), []
    for part, grid in file.draw(places, like):
        if not _pixel_for_pixel(file, like, grid):
            masks.append(place(part, grid, target, source, crop=crop))
        elif grid.shape == target.shape:
            masks.append(BoxedMask.around(part))
        else:
            raise TumSamError(
                f"{source} has {describe_size(grid.shape[::-1])} pixels, but the scan has "
                f"{describe_size(target.shape[::-1])}. With no position to go by, they must be the same."
            )
    return masks[0] if len(masks) == 1 else BoxedMask.union(masks)


def drawn_grids(parts: Iterable[tuple[np.ndarray, Grid]]) -> list[Grid]:
    return [grid.part(bounding_box(voxels)) for voxels, grid in parts if voxels.any()]


def _pixel_for_pixel(file: MaskFile, like: sitk.Image, grid: Grid) -> bool:
    if file.flat:
        return any(image.HasMetaDataKey(PIXELS_ONLY) for image in (like, file.own_grid())) or like.GetDimension() == 3
    if not like.HasMetaDataKey(PIXELS_ONLY):
        return False
    # A mask that was drawn on the 2-D image as we read it starts at the origin, not at the slice's true position.
    return not like.HasMetaDataKey(SLICE_AFFINE) or (grid.shape[0] == 1 and grid.matches(Grid.of(like)))
