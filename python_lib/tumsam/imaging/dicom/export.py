"""Contours for a planning system: RTSTRUCT and SEG. pydicom is imported only when one is written."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import SimpleITK as sitk

from tumsam.errors import TumSamError
from tumsam.imaging.drawn_on import check_on_voxels, same_space
from tumsam.imaging.identity import fingerprint_of
from tumsam.imaging.scans import AnyPath, SeriesChoice
from tumsam.imaging.segments import Segment
from tumsam.imaging.space.alignment import align
from tumsam.imaging.space.geometry import Grid
from tumsam.imaging.structures import Structure, structures_of
from tumsam.notes import Note

if TYPE_CHECKING:
    from tumsam.imaging.dicom.series import Series


def write_rtstruct(
    label_image: sitk.Image,
    segments: Sequence[Segment],
    dicom_folder: AnyPath,
    path: AnyPath,
    series: SeriesChoice = None,
    *,
    aligned: bool = False,
) -> None:
    """Write one unapproved structure for each segment, on the slices of the scan in `dicom_folder`.

    Labels that were made on another scan are refused, unless `aligned` says that the two share a space.
    """
    write_dicom(
        structures_of(label_image, segments), label_image, dicom_folder, path, series, "rtstruct", aligned=aligned
    )


def write_dicom_seg(
    label_image: sitk.Image,
    segments: Sequence[Segment],
    dicom_folder: AnyPath,
    path: AnyPath,
    series: SeriesChoice = None,
    *,
    aligned: bool = False,
) -> None:
    """Write the segments as a binary DICOM segmentation of the scan in `dicom_folder`."""
    write_dicom(structures_of(label_image, segments), label_image, dicom_folder, path, series, "seg", aligned=aligned)


def write_dicom(
    structures: Sequence[Structure],
    scan: sitk.Image,
    dicom_folder: AnyPath,
    path: AnyPath,
    series: SeriesChoice,
    format: str,
    *,
    aligned: bool = False,
    notes: Sequence[Note] = (),
) -> None:
    """Write structures, which may overlap, in either format. `scan` is an image of the grid that they are on."""
    from tumsam.imaging.dicom.source_series import source_series

    source = source_series(Path(dicom_folder), series, format, [[fingerprint_of(scan).series]])
    write_on_series(structures, scan, source, Path(path), format, aligned=aligned, notes=notes)


def write_on_series(
    structures: Sequence[Structure],
    scan: sitk.Image,
    source: "Series",
    path: Path,
    format: str,
    *,
    aligned: bool = False,
    notes: Sequence[Note] = (),
) -> None:
    """As `write_dicom`, for a series that has been found already."""
    from tumsam.imaging.dicom import rtstruct_writer, seg_writer, segment_record, source_series

    grid, flat = Grid.of(scan), len(source.frames) == 1
    known = aligned or same_space(fingerprint_of(scan), source.identity.fingerprint, "The mask", flat=flat)
    # A mask of a 2-D image starts at the origin, wherever the image lies in the patient.
    if source.grid is None or (grid.shape[0] == len(source.frames) == 1 and not grid.affine[:3, 3].any()):
        if grid.shape != (1, source.header.Rows, source.header.Columns):
            raise TumSamError("The mask does not have the pixels of the DICOM image. Give the image it was drawn on.")
    elif not source.grid.matches(grid):
        if not known:
            check_on_voxels([grid], source.grid, "The mask")
        structures = [
            Structure.of(each.segment, align(each.voxels, grid.part(each.box), source.grid, f'"{each.segment.name}"'))
            for each in structures
        ]
    structures = structures or [Structure.of(segment_record.NO_LESIONS, np.zeros((1, 1, 1), bool))]
    structures = [Structure.of(each.segment.with_notes(notes), each) for each in structures]
    build = seg_writer.build_dicom_seg if format == "seg" else rtstruct_writer.build_rtstruct
    with warnings.catch_warnings(action="ignore"):  # of UIDs that the source spells wrongly, and that must stay so
        source_series.save(build(structures, source), path)
