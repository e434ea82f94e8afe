"""A reviewed scan as one case of a folder that `tumsam train` takes."""

import hashlib
import re
import zlib
from collections.abc import Iterable
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk

from tumsam import __version__
from tumsam.errors import TumSamError
from tumsam.files.codes import KEY_NAME, digits, keyed_code
from tumsam.files.output import fresh_folder, write_json
from tumsam.files.records import read_record
from tumsam.imaging import image_like, write_image
from tumsam.imaging.boxed import BoxedMask
from tumsam.study.design.faces import FaceStays, without_face

_FORMAT_VERSION = 2
_RECORD = "review.json"
_IMAGES = ("scan.nii.gz", "mask.nii.gz", "rejected.nii.gz")


def save_case(
    scan: sitk.Image,
    accepted: np.ndarray,
    rejected: Iterable[BoxedMask],
    folder: Path,
    patient_id: str,
    *,
    date: str = "",
    name: str = "",
    coded_by: str = "",
    **review: Any,
) -> Path:
    """Write the scan without its face, its accepted lesions and its rejected findings, in place of an earlier copy.

    Without a `name`, the case has the patient's code and the `date`, or a number. `review` is kept in its record.
    `coded_by` says that the ID is a code already, and of which key.
    """
    checksum, mistaken = f"{zlib.crc32(sitk.GetArrayViewFromImage(scan).data):08x}", np.zeros_like(accepted)
    # A rejected outline of a lesion that was then outlined again is no false positive.
    for mask in (each for each in rejected if not accepted[each.box][each.voxels].any()):
        mistaken[mask.box] |= mask.voxels
    try:
        scan = without_face(scan, [accepted, mistaken], lambda text: review.update(face=text)) or scan
    except FaceStays as error:
        remedy = "Nothing was saved. Use a scan that shows only the stripped brain."
        raise TumSamError(error.cause, remedy, "not_saved") from None
    patient, key = (patient_id, coded_by) if coded_by else _patient_code(folder, patient_id)
    earlier = (case for case, record in cases_in(folder, coded_by).items() if record.get("scan_checksum") == checksum)
    case = next(earlier, None) or _new_case(folder, name, patient, date)
    with fresh_folder(case, overwrite=case.exists(), owned=(*_IMAGES, _RECORD)) as new:
        for file, content in zip(_IMAGES, (scan, image_like(accepted, scan), image_like(mistaken, scan)), strict=True):
            write_image(content, new / file)
        versions = {"format_version": _FORMAT_VERSION, "tumsam_version": __version__, "coded_by": coded_by}
        write_json(new / _RECORD, {**versions, "key": key, "patient": patient, "scan_checksum": checksum, **review})
    return case


def _patient_code(folder: Path, patient_id: str) -> tuple[str, str]:
    """Give the code of a patient and that of its key. The key lies beside the folder, so that a copy lacks it."""
    if not patient_id:
        return "", ""
    key = folder.resolve().parent / f"{folder.resolve().name}{KEY_NAME}"
    code, key_code = keyed_code(key, patient_id), keyed_code(key, "")
    if any(record.get("key") not in (None, "", key_code) for record in cases_in(folder, "").values()):
        remedy = f"Move the {KEY_NAME} file that lay beside that folder to {key}, or choose another folder."
        raise TumSamError(f"The cases in {folder} have other codes for their patients.", remedy)
    unkeyed = digits(hashlib.sha256(patient_id.casefold().encode()).hexdigest())
    for case in folder.glob(f"p{unkeyed}_*"):  # the same patient's, as 0.3.0 named them
        case.rename(folder / case.name.replace(unkeyed, code))
    return f"p{code}", key_code


def record_of(case: Path) -> dict:
    return read_record(case / _RECORD, _FORMAT_VERSION)


def cases_in(folder: Path, coded_by: str) -> dict[Path, dict]:
    """Give each case's record. Under two kinds of code, one patient could serve for training and for validation."""
    records = {each.parent: record_of(each.parent) for each in folder.glob(f"[!.]*/{_RECORD}")}
    if any(record.get("coded_by", "") != coded_by for record in records.values()):
        raise TumSamError(f"The cases in {folder} have other codes for their patients.", "Choose another folder.")
    return records


def _new_case(folder: Path, name: str, patient: str, date: str) -> Path:
    if name:
        if not re.fullmatch(r"\w([\w .-]*\w)?", name):
            raise TumSamError(f'"{name}" cannot name a folder. Use letters, digits, "-" and "_".')
        if (folder / name).exists():
            raise TumSamError(f'{folder} already has another scan named "{name}". Choose another name.')
        return folder / name
    if not patient:
        raise TumSamError("The scan has no patient ID. Give the case a name.")
    if date and not (dated := folder / f"{patient}_{date.replace('-', '')}").exists():
        return dated
    return next(case for visit in count(1) if not (case := folder / f"{patient}_visit{visit}").exists())
