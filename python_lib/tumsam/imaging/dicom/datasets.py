"""Single DICOM files: their headers, frames and pixels. Works with pydicom 2.4 and 3."""

import copy
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
import SimpleITK as sitk
from pydicom import Dataset, uid
from pydicom.dataelem import RawDataElement

from tumsam.errors import TumSamError
from tumsam.imaging.files.completeness import unpacked_bytes
from tumsam.imaging.files.itk_calls import itk_call, plain_path
from tumsam.imaging.files.volume_files import damaged
from tumsam.imaging.space.geometry import Grid, check_size

MAX_DEFLATED_MB = 500
_META_BYTES = 1024
_UNDEFINED_LENGTH = 0xFFFFFFFF
_PIXEL_KEYWORDS = (
    *("SamplesPerPixel", "PhotometricInterpretation", "PlanarConfiguration", "NumberOfFrames", "Rows", "Columns"),
    *("BitsAllocated", "BitsStored", "HighBit", "PixelRepresentation", "PixelData"),
)


@dataclass(frozen=True, eq=False)
class Frame:
    """One plane of a file: the only one of a classic image, or one of many in an enhanced image or a SEG."""

    path: Path
    header: Dataset
    index: int

    def value(self, group: str, keyword: str) -> Any:
        """Give an attribute from this frame's functional group, else from the shared one, else from the file's top."""
        own = self.header.get("PerFrameFunctionalGroupsSequence")
        for groups in ([own[self.index]] if own else [], self.header.get("SharedFunctionalGroupsSequence") or []):
            if group and groups and groups[0].get(group) and keyword in groups[0].get(group)[0]:
                return groups[0].get(group)[0].get(keyword)
        return self.header.get(keyword)

    def number(self, group: str, keyword: str) -> float:
        """Give an attribute's first value, or 0 if it is absent or no number."""
        with suppress(ValueError, TypeError):
            return float(
                np.nan_to_num(np.ravel(np.array(self.value(group, keyword) or 0, float))[0], posinf=0, neginf=0)
            )
        return 0.0

    @cached_property
    def position_mm(self) -> np.ndarray | None:
        return _numbers(self.value("PlanePositionSequence", "ImagePositionPatient"))

    @cached_property
    def pixel_spacing_mm(self) -> np.ndarray | None:
        """From row to row, and from column to column."""
        spacing = _numbers(self.value("PixelMeasuresSequence", "PixelSpacing") or self.header.get("ImagerPixelSpacing"))
        return spacing if spacing is not None and (spacing > 0).all() else None

    @cached_property
    def directions(self) -> np.ndarray | None:
        """The unit vectors from row to row and from column to column."""
        cosines = _numbers(self.value("PlaneOrientationSequence", "ImageOrientationPatient"))
        if cosines is None or not np.cross(*(directions := cosines.reshape(2, 3)[::-1])).any():
            return None
        return directions / np.linalg.norm(directions, axis=1, keepdims=True)

    @property
    def steps_mm(self) -> np.ndarray | None:
        spacing = self.pixel_spacing_mm
        return None if self.directions is None or spacing is None else self.directions * spacing[:, None]

    def grid(self, count: int = 1, gap_mm: float = 1.0) -> Grid | None:
        """Give the grid of `count` slices that start with this one, or None if it has no place in the patient."""
        steps, origin = self.steps_mm, self.position_mm
        if steps is None or origin is None:
            return None
        normal = np.cross(steps[1], steps[0])
        shape = (count, self.header.Rows, self.header.Columns)
        check_size(shape[::-1], self.path)
        return Grid.from_axes(shape, [normal / np.linalg.norm(normal) * gap_mm, *steps], origin)


def frames_of(path: Path, header: Dataset) -> list[Frame]:
    count = int(header.get("NumberOfFrames") or 1)
    if count > 1 and len(header.get("PerFrameFunctionalGroupsSequence") or ()) != count:
        check_size((header.Columns, header.Rows, count), path)
        raise TumSamError(f"{path} holds {count} frames without positions, as a film does. Export it as a 3-D series.")
    return [Frame(path, header, index) for index in range(count)]


