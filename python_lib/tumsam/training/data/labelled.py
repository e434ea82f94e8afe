"""Find and read the labelled scans to train on."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path

import SimpleITK as sitk

from tumsam.cohorts import MASK, SCAN, Case, check_labels_of, find_cases, read_manifest
from tumsam.cohorts.finding import patient_in
from tumsam.cohorts.manifest import is_manifest
from tumsam.errors import TumSamError, setting
from tumsam.files.output import FILE_BROWSER_LITTER
from tumsam.imaging import image_like
from tumsam.imaging.choosing import Chosen, choose
from tumsam.imaging.masks import read_contoured_image
from tumsam.imaging.selection import Selection, Want
from tumsam.models.entry import sha256
from tumsam.notes import Note
from tumsam.wording import counted

REJECTED = "rejected"


@dataclass(frozen=True)
class LesionChoice:
    """What counts as lesion in the masks, and whether they are aligned with their scans on the user's word."""

    segment: str | None = None
    labels: tuple[int, ...] = ()
    aligned: bool = False


def find_labelled_scans(
    scans: Path, masks: Path | None = None, patient_pattern: str | None = None, labels: tuple[int, ...] = ()
) -> tuple[Case, ...]:
    """Pair each scan with its mask. `scans` is a manifest, folder or pattern; without `masks`, it has the masks too.

    The masks are checked against the labels in their rows, or else against `labels`.
    """
    manifest = read_manifest(scans) if is_manifest(scans) else None
    cases, strays = find_cases({SCAN: (scans, "scan"), MASK: (masks or scans, "reference")}, manifest, patient_pattern)
    first_of: dict[Path, str] = {}
    for case in cases if manifest else cases + strays:
        for kind in (SCAN, MASK):
            if kind in case.missing or not case.files[kind].exists() or (kind == MASK and case.mask == case.scan):
                at = case.missing.get(kind) or case.files[kind]
                raise TumSamError(
                    f"Case {case.name} has no {kind} at {at}. Each case needs a scan and a mask; if the masks lie "
                    f"elsewhere, give {setting('masks')}."
                )
        if (first := first_of.setdefault(case.scan, case.name)) != case.name:
            raise TumSamError(f"Cases {first} and {case.name} have the same scan, {case.scan}. List each scan once.")
    check_labels_of(cases, {MASK: Selection(labels, shared=True)})
    stated = patient_pattern or (manifest and manifest.patients())
    if guessed := [case.name for case in cases if not (stated or patient_in(case.files.values()))]:
        doubt = (
            f"Nothing states the patient of {counted(len(guessed), 'case')}, so it was read from the name. If two "
            "names are one patient's, the validation is too favourable. State them in a manifest's column 'patient', "
            f"or with {setting('patient_pattern')}."
        )
        cases = [replace(case, notes=(*case.notes, Note("patients_not_stated", doubt))) for case in cases]
    # An unfinished training knows its cases by their places in this order, so it must not change.
    return tuple(map(_with_rejected, sorted(cases, key=lambda case: case.name)))


def read_labelled(case: Case, contours: LesionChoice) -> tuple[sitk.Image, sitk.Image]:
    """Read a case's scan, which is the series that its contours name, and its lesions on the scan's grid."""
    scan = read_contoured_image(case.scan, case.parts.series, [case.mask])
    return scan, image_like(lesions_of(case, scan, contours).union(), scan)


def lesions_of(case: Case, scan: sitk.Image, contours: LesionChoice) -> Chosen:
    names = (contours.segment,) if contours.segment else ()
    selection = Selection(contours.labels, names, Want.LESIONS, aligned=contours.aligned, labels_checked=True)
    return choose(case.mask, scan, case.parts.in_place_of(replace(selection, shared=True)))


def checksum_of(path: Path) -> str:
    """Give a file's SHA-256 or, for a folder, that of its files' checksums in order."""
    if not path.is_dir():
        return sha256(path)
    files = (file for file in path.rglob("[!.]*") if file.is_file() and file.name not in FILE_BROWSER_LITTER)
    return hashlib.sha256("".join(sorted(map(sha256, files))).encode()).hexdigest()


def _with_rejected(case: Case) -> Case:
    """Add the findings that a reviewer rejected, which "Save for training" puts beside the case's mask."""
    rejected = case.mask.with_name(f"{REJECTED}.nii.gz")
    if case.mask.name == f"{MASK}.nii.gz" and rejected.is_file():
        return replace(case, files=case.files | {REJECTED: rejected})
    return case
