"""Find the mask in a DICOM file or folder."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from tumsam.errors import TumSamError
from tumsam.files.folders import folder_meant_by
from tumsam.imaging.dicom.datasets import parsing, read_dataset
from tumsam.imaging.dicom.images import read_series
from tumsam.imaging.dicom.index import whole_index
from tumsam.imaging.dicom.rtstruct import open_rtstruct
from tumsam.imaging.dicom.seg import open_dicom_seg
from tumsam.imaging.dicom.segment_record import as_written
from tumsam.imaging.dicom.series import find_series
from tumsam.imaging.files.label_images import open_label_image
from tumsam.imaging.files.mask_file import MaskFile
from tumsam.imaging.identity import Identity, identity_of, with_identity
from tumsam.imaging.space.geometry import Grid


def open_dicom_mask(source: Path) -> MaskFile:
    """Open the one RTSTRUCT, SEG or series of SEGs in `source`, or else its one series of images as a label image."""
    index = whole_index(source)
    if not (found := index.contours):
        image = read_series(find_series(source))  # a series of its own, which says only in which frame it lies
        return open_label_image(with_identity(image, Identity(frame=identity_of(image).frame)), source)
    if not index.has_one_set_of_contours:
        names = ", ".join(str(each.files[0].relative_to(folder_meant_by(source) or source.parent)) for each in found)
        raise TumSamError(f"{source} holds {len(found)} sets of contours. Give the file of the one you want: {names}.")
    files = [_open(each.files[0], source) for each in found]
    return files[0] if len(files) == 1 else _joined(files, source)


def _open(path: Path, source: Path) -> MaskFile:
    with parsing(path):
        dataset = read_dataset(path, pixels=True)
        if dataset.Modality == "SEG":
            return as_written(open_dicom_seg(dataset, path), dataset)
        return as_written(open_rtstruct(dataset, path, folder_meant_by(source)), dataset)


def _joined(files: Sequence[MaskFile], folder: Path) -> MaskFile:
    """Make one mask of the SEGs that Brainlab, for one, writes for each lesion."""
    homes = [(file, place) for file in files for place in range(len(file.segments))]

    def draw(places: Sequence[int], scan: sitk.Image) -> list[tuple[np.ndarray, Grid]]:
        return [part for file, own in map(homes.__getitem__, places) for part in file.draw([own], scan)]

    def own_grid() -> sitk.Image:
        raise TumSamError(f"{folder} holds a SEG for each structure, and no grid for them all. Give its scan too.")

    return replace(
        files[0],
        path=folder,
        segments=[replace(file.segments[own], label=label) for label, (file, own) in enumerate(homes, 1)],
        draw=draw,
        own_grid=own_grid,
        identities=[file.identities[own] for file, own in homes],
    )
