"""Read and write images in whichever format their name says."""

import os
import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import SimpleITK as sitk

from tumsam.errors import TumSamError
from tumsam.files.names import looks_like_dicom
from tumsam.imaging.files.volume_files import (
    DETACHED_ENDINGS,
    VOLUME_ENDINGS,
    read_volume_file,
    volume_ending,
    write_volume_file,
)
from tumsam.imaging.headers import DRAWN_BY_AI, FINGERPRINT, IDENTITY, NOTES, NUMBERS_LESIONS, RECORD, header_field
from tumsam.imaging.identity import Fingerprint, Identity, fingerprint_of, identity_of, with_identity
from tumsam.imaging.space.geometry import image_like

if TYPE_CHECKING:
    from tumsam.imaging.dicom.series import Series

AnyPath: TypeAlias = str | os.PathLike[str]
SeriesChoice: TypeAlias = str | int | None  # a series' number or UID
WRITABLE_ENDINGS = (*(ending for ending in VOLUME_ENDINGS if ending not in DETACHED_ENDINGS), ".png")


def read_image(path: AnyPath, series: SeriesChoice = None, *, drawn_on: Iterable[Collection[str]] = ()) -> sitk.Image:
    """Read a 2-D or 3-D scan from a file or a DICOM folder, where `series` is a series number or UID.

    Voxels that are NaN or infinite become 0. Of the header, only the scan's `Identity` is kept.
    """
    return read_with_series(path, series, drawn_on)[0]


def read_with_series(
    path: AnyPath, series: SeriesChoice, drawn_on: Iterable[Collection[str]]
) -> tuple[sitk.Image, "Series | None"]:
    """As `read_image`, and give the DICOM series too, if the image is one."""
    path = existing_path(path)
    if is_dicom(path):
        # pydicom is slow to import, and other formats do without it.
        from tumsam.imaging.dicom.images import read_series
        from tumsam.imaging.dicom.series import find_series

        found = find_series(path, series, drawn_on)
        return read_series(found), found
    if ending := volume_ending(path):
        return as_scan(read_volume_file(path, ending), path), None
    from tumsam.imaging.files.png import read_png_scan  # as is Pillow

    return read_png_scan(path), None


def write_image(image: sitk.Image, path: AnyPath, *, numbers_lesions: bool = False, by_ai: bool = False) -> None:
    """Write an image's voxels, geometry and fingerprint, which names nobody. The file appears whole or not at all.

    `numbers_lesions` notes in the header that the labels are not tissues, which stays known if the file is renamed.
    `by_ai` adds that TumSam found and drew all those lesions.
    """
    path = Path(path)
    ending = volume_ending(path)
    if path.suffix.lower() == ".png":
        from tumsam.imaging.files.png import write_png

        write_png(image, path)
    elif ending and ending not in DETACHED_ENDINGS:
        notes = (DRAWN_BY_AI if by_ai else NUMBERS_LESIONS) if numbers_lesions else ""
        if any(fingerprint := fingerprint_of(image)):
            notes = f"{notes or 'TumSam'}; {'.'.join(fingerprint)}"
        fields = {key: text for key, text in {NOTES: notes, RECORD: header_field(image, RECORD)}.items() if text}
        write_volume_file(_with_only(sitk.Image(image), fields), path, ending)
    else:
        raise TumSamError(
            f"Cannot tell what format to give {path}. End its name in .nii.gz, .nii, .nrrd, .mha or .png."
        )


def hand_over_scan(scan: sitk.Image, folder: Path) -> Path:
    """Write a scan with its whole identity, uncompressed, for another process to read. Give the file's path."""
    path = folder / "scan.nrrd"
    write_volume_file(
        _with_only(sitk.Image(scan), {IDENTITY: identity_of(scan).to_json()}), path, ".nrrd", compress=False
    )
    return path


def existing_path(name: str | os.PathLike[str]) -> Path:
    path = Path(name)
    if not path.is_dir():
        if not path.is_file():
            raise TumSamError(f"{path} does not exist. Check the path.")
        path.open("rb").close()  # so that a lack of permission is not reported as damage
    return path


def is_dicom(path: Path) -> bool:
    """Tell DICOM from the other formats that we read, and refuse anything else."""
    if path.is_file() and (volume_ending(path) or path.suffix.lower() == ".png"):
        return False
    if path.is_dir() or looks_like_dicom(path):
        return True
    advice = "Unpack it first." if path.suffix.lower() == ".zip" else "Use NIfTI, NRRD, MHA, PNG or DICOM."
    raise TumSamError(f"{path} is not an image in a supported format. {advice}")


def as_scan(image: sitk.Image, path: Path) -> sitk.Image:
    """Give a freshly read image one finite number per voxel, and only the header fields that we use."""
    if image.GetNumberOfComponentsPerPixel() > 1:
        raise TumSamError(f"{path} is a segmentation with several layers, not a scan. Check the order of the files.")
    identity, fingerprint = _stated_identity(image), noted_fingerprint(image)
    if "float" in image.GetPixelIDTypeAsString() and not np.isfinite(sitk.GetArrayViewFromImage(image)).all():
        # ITK does the same to NIfTI unasked, and a scan must not read differently from another format.
        image = image_like(np.nan_to_num(sitk.GetArrayViewFromImage(image), posinf=0, neginf=0), image)
    image = _with_only(image, {FINGERPRINT: ".".join(fingerprint)} if any(fingerprint) else {})
    return image if identity == Identity() else with_identity(image, identity)


def noted_fingerprint(header: sitk.Image | sitk.ImageFileReader) -> Fingerprint:
    """Give the fingerprint in the header of a file that TumSam wrote."""
    noted = re.fullmatch(r"TumSam.*; ([0-9a-f.]+)", header_field(header, NOTES) or "")
    return Fingerprint(*noted[1].split(".")[:4]) if noted else fingerprint_of(header)


def _stated_identity(image: sitk.Image) -> Identity:
    """Read the identity that was handed over, or else what ITK and dcm2niix keep of a DICOM header."""
    if image.HasMetaDataKey(IDENTITY):
        return identity_of(image)
    modality, frame, notes = (header_field(image, key) or "" for key in ("0008|0060", "0020|0052", NOTES))
    echo = re.match(r"TE=(\d+\.?\d*(?:e\+\d+)?);", notes)
    return Identity(modality, frame=frame, echo_ms=float(echo[1]) if echo else 0.0)


def _with_only(image: sitk.Image, fields: dict[str, str]) -> sitk.Image:
    """Replace the header fields of an image, in place."""
    image.MakeUnique()  # or erasing would reach the images that this one was copied from
    for key in image.GetMetaDataKeys():
        image.EraseMetaData(key)
    for key, value in fields.items():
        image.SetMetaData(key, value)
    return image
