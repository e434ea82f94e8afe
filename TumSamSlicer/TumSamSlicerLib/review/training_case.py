"""A reviewed scan as one case of a folder that `tumsam train` takes."""

import hashlib
import json
import re
from dataclasses import asdict
from itertools import count
from pathlib import Path

import numpy as np
import slicer

from tumsam import __version__
from tumsam.errors import TumSamError
from tumsam.files.output import fresh_folder, write_json
from tumsam.imaging import image_like, write_image
from tumsam.imaging.structure_types import GTV, REJECTED
from tumsam.notes import codes
from TumSamSlicerLib.review.lesions import Review
from TumSamSlicerLib.scene.results import checksum_of
from TumSamSlicerLib.scene.scan_identity import identity_in

_FORMAT_VERSION = 1
_RECORD = "review.json"
_FIELDS = ("name", "type", "status", "origin", "reviewed_by", "reviewed_at")
_FILES = ("scan.nii.gz", "mask.nii.gz", "rejected.nii.gz", _RECORD)


def save_case(review: Review, scan: slicer.vtkMRMLScalarVolumeNode, folder: Path, name: str = "") -> Path:
    """Write the scan, its accepted lesions and its rejected findings. An earlier copy of the scan is replaced."""
    chosen = review.require_decided(scan)  # or training would take a draft for healthy tissue
    image, checksum, accepted = chosen.like, checksum_of(scan), chosen.union()
    findings, rejected = [lesion for lesion in review.lesions() if lesion.shape], np.zeros_like(accepted)
    for lesion in (each for each in findings if each.type == GTV and each.status == REJECTED):
        mask = review.voxels(lesion.key).within(scan, lesion.name)
        # A rejected outline of a lesion that was then outlined again is no false positive.
        if not accepted[mask.box][mask.voxels].any():
            rejected[mask.box] |= mask.voxels
    case = _earlier_copy(folder, checksum) or _new_case(folder, scan, name)
    with fresh_folder(case, overwrite=case.exists(), owned=_FILES) as new:
        for file, content in zip(
            _FILES, (image, image_like(accepted, image), image_like(rejected, image)), strict=False
        ):
            write_image(content, new / file)
        decisions = [{key: getattr(each, key) for key in _FIELDS} | {"notes": codes(each.notes)} for each in findings]
        # Without those that name a file, and so perhaps the patient.
        notes = [asdict(note) for note in review.notes() if note.code not in ("left_out", "labels")]
        versions = {"format_version": _FORMAT_VERSION, "tumsam_version": __version__}
        write_json(new / _RECORD, {**versions, "scan_checksum": checksum, "findings": decisions, "notes": notes})
    return case


def _earlier_copy(folder: Path, checksum: str) -> Path | None:
    records = folder.glob(f"[!.]*/{_RECORD}")
    return next(
        (each.parent for each in records if json.loads(each.read_bytes()).get("scan_checksum") == checksum), None
    )


def _new_case(folder: Path, scan: slicer.vtkMRMLScalarVolumeNode, name: str) -> Path:
    """Without a `name`, a number that stands for the patient's ID, and the date: so visits are kept together."""
    if name:
        if not re.fullmatch(r"\w([\w .-]*\w)?", name):
            raise TumSamError(f'"{name}" cannot name a folder. Use letters, digits, "-" and "_".')
        if (folder / name).exists():
            raise TumSamError(f'{folder} already has another scan named "{name}". Choose another name.')
        return folder / name
    identity = identity_in(scan)
    if not identity.patient:
        raise TumSamError(f'"{scan.GetName()}" has no patient ID. Give the case a name.')
    patient = f"p{int(hashlib.sha256(identity.patient.casefold().encode()).hexdigest(), 16) % 10**10:010d}"
    if identity.date and not (dated := folder / f"{patient}_{identity.date.replace('-', '')}").exists():
        return dated
    return next(case for visit in count(1) if not (case := folder / f"{patient}_visit{visit}").exists())
