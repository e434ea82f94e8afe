"""Whose scan a volume node holds, and which DICOM files it came from."""

import os
import re
from pathlib import Path
from typing import Any

import SimpleITK as sitk
import slicer

from tumsam.errors import TumSamError
from tumsam.files.names import looks_like_dicom
from tumsam.imaging import Identity, identity_of, with_identity
from tumsam.scene import image_to_volume, volume_to_image
from tumsam.scene.volumes import volume_grid
from TumSamSlicerLib.scene import ScanNode

IDENTITY = "TumSam.Identity"  # an attribute of scans and results, so that a saved scene needs no database
_DICOM_FOLDER = "TumSam.DicomFolder"  # of a scan that we read ourselves
DICOM_PLACE = "TumSam.DicomPlace"  # `place_of` a scan when it was last known to lie as its DICOM files say
_LONGEST_STEM = 80


def identity_in(scan: ScanNode) -> Identity:
    """The identity in a scan's DICOM files. It is empty for a scan from another format."""
    if not scan.GetAttribute(IDENTITY) and (files := dicom_files(scan)):
        from tumsam.imaging.dicom.series import identity_of_files

        scan.SetAttribute(IDENTITY, identity_of_files(files).to_json())
    if stored := scan.GetAttribute(IDENTITY):
        return Identity.from_json(stored)
    return Identity(listed(scan, "DICOM.Modality"), listed(scan, "DICOM.PatientID"))


def known_identity(scan: ScanNode) -> Identity:
    """The identity, for a list, which also has to name a scan whose files cannot be read."""
    try:
        return identity_in(scan)
    except (TumSamError, OSError):
        return Identity()


def caption_of(scan: ScanNode) -> str:
    """The patient's name and ID and the scan's date, as far as they are known."""
    identity, name = identity_in(scan), listed(scan, "DICOM.PatientName")
    if not name and (files := dicom_files(scan)):
        from tumsam.imaging.dicom import datasets, fields

        name = fields.text_in(datasets.read_dataset(files[0], pixels=False), "PatientName")
    patient = [", ".join(filter(None, name.split("^"))), identity.patient and f"ID {identity.patient}"]
    if not any(patient):
        return f"{scan.GetName()} · no patient or date in its file"
    return " · ".join(filter(None, [*patient, identity.date or f"{_facts_of(scan, '')[-1]} · no date in its file"]))


def title_of(scan: ScanNode) -> str:
    """Name a scan in a list: the patient's ID and the date, as far as they are known, and then its own name."""
    return " · ".join(_facts_of(scan, "ID "))


def file_stem_of(scan: ScanNode) -> str:
    """Begin the name of a file with the patient's ID and the date, or with the scan's name if either is not known."""
    return re.sub(r"[^\w-]+", "_", "_".join(_facts_of(scan, "")[:2])).strip("_")[:_LONGEST_STEM]


def _facts_of(scan: ScanNode, before_id: str) -> list[str]:
    identity, name = known_identity(scan), scan.GetName()
    name = name.removeprefix(identity.patient + " ").removeprefix(identity.date).strip()  # as a visit's scan is named
    return list(filter(None, (identity.patient and before_id + identity.patient, identity.date, name)))


def listed(node: slicer.vtkMRMLNode, attribute: str) -> str:
    """What Slicer's Data module lists for a node, or for the study or patient that it lies under."""
    hierarchy = node.GetScene() and node.GetScene().GetSubjectHierarchyNode()
    item = hierarchy.GetItemByDataNode(node) if hierarchy else 0
    while item and not hierarchy.GetItemAttribute(item, attribute):
        item = hierarchy.GetItemParent(item)
    return hierarchy.GetItemAttribute(item, attribute).strip() if item else ""


def identified_image(scan: ScanNode) -> sitk.Image:
    """A copy of the scan's voxels, with its identity."""
    return with_identity(volume_to_image(scan), identity_in(scan))


def add_scan(scene: slicer.vtkMRMLScene, image: sitk.Image, name: str, source: Path) -> ScanNode:
    """Add an image that was read from `source` as a volume that knows its identity."""
    # Slicer would also number a name whose node has since been closed.
    name = scene.GenerateUniqueName(name) if scene.GetFirstNodeByName(name) else name
    scan, identity = image_to_volume(scene, image, name), identity_of(image)
    scan.SetAttribute(IDENTITY, identity.to_json())
    if identity.series:
        scan.SetAttribute(_DICOM_FOLDER, str(source))
        scan.SetAttribute(DICOM_PLACE, place_of(scan))
    return scan


def place_of(scan: ScanNode) -> str:
    return str([volume_grid(scan).shape, volume_grid(scan).affine.round(4).tolist()])


def dicom_origin(scan: ScanNode) -> tuple[Path, str | None] | None:
    """The folder and series of a scan that was loaded from DICOM, if its files are still there."""
    files, folder = dicom_files(scan), scan.GetAttribute(_DICOM_FOLDER)
    folder = os.path.commonpath([file.parent for file in files]) if files else folder
    return (Path(folder), identity_in(scan).series or None) if folder and Path(folder).exists() else None


def dicom_files(scan: ScanNode) -> list[Path]:
    """The files that Slicer loaded a scan from, through its database or with Add Data."""
    database: Any = getattr(slicer, "dicomDatabase", None)
    instances = (scan.GetAttribute("DICOM.instanceUIDs") or "").split() if database else []
    files = [Path(database.fileForInstance(instance) or "") for instance in instances]
    if files and all(file.is_file() for file in files):
        return list(dict.fromkeys(files))
    storage = scan.GetStorageNode()
    first = Path((storage and storage.GetFileName()) or "")
    if not (first.is_file() and looks_like_dicom(first)):
        return []
    return list(
        dict.fromkeys([first, *(Path(storage.GetNthFileName(n)) for n in range(storage.GetNumberOfFileNames()))])
    )
