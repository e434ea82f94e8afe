"""The cases of a cohort: finding their files in folders and manifests, and pairing scans with masks."""

from tumsam.cohorts.case import MASK, SCAN, Case, check_labels_of, patient_of, write_files_read
from tumsam.cohorts.manifest import Manifest, read_manifest
from tumsam.cohorts.pairing import CaseTask, find_cases, is_batch, scan_tasks

__all__ = [
    "MASK",
    "SCAN",
    "Case",
    "CaseTask",
    "Manifest",
    "check_labels_of",
    "find_cases",
    "is_batch",
    "patient_of",
    "read_manifest",
    "scan_tasks",
    "write_files_read",
]
