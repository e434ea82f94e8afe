"""A reviewed scan as one case of a folder that `tumsam train` takes."""

import hashlib
import hmac
import json
import re
import secrets
from contextlib import suppress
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
from tumsam.study.design.faces import FaceStays, without_face
from TumSamSlicerLib.review.lesions import Review
from TumSamSlicerLib.scene.results import checksum_of
from TumSamSlicerLib.scene.scan_identity import identity_in

_FORMAT_VERSION = 2
_RECORD, _KEY = "review.json", ".patient-key"
_FIELDS = ("name", "type", "status", "origin", "reviewed_by", "reviewed_at")
_FILES = ("scan.nii.gz", "mask.nii.gz", "rejected.nii.gz", _RECORD)


def save_case(review: Review, scan: slicer.vtkMRMLScalarVolumeNode, folder: Path, name: str = "") -> Path:
    """Write the scan without its face, its accepted lesions and its rejected findings, in place of an earlier copy."""
    chosen = review.require_decided(scan)  # or training would take a draft for healthy tissue
    image, checksum, accepted = chosen.like, checksum_of(scan), chosen.union()
    findings, rejected = [lesion for lesion in review.lesions() if lesion.shape], np.zeros_like(accepted)
    for lesion in (each for each in findings if each.type == GTV and each.status == REJECTED):
        mask = review.voxels(lesion.key).within(scan, lesion.name)
        # A rejected outline of a lesion that was then outlined again is no false positive.
        if not accepted[mask.box][mask.voxels].any():
            rejected[mask.box] |= mask.voxels
    try:
        image = without_face(image, [accepted, rejected]) or image
    except FaceStays as error:
        raise TumSamError(error.cause, "Nothing was saved. Use a scan of the stripped brain.", "not_saved") from None
    patient = _patient_code(folder, identity_in(scan).patient)
    case = _earlier_copy(folder, checksum) or _new_case(folder, scan, name, patient)
    with fresh_folder(case, overwrite=case.exists(), owned=_FILES) as new:
        for file, content in zip(
            _FILES, (image, image_like(accepted, image), image_like(rejected, image)), strict=False
        ):
            write_image(content, new / file)
        decisions = [{key: getattr(each, key) for key in _FIELDS} | {"notes": codes(each.notes)} for each in findings]
        # Without those that name a file, and so perhaps the patient.
        notes = [asdict(note) for note in review.notes() if note.code not in ("left_out", "labels")]
        versions = {"format_version": _FORMAT_VERSION, "tumsam_version": __version__, "patient": patient}
        write_json(new / _RECORD, {**versions, "scan_checksum": checksum, "findings": decisions, "notes": notes})
    return case


def _earlier_copy(folder: Path, checksum: str) -> Path | None:
    records = folder.glob(f"[!.]*/{_RECORD}")
    return next(
        (each.parent for each in records if json.loads(each.read_bytes()).get("scan_checksum") == checksum), None
    )


def _patient_code(folder: Path, patient_id: str) -> str:
    """Give a number that stands for a patient's ID, and from which nobody can find the ID without the folder's key."""
    if not patient_id:
        return ""
    folder.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError), (folder / _KEY).open("x") as file:
        file.write(secrets.token_hex(32))
    if len(key := (folder / _KEY).read_bytes().strip()) != 64:
        raise TumSamError(f"{folder / _KEY} is damaged. Restore it, or a patient's visits would count as two patients.")
    id_ = patient_id.casefold().encode()
    code, unkeyed = (
        f"p{int(each.hexdigest(), 16) % 10**10:010d}" for each in (hmac.new(key, id_, "sha256"), hashlib.sha256(id_))
    )
    for case in folder.glob(f"{unkeyed}_*"):  # the same patient's, as 0.3.0 named them
        case.rename(folder / case.name.replace(unkeyed, code))
    return code


def _new_case(folder: Path, scan: slicer.vtkMRMLScalarVolumeNode, name: str, patient: str) -> Path:
    """Choose a case's folder. Without a `name`, that is the patient's code and the date."""
    if name:
        if not re.fullmatch(r"\w([\w .-]*\w)?", name):
            raise TumSamError(f'"{name}" cannot name a folder. Use letters, digits, "-" and "_".')
        if (folder / name).exists():
            raise TumSamError(f'{folder} already has another scan named "{name}". Choose another name.')
        return folder / name
    identity = identity_in(scan)
    if not patient:
        raise TumSamError(f'"{scan.GetName()}" has no patient ID. Give the case a name.')
    if identity.date and not (dated := folder / f"{patient}_{identity.date.replace('-', '')}").exists():
        return dated
    return next(case for visit in count(1) if not (case := folder / f"{patient}_visit{visit}").exists())
