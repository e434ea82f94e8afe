"""Find the scans that hold no lesion. They teach what is healthy, and are hosts for generated lesions."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tumsam.cohorts import MASK, SCAN, Case, find_cases, read_manifest
from tumsam.cohorts.manifest import MASK_COLUMNS, is_manifest
from tumsam.cohorts.pairing import joined_by_id
from tumsam.errors import TumSamError, setting
from tumsam.files.spelling import folded


def find_negatives(place: Path, labelled: Sequence[Case], patient_pattern: str | None = None) -> tuple[Case, ...]:
    """List the scans of a folder or pattern, or those of a manifest, each with its mask if the manifest gives one."""
    manifest = read_manifest(place) if is_manifest(place) else None
    if manifest and manifest.table.column(MASK_COLUMNS):
        cases, _ = find_cases({SCAN: (place, "scan"), MASK: (place, "reference")}, manifest, patient_pattern)
    else:
        cases, _ = find_cases({SCAN: (place, "scan")}, manifest, patient_pattern)
    scans, patients = (
        {case.scan.resolve() for case in labelled},
        {folded(case.patient): case.patient for case in labelled},
    )
    for case in cases:
        if SCAN in case.missing or case.scan.resolve() in scans:
            fault = "has no scan" if SCAN in case.missing else "is among the labelled scans too"
            raise TumSamError(f"The negative case {case.name} {fault}. Correct {setting('negatives')}.")
    # One name for a patient, who must not be on both sides of the split.
    cases = [replace(case, patient=patients.get(folded(case.patient), case.patient)) for case in cases]
    stated = patient_pattern or (manifest and manifest.patients())
    return tuple(cases if stated else joined_by_id([*labelled, *cases])[len(labelled) :])
