"""The cases that a study's settings point to."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from tumsam.cohorts import SCAN, Case, find_cases, read_manifest
from tumsam.cohorts.columns import CASE_COLUMNS, PATIENT_COLUMNS, Parts
from tumsam.cohorts.pairing import Places
from tumsam.errors import TumSamError
from tumsam.files.spelling import case_key, folded
from tumsam.notes import Note
from tumsam.study.design.settings import StudySettings


class Cohort(NamedTuple):
    cases: list[Case]
    skipped: dict[str, str]  # case to what it lacks


def find_cohort(settings: StudySettings) -> Cohort:
    """Find the cases that have a scan and every source's mask. It is quick, so a form can show what was found."""
    masks: Places = {one.name: (one.masks, "candidate") for one in settings.sources}
    if SCAN in masks:
        raise TumSamError(f"A source cannot be named {SCAN!r}. Give it another name.")
    found, strays = find_cases({SCAN: (settings.scans, "scan"), **masks})
    scanned = {case_key(case.name): case for case in found if SCAN in case.files}
    if not scanned:
        raise TumSamError(f"'scans' ({settings.scans}) names the same files as a source. Correct one of the paths.")
    if unknown := [name for name in settings.cases if case_key(name) not in scanned]:
        raise TumSamError(f"'cases' lists {unknown[0]!r}, which has no scan. Cases are named like {found[0].name!r}.")
    chosen = [scanned[key] for key in sorted(set(map(case_key, settings.cases)) or scanned)]
    cases = sorted((case for case in chosen if not case.missing), key=lambda case: case.name)
    skipped = {case.name: f"no mask from {one!r} at {at}" for case in chosen for one, at in case.missing.items()}
    if skipped and not (cases and settings.skip_incomplete_cases):
        name, lack = next(iter(skipped.items()))
        raise TumSamError(
            f"Case {name} has {lack} ({len(skipped)} of {len(chosen)} cases lack a mask). Add the file, an empty mask "
            "if the source found nothing. To leave such cases out, set skip_incomplete_cases = true."
        )
    if not settings.cases:
        skipped |= {case.name: "no scan" for case in found + strays if list(case.missing) == [SCAN]}
    return Cohort(_as_stated(cases, settings.patients) if settings.patients else cases, skipped)


def _as_stated(cases: list[Case], patients: Path | dict[str, str]) -> list[Case]:
    """Give each case its patient and, from a table, whatever else its row says."""
    if isinstance(patients, dict):
        stated, parts, notes, where = patients, dict[str, Parts](), tuple[Note, ...](), "'patients'"
    else:
        manifest = read_manifest(patients, CASE_COLUMNS, PATIENT_COLUMNS)
        stated, parts, notes, where = manifest.patients(), manifest.parts(), manifest.table.notes(), str(patients)
    spellings = {folded(patient): patient for patient in stated.values()}
    rows = {
        folded(name): (spellings[folded(patient)], parts.get(name, Parts()))
        for name, patient in stated.items()
        if patient
    }
    if unknown := [case.name for case in cases if folded(case.name) not in rows]:
        raise TumSamError(f"{where} has no row for case {unknown[0]}. Add one.")
    found = ((case, *rows[folded(case.name)]) for case in cases)
    return [replace(case, patient=patient, parts=own, notes=notes) for case, patient, own in found]
