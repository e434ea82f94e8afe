"""What a DICOM folder holds: its image series, and its sets of contours with the series that they were drawn on."""

import filecmp
import re
from dataclasses import dataclass, field
from pathlib import Path

from pydicom import Dataset
from pydicom.uid import UID

from tumsam.errors import TumSamError
from tumsam.files.folders import files_meant_by
from tumsam.files.names import looks_like_dicom
from tumsam.imaging.dicom.datasets import parsing, read_dataset
from tumsam.imaging.dicom.fields import identity_in, named_series, text_in
from tumsam.imaging.identity import Identity
from tumsam.progress import Progress, silent

CONTOUR_MODALITIES = ("RTSTRUCT", "SEG")
# A scan in a stereotactic frame may have "localizer" in its description, so there the word must come first.
_SCOUT = re.compile(r"^(3.?pl\w*.)?loc(ali[sz]er|\b)|scout|survey|topogram", re.IGNORECASE)
_INSTANCE = ("SOPInstanceUID", "SeriesNumber", "InstanceNumber", "ImagePositionPatient")
_Key = tuple[str, ...]


@dataclass(frozen=True)
class Indexed:
    """One image series, or one RTSTRUCT or SEG, which has a single file. A second copy of a file is left out."""

    identity: Identity
    number: str
    drawn_on: frozenset[str]  # for contours, the UIDs of the series that they name
    frames_per_file: int
    edited: bool  # for contours, whether another file has the same UIDs and other contents
    files: list[Path] = field(default_factory=list)
    # Kept only for a folder's first scan, which is usually its only one: a whole collection's would fill the memory.
    headers: dict[Path, Dataset] = field(default_factory=dict, repr=False, compare=False)

    def __str__(self) -> str:
        about, count = self.identity, f"{len(self.files) * self.frames_per_file} image(s)"
        return f'{self.number or "-":>3}: {about.modality} "{about.description}", {count}, UID {about.series}'


@dataclass(frozen=True)
class DicomIndex:
    """`pictures` are the series that come with a scan and are none: localisers, screenshots and single images."""

    scans: list[Indexed]
    pictures: list[Indexed]
    contours: list[Indexed]
    damaged: dict[Path, TumSamError]

    @property
    def has_one_set_of_contours(self) -> bool:
        """Whether it has no more than one. The SEGs of one series that were drawn on one scan are one set."""
        sets = {(each.identity.patient, each.identity.series, each.drawn_on) for each in self.contours}
        are_parts = all(each.identity.modality == "SEG" and not each.edited for each in self.contours)
        return len(self.contours) < 2 or (len(sets) == 1 and are_parts)


def index_dicom(source: Path, progress: Progress = silent) -> DicomIndex:
    """List the DICOM objects in a file, or in a folder at any depth, from their headers. Other files are ignored."""
    entries, placed, seen = dict[_Key, Indexed](), set[_Key](), dict[_Key, Path]()
    damaged = {}
    paths = list(filter(looks_like_dicom, files_meant_by(source)))
    for done, path in enumerate(paths):
        if done % 200 == 0:
            progress("Reading DICOM headers", done, len(paths))
        try:
            with parsing(path):
                header = read_dataset(path, pixels=False)
                drawn = header.get("Modality") in CONTOUR_MODALITIES
                # Some anonymisers give all slices one UID, so that alone does not make a copy.
                series = (text_in(header, "PatientID"), text_in(header, "SeriesInstanceUID"))
                instance = (*series, *(text_in(header, key) for key in _INSTANCE))
                # Scripts that edit contours keep their UIDs.
                edited = drawn and instance in seen and not _is_copy(path, seen[instance])
                if edited or ((drawn or _is_image(header)) and instance not in seen):
                    seen[instance] = path
                    key: _Key = (str(path),) if drawn else series
                    if key not in entries:
                        number, frames = text_in(header, "SeriesNumber"), int(header.get("NumberOfFrames") or 1)
                        entries[key] = Indexed(identity_in(header), number, named_series(header), frames, edited)
                    entries[key].files.append(path)
                    if not drawn and is_slice(header):
                        placed.add(key)
                        if len(placed) == 1:
                            entries[key].headers[path] = header
        except TumSamError as error:
            damaged[path] = error
    volumes = {key for key in placed if len(entries[key].files) * entries[key].frames_per_file > 1}
    with_volume = {entries[key].identity.patient for key in volumes}
    index = DicomIndex([], [], [], damaged)
    for key, entry in entries.items():
        if entry.identity.modality in CONTOUR_MODALITIES:
            index.contours.append(entry)
        elif key in volumes or entry.identity.patient not in with_volume:
            index.scans.append(entry)
        else:
            index.pictures.append(entry)
    return index


def whole_index(source: Path) -> DicomIndex:
    """Index a file or folder, and refuse it if a file is damaged: that may be a slice which is needed."""
    index = index_dicom(source)
    for error in index.damaged.values():
        raise error
    return index


def _is_copy(a: Path, b: Path) -> bool:
    return filecmp.cmp(a, b, shallow=False) or read_dataset(a, pixels=True) == read_dataset(b, pixels=True)


def _is_image(header: Dataset) -> bool:
    if "Image Storage" in UID(header.get("SOPClassUID") or header.file_meta.MediaStorageSOPClassUID).name:
        return header.Rows > 0 and header.get("Modality") != "RTIMAGE"  # a file that is cut short has no Rows
    return bool(header.get("Rows") and header.get("BitsAllocated")) and header.get("Modality") != "RTDOSE"


def is_slice(header: Dataset) -> bool:
    """Tell a slice of a scan from a localiser or a screenshot."""
    has_place = header.get("ImagePositionPatient") or "PerFrameFunctionalGroupsSequence" in header
    if not has_place or "LOCALIZER" in text_in(header, "ImageType") or header.get("SamplesPerPixel") == 3:
        return False
    return not _SCOUT.search(text_in(header, "SeriesDescription"))
