"""The series that a new DICOM object refers to, and the header that all such objects share."""

import io
import re
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime
from pathlib import Path

import numpy as np
from pydicom import Dataset, uid
from pydicom.dataset import FileDataset, FileMetaDataset

from tumsam import __version__
from tumsam.errors import TumSamError
from tumsam.files.output import fresh_file
from tumsam.imaging.dicom.datasets import Frame, parsing
from tumsam.imaging.dicom.fields import MAKER, day_in, dicom_text, item, text_in
from tumsam.imaging.dicom.series import Series, find_series
from tumsam.imaging.scans import existing_path, is_dicom
from tumsam.imaging.structures import Structure

DRAFT_NOTE = "TumSam draft, not approved"
_FORMATS = ("rtstruct", "seg")
_TIME = re.compile(r"([01]\d|2[0-3])([0-5]\d([0-5]\d(\.\d{1,6})?)?)?")


def source_series(
    source: Path, series: str | int | None, format: str, drawn_on: Iterable[Collection[str]] = ()
) -> Series:
    """Find the series in a file or folder that new contours are to refer to."""
    return referable(find_series(source, series, drawn_on) if is_dicom(existing_path(source)) else None, source, format)


def referable(found: Series | None, source: Path, format: str) -> Series:
    """Check that what was read from `source` is a series, with the UIDs by which another object can refer to it."""
    if format not in _FORMATS:
        raise TumSamError(f'"{format}" is not a DICOM format for contours. Use {" or ".join(_FORMATS)}.')
    if not found:
        raise TumSamError(f"RTSTRUCT and SEG refer to a DICOM series, and {source} is none. Give the scan as DICOM.")
    if format == "rtstruct" and not found.grid:
        raise TumSamError(f"{source} has no position in the patient, which an RTSTRUCT needs. Write a SEG instead.")
    headers = {frame.path: frame.header for frame in found.frames}.values()
    with parsing(source):
        for keyword in ("StudyInstanceUID", "SeriesInstanceUID", "SOPClassUID", "SOPInstanceUID"):
            if not all(header.get(keyword) for header in headers):
                raise TumSamError(f"{source} has no {keyword} for contours to refer to. Export it again with its UIDs.")
        if len({header.SOPInstanceUID for header in headers}) < len(headers):
            raise TumSamError(f"{source} gives several slices the same UID. Export it again with its UIDs.")
    return found


def new_dataset(series: Series, sop_class: str, modality: str) -> Dataset:
    """Start an object in the series' study. A date or code of the source that is not valid is left empty."""
    source, now = series.header, datetime.now()
    with parsing(series.frames[0].path):
        dataset = item(SOPClassUID=sop_class, SOPInstanceUID=uid.generate_uid(None), Modality=modality)
        for key in ("PatientName", "ReferringPhysicianName"):
            setattr(dataset, key, "=".join(map(dicom_text, text_in(source, key).split("=")[:3])))
        for key in ("PatientID", "IssuerOfPatientID", "StudyDescription"):
            setattr(dataset, key, dicom_text(text_in(source, key)))
        for key in ("StudyID", "AccessionNumber"):
            setattr(dataset, key, text if len((text := dicom_text(text_in(source, key))).encode()) <= 16 else "")
        for key in ("PatientBirthDate", "StudyDate"):
            setattr(dataset, key, f"{day:%Y%m%d}" if (day := day_in(source, key)) else "")
        dataset.StudyTime = time if _TIME.fullmatch(time := text_in(source, "StudyTime").replace(":", "")) else ""
        dataset.PatientSex = (
            sex[0] if re.fullmatch("[MFO]|(FE)?MALE", sex := text_in(source, "PatientSex").upper()) else ""
        )
        dataset.StudyInstanceUID = source.StudyInstanceUID
        if series.grid:  # anonymisers remove the frame of reference, and the slices' UIDs then make the link
            stand_in = uid.generate_uid(entropy_srcs=[source.SeriesInstanceUID])
            dataset.FrameOfReferenceUID = source.get("FrameOfReferenceUID") or stand_in
            dataset.PositionReferenceIndicator = ""
    dataset.InstanceCreationDate, dataset.InstanceCreationTime = f"{now:%Y%m%d}", f"{now:%H%M%S}"
    dataset.SeriesInstanceUID, dataset.SeriesDescription = uid.generate_uid(None), DRAFT_NOTE
    dataset.SeriesNumber, dataset.InstanceNumber = 900, 1
    dataset.Manufacturer, dataset.ManufacturerModelName, dataset.SoftwareVersions = MAKER, MAKER, __version__
    return dataset


def reference_to(dataset: Dataset) -> Dataset:
    return item(ReferencedSOPClassUID=dataset.SOPClassUID, ReferencedSOPInstanceUID=dataset.SOPInstanceUID)


def series_reference(series: Series) -> Dataset:
    """Refer to a series, and to each of its files."""
    files = map(reference_to, {frame.path: frame.header for frame in series.frames}.values())
    return item(SeriesInstanceUID=series.header.SeriesInstanceUID, ReferencedInstanceSequence=list(files))


def image_reference(frame: Frame) -> Dataset:
    reference = reference_to(frame.header)
    if int(frame.header.get("NumberOfFrames") or 1) > 1:
        reference.ReferencedFrameNumber = frame.index + 1
    return reference


def dicom_names(structures: Sequence[Structure]) -> list[str]:
    """Give names that fit DICOM's fields, and that differ, as planning systems demand."""
    names: list[str] = []
    for each in structures:
        whole = " ".join(each.segment.name.split()) or "Segment"
        name, copy = dicom_text(whole), 1
        while name in names:
            copy += 1
            name = dicom_text(whole, f" ({copy})")
        names.append(name)
    return names


def decimals(numbers: Iterable[float], places: int = 6) -> list[str]:
    return [np.format_float_positional(number, places, trim="-") for number in numbers]


def save(dataset: Dataset, path: Path) -> None:
    """Write a dataset whole or not at all, in Latin-1 where that will do, since older planning systems refuse UTF-8."""
    texts = "".join(str(each.value) for each in dataset.iterall() if each.VR in ("PN", "LO", "SH", "ST", "LT"))
    dataset.SpecificCharacterSet = "ISO_IR 100" if max(map(ord, texts)) < 256 else "ISO_IR 192"
    implicit = dataset.Modality == "RTSTRUCT"  # the explicit syntaxes limit a contour to 64 kB
    meta = item(
        FileMetaInformationGroupLength=0,
        FileMetaInformationVersion=b"\0\1",
        MediaStorageSOPClassUID=dataset.SOPClassUID,
        MediaStorageSOPInstanceUID=dataset.SOPInstanceUID,
        TransferSyntaxUID=uid.ImplicitVRLittleEndian if implicit else uid.ExplicitVRLittleEndian,
        ImplementationClassUID=uid.PYDICOM_IMPLEMENTATION_UID,
    )
    content = io.BytesIO()  # through memory, since pydicom strips the error number from a failed write
    FileDataset("", dataset, bytes(128), FileMetaDataset(meta), is_implicit_VR=implicit).save_as(content)
    with fresh_file(path, overwrite=True) as new:
        new.write_bytes(content.getbuffer())