@contextmanager
def parsing(path: Path) -> Iterator[None]:
    """Report any failure as a damaged file: pydicom parses on first use, and fails in many ways."""
    try:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            yield
    except (TumSamError, MemoryError, PermissionError):
        raise
    except Exception as error:
        raise damaged(path) from error


def read_dataset(path: Path, *, pixels: bool) -> Dataset:
    _check_deflated_size(path)
    dataset = pydicom.dcmread(path, stop_before_pixels=not pixels, force=True)
    # pydicom takes a file that ends in the middle of an element for whole.
    last = dataset.get_item(max(dataset.keys()))
    if isinstance(last, RawDataElement) and len(last.value or b"") < last.length < _UNDEFINED_LENGTH:
        raise damaged(path)
    if "TransferSyntaxUID" not in dataset.file_meta:
        implicit = getattr(dataset.get_item("SOPClassUID"), "is_implicit_VR", True)
        dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if implicit else uid.ExplicitVRLittleEndian
    return dataset


def _check_deflated_size(path: Path) -> None:
    """Refuse a deflated file that is too large, which pydicom would unpack whole before showing any header."""
    with path.open("rb") as file:
        start = file.read(_META_BYTES)
        if start[128:132] == b"DICM" and uid.DeflatedExplicitVRLittleEndian.encode() in start:
            file.seek(144 + int.from_bytes(start[140:144], "little"))  # past the file's meta group
            if unpacked_bytes(file, MAX_DEFLATED_MB * 10**6, -zlib.MAX_WBITS) > MAX_DEFLATED_MB * 10**6:
                raise TumSamError(
                    f"{path} unpacks to a size over the limit of {MAX_DEFLATED_MB} MB. Export it uncompressed."
                )


def stored_pixels(dataset: Dataset) -> np.ndarray:
    """Give the stored values, as (frame, row, column), or with a last axis for colour."""
    count = int(dataset.get("NumberOfFrames") or 1)
    check_size((dataset.Columns, dataset.Rows, count), dataset.filename)
    pixels = _decoded(dataset)
    shape = (count, dataset.Rows, dataset.Columns)
    pixels = pixels.reshape(shape if dataset.SamplesPerPixel == 1 else (*shape, -1))
    return pixels.astype(pixels.dtype.newbyteorder("="), copy=False)


def _decoded(dataset: Dataset) -> np.ndarray:
    """Decode with ITK what pydicom has no decoder for, and with pydicom what ITK has none for, such as single bits."""
    syntax = dataset.file_meta.TransferSyntaxUID
    if syntax in uid.UncompressedTransferSyntaxes:
        return dataset.pixel_array
    if dataset.BitsAllocated > 1:
        with suppress(RuntimeError, ValueError):
            return _decode_with_itk(dataset)
    try:
        return dataset.pixel_array
    except (RuntimeError, ValueError) as error:
        raise TumSamError(
            f"{dataset.filename} is damaged, or its compression ({syntax.name}) cannot be decoded here. "
            "Export it again, uncompressed."
        ) from error


def _decode_with_itk(source: Dataset) -> np.ndarray:
    # pydicom has no decoder of its own for lossless JPEG, which hospitals' archives favour. ITK sees the pixels
    # alone, so that it neither rescales nor inverts them.
    elements = Dataset({source[key].tag: copy.copy(source[key]) for key in _PIXEL_KEYWORDS if key in source})
    dataset = pydicom.FileDataset("", elements, bytes(128), copy.deepcopy(source.file_meta), is_implicit_VR=False)
    kind = uid.MultiFrameGrayscaleWordSecondaryCaptureImageStorage
    dataset.SOPClassUID = dataset.file_meta.MediaStorageSOPClassUID = kind
    if dataset.SamplesPerPixel == 1:
        dataset.PhotometricInterpretation = "MONOCHROME2"
    with plain_path(".dcm") as name, itk_call():
        dataset.save_as(name)
        return sitk.GetArrayFromImage(sitk.ReadImage(str(name), imageIO="GDCMImageIO"))


def _numbers(value: Any) -> np.ndarray | None:
    numbers = np.array(value or np.nan, float)
    return numbers if np.isfinite(numbers).all() else None
