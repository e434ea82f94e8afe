"""Pair the scans and masks of several sources into cases, for every command."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeAlias

from tumsam.batch import Task
from tumsam.cohorts.case import MASK, SCAN, Case, patient_of
from tumsam.cohorts.columns import Parts
from tumsam.cohorts.finding import (
    PLACEHOLDER,
    Role,
    find_files,
    is_one_examination,
    is_one_image,
    is_scan,
    patient_in,
    place_to_read,
)
from tumsam.cohorts.manifest import Manifest, is_manifest, read_manifest
from tumsam.errors import TumSamError, setting
from tumsam.files.folders import visible
from tumsam.files.names import is_image_file, name_of_case, stem
from tumsam.files.spelling import case_key, folded, usual_spellings

Places: TypeAlias = Mapping[str, tuple[Path, Role]]


@dataclass(frozen=True)
class CaseTask(Task):
    parts: Parts = field(default_factory=Parts)


def find_cases(
    places: Places, manifest: Manifest | None = None, patient_pattern: str | None = None
) -> tuple[list[Case], list[Case]]:
    """Pair the files of several sources by case name, in any letter case.

    `places` gives each source's role, and its file, folder, pattern with {case}, or column of the manifest. The first
    list has the cases that the manifest names, or else the first source. The second has those that only others have.
    """
    found = _files_by_source(places, manifest)
    listed = manifest.rows if manifest else next(iter(found.values()))
    names = {case_key(name): name for files in reversed([listed, *found.values()]) for name in files}
    by_key = {source: {case_key(name): path for name, path in files.items()} for source, files in found.items()}
    stated = manifest.patients() if manifest else {}
    patients = {name: stated.get(name) or patient_of(name, patient_pattern) for name in listed}
    patients |= {name: patient_of(name) for name in names.values() if name not in listed}
    spelling = usual_spellings(patients.values())
    cases, strays = list[Case](), list[Case]()
    for key, name in sorted(names.items()):
        files = {source: path for source, paths in by_key.items() if (path := paths.get(key))}
        missing = {key: str(path).replace(PLACEHOLDER, name) for key, (path, _) in places.items() if key not in files}
        (cases if name in listed else strays).append(Case(name, spelling[folded(patients[name])], files, missing))
    if manifest:
        parts = manifest.parts(with_masks=not all(is_scan(role) for _, role in places.values()))
        cases = [replace(case, parts=parts[case.name], notes=manifest.table.notes()) for case in cases]
    return cases if stated or patient_pattern else joined_by_id(cases), strays


def is_batch(scans: Path) -> bool:
    """Tell whether `scans` is a manifest, a {case} pattern or a folder of cases, rather than one scan."""
    return is_manifest(scans) or not is_one_examination(scans, "scan")


def scan_tasks(scans: Path, masks: Path | None = None) -> list[CaseTask]:
    """Make a task for each case to contour, with the inputs SCAN and MASK. A case that lacks one is a failed task."""
    places: dict[str, tuple[Path, Role]] = {SCAN: (scans, "scan to contour")}
    if masks:
        places[MASK] = masks, "candidate"
    cases, _ = find_cases(places, read_manifest(scans) if is_manifest(scans) else None)
    lacks = (" ".join(f"{at} has no {kind} for this case." for kind, at in case.missing.items()) for case in cases)
    return [
        CaseTask(case.name, case.files, lack, case.notes, case.parts) for case, lack in zip(cases, lacks, strict=True)
    ]


def joined_by_id(cases: list[Case]) -> list[Case]:
    """Make one patient of cases whose DICOM files have the same ID, under the name that the first of them gives.

    An ID that all share, or that has no digit but 0, is taken for what an anonymiser left.
    """
    ids = [folded(patient_in(case.files.values())) for case in cases]
    if len(set(ids) - {""}) < 2:
        return cases
    patients, first_with_id = [case.patient for case in cases], dict[str, int]()
    for place, id_ in enumerate(ids):
        if re.search("[1-9]", id_):
            own, first = patients[place], patients[first_with_id.setdefault(id_, place)]
            patients = patients if own == first else [first if each == own else each for each in patients]
    return [replace(case, patient=patient) for case, patient in zip(cases, patients, strict=True)]


def _files_by_source(places: Places, manifest: Manifest | None) -> dict[str, dict[str, Path | None]]:
    lone = (
        path.exists() and not is_manifest(path) and is_one_examination(path, role) for path, role in places.values()
    )
    if not manifest and all(lone):
        path, role = next(iter(places.values()))
        members = [] if is_one_image(path, role) else visible(path)
        name = name_of_case(members[0] if len(members) == 1 else path)  # a cohort of one is named after its member
        return {source: {name: place_to_read(*place)} for source, place in places.items()}
    found = {source: _files(source, *place, manifest) for source, place in places.items()}
    found = found if manifest else _by_session(found)
    masks = [each for source, (_, role) in places.items() if not is_scan(role) for each in found[source].items()]
    drawn, mask_files = {case_key(name) for name, _ in masks}, {path for _, path in masks if path and path.is_file()}
    for source, (path, role) in places.items():
        if is_scan(role) and path.is_dir() and is_one_image(path, role):
            # A folder of DICOM mammograms looks like one series, but the masks are named after its files.
            files = {stem(file): file for file in visible(path) if is_image_file(file)}
            if drawn.isdisjoint(map(case_key, found[source])) and drawn.intersection(map(case_key, files)):
                found[source] = dict(files)
        elif is_scan(role) and not manifest:  # "{case}.nii.gz" also matches p01_ai.nii.gz
            found[source] = {name: file for name, file in found[source].items() if file not in mask_files}
    return found


def _by_session(found: dict[str, dict[str, Path | None]]) -> dict[str, dict[str, Path | None]]:
    """Add its session to the name of a subject in BIDS, where the sources have several sessions between them."""

    def in_full(name: str, path: Path | None) -> str:
        session = path and re.search(rf"(?:^|/){re.escape(name)}/(ses-[^/]+)", path.as_posix())
        return f"{name}_{session[1]}" if session else name

    named = {name for files in found.values() for name in files}
    sessions = {in_full(*each) for files in found.values() for each in files.items()}
    counts = Counter(name.partition("_ses-")[0] for name in sessions if "_ses-" in name)
    return {
        source: {
            in_full(name, path) if counts[name] > 1 or in_full(name, path) in named else name: path
            for name, path in files.items()
        }
        for source, files in found.items()
    }


def _files(source: str, path: Path, role: Role, manifest: Manifest | None) -> dict[str, Path | None]:
    if manifest and (paths := manifest.files(path, role)) is not None:
        return {case: place and place_to_read(place, role) for case, place in paths.items()}
    if is_manifest(path) and path.is_file():
        raise TumSamError(
            f"{path} is a table, not a mask or a scan.", f"Give it with {setting('manifest')}.", "is_a_table"
        )
    try:
        return find_files(path, role)
    except TumSamError as error:
        raise TumSamError(f"{source!r}: {error}" if source not in (SCAN, MASK) else str(error)) from None
