"""A new copy of a planning system's structure set, with our structures after its own."""

from pathlib import Path

from pydicom import Dataset, uid

from tumsam.errors import TumSamError
from tumsam.imaging.dicom.datasets import parsing, read_dataset
from tumsam.imaging.dicom.fields import identity_in, named_series, text_in
from tumsam.imaging.dicom.source_series import reference_to
from tumsam.imaging.identity import Identity, check_same_patient
from tumsam.imaging.scans import existing_path, is_dicom

_RENEWED = (
    *("SOPInstanceUID", "InstanceCreationDate", "InstanceCreationTime", "SeriesInstanceUID", "SeriesDescription"),
    *("StructureSetDate", "StructureSetTime", "ApprovalStatus", "Manufacturer", "ManufacturerModelName"),
    *("SoftwareVersions", "StructureSetLabel", "StructureSetName"),
)
_REQUIRED = ("FrameOfReferenceUID", "PositionReferenceIndicator", "OperatorsName")  # which older programs leave out
# They speak of the original, or of its approval.
_DROPPED = (
    *("ReviewDate", "ReviewTime", "ReviewerName", "DigitalSignaturesSequence", "MACParametersSequence"),
    *("InstanceCreatorUID", "SeriesDate", "SeriesTime", "DeviceSerialNumber", "StationName", "StructureSetDescription"),
)


def read_structure_set(path: Path) -> Dataset:
    """Read an RTSTRUCT file as it is."""
    if existing_path(path).is_file() and is_dicom(path):
        with parsing(path):
            dataset = read_dataset(path, pixels=False)
            if dataset.get("SOPClassUID") == uid.RTStructureSetStorage:
                _frames(dataset), structure_names(dataset), _last_number(dataset)  # so that damage shows now
                return dataset
    raise TumSamError(f"{path} is not an RTSTRUCT file. Give the structure set's own file.")


def check_drawn_on(structure_set: Dataset, scan: Identity, path: Path) -> None:
    """Refuse a structure set of another patient or another series, and one that was rejected."""
    if text_in(structure_set, "ApprovalStatus").upper() == "REJECTED":
        raise TumSamError(f"{path} was rejected, which a copy would no longer show. Give the set that is in use.")
    check_same_patient(identity_in(structure_set), scan, f"{path} and the planning scan")
    named, frames = named_series(structure_set), _frames(structure_set)
    # Some programs give a set a frame of reference of its own. The one series that it names then decides.
    in_frame = not scan.frame or scan.frame in frames or (len(named) == len(frames) == 1)
    if not in_frame or scan.series not in (named or [scan.series]):
        raise TumSamError(
            f"{path} was drawn on another scan than the planning scan. Give the two that belong together."
        )


def structure_names(structure_set: Dataset) -> list[str]:
    return [text_in(roi, "ROIName") for roi in structure_set.get("StructureSetROISequence") or ()]


def save_with_additions(structure_set: Dataset, ours: Dataset, path: Path) -> None:
    """Turn a structure set into a new and unapproved one that also holds the structures of `ours`, and write it."""
    last, frames = _last_number(structure_set), _frames(structure_set)
    for roi in ours.StructureSetROISequence:
        roi.ROINumber += last
        if len(frames) == 1:  # all structures of a set must be in a frame that it lists
            roi.ReferencedFrameOfReferenceUID = ours.FrameOfReferenceUID = min(frames)
    for each in (*ours.ROIContourSequence, *ours.RTROIObservationsSequence):
        each.ReferencedROINumber += last
    for observation in ours.RTROIObservationsSequence:
        observation.ObservationNumber += last
    for keyword in ("StructureSetROISequence", "ROIContourSequence", "RTROIObservationsSequence"):
        setattr(structure_set, keyword, [*(structure_set.get(keyword) or ()), *ours[keyword].value])
    structure_set.PredecessorStructureSetSequence = [reference_to(structure_set)]
    for keyword in _DROPPED:
        structure_set.pop(keyword, None)
    for keyword in _REQUIRED:
        structure_set.setdefault(keyword, ours[keyword].value)
    for keyword in _RENEWED:
        setattr(structure_set, keyword, ours[keyword].value)
    # The file keeps its encoding, so that its own structures are copied byte for byte.
    structure_set.file_meta.MediaStorageSOPInstanceUID = structure_set.SOPInstanceUID
    structure_set.file_meta.MediaStorageSOPClassUID = structure_set.SOPClassUID
    structure_set.save_as(path, enforce_file_format=True)


def _frames(structure_set: Dataset) -> set[str]:
    items = structure_set.get("ReferencedFrameOfReferenceSequence") or ()
    rois = structure_set.get("StructureSetROISequence") or ()
    frames = {text_in(each, "FrameOfReferenceUID") for each in (structure_set, *items)}
    return (frames | {text_in(roi, "ReferencedFrameOfReferenceUID") for roi in rois}) - {""}


def _last_number(structure_set: Dataset) -> int:
    numbers = [roi.ROINumber for roi in structure_set.get("StructureSetROISequence") or ()]
    numbers += [each.ObservationNumber for each in structure_set.get("RTROIObservationsSequence") or ()]
    return max((int(number or 0) for number in numbers), default=0)
