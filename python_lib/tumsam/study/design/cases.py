"""The cases that a study's settings point to."""

from dataclasses import replace
from typing import NamedTuple

from tumsam.cohorts import SCAN, Case, find_cases, read_manifest
from tumsam.cohorts.columns import CASE_COLUMNS, PATIENT_COLUMNS
from tumsam.cohorts.pairing import Places
from tumsam.errors import TumSamError
from tumsam.files.spelling import case_key, folded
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
    if settings.patients:
        if isinstance(settings.patients, dict):
            stated, table = settings.patients, "'patients'"
        else:
            stated = read_manifest(settings.patients, CASE_COLUMNS, PATIENT_COLUMNS).patients()
            table = str(settings.patients)
        spellings = {folded(patient): patient for patient in stated.values()}
        patient_of = {folded(name): spellings[folded(patient)] for name, patient in stated.items() if patient}
        if unknown := [case.name for case in cases if folded(case.name) not in patient_of]:
            raise TumSamError(f"{table} has no row for case {unknown[0]}. Add one.")
        cases = [replace(case, patient=patient_of[folded(case.name)]) for case in cases]
    return Cohort(cases, skipped)
