"""Pair scans with their masks, and tell which belong to one patient."""

import re
from pathlib import Path

from tumsam.batch import find_cases
from tumsam.errors import TumSamError
from tumsam.training.job import LabelledScan

# Case names in which a patient's name is followed by a visit's.
_VISIT_NAMES = (
    r"(sub-[a-z0-9]+)_ses-.*",  # BIDS
    r"(BraTS-[a-z]+-\d+)-\d{3}",
    r"(UPENN-GBM-\d+)_\d+",
    r"(\d{6})[a-z]",  # UCSF-BMSR
    r"(.*\d)[ _.-]+(?:visit|session|ses|tp|timepoint|fu|follow[ _-]?up|baseline|week|month|pre|post)[ _-]?\d*",
    r"(.*\d)[ _.-]+(?:19|20)\d\d-?[01]\d-?[0-3]\d",
)


def find_labelled_scans(scans: Path, masks: Path | None, patient_pattern: str | None) -> tuple[LabelledScan, ...]:
    """`scans` is a folder or pattern; without `masks`, it holds the masks too."""
    scan_of, mask_of = find_cases(scans, "scan"), find_cases(masks or scans, "reference")
    found = []
    for name in sorted(scan_of.keys() | mask_of.keys()):
        scan, mask = scan_of.get(name), mask_of.get(name)
        if scan is None or mask is None or scan == mask:
            lacking = "scan" if scan is None else "mask"
            raise TumSamError(f"Case {name} has no {lacking}. Add it, remove the case, or give the masks with --masks.")
        found.append(LabelledScan(name, patient_of(name, patient_pattern), scan, mask))
    return tuple(found)


def patient_of(case: str, pattern: str | None = None) -> str:
    if pattern is None:
        visits = (re.fullmatch(known, case, re.IGNORECASE) for known in _VISIT_NAMES)
        return next((visit[1] for visit in visits if visit), case)
    try:
        found = re.search(pattern, case)
    except re.error as error:
        raise TumSamError(f"--patient-pattern is not a regular expression: {error}.") from error
    if not found or not found[found.lastindex or 0]:
        raise TumSamError(f"--patient-pattern {pattern} finds no patient in the case name {case}. Correct the pattern.")
    return found[found.lastindex or 0]
